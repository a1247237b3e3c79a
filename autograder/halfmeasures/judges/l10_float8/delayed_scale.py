"""The check of `delayed-scale`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet
from halfmeasures.judges.l10_float8 import casts
from halfmeasures.judges.l10_float8.casts import Case, Cast, sample
from halfmeasures.lessons.seen import Seen
from halfmeasures.numerics import Format

_HISTORIES = ([1], [0.1, 1, 0.02], [1, 0.3, 0.2, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1])
_LONG = 1100


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    cases: list[Case] = []
    for format in reversed(casts.FORMATS):
        for peak in (rng.uniform(1, 9), 1e-9, 1e6):
            for history in _HISTORIES:
                cases += _cases(sample(rng, peak), format, [each * peak for each in history])
    for format in reversed(casts.FORMATS):
        peaks = (casts.under_a_power_of_two(rng), 1e9, rng.uniform(1, 9))
        for shape, peak, place in zip(casts.OTHER_SHAPES, peaks, (0, _LONG // 2, -1), strict=True):
            history = (rng.uniform(0.01, 0.1, _LONG) * peak).tolist()
            history[place] = peak
            cases += _cases(casts.one_peak(rng, shape, peak), format, history)
    return casts.inputs_for(cases)


def _cases(x: Any, format: Format, history: list[float]) -> list[Case]:
    """Three with one history: x with spikes in it, x itself, and a much smaller x."""
    listed = ", ".join(f"{each:.2g}" for each in history[:3])
    more = f", ...] of {len(history):,} steps" if len(history) > 3 else "]"
    spiked = x.copy()
    spiked.flat[:6] = np.array([1000, -1000, 1.3, -1.3, 1e20, -1e20]) * max(history)
    situation = f"with the history [{listed}{more}"
    return [Case(each, format, situation, history) for each in (spiked, x, x / 50)]


def judge(inputs: dict[str, Any], outputs: dict[str, list[Seen]]) -> str:
    note = casts.judged(_require, inputs, outputs)
    return f"What has been seen before fits, and a spike saturates without becoming inf.{note}"


def _require(made: Iterator[Cast]) -> None:
    for spike in made:
        _require_delayed(spike, made)
        _require_same_scale(spike, next(made))


def _require_same_scale(one: Cast, other: Cast) -> None:
    if not np.allclose(one.scales, other.scales, rtol=1e-3, atol=0):
        raise NotYet(
            "looks-at-x",
            f"{other.situation} its scale changes with x.",
            "Delayed scaling saves time only because the scale is known before x is read.",
        )


def _require_delayed(spike: Cast, made: Iterator[Cast]) -> None:
    history = spike.case.history
    peak = max(history)
    is_spike = np.abs(spike.x) > peak
    if (broken := is_spike & ~np.isfinite(spike.restored)).any():
        raise NotYet(
            "spike-overflows",
            spike.example(broken),
            "A spike cannot be held, but one inf or NaN ruins every weight that it reaches.",
        )
    usual = next(made)
    _require_same_scale(spike, usual)
    too_large = ~usual.is_close(usual.restored) & (
        np.abs(usual.x / usual.scales) > usual.format.max
    )
    if too_large.any() and len(history) > 1:
        raise NotYet(
            "forgets-the-peak",
            usual.example(too_large),
            f"The history has seen {peak:.3g}, so there should be room for a value of that size.",
        )
    casts.require_precision(usual)
    if (lost := is_spike & ~(spike.restored * np.sign(spike.x) >= 0.85 * peak)).any():
        raise NotYet(
            "spike-dropped", spike.example(lost), "It should become the largest value of its sign."
        )
