"""A program that imports a framework once, and forks a fresh kernel for each request. Linux only.

It never starts the framework, runs no learner's code and reads no request itself, so every kernel
begins from the same state. A request is a line on stdin: the path of a JSON file. The answer is a
line on stdout: the ids of the kernel and of its keeper, or nothing if there is no kernel.
"""

import gc
import importlib
import json
import os
import resource
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from halfmeasures.classroom.workers.isolation import namespaces, other_user

READY = "ready"
_PRELOADED = (
    "ipykernel.kernelapp",
    "ipykernel.debugger",
    "IPython.core.completerlib",
    "IPython.extensions.storemagic",
    "IPython.core.pylabtools",
    "numpy.random",
    "numpy.testing",
    "matplotlib.pyplot",
    "matplotlib.backends.backend_agg",
    "matplotlib_inline.backend_inline",
    "PIL.PngImagePlugin",
    "halfmeasures.lab.grader",
    "halfmeasures.lab.namespaces",
)


def _preload(framework: str) -> None:
    from halfmeasures.frameworks.registry import ADAPTERS
    from halfmeasures.lessons import all_lessons

    ADAPTERS[framework].load()
    for name in _PRELOADED:
        with suppress(ImportError):
            importlib.import_module(name)
    all_lessons()


def _can_fork() -> bool:
    """A thread would be lost in a fork, and shared memory would join one kernel to the next."""
    alone = len(list(Path("/proc/self/task").iterdir())) == 1
    rights = [line.split()[1] for line in Path("/proc/self/maps").read_bytes().splitlines()]
    return alone and not any(b"w" in each and b"s" in each for each in rights)


def _serve() -> dict[str, Any]:
    """Returns only in a new kernel, with its request."""
    answers = os.dup(1)
    os.dup2(2, 1)
    gc.disable()
    _preload(sys.argv[1])
    if not _can_fork():
        os._exit(1)
    gc.freeze()  # A collection would touch, and so copy, every page of the imports.
    gc.enable()
    os.write(answers, f"{READY}\n".encode())
    for line in sys.stdin:
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        reading, writing = os.pipe()
        if os.fork() == 0:
            try:
                return _keep(Path(line.rstrip("\n")), writing)
            except BaseException:
                os._exit(1)
        os.close(writing)
        os.write(answers, os.read(reading, 100) + b"\n")
        os.close(reading)
    os._exit(0)


def _keep(path: Path, answer: int) -> dict[str, Any]:
    """Enter the sandbox, fork the kernel there, and stay as the parent of all that it starts."""
    request: dict[str, Any] = json.loads(path.read_bytes())
    os.setsid()
    Path("/proc/self/oom_score_adj").write_text("1000")  # Short of memory, spare the grader.
    if request["sandbox"]:
        namespaces.enter(request["sandbox"])
    os.chdir(request["folder"])
    for name, value in request["limits"].items():
        with suppress(ValueError):  # It is lower already.
            resource.setrlimit(getattr(resource, name), (value, value))
    namespaces.prctl(namespaces.SET_CHILD_SUBREAPER, 1)
    namespaces.prctl(namespaces.SET_PDEATHSIG, signal.SIGKILL)
    if kernel := os.fork():
        os.write(answer, f"{kernel} {os.getpid()}".encode())
        with suppress(ChildProcessError):
            while True:
                os.wait()
        os._exit(0)
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    # Not closed: the object that owns a number could later close a file that has taken it.
    for descriptor in list(Path("/proc/self/fd").iterdir()):
        os.dup2(nothing, int(descriptor.name))
    if request["user"]:
        other_user.become(request["user"])
        namespaces.prctl(namespaces.SET_NO_NEW_PRIVS, 1)
        namespaces.prctl(namespaces.SET_DUMPABLE, 1)  # A change of user unsets it, and the next.
    namespaces.prctl(namespaces.SET_PDEATHSIG, signal.SIGKILL)
    return request


def _become_kernel(request: dict[str, Any]) -> None:
    from ipykernel.kernelapp import launch_new_instance

    os.environ.update(request["environment"])
    os.environ.pop("JPY_PARENT_PID", None)
    tempfile.tempdir = None
    sys.argv = ["ipykernel_launcher", *request["arguments"]]
    launch_new_instance()


if __name__ == "__main__":
    _become_kernel(_serve())
