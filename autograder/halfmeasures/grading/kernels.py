"""Start the kernel that runs a notebook."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager, NoSuchKernel
from jupyter_client.manager import AsyncKernelManager

from halfmeasures.errors import HalfMeasuresError


def kernel_spec(name: str | None) -> KernelSpec:
    """A registered kernel, or this very Python: the one called python3 may be any other."""
    if name is None:
        argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        return KernelSpec(argv=argv, language="python", display_name="Half Measures")
    manager = KernelSpecManager()
    try:
        return manager.get_kernel_spec(name)
    except NoSuchKernel:
        known = ", ".join(sorted(manager.find_kernel_specs()))
        raise HalfMeasuresError(f"No kernel is called {name!r}. Jupyter knows: {known}.") from None


@contextmanager
def kernel_manager(name: str | None) -> Iterator[AsyncKernelManager]:
    """A manager for one kernel. Unix sockets keep parallel kernels from racing for ports."""
    with tempfile.TemporaryDirectory(prefix="hm-") as folder:
        manager = AsyncKernelManager(connection_file=str(Path(folder) / "kernel.json"))
        manager._kernel_spec = kernel_spec(name)
        if os.name == "posix":
            manager.transport, manager.ip = "ipc", str(Path(folder) / "socket")
        yield manager


def peak_memory_mb(manager: AsyncKernelManager) -> float:
    """The most memory that the kernel has held. Without /proc, what it holds now."""
    pid = getattr(manager.provisioner, "pid", None)
    if pid is None:
        return 0
    try:
        if sys.platform == "linux":
            status = Path(f"/proc/{pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) / 1024
        return psutil.Process(pid).memory_info().rss / 2**20
    except (OSError, IndexError, psutil.Error):
        return 0
