"""Run cells through papermill, one kernel after another, and outlive whatever they do.

Where a fault may be the machine's, there is an error and no result.
"""

import logging
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import papermill
from jupyter_core.utils import run_sync
from nbformat import NotebookNode
from papermill.engines import Engine, papermill_engines
from papermill.exceptions import PapermillExecutionError

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.grading.cell_limits import CellLimits, out_of_memory_kills
from halfmeasures.grading.client import OUTPUT_LIMIT, GradingClient, Reply
from halfmeasures.grading.kernels import Host, Kernel
from halfmeasures.grading.runs import CellRun, Settings, first_error
from halfmeasures.lessons import CONVERGES, find_lesson

SLOW_CELL_FACTOR = 5  # The course's own cells import frameworks and train.
NOTEBOOK_FACTOR = 30  # All of a notebook's cells together.
PATIENCE = 10  # A cell that takes this many times its limit, and is yet within it, had no core.
ADDED_OUTPUT_LIMIT = 5_000_000  # Characters of output kept from all of a learner's other cells.
MAX_RESTARTS = 12
GRADER = '__import__("halfmeasures.lab.grader").lab.grader'

_ENGINE = "halfmeasures"
_LOG = logging.getLogger("halfmeasures.execute")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class SetupFailed(HalfMeasuresError):
    """The course's own first cells failed, so nothing can be said of the answers."""


class OverBudget(HalfMeasuresError):
    """A notebook has used up its time or its kernels."""


