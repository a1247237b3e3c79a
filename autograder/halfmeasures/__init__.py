"""Half Measures: a graded course on why float16 training fails."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["diagnose", "find_fix", "precision", "watch"]

if TYPE_CHECKING:
    from halfmeasures.diagnosis import diagnose, find_fix, precision, watch
else:

    def __getattr__(name: str) -> Any:
        """Export these on first use, so that importing the package is quick."""
        if name in __all__:
            return getattr(importlib.import_module("halfmeasures.diagnosis"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
