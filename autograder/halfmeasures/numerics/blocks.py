"""Block scaling as in the MX formats: neighbouring values share one scale, a power of two."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics.formats import Format, as_real

MX_BLOCK_SIZE = 32
_SCALE_EXPONENTS = (-127, 127)  # What a scale of 8 bits, all of them exponent, can hold.


@dataclass(frozen=True)
class Blocks:
    """`elements` are values of the narrow format. Each `block_size` of a row share a scale."""

    elements: NDArray[np.float64]
    scales: NDArray[np.float64]
    block_size: int

    @property
    def values(self) -> NDArray[np.float64]:
        """The numbers that the blocks stand for: each element times its block's scale."""
        return self.elements * _for_each_element(self.scales, self.block_size, self.elements)


def round_in_blocks(x: ArrayLike, format: Format, block_size: int = MX_BLOCK_SIZE) -> Blocks:
    """Round an array to `format`, with a scale for each block along its last axis.

    The scale moves a block's largest magnitude to the format's largest power of two, or up to
    twice that, where it saturates. A row's last block may be short. A block that holds inf or
    NaN gets a scale of NaN.

        round_in_blocks([1e6, 3e6, 0.001, 0.003], FLOAT8_E4M3, block_size=2).values

    Raises `HalfMeasuresError` for a single number, or a block size that is not 1 or more.
    """
    values = as_real(x)
    if not values.ndim:
        raise HalfMeasuresError("round_in_blocks takes an array, not a single number.")
    if not isinstance(block_size, Integral) or block_size < 1:
        raise HalfMeasuresError(f"block_size must be a whole number above 0, not {block_size!r}.")
    starts = np.arange(0, values.shape[-1], block_size)
    largest = np.maximum.reduceat(np.abs(values), starts, axis=-1)
    exponents = np.where(largest > 0, np.frexp(largest)[1] - 1 - format.max_exponent, -np.inf)
    scales = np.where(np.isfinite(largest), np.exp2(exponents.clip(*_SCALE_EXPONENTS)), np.nan)
    scaled = values / _for_each_element(scales, block_size, values)
    return Blocks(format.round(scaled, saturate=True), scales, block_size)


def _for_each_element(
    scales: NDArray[np.float64], block_size: int, elements: NDArray[np.float64]
) -> NDArray[np.float64]:
    return scales[..., np.arange(elements.shape[-1]) // block_size]
