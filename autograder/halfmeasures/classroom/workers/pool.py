"""Workers on this machine. One that dies takes only its own job with it, which is tried again.

One that a notebook's output swells is ended, before the machine runs short and others pay for it.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

from halfmeasures.classroom.workers.isolation.limits import remove
from halfmeasures.classroom.workers.jobs import WORKER_LOST, Job, JobOutcome, WorkerPlan
from halfmeasures.classroom.workers.worker import Worker
from halfmeasures.grading.kernels import short_temporary_root

MAX_GROWTH_MB = 1024
_TRIES = 2
_TICK = 0.25


@dataclass
class _Slot:
    process: BaseProcess
    pipe: Connection
    gpu: str | None
    job: Job | None = None
    tries: int = 0
    memory_at_start: int = 0

    def memory(self) -> int:
        with suppress(psutil.Error):
            return psutil.Process(self.process.pid).memory_info().rss
        return 0


def new_folder() -> Path:
    return Path(tempfile.mkdtemp(prefix="hm-", dir=short_temporary_root()))


class LocalPool:
    """`gpus` has a card, or None, for each worker. Pools may share a `folder` of the caller's."""

    def __init__(
        self, plan: WorkerPlan, gpus: list[str | None], folder: Path | None = None
    ) -> None:
        self.plan, self.owns_folder = plan, folder is None
        self.folder = folder or new_folder()
        # A fork inherits the slow imports, but is safe only before there are threads.
        can_fork = sys.platform == "linux" and threading.active_count() == 1
        self.slots = [self._start(gpu, "fork" if can_fork else "spawn") for gpu in gpus]

    def _start(self, gpu: str | None, method: str) -> _Slot:
        ours, theirs = multiprocessing.Pipe()
        arguments = (theirs, self.plan, self.folder, gpu, os.getpid())
        process = multiprocessing.get_context(method).Process(  # type: ignore[attr-defined]
            target=_serve, args=arguments, daemon=True
        )
        process.start()
        theirs.close()
        return _Slot(process, ours, gpu)

    def run(self, jobs: Iterable[Job]) -> Iterator[tuple[str, JobOutcome]]:
        """Each job's key and outcome. A job is read only when a worker is free for it."""
        waiting = iter(jobs)
        for slot in self.slots:
            self._give(slot, next(waiting, None))
        return self._outcomes(waiting)

    def _outcomes(self, waiting: Iterator[Job]) -> Iterator[tuple[str, JobOutcome]]:
        while busy := [slot for slot in self.slots if slot.job]:
            ready = wait([slot.pipe for slot in busy], _TICK)
            for slot in busy:
                job = slot.job
                assert job
                if outcome := self._receive(slot) if slot.pipe in ready else self._watch(slot):
                    self._give(slot, next(waiting, None))
                    yield job.cache_key, outcome

    def _receive(self, slot: _Slot) -> JobOutcome | None:
        """None if the worker has died, and another has its job."""
        try:
            outcome: JobOutcome = slot.pipe.recv()
            return outcome
        except (EOFError, OSError):
            self._replace(slot)
        if slot.tries >= _TRIES:
            return JobOutcome(refusal=WORKER_LOST)
        self._give(slot, slot.job, slot.tries + 1)
        return None

    def _watch(self, slot: _Slot) -> JobOutcome | None:
        if slot.memory() - slot.memory_at_start <= MAX_GROWTH_MB << 20:
            return None
        with suppress(psutil.Error):  # It may be too busy to end its kernels itself.
            worker = psutil.Process(slot.process.pid)
            for process in (worker, *worker.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
        self._replace(slot)
        limit = f"the limit of {MAX_GROWTH_MB:,} MB of the grader's memory"
        return JobOutcome(refusal=f"Its output took more than {limit}. It must print or show less.")

    def _replace(self, slot: _Slot) -> None:
        self._stop(slot)
        fresh = self._start(slot.gpu, "spawn")
        slot.process, slot.pipe = fresh.process, fresh.pipe

    @staticmethod
    def _give(slot: _Slot, job: Job | None, tries: int = 1) -> None:
        slot.job, slot.tries = job, tries
        slot.memory_at_start = slot.memory()
        if job:
            with suppress(OSError):  # A dead worker shows when its answer is read.
                slot.pipe.send(job)

    @staticmethod
    def _stop(slot: _Slot) -> None:
        slot.process.terminate()
        slot.process.join(5)
        slot.process.kill()
        slot.pipe.close()

    def close(self) -> None:
        while self.slots:
            self._stop(self.slots.pop())
        if self.owns_folder:
            remove(self.folder)


def _serve(pipe: Connection, plan: WorkerPlan, folder: Path, gpu: str | None, parent: int) -> None:
    gc.freeze()  # A collection would touch, and so copy, every page of the parent's imports.
    worker = Worker(plan, folder, gpu)

    def leave(*_: object) -> None:
        worker.host.close()
        if os.getppid() != parent:
            remove(folder)
        os._exit(0)

    def watch_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to act on.
    signal.signal(signal.SIGTERM, leave)
    threading.Thread(target=watch_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            pipe.send(worker.grade(pipe.recv()))
    leave()
