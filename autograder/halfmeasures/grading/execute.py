"""Run a notebook through papermill, and outlive whatever its cells do.

A cell that kills the kernel or passes its time limit is marked as lost. A new kernel then runs
the cells before it again, without the finished tests, and goes on after it.
"""

import json
import logging
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import papermill
from jupyter_core.utils import run_sync
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_output
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines
from papermill.exceptions import PapermillExecutionError

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells, kernels
from halfmeasures.lab.checks import RECEIPT
from halfmeasures.lessons import CONVERGES
from halfmeasures.lessons.judge import waiting_for

DEFAULT_TIMEOUT = 60
SLOW_CELL_FACTOR = 5  # The course's own cells import frameworks and train.
OUTPUT_LIMIT = 1_000_000  # Characters of output kept from one cell.
MAX_RESTARTS = 12

_PROCTOR = '__import__("halfmeasures.lab.proctor").lab.proctor'
_ENGINE = "halfmeasures"
_LOG = logging.getLogger("halfmeasures.execute")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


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

    `receipts` are by exercise. `lost` says, by cell id, why a cell did not finish or did not run.
    `setup_error` means that the course's own cells failed, so nothing can be said of the answers.
    """

    notebook: NotebookNode
    receipts: dict[str, dict[str, Any]] = field(default_factory=dict)
    lost: dict[str, str] = field(default_factory=dict)
    setup_error: str | None = None
    seconds: float = 0
    peak_memory_mb: float = 0


class _Client(PapermillNotebookClient):
    """One kernel's pass over the notebook. `finished` is False if it has to be replaced."""

    def __init__(self, manager: Any, run: "_Run", **options: Any) -> None:
        super().__init__(manager, **options)
        self.run, self.finished = run, False
        self.token: str | None = None
        self.room = OUTPUT_LIMIT
        self.exiting = False

    def papermill_execute_cells(self) -> None:
        execution, proctored = self.run.execution, False
        for index, cell in enumerate(self.nb.cells):
            role = cells.role(cell)
            if cell.cell_type != "code" or self.run.skips(cell, self.nb.cells):
                continue
            opening = "injected-parameters" in cell.metadata.tags or role in (
                cells.INSTALL, cells.PARAMETERS, cells.SETUP,
            )  # fmt: skip
            prefix = "" if opening or proctored else f"{_PROCTOR}.begin()"
            proctored |= not opening
            slow = opening or role == cells.DEMO or cells.exercise(cell) == CONVERGES
            self.timeout = self.run.settings.timeout * (SLOW_CELL_FACTOR if slow else 1)
            self.run.on_cell(index, len(self.nb.cells))
            survived = self._execute(cell, index, prefix)
            if not proctored and (error := first_error(cell)):
                execution.setup_error = error
                break
            if not survived:
                return
        self.finished = True

    def _execute(self, cell: NotebookNode, index: int, prefix: str) -> bool:
        """Run a cell, and say whether the kernel is still usable."""
        execution, source = self.run.execution, cell.source
        self.room, self.token = OUTPUT_LIMIT, None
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
            cause = f"was still running after {self.timeout} s: is there an endless loop?"
        except DeadKernelError:
            cause = "killed the kernel: a crash, an exit, or too much memory."
        else:
            peak = kernels.peak_memory_mb(self.km)
            execution.peak_memory_mb = max(execution.peak_memory_mb, peak)
            if not self.exiting:
                return True
            cause = "killed the kernel: it called exit() or quit()."
        finally:
            cell.source = source
            self.nb_man.cell_complete(cell, cell_index=index)
        self.run.lose(cell, f"This cell {cause}")
        return False

    async def _check_raise_for_error(self, cell: NotebookNode, index: int, reply: Any) -> None:
        """An error never stops the run. A reply does tell when the kernel is about to exit."""
        payloads = reply["content"].get("payload", []) if reply else []
        self.exiting = any(payload.get("source") == "ask_exit" for payload in payloads)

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
        if message["msg_type"] in ("stream", "display_data", "execute_result", "error"):
            had_room = self.room >= 0
            self.room -= len(json.dumps(content, default=str)) + 200
            if self.room < 0:
                if had_room:
                    cell.outputs.append(new_output("stream", text="\n[Further output is cut.]\n"))
                return None
        return super().process_message(message, cell, index)


