"""What a run is given, and what it leaves behind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_output

from halfmeasures.errors import wrapped
from halfmeasures.grading import cells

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
class CellRun:
    """One run of one cell. `lost` says why it did not finish, or did not run.

    `receipt` is the verdict that a test cell's check sent, and is empty if it sent none.
    """

    cell: NotebookNode
    receipt: dict[str, Any] = field(default_factory=dict)
    raised: bool = False
    lost: str | None = None

    def lose(self, cause: str) -> None:
        self.lost, self.receipt = cause, {}
        shown = wrapped(cause).splitlines()
        self.cell.outputs.append(new_output("error", ename="Lost", evalue=cause, traceback=shown))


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

    def add(self, ran: CellRun) -> None:
        if ran.receipt:
            self.receipts[cells.exercise(ran.cell)] = ran.receipt
        if ran.lost:
            self.lost[ran.cell.id] = ran.lost
        if ran.raised:
            self.raised.add(ran.cell.id)

    def of(self, cell: NotebookNode) -> CellRun:
        receipt = self.receipts.get(cells.exercise(cell), {})
        return CellRun(cell, receipt, cell.id in self.raised, self.lost.get(cell.id))


def first_error(cell: NotebookNode) -> str | None:
    """A cell's error in words. Our own errors need no class name."""
    for output in cell.get("outputs", []):
        if output.output_type == "error":
            is_ours = output.ename in ("HalfMeasuresError", "CheckFailed", "StaleLesson", "Lost")
            return str(output.evalue) if is_ours else f"{output.ename}: {output.evalue}"
    return None
