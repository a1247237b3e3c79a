"""Run one of the course's own notebooks from top to bottom.

A cell that kills the kernel or passes a limit is marked as lost. A new kernel then runs the cells
before it again, without the finished tests, and goes on after it.
"""

import time
from collections.abc import Callable
from pathlib import Path

from nbformat import NotebookNode
from papermill.execute import ERROR_MARKER_TAG

from halfmeasures.grading import cells, hidden
from halfmeasures.grading.examining import Examining
from halfmeasures.grading.kernels import Host
from halfmeasures.grading.runner import Runner, SetupFailed, with_runner
from halfmeasures.grading.runs import CellRun, Execution, Settings
from halfmeasures.judges.examiner import waiting_for
from halfmeasures.lessons import CONVERGES, find_lesson


def execute(
    notebook: NotebookNode,
    settings: Settings,
    folder: Path,
    on_cell: Callable[[int, int], None] = lambda done, total: None,
    host: Host | None = None,
) -> Execution:
    """Run every cell of a starter or a solution, with `folder` as its working folder."""
    execution, started = Execution(notebook), time.monotonic()

    def run_all(runner: Runner) -> None:
        execution.notebook = runner.notebook
        lesson = find_lesson(cells.ours(notebook)["lesson"])
        runner.reply = Examining(runner, lesson, settings.secret).reply
        finished: set[str] = set()
        try:
            while not _run_in_one_kernel(runner, execution, finished, on_cell):
                pass
        except SetupFailed as error:
            execution.setup_error = str(error)
        execution.peak_memory_mb = runner.peak_memory_mb

    with_runner(notebook, settings, folder, host, run_all)
    every = execution.notebook.cells
    execution.notebook.cells = [c for c in every if ERROR_MARKER_TAG not in c.metadata.tags]
    execution.seconds = time.monotonic() - started
    return execution


def _run_in_one_kernel(
    runner: Runner, execution: Execution, finished: set[str], on_cell: Callable[[int, int], None]
) -> bool:
    """False if the kernel has to be replaced. `finished` are the cells never to run again."""
    runner.start()
    failed: list[str] = []
    for index, cell in enumerate(runner.rest):
        name, is_test = cells.exercise(cell), cells.role(cell) == cells.TEST
        if cell.id not in finished:
            on_cell(index, len(runner.rest))
            if name == CONVERGES and failed:  # It would check these again first, and fail.
                ran = CellRun(cell)
                ran.lose(waiting_for(failed))
            else:
                ran = runner.run(cell)
                ran.failed_hidden_tests = (
                    ran.raised and ran.passed and hidden.has_hidden_tests(cell)
                )
            if ran.lost or (is_test and runner.alive):
                finished.add(cell.id)
            if runner.alive or ran.lost:
                execution.runs[cell.id] = ran
            if not runner.alive:
                return False
        if is_test and not execution.of(cell).passed:
            failed.append(name)
    return True
