"""A change that was run, and that cured the failure."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any


@dataclass
class Remedy:
    """`places` are module or weight names, or `file:line`. `code` is what to put in a program."""

    summary: str
    places: list[str]
    code: str
    apply: Callable[[], AbstractContextManager[object]] = field(repr=False)
    changes_format: bool = False
    error_before: float = 0.0
    error_after: float = 0.0
    low_precision_share: float = 0.0
    """Of the matrix products' multiplications, the share that is still done in low precision."""

    def applied(self) -> AbstractContextManager[object]:
        """Run `code` for the length of a `with` block, and undo it afterwards."""
        return self.apply()

    def as_dict(self) -> dict[str, Any]:
        """For JSON, which has no infinity: the error of a run that broke is None."""
        before = self.error_before if self.error_before < float("inf") else None
        kept = ("summary", "places", "code", "error_after", "low_precision_share")
        return {name: getattr(self, name) for name in kept} | {"error_before": before}


def listed(places: list[str], most: int) -> str:
    """For a sentence: the first few, with no folders."""
    shown = [PurePath(name).name or "the whole model" for name in places[:most]]
    shown = [f"layer {name}" if name.replace(".", "").isdigit() else name for name in shown]
    shown += [f"{len(places) - most} more"] * (len(places) > most)
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
