"""Run a notebook through papermill, and outlive whatever its cells do.

A cell that kills the kernel or passes a limit is marked as lost. A new kernel then runs the cells
before it again, without the finished tests, and goes on after it. Where the fault may be the
machine's, there is an error and no result.
"""

import logging
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty
from typing import Any

import papermill
from jupyter_core.utils import run_sync
from nbformat import NotebookNode
from papermill.engines import Engine, papermill_engines
from papermill.exceptions import PapermillExecutionError

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.grading.client import OUTPUT_LIMIT, Client, Run
from halfmeasures.grading.evidence import DEFAULT_TIMEOUT, Execution, Settings, first_error
from halfmeasures.grading.kernels import Host, Kernel
from halfmeasures.grading.watch import Watch

__all__ = ["DEFAULT_TIMEOUT", "OUTPUT_LIMIT", "Execution", "Settings", "execute", "first_error"]

MAX_RESTARTS = 12
START_SECONDS = 300

_ENGINE = "halfmeasures"
_LOG = logging.getLogger("halfmeasures.execute")
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


class _Engine(Engine):
    @classmethod
    def execute_managed_notebook(
        cls, manager: Any, kernel_name: str, *, run: Run, folder: Path, **_: Any
    ) -> None:
        run.execution.notebook = manager.nb
        name = run.settings.kernels.get(cells.ours(manager.nb).get("lesson", ""))
        while run.crashes <= MAX_RESTARTS:
            with run.host.kernel(name, folder, run.settings.environment) as kernel:
                if _pass(manager, run, kernel):
                    return
        raise HalfMeasuresError(
            f"More than {MAX_RESTARTS} of its cells killed the kernel or passed a limit."
        )


papermill_engines.register(_ENGINE, _Engine)


def _pass(manager: Any, run: Run, kernel: Kernel) -> bool:
    km, watch = kernel.manager, Watch(kernel)
    client = Client(
        manager, run, watch, km=km, log=_LOG, allow_errors=True, record_timing=False,
        raise_on_iopub_timeout=False, iopub_timeout=run.settings.timeout * 5,
        shell_timeout_interval=1, store_widget_state=False,
    )  # fmt: skip
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    try:
        try:
            client.reset_execution_trackers()
            client.start_new_kernel(env=kernel.environment, cwd=str(kernel.folder), **quiet)
            client.kc = km.client()
            run_sync(_connect)(client.kc)
        except (RuntimeError, OSError) as error:
            raise HalfMeasuresError(f"The kernel did not start: {error}") from None
        with watch:
            client.papermill_execute_cells()
    finally:
        kernel.kill()
        if km.has_kernel:
            run_sync(km.shutdown_kernel)(now=True)
        if client.kc is not None:
            client.kc.stop_channels()
    return client.finished


async def _connect(client: Any) -> None:
    """Wait until the kernel answers on both channels, without `wait_for_ready`'s idle pauses."""
    client.allow_stdin = False
    client.start_channels(hb=False)
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        client.kernel_info()
        with suppress(Empty):
            await client.shell_channel.get_msg(timeout=1)
            await client.iopub_channel.get_msg(timeout=0.05)
            return
        if not await client.is_alive():
            raise RuntimeError("it died at once. Is ipykernel installed there?")
    raise RuntimeError(f"it gave no answer in {START_SECONDS} s.")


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
    host: Host | None = None,
) -> Execution:
    """Run a master, or a notebook rebuilt from one, with `folder` as its working folder."""
    run, started = Run(Execution(notebook), settings, host or Host(), on_cell), time.monotonic()
    # The error is raised after the run, for any failed check.
    with _quiet_papermill(), suppress(PapermillExecutionError):
        papermill.execute_notebook(
            notebook,
            None,
            parameters={"device": settings.device, "seed": settings.seed},
            engine_name=_ENGINE,
            progress_bar=False,
            run=run,
            folder=folder,
        )
    execution = run.execution
    execution.notebook.cells = [
        cell
        for cell in execution.notebook.cells
        if papermill.execute.ERROR_MARKER_TAG not in cell.metadata.get("tags", [])
    ]
    execution.seconds = time.monotonic() - started
    return execution
