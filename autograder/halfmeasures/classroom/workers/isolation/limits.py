"""Bounds on a kernel's memory, processes and disk.

They are held against what is used, not what is reserved: TensorFlow maps gigabytes of address
space that it never touches, so a limit on that would fail right answers.
"""

import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel, Field

from halfmeasures.errors import HalfMeasuresError

_MB = 2**20
_LEAST_FREE_DISK = 16 * _MB


def _limit(default: int, least: int) -> Any:
    description = f"a whole number, and below {least} it could fail a right answer"
    return Field(default, ge=least, lt=10**9, description=description)


class KernelLimits(BaseModel, strict=True, frozen=True):
    """The course file's table `limits`. The record stores it, so never raise a `least`."""

    memory_mb: int = _limit(4096, least=1024)
    disk_mb: int = _limit(512, least=128)
    files: int = _limit(10_000, least=2500)
    processes: int = _limit(64, least=16)
    threads: int = _limit(2000, least=500)

    def excess(self, processes: list[psutil.Process], folder: Path) -> str | None:
        """The limit that these processes, writing to this folder, have passed."""
        if len(processes) > self.processes:
            return f"started more than the limit of {self.processes} processes."
        threads = resident = 0
        for process in processes:
            with suppress(psutil.Error):
                threads += process.num_threads()
                resident += process.memory_info().rss
        if threads > self.threads:
            return f"started more than the limit of {self.threads:,} threads."
        limit = self.memory_mb * _MB
        if resident > limit and sum(map(_own_memory, processes)) > limit:
            return f"used more than the limit of {self.memory_mb:,} MB of memory."
        files, size = _usage(folder, self.files)
        if files > self.files:
            return f"made more than the limit of {self.files:,} files."
        if size + _deleted_but_open(processes) >= self.disk_mb * _MB:
            return f"wrote more than the limit of {self.disk_mb:,} MB to disk."
        if shutil.disk_usage(folder).free < _LEAST_FREE_DISK:
            raise HalfMeasuresError(f"The disk that holds {folder.parent.parent} is full.")
        return None

    def backstops(self) -> dict[str, int]:
        """Limits that the system itself holds, for what happens between two looks."""
        found = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": self.disk_mb * _MB}
        with suppress(
            OSError
        ):  # This one counts all of the user's threads, not the kernel's alone.
            running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
            found["RLIMIT_NPROC"] = running + 2 * self.threads
        return found


def _own_memory(process: psutil.Process) -> int:
    """A process's memory, with pages that it shares after a fork counted in part."""
    with suppress(psutil.Error, AttributeError):
        return int(process.memory_full_info().pss)
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _usage(folder: Path, most: int) -> tuple[int, int]:
    files, size, waiting = 0, 0, [str(folder)]
    while waiting and files <= most:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                files, size = files + 1, size + entry.stat(follow_symlinks=False).st_size
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return files, size


def _deleted_but_open(processes: list[psutil.Process]) -> int:
    sizes = {}
    for process in processes:
        with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as links:
            for link in links:
                if stat.S_ISREG((found := link.stat()).st_mode) and not found.st_nlink:
                    sizes[found.st_dev, found.st_ino] = found.st_size
    return sum(sizes.values())


def remove(folder: Path) -> None:
    """Delete what a kernel left, however deep it is and whatever rights it was given."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists() and os.name == "posix":
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, str(folder)], capture_output=True, check=False)
