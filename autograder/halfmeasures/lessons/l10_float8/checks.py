"""The checks of the three casts. Each judges the numbers that the values and scales stand for."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt
from halfmeasures.numerics import FLOAT8_E4M3, FLOAT8_E5M2, Format

Array = NDArray[np.float64]
BLOCK = 32
SPAN = 1000
"""Values down to this much smaller than the largest must keep the format's precision."""
_FORMATS = (FLOAT8_E4M3, FLOAT8_E5M2)
_SHAPE = (6, 96)


@dataclass(frozen=True)
class _Cast:
    """One call of an answer. `values` and `scales` are both in the shape of `x`."""

    situation: str
    format: Format
    x: Array
    values: Array
    scales: Array

    @property
    def restored(self) -> Array:
        return self.values * self.scales

    def is_close(self, restored: Array) -> NDArray[np.bool_]:
        return np.isclose(restored, self.x, rtol=1.01 * self.format.eps, atol=0)

    def example(self, wrong: NDArray[np.bool_]) -> str:
        return (
            f"{self.situation} {self.x[wrong][0]:.3g} comes back as {self.restored[wrong][0]:.3g}."
        )


def _sample(rng: np.random.Generator, largest: float) -> Array:
    """Sizes from `largest` down to a thousandth of it. Each block has a 0 and a negative peak."""
    x = rng.choice([-1, 1], _SHAPE) * SPAN ** -rng.uniform(0.2, 1, _SHAPE)
    peak, zero = rng.permutation(BLOCK)[:2]
    x[:, peak::BLOCK], x[:, zero::BLOCK] = -1, 0
    return np.asarray(x * largest * 0.999, np.float64)