@dataclass
class _Run:
    """What carries over from one kernel to the next."""

    execution: Execution
    settings: Settings
    on_cell: Callable[[int, int], None]
    tested: set[str] = field(default_factory=set)

    def lose(self, cell: NotebookNode, cause: str) -> None:
        self.execution.lost[cell.id] = cause
        if cells.role(cell) == cells.TEST:
            self.execution.receipts.pop(cells.exercise(cell), None)
        cell.outputs.append(new_output("error", ename="Lost", evalue=cause, traceback=[cause]))

    def skips(self, cell: NotebookNode, every: list[NotebookNode]) -> bool:
        if cell.id in self.execution.lost or cell.id in self.tested:
            return True
        if cells.role(cell) != cells.TEST or cells.exercise(cell) != CONVERGES:
            return False
        # It would check these again first, and fail, hang or crash as they did.
        needs = [cells.exercise(c) for c in every if cells.role(c) == cells.ANSWER]
        failed = [n for n in needs if self.execution.receipts.get(n, {}).get("passed") is not True]
        if failed:
            self.lose(cell, waiting_for(failed))
        return bool(failed)


class _Engine(Engine):
    @classmethod
    def execute_managed_notebook(
        cls, manager: Any, kernel_name: str, *, run: _Run, folder: Path, **_: Any
    ) -> None:
        run.execution.notebook = manager.nb
        kernel = run.settings.kernels.get(cells.ours(manager.nb).get("lesson", ""))
        for _attempt in range(MAX_RESTARTS + 1):
            if cls._pass(manager, run, kernel, folder) or run.execution.setup_error:
                return
        for cell in manager.nb.cells:
            if cells.role(cell) == cells.TEST and cell.id not in run.tested:
                run.lose(cell, f"It did not run: the kernel was lost {MAX_RESTARTS + 1} times.")

    @staticmethod
    def _pass(manager: Any, run: _Run, kernel: str | None, folder: Path) -> bool:
        with kernels.kernel_manager(kernel) as km:
            client = _Client(
                manager, run, km=km, log=_LOG, allow_errors=True, record_timing=False,
                raise_on_iopub_timeout=False, iopub_timeout=30, startup_timeout=120,
                shutdown_kernel="immediate", store_widget_state=False,
                resources={"metadata": {"path": str(folder)}},
            )  # fmt: skip
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            environment = {**os.environ, **run.settings.environment}
            try:
                client.reset_execution_trackers()
                client.start_new_kernel(env=environment, **quiet)
                client.start_new_kernel_client()
            except (RuntimeError, OSError) as error:
                raise HalfMeasuresError(f"The kernel did not start: {error}") from None
            else:
                client.papermill_execute_cells()
            finally:
                if km.has_kernel:
                    run_sync(km.shutdown_kernel)(now=True)
                if client.kc is not None:
                    client.kc.stop_channels()
            return client.finished


papermill_engines.register(_ENGINE, _Engine)


def first_error(cell: NotebookNode) -> str | None:
    """A cell's error in words. Our own errors need no class name."""
    for output in cell.get("outputs", []):
        if output.output_type == "error":
            is_ours = output.ename in ("HalfMeasuresError", "CheckFailed", "StaleLesson", "Lost")
            return str(output.evalue) if is_ours else f"{output.ename}: {output.evalue}"
    return None


@contextmanager
def _quiet_papermill() -> Iterator[None]:
    logger = logging.getLogger("papermill")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def execute(
    notebook: NotebookNode,
    settings: Settings,
    folder: Path,
    on_cell: Callable[[int, int], None] = lambda done, total: None,
) -> Execution:
    """Run a master, or a notebook rebuilt from one, with `folder` as its working folder."""
    run, started = _Run(Execution(notebook), settings, on_cell), time.monotonic()
    try:
        with _quiet_papermill():
            papermill.execute_notebook(
                notebook,
                None,
                parameters={"device": settings.device, "seed": settings.seed},
                engine_name=_ENGINE,
                progress_bar=False,
                run=run,
                folder=folder,
            )
    except PapermillExecutionError:
        pass  # Raised after the run, for any failed check.
    execution = run.execution
    execution.notebook.cells = [
        cell
        for cell in execution.notebook.cells
        if papermill.execute.ERROR_MARKER_TAG not in cell.metadata.get("tags", [])
    ]
    execution.seconds = time.monotonic() - started
    return execution
