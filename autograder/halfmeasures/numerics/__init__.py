"""Number formats, rounding, block scaling and range statistics, with NumPy only."""

from halfmeasures.numerics.blocks import Blocks, round_in_blocks
from halfmeasures.numerics.formats import (
    BFLOAT16,
    FLOAT4_E2M1,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    FLOAT16,
    FLOAT32,
    Format,
    Specials,
)
from halfmeasures.numerics.ranges import RangeSummary

__all__ = [
    "BFLOAT16",
    "FLOAT4_E2M1",
    "FLOAT8_E4M3",
    "FLOAT8_E5M2",
    "FLOAT16",
    "FLOAT32",
    "Blocks",
    "Format",
    "RangeSummary",
    "Specials",
    "round_in_blocks",
]
