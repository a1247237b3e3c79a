"""Number formats and range statistics, with NumPy and ml_dtypes only."""

from halfmeasures.numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Format
from halfmeasures.numerics.ranges import RangeSummary

__all__ = ["BFLOAT16", "FLOAT16", "FLOAT32", "Format", "RangeSummary"]
