"""Hold a running cell to its limits, without blaming it for a busy machine."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from halfmeasures.grading.kernels import Kernel

_TICK = 0.25


class CellLimits:
    """Kills the kernel when it passes a limit, and keeps the reason in `cause`.

    `seconds` is the current cell's time, less what it spent waiting for a core or the disk, or
    suspended.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.cause: str | None = None
        self.timed_out = False
        self.failure: Exception | None = None
        self._limit: float | None = None
        self._wall = self._ran = self._waited = 0.0
        self._threads: dict[str, tuple[float, float]] = {}
        self._lock, self._done = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "CellLimits":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def seconds(self) -> float:
        return max(min(self._ran, self._wall), self._wall - self._waited)

    @contextmanager
    def cell(self, limit: float) -> Iterator[None]:
        with self._lock:
            self._limit, self._wall, self._ran, self._waited = limit, 0, 0, 0
        try:
            yield
        finally:
            self._look(0)  # Or the next cell would be blamed for what this one left behind.
            with self._lock:
                self._limit = None

    def _run(self) -> None:
        last = time.monotonic()
        while not self._done.wait(_TICK) and not self.cause:
            # A long gap means that the grader itself was stopped, as by Ctrl-Z.
            passed, last = min(time.monotonic() - last, 8 * _TICK), time.monotonic()
            self._look(passed)

    def _look(self, passed: float) -> None:
        with self._lock:
            if self.cause:
                return
            try:
                self._tick(passed)
            except Exception as error:  # An unwatched kernel must not run on.
                self.failure, self.cause = error, "could not be watched."
            if self.cause:
                self.kernel.kill()

    def _tick(self, passed: float) -> None:
        processes = self.kernel.processes()
        before, self._threads = self._threads, _scheduled(processes)
        if self._limit is None:
            return
        self._wall += passed
        self._waited += passed if _is_stalled(self.kernel.pid) else 0
        for thread, (ran, waited) in self._threads.items():
            ran_before, waited_before = before.get(thread, (0, 0))
            self._ran += ran - ran_before if before else 0
            self._waited += waited - waited_before
        if self.seconds > self._limit:
            self.timed_out = True
            self.cause = f"was still running after {self._limit:g} s: is there an endless loop?"
        else:
            self.cause = self.kernel.excess(processes)


def _is_stalled(pid: int | None) -> bool:
    with suppress(psutil.Error):
        status = psutil.Process(pid).status() if pid else None
        return status in (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP)
    return False


def _scheduled(processes: list[psutil.Process]) -> dict[str, tuple[float, float]]:
    """For each thread, the seconds that it has run and that it has waited to. Linux only."""
    found = {}
    for process in processes:
        with suppress(OSError, ValueError):
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                ran, waited, _ = map(int, (thread / "schedstat").read_bytes().split())
                found[thread.name] = ran / 1e9, waited / 1e9
    return found


def out_of_memory_kills() -> int:
    """How many processes Linux has killed, since it started, for want of memory."""
    try:
        return int(Path("/proc/vmstat").read_text().partition("oom_kill ")[2].split()[0])
    except (OSError, IndexError):
        return 0
