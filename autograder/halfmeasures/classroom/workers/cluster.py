"""The same jobs on Dask distributed. Notebooks and outcomes travel as values, never by disk."""

import atexit
import functools
import itertools
import logging
import tempfile
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from halfmeasures.classroom.workers import cache, cards, machine
from halfmeasures.classroom.workers.isolation import limits, sandbox
from halfmeasures.classroom.workers.jobs import WORKER_LOST, Job, Outcome, Plan
from halfmeasures.classroom.workers.worker import Worker
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.kernels import short_temporary_root

WAIT_SECONDS = 120

_RUNS: dict[str, tuple[Path, dict[int, Worker]]] = {}
_LOCK = threading.Lock()


def describe() -> dict[str, Any]:
    """Runs on each worker before any job does."""
    return {
        "course": cache.course_digest(),
        "no_sandbox": sandbox.why_unusable(),
        "gpu": bool(machine.gpus()),
        "versions": cache.versions(),
    }


@functools.cache
def _placement(run: str, lesson: str, kernel: str | None, request: str) -> cards.Placement:
    """Each `run` tries afresh, since a worker may outlive a change of driver or kernel."""
    return cards.place(lesson, kernel, request, () if request == "cpu" else (*machine.gpus()[:1],))


def run_job(run: str, course: str, plan: Plan, job: Job) -> Outcome:
    """Runs on a worker. Each of its threads keeps a fork server for as long as the run lasts."""
    if cache.course_digest() != course:
        return Outcome(refusal="A worker that joined late has another version of Half Measures.")
    with _LOCK:
        if run not in _RUNS:
            _RUNS[run] = Path(tempfile.mkdtemp(prefix="hm-", dir=short_temporary_root())), {}
            atexit.register(release, run)
        folder, workers = _RUNS[run]
        thread, settings = threading.get_ident(), plan.settings
        placed = _placement(run, job.lesson, settings.kernels.get(job.lesson), settings.device)
        if placed.refused:
            return Outcome(refusal=placed.reason)
        card = next(iter(placed.cards), None)
        if thread not in workers or workers[thread].host.gpu != card:
            for _, others in _RUNS.values():  # A run that was killed never released its own.
                if thread in others:
                    others.pop(thread).host.close()
            workers[thread] = Worker(plan, folder, card)
        worker = workers[thread]
    return worker.grade(job)


def release(run: str) -> None:
    """Runs on each worker when a run ends."""
    with _LOCK:
        if run in _RUNS:
            folder, workers = _RUNS.pop(run)
            for worker in workers.values():
                worker.host.close()
            limits.remove(folder)


class Cluster:
    """A connection to a scheduler. `workers` has what `describe` found on each of its workers."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ModuleNotFoundError:
            raise HalfMeasuresError(
                '--scheduler needs Dask. In the checkout, run: pip install ".[cluster]"'
            ) from None
        self.name, self.address = uuid.uuid4().hex, address
        for logger in ("distributed", "distributed.client"):  # We say what went wrong, in a line.
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        try:
            self.client = distributed.Client(address)
        except (OSError, ValueError) as error:
            raise HalfMeasuresError(f"No Dask scheduler answers at {address}: {error}") from None
        try:
            with self._while_connected():
                self.workers = self._meet_workers()
        except BaseException:
            self.close()
            raise

    def _await_a_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError:
            raise HalfMeasuresError(f"The scheduler had no worker for {WAIT_SECONDS} s.") from None

    def _meet_workers(self) -> dict[str, dict[str, Any]]:
        self._await_a_worker()
        workers: dict[str, Any] = self.client.run(describe, on_error="return")
        for address, found in workers.items():
            if not isinstance(found, dict):
                raise HalfMeasuresError(f"The worker {address} cannot run Half Measures: {found}")
            if found["course"] != cache.course_digest():
                raise HalfMeasuresError(
                    f"The worker {address} has another version of Half Measures or its lessons. "
                    "Install this one there, and restart the worker."
                )
        return workers

    def run(self, plan: Plan, jobs: Iterable[Job]) -> Iterator[tuple[str, Outcome]]:
        with self._while_connected():
            yield from self._run(plan, jobs)

    @contextmanager
    def _while_connected(self) -> Iterator[None]:
        from distributed.client import FuturesCancelledError
        from distributed.comm import CommClosedError

        try:
            yield
        except Exception as error:
            # Once it has lost its scheduler, a client raises errors of any class.
            is_lost = isinstance(error, FuturesCancelledError | CancelledError | CommClosedError)
            if is_lost or self.client.status != "running":
                raise HalfMeasuresError(
                    f"The Dask scheduler at {self.address} was lost. What was graded is kept: "
                    "start it again, and run the same command."
                ) from None
            raise

    def _run(self, plan: Plan, jobs: Iterable[Job]) -> Iterator[tuple[str, Outcome]]:
        """Dask gives a dead worker's job to another. Few are sent ahead, so memory stays flat."""
        import distributed

        waiting = iter(jobs)
        sent: dict[Any, str] = {}
        while True:
            room = 2 * max(1, sum(self.client.nthreads().values())) - len(sent)
            for job in itertools.islice(waiting, max(0, room)):
                arguments = (self.name, cache.course_digest(), plan, job)
                sent[self.client.submit(run_job, *arguments, pure=False)] = job.cache_key
            if not sent:
                return
            try:
                done = distributed.wait(list(sent), timeout=10, return_when="FIRST_COMPLETED").done
            except TimeoutError:
                self._await_a_worker()
                continue
            for future in done:
                try:
                    outcome = future.result(timeout=WAIT_SECONDS)
                except distributed.KilledWorker:
                    outcome = Outcome(refusal=WORKER_LOST)
                except CancelledError:
                    raise
                except Exception as error:
                    outcome = Outcome(refusal=f"The cluster failed: {error!r}")
                yield sent.pop(future), outcome

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be gone.
            if self.client.status == "running":
                self.client.run(release, self.name, on_error="ignore")
        with suppress(Exception):
            self.client.close(timeout=5)
