"""What runs on a Dask worker.

Each of its threads grades in a process of its own, so no notebook can take the others down.
"""

import atexit
import functools
import multiprocessing
import threading
from pathlib import Path
from typing import Any

from halfmeasures.classroom.workers import cache, cards, machine, pool
from halfmeasures.classroom.workers.isolation import limits, sandbox
from halfmeasures.classroom.workers.jobs import Job, JobOutcome, WorkerPlan
from halfmeasures.classroom.workers.pool import LocalPool

_RUNS: dict[str, tuple[Path, dict[int, LocalPool]]] = {}
_LOCK = threading.Lock()


def describe() -> dict[str, Any]:
    """Runs before any job does."""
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


def run_job(run: str, course: str, plan: WorkerPlan, job: Job) -> JobOutcome:
    """A thread keeps its process, and so its fork server, for as long as the run lasts."""
    if cache.course_digest() != course:
        return JobOutcome(refusal="A worker was restarted with another version of Half Measures.")
    with _LOCK:
        if run not in _RUNS:
            _RUNS[run] = pool.new_folder(), {}
            atexit.register(release, run)
        folder, pools = _RUNS[run]
        thread, settings = threading.get_ident(), plan.settings
        placed = _placement(run, job.lesson, settings.kernels.get(job.lesson), settings.device)
        if placed.refused:
            return JobOutcome(refusal=placed.reason)
        card = next(iter(placed.cards), None)
        if thread not in pools or pools[thread].slots[0].gpu != card:
            for _, others in _RUNS.values():  # A run that was killed never released its own.
                if thread in others:
                    others.pop(thread).close()
            # A daemon may start no process, lest it be orphaned. Ours leave with their parent.
            multiprocessing.current_process().daemon = False
            pools[thread] = LocalPool(plan, [card], folder)
        own = pools[thread]
    [(_, outcome)] = own.run([job])
    return outcome


def release(run: str) -> None:
    """Runs when a run ends."""
    with _LOCK:
        if run in _RUNS:
            folder, pools = _RUNS.pop(run)
            for each in pools.values():
                each.close()
            limits.remove(folder)
