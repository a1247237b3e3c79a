"""Half Measures: a graded course on why float16 training fails."""

import importlib
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Export `diagnose` on first use, so that importing the package loads no framework."""
    if name == "diagnose":
        return importlib.import_module("halfmeasures.diagnosis").diagnose
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
