"""The worker's end of the fork server, and the means for Jupyter to start a kernel through it."""

import json
import select
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.provisioning.local_provisioner import LocalProvisioner

from halfmeasures.grading.client import START_SECONDS


class CannotFork(Exception):
    """There is no forked kernel to be had, so one must be started the ordinary way."""


class ForkServer:
    """It starts importing at once, and is waited for at the first request."""

    def __init__(self, framework: str, environment: Mapping[str, str]) -> None:
        self.framework, self.ready = framework, False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.forkserver", framework],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=environment,
            cwd="/",
            start_new_session=True,
        )

    def _answer(self) -> list[bytes]:
        assert self.process.stdout
        answered = select.select([self.process.stdout], [], [], START_SECONDS)[0]
        if not answered or not (words := self.process.stdout.readline().split()):
            raise CannotFork
        return list(words)

    def fork(self, request: dict[str, Any], path: Path) -> tuple[int, int]:
        """The ids of a new kernel and of its keeper. The request travels in the file `path`."""
        assert self.process.stdin
        self.ready = self.ready or bool(self._answer())
        path.write_text(json.dumps(request), encoding="utf-8")
        try:
            self.process.stdin.write(bytes(path) + b"\n")
        except BrokenPipeError:
            raise CannotFork from None
        kernel, keeper = map(int, self._answer())
        return kernel, keeper

    def close(self) -> None:
        with self.process:
            self.process.kill()


class _Forked:
    """As much of `Popen` as Jupyter uses, for a process that is not our child."""

    stdin = stdout = stderr = None

    def __init__(self, pid: int) -> None:
        self.process = None
        with suppress(psutil.Error):
            self.process = psutil.Process(pid)

    def poll(self) -> int | None:
        with suppress(psutil.Error):
            if self.process and self.process.is_running():
                return 1 if self.process.status() == psutil.STATUS_ZOMBIE else None
        return 1

    wait = poll

    def send_signal(self, number: int) -> None:
        with suppress(psutil.Error):
            if self.process:
                self.process.send_signal(number)


class Provisioner(LocalProvisioner):
    """`fork` takes the kernel's command and gives its id. Failing that, `prefix` goes before it."""

    fork: Callable[[list[str]], int | None]
    prefix: list[str]
    user: int | None = None

    async def launch_kernel(self, cmd: list[str], **kwargs: Any) -> Any:
        if (pid := self.fork(cmd)) is None:
            if self.user:
                kwargs |= {"user": self.user, "group": self.user, "extra_groups": []}
            return await super().launch_kernel([*self.prefix, *cmd], **kwargs)
        self.process, self.pid = _Forked(pid), pid  # type: ignore[assignment]
        return self.connection_info
