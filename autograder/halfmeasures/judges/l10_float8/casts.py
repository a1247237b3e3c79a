"""What the checks of the three casts share. Each judges what the values and scales stand for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges import side_effects
from halfmeasures.judges.judging import NotYet, as_float64, attempt
from halfmeasures.lessons.seen import Seen, Tensor
from halfmeasures.numerics import FLOAT8_E4M3, FLOAT8_E5M2, Format

Array = NDArray[np.float64]
BLOCK = 32
SPAN = 1000
"""Values down to this much smaller than the largest must keep the format's precision."""
FORMATS = (FLOAT8_E4M3, FLOAT8_E5M2)
SHAPE = (6, 96)
OTHER_SHAPES = ((9,), (3, 40, 41), (8, 1))


@dataclass(frozen=True)
class Case:
    """One call to make of an answer."""

    x: Array
    format: Format
    situation: str
    history: list[float] = field(default_factory=list)
    in_blocks: bool = False
    is_transposed: bool = False


@dataclass(frozen=True)
class Cast:
    """What a call gave. `values` and `scales` are both in the shape of `x`."""

    case: Case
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


def sample(rng: np.random.Generator, largest: float) -> Array:
    """Sizes from `largest` down to a thousandth of it. Each block has a 0 and a negative peak."""
    x = rng.choice([-1, 1], SHAPE) * SPAN ** -rng.uniform(0.2, 1, SHAPE)
    peak, zero = rng.permutation(BLOCK)[:2]
    x[:, peak::BLOCK], x[:, zero::BLOCK] = -1, 0
    return np.asarray(x * largest * 0.999, np.float64)


def one_peak(rng: np.random.Generator, shape: tuple[int, ...], largest: float) -> Array:
    """Like `sample`, but its only peak is positive and comes last."""
    x = rng.choice([-1, 1], shape) * SPAN ** -rng.uniform(0.2, 1, shape)
    x.flat[-2:] = -1 / SPAN, 1
    return np.asarray(x * largest * 0.999, np.float64)


def under_a_power_of_two(rng: np.random.Generator) -> float:
    """A scale that is rounded down to a power of two takes this past the top of either format."""
    return float(1.95 * 2.0 ** rng.integers(0, 4))


def inputs_for(cases: list[Case]) -> dict[str, Any]:
    calls = [
        {"x": case.x.astype(np.float32), "dtype": case.format.name}
        | {"is transposed": case.is_transposed}
        | ({"history": case.history} if case.history else {})
        for case in cases
    ]
    return {"calls": calls, "withheld": cases}


def judged(
    require: Callable[[Iterator[Cast]], None],
    inputs: dict[str, Any],
    outputs: dict[str, list[Seen]],
) -> str:
    """Judge the calls in which a cast to E4M3 saturates. Return a warning if the others fail."""

    def made(calls: list[Seen]) -> Iterator[Cast]:
        return (_cast(*pair) for pair in zip(inputs["withheld"], calls, strict=True))

    require(made(outputs["saturating"]))
    side_effects.require_none(outputs["saturating"])
    try:
        require(made(outputs["not saturating"]))
    except NotYet:
        return (
            "\nIt passes, but it counts on the cast to E4M3 to saturate. Older versions of PyTorch "
            "give NaN there, so clamp before you cast."
        )
    return ""


def _cast(case: Case, call: Seen) -> Cast:
    x, format, situation = case.x, case.format, f"In {case.format.name}, {case.situation},"
    with attempt(situation):
        result = call["result"]
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[0], Tensor)):
        raise NotYet("not-a-pair", "It should return two things: the values, and then the scale.")
    if result[0].dtype.name != format.name:
        raise NotYet(
            "wrong-dtype", f"{situation} the values that it returns are torch.{result[0].dtype}."
        )
    with attempt("When its scale was read as numbers,", turn="wrong-shape"):
        values, scales = as_float64(result[0]), as_float64(result[1])
    if values.shape != x.shape:
        raise NotYet("wrong-shape", f"For x of shape {x.shape}, its values have {values.shape}.")
    blocks = x.shape[-1] // BLOCK if case.in_blocks else 0
    if scales.size != (len(x) * blocks if blocks else 1) or (
        blocks and scales.shape[:1] != x.shape[:1]
    ):
        wanted = f"shape {(len(x), blocks)}" if blocks else "one number"
        raise NotYet(
            "wrong-shape", f"For x of shape {x.shape}, its scale has {scales.shape}, not {wanted}."
        )
    spread = scales.reshape(-1).repeat(x.size // scales.size).reshape(x.shape)
    return Cast(case, situation, format, x, values, spread)


def require_precision(cast: Cast, when_flushed: NotYet | None = None) -> None:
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


def require_zeros(cast: Cast, what: str) -> None:
    if (wrong := (cast.x == 0) & (cast.restored != 0)).any():
        raise NotYet(
            "zero-scale", cast.example(wrong), f"The largest value of {what} is 0, and 0/0 is NaN."
        )
