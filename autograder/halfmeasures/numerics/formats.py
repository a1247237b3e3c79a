"""Binary floating-point formats, whose limits follow from their bit counts."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.errors import HalfMeasuresError


def as_real(values: ArrayLike) -> NDArray[np.float64]:
    """The values as float64, which holds every value of the narrower formats exactly."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "cUSMm" or values is None:
            raise TypeError(f"got {values!r:.40}")
        with np.errstate(invalid="ignore"):
            return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise HalfMeasuresError(f"Expected real numbers: {error}") from None


class Specials(enum.Enum):
    """Which bit patterns a format spends on inf and NaN. The smallest formats can spare few."""

    INF_AND_NAN = enum.auto()
    """The whole top exponent, as in IEEE 754. A value that is too large becomes inf."""
    NAN_ONLY = enum.auto()
    """Only the pattern of all ones. A value that is too large becomes NaN."""
    NONE = enum.auto()
    """Every pattern is a number. A value that is too large becomes the largest."""


@dataclass(frozen=True)
class Format:
    """A binary format with a sign bit, a biased exponent and a mantissa."""

    name: str
    exponent_bits: int
    mantissa_bits: int
    specials: Specials = Specials.INF_AND_NAN

    def __post_init__(self) -> None:
        if not (2 <= self.exponent_bits <= 10 and 1 <= self.mantissa_bits <= 50):
            raise HalfMeasuresError(
                f"{self.name} needs 2 to 10 exponent bits and 1 to 50 mantissa bits, "
                f"not {self.exponent_bits} and {self.mantissa_bits}."
            )

    @property
    def bias(self) -> int:
        """What is added to an exponent to store it."""
        return (1 << (self.exponent_bits - 1)) - 1

    @property
    def width(self) -> int:
        """How many bits one value takes."""
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def eps(self) -> float:
        """The gap between 1 and the next value up."""
        return math.ldexp(1, -self.mantissa_bits)

    @property
    def max_exponent(self) -> int:
        """The largest power of two in the format is 2 to this."""
        return self.bias + (self.specials is not Specials.INF_AND_NAN)

    @property
    def max(self) -> float:
        """The largest finite value."""
        steps_below_two = 2 if self.specials is Specials.NAN_ONLY else 1
        return math.ldexp(2 - steps_below_two * self.eps, self.max_exponent)

    @property
    def smallest_overflow(self) -> float:
        """The smallest magnitude that rounds to more than `max`."""
        tie = self.max + math.ldexp(self.eps / 2, self.max_exponent)
        return math.nextafter(tie, math.inf) if self.specials is Specials.NAN_ONLY else tie

    @property
    def smallest_normal(self) -> float:
        """The smallest value that has every mantissa bit to use."""
        return math.ldexp(1, 1 - self.bias)

    @property
    def smallest_subnormal(self) -> float:
        """The smallest value above 0. Half of it, or less, rounds to 0."""
        return self.smallest_normal * self.eps

    def spacing(self, x: ArrayLike) -> Any:
        """The gap between neighbouring values at the magnitude of `x`; NaN for inf and NaN."""
        size = np.maximum(np.abs(as_real(x)), self.smallest_normal)
        gap = np.ldexp(self.eps, np.frexp(size)[1] - 1)
        return np.where(np.isfinite(size), gap, np.nan)[()]

    def round(self, x: ArrayLike, *, saturate: bool = False) -> Any:
        """The nearest value of the format, ties to even, as float64.

        What is too large goes as `specials` says, or with `saturate` becomes the largest value.
        So `FLOAT8_E4M3.round(500)` is NaN, and `FLOAT8_E4M3.round(500, saturate=True)` is 448.
        """
        return self._round(as_real(x), np.rint, saturate)

    def round_stochastically(
        self, x: ArrayLike, rng: np.random.Generator, *, saturate: bool = False
    ) -> Any:
        """One of the two neighbouring values, drawn so that on average the result is `x`.

        In bfloat16, 257 goes to 256 or to 258 equally often. Overflow is as for `round`.
        """

        def to_whole(steps: NDArray[np.float64]) -> NDArray[np.float64]:
            below = np.floor(steps)
            return np.copysign(below + (rng.random(steps.shape) < steps - below), steps)

        return self._round(as_real(x), to_whole, saturate)

    def _round(
        self, values: NDArray[np.float64], to_whole: Callable[[Any], Any], saturate: bool
    ) -> Any:
        gap = self.spacing(values)
        with np.errstate(over="ignore"):
            rounded = np.where(np.isfinite(values), to_whole(values / gap) * gap, values)
        if saturate or self.specials is Specials.NONE:
            beyond = self.max
        else:
            beyond = math.nan if self.specials is Specials.NAN_ONLY else math.inf
        return np.where(np.abs(rounded) > self.max, np.copysign(beyond, values), rounded)[()]

    def bits(self, x: float) -> str:
        """The sign, exponent and mantissa of one number, such as "0 01111 0000000000" for 1."""
        if np.ndim(x):
            raise HalfMeasuresError(f"bits() takes one number, not an array of {np.shape(x)}.")
        value = float(self.round(x))
        size, leading_one = abs(value), 1 << self.mantissa_bits
        if math.isnan(size) and self.specials is Specials.NONE:
            raise HalfMeasuresError(f"{self.name} has no bit pattern for NaN.")
        if not math.isfinite(size):
            nan = leading_one - 1 if self.specials is Specials.NAN_ONLY else leading_one // 2
            exponent, mantissa = 2 * self.bias + 1, nan if math.isnan(size) else 0
        else:
            exponent = math.frexp(size)[1] - 1 + self.bias if size >= self.smallest_normal else 0
            mantissa = int(size / self.spacing(size)) % leading_one
        sign = int(math.copysign(1, value) < 0)
        return f"{sign} {exponent:0{self.exponent_bits}b} {mantissa:0{self.mantissa_bits}b}"


FLOAT16 = Format("float16", exponent_bits=5, mantissa_bits=10)
BFLOAT16 = Format("bfloat16", exponent_bits=8, mantissa_bits=7)
FLOAT32 = Format("float32", exponent_bits=8, mantissa_bits=23)
FLOAT8_E4M3 = Format("float8_e4m3fn", exponent_bits=4, mantissa_bits=3, specials=Specials.NAN_ONLY)
FLOAT8_E5M2 = Format("float8_e5m2", exponent_bits=5, mantissa_bits=2)
FLOAT4_E2M1 = Format("float4_e2m1fn", exponent_bits=2, mantissa_bits=1, specials=Specials.NONE)
