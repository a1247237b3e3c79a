"""The program in a container: one job on stdin, and its outcome on stdout. Linux only.

Its kernels run as the same unprivileged user. It is safe from them as the container's first
process, which they cannot kill, and because it is not dumpable, which closes its memory and its
open files to them. The master notebook and the judges are among those files, and on no disk.
"""

import json
import os
import signal
import sys
import tempfile
import threading
from pathlib import Path

import psutil

import halfmeasures
from halfmeasures import resources
from halfmeasures.classroom.workers import cache, machine
from halfmeasures.classroom.workers.container import messages
from halfmeasures.classroom.workers.isolation import namespaces
from halfmeasures.lessons import all_lessons

_MASTER_DESCRIPTOR, _JUDGES_DESCRIPTOR = 900, 901


def prepare() -> None:
    """While the image is built: make each master a link to an open file of whoever reads it."""
    for lesson in all_lessons():
        link = resources.solution_notebook(lesson.id)
        link.parent.mkdir(parents=True)
        link.symlink_to(f"/proc/self/fd/{_MASTER_DESCRIPTOR}")


def describe() -> None:
    """A virtual machine may have fewer cores and less memory than its host."""
    _protect()
    room = psutil.virtual_memory().available // machine.WORKER_MEMORY
    jobs = max(1, min(os.cpu_count() or 1, room))
    print(json.dumps({"versions": cache.versions(), "jobs": jobs}))


def grade() -> None:
    _protect()
    given, answer = (os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w"))
    nothing = os.open(os.devnull, os.O_RDWR)
    for inherited in (0, 1):
        os.dup2(nothing, inherited)
    plan, job, master, judges = messages.unpack(given.readline())
    if master:
        _hold(master, _MASTER_DESCRIPTOR)
    halfmeasures.__path__.append(_hold(judges, _JUDGES_DESCRIPTOR))
    from halfmeasures.classroom.workers.worker import Worker  # It imports the judges.

    def leave_with_the_grader() -> None:
        given.read()
        os._exit(1)

    threading.Thread(target=leave_with_the_grader, daemon=True).start()
    outcome = Worker(plan, Path(tempfile.mkdtemp()), None).grade(job)
    print(json.dumps(vars(outcome)), file=answer, flush=True)
    os._exit(0)


def _hold(content: bytes, descriptor: int) -> str:
    """The path of a new file in memory, which only this process can open."""
    os.dup2(os.memfd_create("held"), descriptor, inheritable=False)
    Path(path := f"/proc/self/fd/{descriptor}").write_bytes(content)
    return path


def _protect() -> None:
    if os.getpid() != 1 or os.getuid() == 0:
        raise SystemExit("The grader must be the container's first process, and not root.")
    namespaces.prctl(namespaces.SET_DUMPABLE, 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


if __name__ == "__main__":
    {"prepare": prepare, "describe": describe, "grade": grade}[sys.argv[1]]()
