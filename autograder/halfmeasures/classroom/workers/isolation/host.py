"""Give each kernel a folder, an environment, limits and a sandbox of its own."""

import hashlib
import json
import os
import shutil
import site
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from filelock import FileLock
from jupyter_client.kernelspec import KernelSpec

from halfmeasures.classroom.workers.isolation import limits, other_user, sandbox
from halfmeasures.classroom.workers.isolation.forking import CannotFork, ForkServer, Provisioner
from halfmeasures.classroom.workers.jobs import WorkerPlan
from halfmeasures.files import write_atomically
from halfmeasures.grading.kernels import Host, Kernel, kernel_spec, python_of

_KEPT = (
    "PATH",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "SYSTEMROOT",
    "CUDA_HOME",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
)
_ONE_THREAD = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "MXNET_CPU_WORKER_NTHREADS",
)
# A kernel lives for seconds, and spent a tenth of them asking Linux for small pages.
_FEWER_PAGE_FAULTS = (
    "glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:"
    f"glibc.malloc.mmap_threshold={32 << 20}:glibc.malloc.trim_threshold={64 << 20}"
)
_SET_LIMITS = """
import contextlib, json, os, resource, sys
for name, value in json.loads(sys.argv[1]).items():
    with contextlib.suppress(ValueError):
        resource.setrlimit(getattr(resource, name), (value, value))
os.execvp(sys.argv[2], sys.argv[2:])
"""


class _Confined(Kernel):
    """It writes in `box`/own."""

    def __init__(
        self,
        spec: KernelSpec,
        box: Path,
        environment: Mapping[str, str],
        bounds: limits.KernelLimits,
    ) -> None:
        self.box, self.own, self.bounds = box, box / "own", bounds
        for folder in (self.own / "work", self.own / "shm"):
            folder.mkdir(parents=True)
        environment = {**environment, **_home(self.own)}
        super().__init__(spec, self.own, self.own / "work", environment)
        self.ancestors: list[int] = []
        self.user: int | None = None

    def roots(self) -> list[int]:
        return self.ancestors or super().roots()

    def excess(self, processes: list[psutil.Process]) -> str | None:
        return self.bounds.excess(processes, self.own)


def _home(folder: Path) -> dict[str, str]:
    """Make a home and a temporary folder. A copy of the font list saves seconds of searching."""
    import matplotlib.font_manager

    home, temporary = folder / "home", folder / "tmp"
    for each in (home, temporary):
        each.mkdir(parents=True)
    for fonts in Path(matplotlib.get_cachedir()).glob("fontlist-*.json"):
        shutil.copy(fonts, home)
    homes = dict.fromkeys(("HOME", "USERPROFILE", "MPLCONFIGDIR"), str(home))
    return homes | dict.fromkeys(("TMPDIR", "TEMP"), str(temporary))