class Runner:
    """One notebook's kernels. Each begins with `opening`, the set-up at the notebook's top.

    `reply` answers what a cell asks of the grader.
    """

    kernel: Kernel
    reply: Reply

    def __init__(self, manager: Any, settings: Settings, folder: Path, host: Host) -> None:
        self.manager, self.settings, self.folder, self.host = manager, settings, folder, host
        self.notebook: NotebookNode = manager.nb
        code = [cell for cell in self.notebook.cells if cell.cell_type == "code"]
        first = next((n for n, cell in enumerate(code) if not _is_opening(cell)), len(code))
        self.opening, self.rest = code[:first], code[first:]
        self.alive, self.timed_out = False, False
        self.seconds, self.peak_memory_mb, self.crashes = 0.0, 0.0, 0
        self._added_room = ADDED_OUTPUT_LIMIT
        self._died_in: set[str] = set()
        self._stack = ExitStack()

    def start(self) -> Kernel:
        """End the kernel in use, and set up a new one."""
        while True:
            self.stop()
            if self.crashes > MAX_RESTARTS:
                raise OverBudget(
                    f"More than {MAX_RESTARTS} of its cells killed the kernel or passed a limit."
                )
            kernel = self._launch()
            for cell in self.opening:
                ran = self.run(cell)
                if error := ran.lost or first_error(cell):
                    raise SetupFailed(error)
                if not self.alive:
                    break
            else:
                return kernel

    def stop(self) -> None:
        self.alive = False
        self._stack.close()

    def _launch(self) -> Kernel:
        settings = self.settings
        name = settings.kernels.get(cells.ours(self.notebook).get("lesson", ""))
        self.kernel = kernel = self._stack.enter_context(
            self.host.kernel(name, self.folder, settings.environment)
        )
        self._client = client = GradingClient(
            self.manager,
            km=kernel.manager,
            log=_LOG,
            allow_errors=True,
            record_timing=False,
            raise_on_iopub_timeout=False,
            iopub_timeout=settings.timeout * SLOW_CELL_FACTOR,
            shell_timeout_interval=1,
            store_widget_state=False,
        )
        self._stack.callback(_end, kernel, client)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        try:
            client.reset_execution_trackers()
            client.start_new_kernel(env=kernel.environment, cwd=str(kernel.folder), **quiet)
            run_sync(client.connect)()
        except (RuntimeError, OSError) as error:
            raise HalfMeasuresError(f"The kernel did not start: {error}") from None
        self._limits = self._stack.enter_context(CellLimits(kernel))
        self.alive, self._has_begun = True, False
        return kernel

    def run(self, cell: NotebookNode, before: str = "") -> CellRun:
        """Run a cell, after the unseen code `before`.

        If the runner is no longer `alive` then, the cell is either lost or due a second try.
        """
        role, trains = cells.role(cell), cells.exercise(cell) == CONVERGES
        opening = any(cell is each for each in self.opening)
        if not opening and not self._has_begun:
            before, self._has_begun = f"{GRADER}.begin()\n{before}", True
        if role == cells.TEST:
            before += f"\nlab = {GRADER}.lab()"
        slow = opening or trains or role == cells.DEMO
        limit = self.settings.timeout * (SLOW_CELL_FACTOR if slow else 1)
        client, limits = self._client, self._limits
        ran, kills = CellRun(cell), out_of_memory_kills()
        client.timeout, added = limit * PATIENCE, role == cells.ADDED
        client.room = room = min(OUTPUT_LIMIT, self._added_room) if added else OUTPUT_LIMIT
        with self._place_for(cell) as index, limits.cell(limit):
            survived = client.run(ran, index, before, self.reply)
        if ran.verdict:
            ran.show_verdict(find_lesson(cells.ours(self.notebook)["lesson"]))
        self._added_room -= room - max(client.room, 0) if added else 0
        if limits.failure:
            raise limits.failure
        self.seconds += limits.seconds
        self.timed_out |= limits.timed_out
        self.alive = survived and not limits.cause and not client.exiting
        if self.seconds > (allowed := self.settings.timeout * NOTEBOOK_FACTOR):
            raise OverBudget(f"Its cells ran past the limit of {allowed} s in all.")
        if self.alive:
            self.peak_memory_mb = max(self.peak_memory_mb, limits.kernel.peak_memory_mb())
        elif cause := self._why_lost(cell, kills):
            self.crashes += 1
            ran.lose(f"This cell {cause}")
        return ran

    def _why_lost(self, cell: NotebookNode, earlier_kills: int) -> str | None:
        if self._limits.cause:
            return self._limits.cause
        if self._client.exiting:
            return "killed the kernel: it called exit() or quit()."
        if cell.source not in self._died_in:  # Something else may have killed it.
            self._died_in.add(cell.source)
            return None
        if out_of_memory_kills() > earlier_kills:
            raise HalfMeasuresError("The machine ran out of memory. Try again with fewer --jobs.")
        return "killed the kernel: a crash, an exit, or too much memory."

    @contextmanager
    def _place_for(self, cell: NotebookNode) -> Iterator[int]:
        """papermill runs only cells of its notebook, so any other joins it for the while."""
        cell.metadata.setdefault("papermill", NotebookNode())
        self.notebook.cells.append(cell)
        try:
            yield len(self.notebook.cells) - 1
        finally:
            self.notebook.cells.pop()


def _is_opening(cell: NotebookNode) -> bool:
    return cells.role(cell) in cells.OPENING or "injected-parameters" in cell.metadata.tags


def _end(kernel: Kernel, client: GradingClient) -> None:
    kernel.kill()
    if kernel.manager.has_kernel:
        run_sync(kernel.manager.shutdown_kernel)(now=True)
    if client.kc is not None:
        client.kc.stop_channels()


class _Engine(Engine):
    @classmethod
    def execute_managed_notebook(cls, manager: Any, kernel_name: str, **given: Any) -> None:
        given["drive"](manager)


papermill_engines.register(_ENGINE, _Engine)


def with_runner(
    notebook: NotebookNode,
    settings: Settings,
    folder: Path,
    host: Host | None,
    use: Callable[[Runner], None],
) -> None:
    """Have papermill set a notebook's parameters, and give `use` the means to run cells."""

    def drive(manager: Any) -> None:
        runner = Runner(manager, settings, folder, host or Host())
        try:
            use(runner)
        finally:
            runner.stop()

    logger = logging.getLogger("papermill")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with suppress(PapermillExecutionError):  # Raised after the run, for any failed check.
            papermill.execute_notebook(
                notebook,
                None,
                parameters={"device": settings.device, "seed": settings.seed},
                engine_name=_ENGINE,
                progress_bar=False,
                drive=drive,
            )
    finally:
        logger.setLevel(level)
