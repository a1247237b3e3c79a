"""Binary floating-point formats, whose limits follow from their bit counts."""

import math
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


@dataclass(frozen=True)
class Format:
    """An IEEE 754 style format: a sign bit, a biased exponent and a mantissa."""

    name: str
    exponent_bits: int
    mantissa_bits: int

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
    def eps(self) -> float:
        """The gap between 1 and the next value up."""
        return math.ldexp(1, -self.mantissa_bits)

    @property
    def max(self) -> float:
        """The largest finite value."""
        return math.ldexp(2 - self.eps, self.bias)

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

    def round(self, x: ArrayLike) -> Any:
        """The nearest value of the format, ties to even, as float64. Too large gives inf."""
        values = as_real(x)
        gap = self.spacing(values)
        with np.errstate(over="ignore"):
            nearest = np.where(np.isfinite(values), np.rint(values / gap) * gap, values)
        return np.where(np.abs(nearest) > self.max, np.copysign(np.inf, values), nearest)[()]

    def bits(self, x: float) -> str:
        """The sign, exponent and mantissa of one number, such as "0 01111 0000000000" for 1."""
        if np.ndim(x):
            raise HalfMeasuresError(f"bits() takes one number, not an array of {np.shape(x)}.")
        value = float(self.round(x))
        size, leading_one = abs(value), 1 << self.mantissa_bits
        if not math.isfinite(size):
            exponent, mantissa = 2 * self.bias + 1, leading_one // 2 if math.isnan(size) else 0
        else:
            exponent = math.frexp(size)[1] - 1 + self.bias if size >= self.smallest_normal else 0
            mantissa = int(size / self.spacing(size)) % leading_one
        sign = int(math.copysign(1, value) < 0)
        return f"{sign} {exponent:0{self.exponent_bits}b} {mantissa:0{self.mantissa_bits}b}"


FLOAT16 = Format("float16", exponent_bits=5, mantissa_bits=10)
BFLOAT16 = Format("bfloat16", exponent_bits=8, mantissa_bits=7)
FLOAT32 = Format("float32", exponent_bits=8, mantissa_bits=23)
