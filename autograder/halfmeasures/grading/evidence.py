"""What a run is given, and what it leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nbformat import NotebookNode

DEFAULT_TIMEOUT = 60


@dataclass(frozen=True)
class Settings:
    """How to run a notebook. `kernels` maps a lesson to the name of a kernel of its own."""

    device: str = "auto"
    seed: int = 0
    timeout: int = DEFAULT_TIMEOUT
    kernels: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Execution:
    """An executed notebook and the evidence from its run.

    `receipts` are by exercise. `lost` says, by cell id, why a cell did not finish or did not run,
    and `raised` has the ids of the cells that ended in an error, whether or not it was shown.
    `setup_error` means that the course's own cells failed, so nothing can be said of the answers.
    """

    notebook: NotebookNode
    receipts: dict[str, dict[str, Any]] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)
    raised: set[str] = field(default_factory=set)
    setup_error: str | None = None
    seconds: float = 0
    peak_memory_mb: float = 0


def first_error(cell: NotebookNode) -> str | None:
    """A cell's error in words. Our own errors need no class name."""
    for output in cell.get("outputs", []):
        if output.output_type == "error":
            is_ours = output.ename in ("HalfMeasuresError", "CheckFailed", "StaleLesson", "Lost")
            return str(output.evalue) if is_ours else f"{output.ename}: {output.evalue}"
    return None
