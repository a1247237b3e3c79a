"""The check of `timing`.

The step is a real op on MXNet's engine that sleeps. A sleep is never short, and the upper bound
comes from the times observed in this very run, so a busy machine cannot fail a right answer.
"""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, attempt
from halfmeasures.judges.l02_gluon_cast import results
from halfmeasures.lessons.seen import Seen

WARM_UP = 0.3


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    return [
        {"first": WARM_UP, "later": rng.uniform(*seconds), "repeats": int(rng.integers(*repeats))}
        for seconds, repeats in (((0.02, 0.03), (4, 6)), ((0.005, 0.008), (11, 14)))
    ]


def judge(inputs: list[dict[str, Any]], outputs: list[Seen]) -> str:
    for case, seen in zip(inputs, outputs, strict=True):
        with attempt("Timing a step,"):
            got = results.require_number(seen["result"])
            _require_timing(got, case["later"], case["repeats"], seen)
    return "It leaves the slow first step out, and waits for the rest."


def _require_timing(got: float, seconds: float, repeats: int, seen: Seen) -> None:
    steps, returned = seen["steps"], seen["returned"]
    if len(steps) < repeats:
        raise NotYet("too-few-steps", f"Asked for {repeats} repeats, it ran {len(steps)}.")
    saw = (
        f"The first step takes {WARM_UP:g} s and each later one {seconds:.3f} s. It said {got:.4f}."
    )
    lengths, ends = zip(*steps, strict=True)
    if lengths != (WARM_UP, *[seconds] * (len(steps) - 1)):
        raise NotYet("other-steps", "The steps that ran are not those that the check gave it.")
    if not all(end <= returned for end in ends):
        raise NotYet("does-not-wait", saw, "It returned while the engine was still working.")
    if not got >= 0.9 * seconds:
        raise NotYet("too-short", saw, "Wait before you stop the clock, and count the steps timed.")
    if not got <= 1.1 * (returned - ends[0]) / min(repeats, len(steps) - 1):
        raise NotYet(
            "too-long",
            saw,
            "It should be the seconds for one step, and the first must have finished, not just "
            "been asked for, before the clock starts.",
        )
