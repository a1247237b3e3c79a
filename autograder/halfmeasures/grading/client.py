"""One kernel's pass over a notebook: run each cell, and collect the checks' receipts."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode, ValidationError
from nbformat.v4 import new_output
from papermill.clientwrap import PapermillNotebookClient

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.grading.evidence import Execution, Settings, first_error
from halfmeasures.grading.kernels import Host
from halfmeasures.grading.watch import Watch, out_of_memory_kills
from halfmeasures.lab.checks import RECEIPT
from halfmeasures.lessons import CONVERGES
from halfmeasures.lessons.judge import waiting_for

SLOW_CELL_FACTOR = 5  # The course's own cells import frameworks and train.
NOTEBOOK_FACTOR = 30  # All of a notebook's cells together.
PATIENCE = 10  # A cell that takes this many times its limit, and is yet within it, had no core.
OUTPUT_LIMIT = 1_000_000  # Characters of output kept from one cell.
ADDED_OUTPUT_LIMIT = 5_000_000  # And from all the cells that a learner added.

_PROCTOR = '__import__("halfmeasures.lab.proctor").lab.proctor'
_OPENING = (cells.INSTALL, cells.PARAMETERS, cells.SETUP)
_OUTPUTS = ("stream", "display_data", "update_display_data", "execute_result", "error")


@dataclass
class Run:
    """What carries over from one kernel to the next."""

    execution: Execution
    settings: Settings
    host: Host
    on_cell: Callable[[int, int], None]
    tested: set[str] = field(default_factory=set)
    retried: set[str] = field(default_factory=set)
    crashes: int = 0
    seconds: float = 0

    def lose(self, cell: NotebookNode, cause: str) -> None:
        self.execution.lost[cell.id] = cause
        self._void(cell)
        cell.outputs.append(new_output("error", ename="Lost", evalue=cause, traceback=[cause]))

    def retry(self, cell: NotebookNode) -> None:
        self.retried.add(cell.id)
        self.tested.discard(cell.id)
        self._void(cell)

    def _void(self, cell: NotebookNode) -> None:
        if cells.role(cell) == cells.TEST:
            self.execution.receipts.pop(cells.exercise(cell), None)

    def skips(self, cell: NotebookNode, every: list[NotebookNode]) -> bool:
        if cell.id in self.execution.lost or cell.id in self.tested:
            return True
        if cells.role(cell) != cells.TEST or cells.exercise(cell) != CONVERGES:
            return False
        # It would check these again first, and fail, hang or crash as they did.
        needs = [
            cells.exercise(c) for c in every[: every.index(cell)] if cells.role(c) == cells.ANSWER
        ]
        failed = [n for n in needs if self.execution.receipts.get(n, {}).get("passed") is not True]
        if failed:
            self.lose(cell, waiting_for(failed))
        return bool(failed)


class Client(PapermillNotebookClient):
    """`finished` is False if the kernel has to be replaced."""

    def __init__(self, manager: Any, run: Run, watch: Watch, **options: Any) -> None:
        super().__init__(manager, **options)
        self.run, self.watch, self.finished = run, watch, False
        self.token: str | None = None
        self.room, self.added_room = OUTPUT_LIMIT, ADDED_OUTPUT_LIMIT
        self.exiting = False

    def papermill_execute_cells(self) -> None:
        execution, proctored = self.run.execution, False
        for index, cell in enumerate(self.nb.cells):
            role = cells.role(cell)
            if cell.cell_type != "code" or self.run.skips(cell, self.nb.cells):
                continue
            opening = "injected-parameters" in cell.metadata.tags or role in _OPENING
            prefix = "" if opening or proctored else f"{_PROCTOR}.begin()"
            proctored |= not opening
            trains = cells.exercise(cell) == CONVERGES
            slow = opening or trains or role == cells.DEMO
            if trains:
                self.run.host.before_training()
            self.run.on_cell(index, len(self.nb.cells))
            limit = self.run.settings.timeout * (SLOW_CELL_FACTOR if slow else 1)
            survived = self._attempt(cell, index, prefix, limit)
            if not proctored and (error := first_error(cell)):
                execution.setup_error = error
                break
            if not survived:
                return
        self.finished = True

    def _attempt(self, cell: NotebookNode, index: int, prefix: str, limit: int) -> bool:
        """Run a cell, and say whether the kernel is still usable."""
        run, kills = self.run, out_of_memory_kills()
        self.timeout = limit * PATIENCE
        with self.watch.cell(limit):
            alive = self._execute(cell, index, prefix)
        if self.watch.failure:
            raise self.watch.failure
        run.seconds += self.watch.seconds
        if run.seconds > (allowed := run.settings.timeout * NOTEBOOK_FACTOR):
            raise HalfMeasuresError(f"Its cells ran past the limit of {allowed} s in all.")
        if self.watch.cause:
            cause = self.watch.cause
        elif self.exiting:
            cause = "killed the kernel: it called exit() or quit()."
        elif alive:
            peak = self.watch.kernel.peak_memory_mb()
            run.execution.peak_memory_mb = max(run.execution.peak_memory_mb, peak)
            return True
        elif cell.id not in run.retried:  # Something else may have killed it.
            run.retry(cell)
            return False
        elif out_of_memory_kills() > kills:
            raise HalfMeasuresError("The machine ran out of memory. Try again with fewer --jobs.")
        else:
            cause = "killed the kernel: a crash, an exit, or too much memory."
        run.crashes += 1
        run.lose(cell, f"This cell {cause}")
        return False

    def _execute(self, cell: NotebookNode, index: int, prefix: str) -> bool:
        source, added = cell.source, cells.role(cell) == cells.ADDED
        room = max(0, min(OUTPUT_LIMIT, self.added_room)) if added else OUTPUT_LIMIT
        self.room, self.token, cell.outputs = room, None, []
        if cells.role(cell) == cells.TEST:
            self.token = secrets.token_hex(16)
            self.run.tested.add(cell.id)
            cell.source = f'lab = {_PROCTOR}.arm("{self.token}")\n{source}'
        elif self.run.tested and cells.role(cell) != cells.DEMO:
            prefix += f"\n{_PROCTOR}.disarm()"
        self.nb_man.cell_start(cell, index)
        try:
            if prefix:
                self.wait_for_reply(self.kc.execute(prefix, silent=True), cell)
            self.execute_cell(cell, index)
        except CellTimeoutError:
            raise HalfMeasuresError(
                "The machine was too busy to give a cell its time. Try again with fewer --jobs."
            ) from None
        except DeadKernelError:
            return False
        finally:
            cell.source = source
            self.added_room -= room - max(self.room, 0) if added else 0
            self.nb_man.cell_complete(cell, cell_index=index)
        return True

    async def _check_raise_for_error(self, cell: NotebookNode, index: int, reply: Any) -> None:
        """An error never stops the run. A reply does tell when the kernel is about to exit."""
        content = reply["content"] if reply else {}
        self.exiting = any(each.get("source") == "ask_exit" for each in content.get("payload", []))
        if content.get("status") != "ok":
            self.run.execution.raised.add(cell.id)

    def process_message(self, message: dict[str, Any], cell: NotebookNode, index: int) -> Any:
        content = message["content"]
        if message["msg_type"] == "display_data" and RECEIPT in content["data"]:
            receipt = content["data"][RECEIPT]
            genuine = (
                isinstance(receipt, dict) and self.token and receipt.get("token") == self.token
            )
            if genuine and receipt.get("exercise") == cells.exercise(cell):
                self.run.execution.receipts[cells.exercise(cell)] = receipt
                self.token = None
            return None
        if message["msg_type"].startswith("comm"):
            return None  # Widgets: nobody is there to see them, and their state has no bound.
        if message["msg_type"] in _OUTPUTS:
            had_room = self.room >= 0
            self.room -= len(json.dumps(content, default=str)) + 200
            if self.room < 0:
                if had_room:
                    cell.outputs.append(new_output("stream", text="\n[Further output is cut.]\n"))
                return None
        try:
            return super().process_message(message, cell, index)
        except ValidationError:
            return None  # An output that no notebook can hold.