class ConfinedHost(Host):
    """One worker's kernels."""

    def __init__(self, plan: WorkerPlan, folder: Path, gpu: str | None) -> None:
        super().__init__()
        self.plan, self.folder, self.gpu = plan, folder, gpu
        self.framework = "numpy"
        # CUDA's own libraries can take gigabytes of the machine's memory.
        memory_mb = plan.limits.memory_mb * (2 if gpu else 1)
        self.bounds = plan.limits.model_copy(update={"memory_mb": memory_mb})
        self.server: ForkServer | None = None
        self.unforkable: set[str] = set()
        self.sandboxes: dict[str | None, sandbox.Sandbox] = {}
        self.running: list[_Confined] = []
        self.environment = {
            **{name: os.environ[name] for name in _KEPT if name in os.environ},
            **dict.fromkeys(_ONE_THREAD, "1"),
            **({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {}),
            # With one, a tf.py_function that calls a tf.function waits for itself for ever.
            "TF_NUM_INTEROP_THREADS": "4",
            "GLIBC_TUNABLES": _FEWER_PAGE_FAULTS,
            "USER": "learner",
            "PYTHONHASHSEED": "0",
            "PYTHONUTF8": "1",
            "PYTHONUSERBASE": site.getuserbase(),
            "MPLBACKEND": "module://matplotlib_inline.backend_inline",
            **plan.settings.environment,
        }

    def once(self, name: str, make: Callable[[], str]) -> str:
        """The first of the workers that share a folder makes it, and the others wait."""
        path = self.folder / f"once-{hashlib.sha256(name.encode()).hexdigest()}"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                write_atomically(path, make(), durable=False)
            return path.read_text(encoding="utf-8")

    def _server(self, name: str | None) -> ForkServer | None:
        """A CUDA context does not survive a fork, and another kernel is another Python."""
        wanted = self.plan.fork and sys.platform == "linux" and not self.gpu and name is None
        if not wanted or self.framework in self.unforkable:
            return None
        old = self.server
        if old and (old.framework != self.framework or old.process.poll() is not None):
            self.close()
        if not self.server:
            home = _home(Path(tempfile.mkdtemp(dir=self.folder)))
            self.server = ForkServer(self.framework, self.environment | home)
        return self.server

    def _sandbox(self, name: str | None, spec: KernelSpec) -> sandbox.Sandbox:
        if name not in self.sandboxes:
            hidden = (*self.plan.hidden, str(self.folder))
            environment = self.environment | spec.env
            self.sandboxes[name] = sandbox.Sandbox(
                python_of(spec), environment, hidden, bool(self.gpu)
            )
        return self.sandboxes[name]

    @contextmanager
    def kernel(
        self, name: str | None, folder: Path, environment: Mapping[str, str]
    ) -> Iterator[Kernel]:
        """`folder` is not used: each kernel starts in a new one, after a crash too."""
        server, spec = self._server(name), kernel_spec(name)
        with ExitStack() as stack:
            box = Path(tempfile.mkdtemp(prefix="", dir=self.folder))
            stack.callback(limits.remove, box)
            kernel = _Confined(spec, box, {**self.environment, **environment}, self.bounds)
            wrapper = []
            if self.plan.sandbox:
                wrapper = self._sandbox(name, spec).command(kernel.own, kernel.folder)
            provisioner = Provisioner(kernel_spec=spec, parent=kernel.manager)
            provisioner.fork = lambda command: self._fork(server, kernel, command, wrapper, stack)
            if self.plan.other_user:
                provisioner.user = kernel.user = other_user.next_id()
            backstops = json.dumps(self.bounds.backstops())
            limiter = [sys.executable, "-I", "-S", "-c", _SET_LIMITS, backstops]
            provisioner.prefix = limiter + wrapper if os.name == "posix" else []
            kernel.manager.provisioner = provisioner
            self.running.append(kernel)
            stack.callback(self.running.remove, kernel)
            yield kernel

    def _fork(
        self,
        server: ForkServer | None,
        kernel: _Confined,
        command: list[str],
        wrapper: list[str],
        stack: ExitStack,
    ) -> int | None:
        if kernel.user:  # Only now is its connection file there.
            other_user.hand_over(kernel.own, kernel.user)
        if not server:
            return None
        holder = stack.enter_context(sandbox.held_open(wrapper)) if wrapper else ()
        request = {
            "sandbox": holder[1] if holder else None,
            "user": kernel.user,
            "folder": str(kernel.folder),
            "environment": kernel.environment,
            "limits": self.bounds.backstops(),
            "arguments": command[command.index("-f") :],
        }
        try:
            pid, keeper = server.fork(request, kernel.box / "request.json")
        except CannotFork:
            self.unforkable.add(server.framework)
            return None
        kernel.ancestors = [keeper, *holder[:1]]
        return pid

    def close(self) -> None:
        for kernel in self.running:
            kernel.kill()
        if self.server:
            self.server.close()
            self.server = None
