"""The same jobs on Dask distributed. Notebooks and outcomes travel as values, never by disk."""

import ipaddress
import itertools
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from halfmeasures.classroom.workers import cache, dask_worker
from halfmeasures.classroom.workers.isolation import advice
from halfmeasures.classroom.workers.jobs import WORKER_LOST, Job, JobOutcome, WorkerPlan
from halfmeasures.errors import HalfMeasuresError, how_to_install

WAIT_SECONDS = 120
_LOOK_SECONDS = 2
_TRIES = 3
_SET_UP = 'Set Dask up as docs/isolation.md shows, under "Several machines".'


def require_private(address: str) -> None:
    """A Dask cluster runs any code that reaches it, and its answers are pickles."""
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        is_plain = address.count("://") <= 1 and "@" not in address
        if is_plain and (parts.scheme == "tls" or _is_loopback(parts.hostname or "")):
            return
    raise HalfMeasuresError(
        f"{address} is neither a tls:// address nor this machine's loopback, so others could "
        f"send it code, or read and change the grades. {_SET_UP}"
    )


def _is_loopback(host: str) -> bool:
    return host == "localhost" or ipaddress.ip_address(host).is_loopback


class Cluster:
    """A connection to a scheduler. Jobs go only to workers that were found `fit` for the plan.

    `traits` are those of the fit workers at the start, which one that joins later must match.
    """

    def __init__(self, address: str, plan: WorkerPlan, say: Callable[[str], None]) -> None:
        require_private(address)
        try:
            import distributed
        except ModuleNotFoundError:
            how = how_to_install("cluster", "HALFMEASURES_EXTRAS=cluster python3 run.py env")
            raise HalfMeasuresError(f"--scheduler needs Dask. {how}") from None
        self.name, self.address, self.plan, self.say = uuid.uuid4().hex, address, plan, say
        self.fit: set[str] = set()
        self.unfit: dict[str, str] = {}
        self.traits: set[tuple[bool, str]] = set()
        for logger in ("distributed", "distributed.client"):  # We say what went wrong, in a line.
            logging.getLogger(logger).setLevel(logging.CRITICAL)
        try:
            self.client = distributed.Client(address)
        except TypeError:  # Dask's error for a tls:// address without certificates.
            raise HalfMeasuresError(f"There is no certificate for {address}. {_SET_UP}") from None
        except (OSError, ValueError, RuntimeError) as error:
            raise HalfMeasuresError(f"No Dask scheduler answers at {address}: {error}") from None
        try:
            with self._while_connected():
                self._require_a_fit_worker()
        except BaseException:
            self.close()
            raise

    def _require_a_fit_worker(self) -> None:
        try:
            self.client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError:
            raise HalfMeasuresError(f"The scheduler had no worker for {WAIT_SECONDS} s.") from None
        if not self._meet_workers():
            lines = ["Nothing was graded, because no worker of the scheduler's can be used."]
            if self.plan.sandbox:
                lines.append(f"Each needs Linux and bubblewrap. {advice.TRUSTED}")
            raise HalfMeasuresError(" ".join(lines))

    def _meet_workers(self) -> dict[str, int]:
        """Examine those that are new. Gives the number of threads of each that is there and fit."""
        threads, is_first = self.client.nthreads(), not self.traits
        new = sorted(threads.keys() - self.fit - self.unfit.keys())
        answers = (
            self.client.run(dask_worker.describe, workers=new, on_error="return") if new else {}
        )
        for address, found in answers.items():
            if not (cause := self._why_unfit(found)):
                traits = (found["gpu"] and self.plan.settings.device != "cpu", found["versions"])
                if is_first or traits in self.traits:
                    self.traits.add(traits)
                    self.fit.add(address)
                    continue
            self.unfit[address] = cause or "it joined late, with other packages or another device"
            self.say(f"The worker {address} is not used: {self.unfit[address]}.")
        return {address: count for address, count in threads.items() if address in self.fit}

    def _why_unfit(self, found: object) -> str | None:
        if not isinstance(found, dict):
            return f"it cannot run Half Measures ({found})"
        if found["course"] != cache.course_digest():
            return "it has another version of Half Measures or its lessons"
        if self.plan.settings.device == "gpu" and not found["gpu"]:
            return "a GPU was asked for, but nvidia-smi lists none there"
        return found["no_sandbox"] if self.plan.sandbox else None

    def run(self, plan: WorkerPlan, jobs: Iterable[Job]) -> Iterator[tuple[str, JobOutcome]]:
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

    def _await_fit_workers(self) -> dict[str, int]:
        deadline = time.monotonic() + WAIT_SECONDS
        while not (threads := self._meet_workers()):
            if time.monotonic() > deadline:
                raise HalfMeasuresError(f"The scheduler had no usable worker for {WAIT_SECONDS} s.")
            time.sleep(_LOOK_SECONDS)
        return threads

    def _run(self, plan: WorkerPlan, jobs: Iterable[Job]) -> Iterator[tuple[str, JobOutcome]]:
        """Dask gives a dead worker's job to another. Few are sent ahead, so memory stays flat."""
        import distributed

        waiting = iter(jobs)
        sent: dict[Any, tuple[Job, set[str], int]] = {}

        def send(job: Job, allowed: set[str], tries: int) -> None:
            arguments = (self.name, cache.course_digest(), plan, job)
            future = self.client.submit(
                dask_worker.run_job, *arguments, pure=False, workers=sorted(allowed)
            )
            sent[future] = job, allowed, tries

        while True:
            threads = self._await_fit_workers()
            for future, (job, allowed, tries) in list(sent.items()):
                if allowed.isdisjoint(threads):  # A restarted worker has a new address.
                    del sent[future]
                    future.cancel()
                    if tries < _TRIES:
                        send(job, set(threads), tries + 1)
                    else:
                        yield job.cache_key, JobOutcome(refusal=WORKER_LOST)
            for job in itertools.islice(waiting, max(0, 2 * sum(threads.values()) - len(sent))):
                send(job, set(threads), 1)
            if not sent:
                return
            with suppress(TimeoutError):
                distributed.wait(list(sent), timeout=_LOOK_SECONDS, return_when="FIRST_COMPLETED")
            for future in [each for each in sent if each.done()]:
                with suppress(TimeoutError):  # Its worker has just died, and it will run again.
                    outcome = _outcome_of(future)
                    yield sent.pop(future)[0].cache_key, outcome

    def close(self) -> None:
        with suppress(Exception):  # The scheduler may be gone.
            if self.client.status == "running":
                self.client.run(dask_worker.release, self.name, on_error="ignore")
        with suppress(Exception):
            self.client.close(timeout=5)


def _outcome_of(future: Any) -> JobOutcome:
    import distributed

    if future.status == "error":
        error = future.exception()
        is_lost = isinstance(error, distributed.KilledWorker)
        return JobOutcome(refusal=WORKER_LOST if is_lost else f"The cluster failed: {error!r}")
    outcome: JobOutcome = future.result(timeout=WAIT_SECONDS)
    return outcome
