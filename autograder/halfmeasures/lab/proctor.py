"""The grader's side of a kernel. The grader adds these calls to the cells that it runs.

A test cell earns points only with a receipt that carries the token made for that cell in that run.
This defeats accidents and a redefined checker. It cannot stop code that sets out to forge one.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

from halfmeasures.lab.session import SESSION

_ORIGINALS: dict[ModuleType, dict[str, Any]] = {}


def begin() -> None:
    """Call after set-up and before any learner's cell: note the package as it was imported."""
    SESSION.proctored = True
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "halfmeasures":
            _ORIGINALS.setdefault(module, dict(vars(module)))


def arm(token: str) -> ModuleType:
    """Undo any redefinition in the package, let the next check count, and return the real `lab`."""
    for module, names in _ORIGINALS.items():
        vars(module).update(names)
    SESSION.token = token
    return importlib.import_module("halfmeasures.lab")


def disarm() -> None:
    """End a test cell, also one that raised before its check began."""
    SESSION.token = None
