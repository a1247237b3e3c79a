"""Podman or Docker, through its command: build an image, and start containers of it."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from halfmeasures.classroom.workers.container import image
from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.errors import HalfMeasuresError

PROGRAMS = ("podman", "docker")
_ANSWER_SECONDS = 300
_GRADERS_MEMORY_MB = 1024
_NOBODY = "65534:65534"


class Engine:
    """One that has built the lightest image and run it. Otherwise `HalfMeasuresError` says why.

    `traits` are what can change a score in its containers, and `jobs` is how many fit at once.
    """

    def __init__(self, program: str, limits: KernelLimits, say: Callable[[str], None]) -> None:
        self.program, self.say = program, say
        if not (path := shutil.which(program)):
            raise HalfMeasuresError(f"{program} is not installed")
        self.path = path
        self._call("does not answer", [path, "info"])
        lightest = self.image(image.LIGHTEST)
        said = self._call("cannot start a container", self.command(lightest, "describe", limits))
        try:
            found = json.loads(said)
            self.traits, self.jobs = (lightest, str(found["versions"])), int(found["jobs"])
        except (ValueError, KeyError, TypeError):
            raise HalfMeasuresError(f"{program} did not run the grader ({said[:200]!r})") from None

    def image(self, extras: str) -> str:
        """The name of the image with these extras. It is built if it is not there."""
        files = image.recipe(extras)
        name = image.name(files)
        if not self._call("does not answer", [self.path, "images", "--quiet", name]).strip():
            self.say(f"Building the image {name} with {self.program}. This can take minutes.")
            with tempfile.TemporaryDirectory(prefix="hm-") as folder:
                for file, content in files.items():
                    Path(folder, file).write_bytes(content)
                build = [self.path, "build", "--tag", name, folder]
                self._call("could not build the image", build, seconds=None)
        return name

    def command(self, name: str, task: str, limits: KernelLimits, *options: str) -> list[str]:
        """The grader inside holds a kernel to its limits. These are for what slips past it."""
        disk_mb = 2 * limits.disk_mb + 64
        memory = f"{limits.memory_mb + disk_mb + _GRADERS_MEMORY_MB}m"
        return [
            *(self.path, "run", "--rm", "--interactive", "--pull=never", "--log-driver=none"),
            *("--network=none", "--read-only", f"--user={_NOBODY}", "--init=false"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *(f"--memory={memory}", f"--memory-swap={memory}"),
            f"--pids-limit={2 * limits.threads}",
            f"--tmpfs=/tmp:rw,exec,mode=1777,size={disk_mb}m",
            *("--env=HOME=/tmp", "--workdir=/", f"--entrypoint={image.PYTHON}", *options),
            *(name, "-I", "-m", image.PROGRAM, task),
        ]

    def _call(self, failure: str, command: list[str], seconds: int | None = _ANSWER_SECONDS) -> str:
        try:
            done = subprocess.run(command, input=b"", capture_output=True, timeout=seconds)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise HalfMeasuresError(f"{self.program} {failure} ({error})") from None
        if done.returncode:
            raise HalfMeasuresError(f"{self.program} {failure} ({last_lines(done.stderr)})")
        return done.stdout.decode(errors="replace")


def last_lines(said: bytes) -> str:
    """The end of an engine's complaint, on one line."""
    return " ".join(said.decode(errors="replace").split())[-600:]
