"""Where an array's magnitudes lie, in a summary of fixed size that can be added up."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics.formats import FLOAT16, Format, as_real

# Bin i counts magnitudes from 2**EXPONENTS[i] up to twice that. The end bins take all beyond.
EXPONENTS = np.arange(-160, 140)
_CHUNK = 1 << 16


@dataclass(frozen=True, eq=False)
class RangeSummary:
    """A log2 histogram of magnitudes, and how many of them `format` cannot hold.

    `a + b` summarises both sets of values. `RangeSummary(format)` is the empty summary.
    """

    format: Format = FLOAT16
    histogram: NDArray[np.int64] = field(
        default_factory=lambda: np.zeros(len(EXPONENTS), np.int64), repr=False
    )
    zeros: int = 0
    infs: int = 0
    nans: int = 0
    flushed: int = 0
    """Values other than 0 that round to 0."""
    overflowed: int = 0
    """Values that round to more than the largest, or are inf already."""
    smallest: float = np.inf
    """The smallest magnitude above 0."""
    largest: float = 0.0
    """The largest finite magnitude."""

    @classmethod
    def of(cls, values: ArrayLike, format: Format = FLOAT16) -> "RangeSummary":
        """Summarise an array of any shape."""
        flat = np.ravel(values) if isinstance(values, np.ndarray) else as_real(values).ravel()
        chunks = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
        return sum((cls._of_chunk(np.abs(as_real(c)), format) for c in chunks), cls(format))

    @classmethod
    def _of_chunk(cls, sizes: NDArray[np.float64], format: Format) -> "RangeSummary":
        plain = sizes[(sizes > 0) & (sizes < np.inf)]
        bins = np.clip(np.frexp(plain)[1] - 1 - EXPONENTS[0], 0, len(EXPONENTS) - 1)
        return cls(
            format,
            np.bincount(bins, minlength=len(EXPONENTS)),
            zeros=int(np.count_nonzero(sizes == 0)),
            infs=int(np.count_nonzero(sizes == np.inf)),
            nans=int(np.count_nonzero(np.isnan(sizes))),
            flushed=int(np.count_nonzero(plain <= format.smallest_subnormal / 2)),
            overflowed=int(np.count_nonzero(sizes >= format.smallest_overflow)),
            smallest=float(plain.min(initial=np.inf)),
            largest=float(plain.max(initial=0.0)),
        )

    def __add__(self, other: "RangeSummary") -> "RangeSummary":
        if other.format != self.format:
            raise HalfMeasuresError(
                f"A summary for {self.format.name} cannot be added to one for {other.format.name}."
            )
        return RangeSummary(
            self.format,
            self.histogram + other.histogram,
            self.zeros + other.zeros,
            self.infs + other.infs,
            self.nans + other.nans,
            self.flushed + other.flushed,
            self.overflowed + other.overflowed,
            min(self.smallest, other.smallest),
            max(self.largest, other.largest),
        )

    @property
    def count(self) -> int:
        """How many values were summarised."""
        return int(self.histogram.sum()) + self.zeros + self.infs + self.nans

    @property
    def flushed_share(self) -> float:
        """The share of the values other than 0 that round to 0."""
        return self.flushed / max(self.count - self.zeros, 1)

    @property
    def overflowed_share(self) -> float:
        """The share of the values other than 0 that are too large."""
        return self.overflowed / max(self.count - self.zeros, 1)

    @property
    def nan_share(self) -> float:
        """The share of all values that are NaN."""
        return self.nans / max(self.count, 1)
