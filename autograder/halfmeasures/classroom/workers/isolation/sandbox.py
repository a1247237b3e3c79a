"""bubblewrap's arguments. A kernel sees the system, its Python and the training data: no more."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from halfmeasures import resources
from halfmeasures.errors import HalfMeasuresError

_APART = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
_SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/sys",
    "/nix/store",
    "/opt/cuda",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/matplotlibrc",
)
# A virtual environment may be made right in a course folder, so its top is not shown whole.
_IN_A_PREFIX = ("bin", "lib", "lib64", "libexec", "share", "ssl", "x86_64-conda-linux-gnu")
DEVICE_FOLDER = Path("/dev")
_GPU_DEVICES = ("nvidia*", "dxg")
_SECRET = ("solutions", "tests", ".git", "results", "dist")

_WHERE = """
import importlib.util, json, sys
spec = importlib.util.find_spec("halfmeasures")
print(json.dumps({
    "executable": sys.executable, "prefixes": [sys.prefix, sys.base_prefix], "path": sys.path[1:],
    "package": spec and spec.submodule_search_locations[0],
}))
"""


def why_unusable() -> str | None:
    """Why there can be no sandbox on this machine, or None if there can."""
    if sys.platform != "linux":
        return "bubblewrap runs on Linux only"
    if not (program := shutil.which("bwrap")):
        return "bubblewrap (bwrap) is not installed"
    trial = [program, *_APART, *_shown(map(Path, _SYSTEM), []), "--proc", "/proc", "--dev", "/dev"]
    try:
        done = subprocess.run(
            [*trial, "true"], env={"PATH": os.defpath}, capture_output=True, text=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError) as error:
        return f"bubblewrap does not run ({error})"
    if done.returncode:
        return f"bubblewrap cannot create its namespaces ({done.stderr.strip()})"
    return None


class Sandbox:
    """The view of the disk for kernels of one Python."""

    def __init__(
        self, python: str, environment: Mapping[str, str], hidden: Iterable[str], gpu: bool
    ) -> None:
        try:
            asked = subprocess.run(
                [python, "-c", _WHERE], env=environment, cwd="/", capture_output=True, check=True
            )
            where = json.loads(asked.stdout.splitlines()[-1])
        except (OSError, subprocess.SubprocessError, ValueError, IndexError):
            raise HalfMeasuresError(f"The kernel's program, {python}, is not a Python.") from None
        if not where["package"]:
            raise HalfMeasuresError(f"Half Measures is not installed for {python}.")
        package = Path(where["package"])
        root = package / "_course" if (package / "_course").is_dir() else package.parents[1]
        secrets = [top / name for top in (root, resources.course_root()) for name in _SECRET]
        secrets += [package / resources.JUDGES.name, resources.JUDGES, *_left_over(package)]
        secrets += [Path("/usr/src"), *map(Path, hidden)]
        # Being on PYTHONPATH does not make a hidden folder visible.
        real = {path.resolve() for path in secrets}
        importable = [Path(each) for each in where["path"] if Path(each).resolve() not in real]
        libraries = environment.get("LD_LIBRARY_PATH", "").split(os.pathsep)
        visible = [
            *map(Path, (*_SYSTEM, *libraries)),
            *(Path(p, name) for p in where["prefixes"] for name in (*_IN_A_PREFIX, "pyvenv.cfg")),
            *_links(Path(where["executable"])),
            *importable,
            package,
            root / "data",
            root / "notebooks",
        ]
        self.mounts = _shown(visible, secrets)
        self.devices = [str(d) for name in _GPU_DEVICES for d in DEVICE_FOLDER.glob(name) if gpu]

    def command(self, writable: Path, folder: Path) -> list[str]:
        """What goes before a command. All that it writes, /tmp too, lands in `writable`."""
        return [
            shutil.which("bwrap") or "bwrap",
            *_APART,
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            *(word for device in self.devices for word in ("--dev-bind", device, device)),
            "--bind",
            str(writable / "shm"),
            "/dev/shm",
            "--remount-ro",
            "/dev",
            "--bind",
            str(writable / "tmp"),
            "/tmp",
            *self.mounts,
            "--bind",
            str(writable),
            str(writable),
            "--remount-ro",
            "/",
            "--chdir",
            str(folder),
            "--unsetenv",
            "JPY_PARENT_PID",
        ]


def _left_over(package: Path) -> Iterator[Path]:
    """Compiled modules whose source is gone: an upgraded checkout keeps its earlier judges so."""
    for compiled in package.glob("lessons/**/__pycache__/*.pyc"):
        if not compiled.parent.with_name(f"{compiled.name.partition('.')[0]}.py").exists():
            yield compiled


def _links(path: Path) -> Iterator[Path]:
    """A program, and each link on the way to it."""
    yield path
    if path.is_symlink():
        yield from _links(Path(os.path.normpath(path.parent / path.readlink())))


def _shown(visible: Iterable[Path], secrets: list[Path]) -> list[str]:
    """Read-only mounts for `visible`, with a blank over each secret that lies inside one."""
    wanted = {path for path in visible if path.is_absolute() and path.exists() and path.name}
    wanted |= {path.resolve() for path in wanted}
    blanks = {
        path / secret.resolve().relative_to(path.resolve())
        for path in wanted
        for secret in secrets
        if secret.exists() and path.resolve() in secret.resolve().parents
    }
    arguments, mounted, sealing = [], set(), []
    for path in sorted(wanted | blanks, key=lambda path: (len(path.parts), path)):
        above = next((parent for parent in path.parents if parent in mounted), None)
        showing = above is not None and above not in blanks
        if path in blanks and showing and path.is_dir():
            arguments += ["--tmpfs", str(path)]
            sealing += ["--remount-ro", str(path)]
        elif path in blanks and showing:
            arguments += ["--ro-bind", os.devnull, str(path)]
        elif path not in blanks and not showing:
            arguments += ["--ro-bind", str(path), str(path)]
        else:
            continue
        mounted.add(path)
    return arguments + sealing


@contextmanager
def held_open(command: list[str]) -> Iterator[tuple[int, int]]:
    """An idle sandbox for a forked kernel to enter: the ids of bwrap and of the process inside."""
    reading, writing = os.pipe()
    pipe = subprocess.PIPE
    with (
        os.fdopen(reading, "rb") as info,
        os.fdopen(writing, "wb") as their_end,
        subprocess.Popen(
            [*command, "--info-fd", str(writing), "cat"],
            bufsize=0,
            env={"PATH": os.defpath},
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            pass_fds=[writing],
            start_new_session=True,
        ) as holder,
    ):
        their_end.close()
        assert holder.stdin and holder.stdout and holder.stderr
        try:
            try:  # cat answers only once every mount is in place.
                ready = holder.stdin.write(b".") and holder.stdout.read(1) == b"."
            except BrokenPipeError:
                ready = False
            if not ready:
                complaint = holder.stderr.read().decode(errors="replace").strip()
                raise HalfMeasuresError(f"The sandbox did not start: {complaint}")
            yield holder.pid, json.loads(info.read())["child-pid"]
        finally:
            holder.kill()
