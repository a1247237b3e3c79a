"""The check of `dynamic-scale`."""

import numpy as np

from halfmeasures.judges.judging import NotYet, attempt
from halfmeasures.lessons.seen import Seen

Arguments = tuple[float, int, bool, int]
# For each kind of step: the wrong turn and advice for a wrong scale, then for a wrong count.
FAULTS = {
    "overflow": (
        ("does-not-halve", "After an overflow the scale halves, whatever the count is."),
        ("keeps-count-on-overflow", "An overflow ends the run of good steps."),
    ),
    "waiting": (
        ("grows-early", "The scale holds until this step completes the interval."),
        ("does-not-count", "Each finite step adds one to the count."),
    ),
    "due": (
        ("grows-late", "This step completes the interval, so the scale doubles now."),
        ("keeps-count-on-growth", "A new scale has had no good steps yet."),
    ),
}


def inputs(rng: np.random.Generator) -> list[Arguments]:
    return [
        (float(2 ** rng.integers(2, 15)), count, finite, interval)
        for interval in (int(rng.integers(4, 30)), int(rng.integers(500, 3000)), 2, 1)
        for finite in (True, False)
        for count in sorted({0, interval // 2, max(interval - 2, 0), interval - 1})
    ]


def judge(inputs: list[Arguments], outputs: list[Seen]) -> str:
    for arguments, seen in zip(inputs, outputs, strict=True):
        _require_move(seen, *arguments)
    return "It halves on an overflow, doubles after a full run of good steps, and counts right."


def _require_move(seen: Seen, scale: float, count: int, finite: bool, interval: int) -> None:
    call = f"next_scale({scale}, {count}, {finite}, {interval})"
    with attempt(f"Called as {call}, and read as (scale, good_steps),"):
        got_scale, got_count = seen["result"]
    kind = "overflow" if not finite else "due" if count + 1 == interval else "waiting"
    right = {"overflow": (scale / 2, 0), "waiting": (scale, count + 1), "due": (scale * 2, 0)}[kind]
    saw = f"{call} gave ({got_scale}, {got_count:g}), and should give {right}."
    if (got_count, got_scale) == right and got_count != got_scale:
        raise NotYet("swapped", saw, "The scale comes first.")
    for got, expected, (turn, advice) in zip(
        (got_scale, got_count), right, FAULTS[kind], strict=True
    ):
        if got != expected:
            raise NotYet(turn, saw, advice)