def _cast(
    answer: Any,
    x: Array,
    format: Format,
    context: Context,
    situation: str,
    *more: Any,
    blocks: int = 0,
) -> _Cast:
    torch, situation = pytorch.load(), f"In {format.name}, {situation},"
    dtype, device = getattr(torch, format.name), pytorch.device_type(context.device.kind)
    with attempt(situation):
        result = answer(torch.tensor(x, dtype=torch.float32, device=device), dtype, *more)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[0], torch.Tensor)):
        raise NotYet("not-a-pair", "It should return two things: the values, and then the scale.")
    if result[0].dtype is not dtype:
        raise NotYet(
            "wrong-dtype", f"{situation} the values that it returns are {result[0].dtype}."
        )
    with attempt("When its scale was read as numbers,", turn="wrong-shape"):
        values, scales = as_float64(result[0]), as_float64(result[1])
    if values.shape != x.shape:
        raise NotYet("wrong-shape", f"For x of shape {x.shape}, its values have {values.shape}.")
    if scales.size != (len(x) * blocks or 1) or (blocks and len(scales) != len(x)):
        wanted = f"shape {(len(x), blocks)}" if blocks else "one number"
        raise NotYet(
            "wrong-shape", f"For x of shape {x.shape}, its scale has {scales.shape}, not {wanted}."
        )
    spread = scales.reshape(-1).repeat(x.size // scales.size).reshape(x.shape)
    return _Cast(situation, format, x, values, spread)


def _require_precision(cast: _Cast, when_flushed: NotYet | None = None) -> None:
    wrong = ~cast.is_close(cast.restored)
    if not wrong.any():
        return
    if cast.is_close(cast.values / cast.scales).all():
        raise NotYet(
            "inverse-scale", cast.example(wrong), "The values times the scale should give x back."
        )
    too_large = wrong & ~(np.abs(cast.x / cast.scales) <= cast.format.max)
    if too_large.any():
        raise NotYet(
            "out-of-range",
            cast.example(too_large),
            f"Divided by its scale, it is past the format's largest value, {cast.format.max:g}.",
        )
    if not (cast.values < 0).any() and cast.values.any():
        raise NotYet(
            "loses-the-sign",
            cast.example(wrong & (cast.x < 0)),
            "None of its values is negative. The format's range goes as far below 0 as above.",
        )
    peak = np.abs(cast.values).max()
    if (cut := wrong & (np.abs(cast.values) == peak)).any() and peak > 1:
        raise NotYet(
            "cut-off",
            cast.example(cut),
            f"Its values stop at {peak:g}, and this format goes up to {cast.format.max:g}.",
        )
    raise when_flushed or NotYet(
        "range-unused",
        cast.example(wrong),
        f"The largest float8 value in use is {peak:.3g}, of a possible {cast.format.max:g}.",
        "Range that is left unused at the top is lost at the bottom.",
    )


def _require_zeros(cast: _Cast, what: str) -> None:
    if (wrong := (cast.x == 0) & (cast.restored != 0)).any():
        raise NotYet(
            "zero-scale", cast.example(wrong), f"The largest value of {what} is 0, and 0/0 is NaN."
        )


def tensor_scale(quantise: Any, context: Context) -> str:
    rng = context.rng()
    for format in _FORMATS:
        for largest in (1e-4, rng.uniform(1, 9), 1e9, 1e-9):
            situation = f"with values of up to {largest:.2g}"
            _require_precision(_cast(quantise, _sample(rng, largest), format, context, situation))
        balanced = np.array([[1e-6, -1e-6]])
        _require_precision(_cast(quantise, balanced, format, context, "with values whose sum is 0"))
        zeros = _cast(quantise, np.zeros(_SHAPE), format, context, "with a tensor of zeros")
        _require_zeros(zeros, "this tensor")
    return "Large, tiny and all-zero tensors come back as they should, in both formats."


def delayed_scale(quantise_delayed: Any, context: Context) -> str:
    rng = context.rng()
    for format in reversed(_FORMATS):
        for peak in (rng.uniform(1, 9), 1e-9, 1e6):
            for history in ([1], [0.1, 1, 0.02], [1, 0.3, 0.2, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1]):
                _require_delayed(quantise_delayed, format, [h * peak for h in history], context)
    return "What has been seen before fits, and a spike saturates without becoming inf."


def _require_delayed(answer: Any, format: Format, history: list[float], context: Context) -> None:
    peak, listed = max(history), ", ".join(f"{each:.2g}" for each in history[:3])
    x, after = (
        _sample(context.rng(1), peak),
        f"with the history [{listed}{', ...' * (len(history) > 3)}]",
    )
    spiked = x.copy()
    spiked[0, :2] = 1000 * peak, -1000 * peak
    spike = _cast(answer, spiked, format, context, after, list(history))
    is_spike = np.abs(spiked) > peak
    if (broken := is_spike & ~np.isfinite(spike.restored)).any():
        raise NotYet(
            "spike-overflows",
            spike.example(broken),
            "A spike cannot be held, but one inf or NaN ruins every weight that it reaches.",
        )
    usual = _cast(answer, x, format, context, after, list(history))
    if not np.allclose(spike.scales, usual.scales, rtol=1e-3, atol=0):
        raise NotYet(
            "looks-at-x",
            f"{usual.situation} its scale changes with x.",
            "Delayed scaling saves time only because the scale is known before x is read.",
        )
    too_large = ~usual.is_close(usual.restored) & (np.abs(x / usual.scales) > format.max)
    if too_large.any() and len(history) > 1:
        raise NotYet(
            "forgets-the-peak",
            usual.example(too_large),
            f"The history has seen {peak:.3g}, so there should be room for a value of that size.",
        )
    _require_precision(usual)
    if (lost := is_spike & ~(spike.restored * np.sign(spiked) >= 0.85 * peak)).any():
        raise NotYet(
            "spike-dropped", spike.example(lost), "It should become the largest value of its sign."
        )


def block_scales(quantise_blocks: Any, context: Context) -> str:
    rng, blocks = context.rng(), _SHAPE[1] // BLOCK

    def cast(x: Array, format: Format, situation: str) -> _Cast:
        return _cast(quantise_blocks, x, format, context, situation, blocks=blocks)

    for format in _FORMATS:
        for largest in (1, 1e-9, 1e9):
            situation = f"with values of up to {largest:g} in every block"
            _require_precision(cast(_sample(rng, largest), format, situation))
        by_row = 10.0 ** rng.permutation([-9, -6, -3, 0, 3, 9])[:, None]
        by_block = 10.0 ** rng.permutation([-9, 0, 9]).repeat(BLOCK)
        for sizes, where, turn in (
            (by_row, "another row", "scale-shared-by-rows"),
            (by_block, "another block of its row", "scale-shared-in-a-row"),
        ):
            made = cast(_sample(rng, 1) * sizes, format, f"with far larger values in {where}")
            wrong = ~made.is_close(made.restored)
            if wrong.any():
                advice = (
                    f"Each run of {BLOCK} neighbours in a row needs a scale that fits it alone."
                )
                _require_precision(made, NotYet(turn, made.example(wrong), advice))
        x = _sample(rng, 1)
        x[1, BLOCK : 2 * BLOCK] = 0
        _require_zeros(cast(x, format, "with one block of zeros"), "that block")
    return "An outlier now costs only its own block."
