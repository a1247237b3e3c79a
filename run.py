"""Set up .venv if need be, then run the tests or a `halfmeasures` command in it.

python3 run.py start | verify | grade ... | test [pytest's arguments]

`test` runs the quick suite, `test -m sweep` the many further cases, and `test -m ""` both.
It installs only what the command needs, from wherever pip is set up to look.

HALFMEASURES_EXTRAS=gpu adds TensorFlow's CUDA libraries. On Linux with no NVIDIA driver, PyTorch
is its CPU build. HALFMEASURES_TORCH_WHEELS names another page or folder that has that build, and
HALFMEASURES_TORCH_WHEELS=cuda takes the ordinary wheel, as for a cluster's login node.
"""

import ast
import contextlib
import ctypes
import hashlib
import itertools
import json
import os
import platform
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "installed.txt"
PINS = VENV / "constraints.txt"
PYTHONS = ((3, 11), (3, 12), (3, 13))

PIP = [PYTHON, "-m", "pip"]
UV = [PYTHON, "-m", "uv", "pip", "install", "--python", PYTHON, "--compile-bytecode"]
# uv reads none of pip's settings, so it is given them: as options, or else as these variables.
UV_OPTIONS = {"constraint", "find-links", "trusted-host", "cert"}
UV_VARIABLES = {
    "index-url": "UV_DEFAULT_INDEX",  # It may hold a password, which `ps` would show in an option.
    "extra-index-url": "UV_INDEX",
    "timeout": "UV_HTTP_TIMEOUT",
    "default-timeout": "UV_HTTP_TIMEOUT",
    "no-cache-dir": "UV_NO_CACHE",
}
# These change nothing of what is installed.
HARMLESS = {"config-file", "disable-pip-version-check", "break-system-packages", "progress-bar"}
HARMLESS |= {"root-user-action", "require-virtualenv", "cache-dir", "no-input", "no-color"}
# So that a host that does not answer costs seconds.
IMPATIENT = {
    **dict.fromkeys(("UV_HTTP_RETRIES", "PIP_RETRIES"), "0"),
    **dict.fromkeys(("UV_HTTP_TIMEOUT", "UV_HTTP_CONNECT_TIMEOUT"), "5"),
    **dict.fromkeys(("PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT"), "5"),
}


def pip_settings() -> "dict[str, str]":
    """What `pip install` would go by, from its files and its variables."""
    listed = subprocess.check_output([*PIP, "config", "list"], text=True)
    return {
        name: ast.literal_eval(value)
        for section in ("global", "install", ":env:")
        for name, value in re.findall(rf"^{section}\.([\w-]+)=(.*)", listed, re.M)
    }


class Installer:
    """uv, which is faster. pip takes over if uv fails, or cannot be given one of pip's settings."""

    def __init__(self, settings: "dict[str, str]") -> None:
        # As pip does, take the best version that any of the indexes has.
        uv, self.environment = [*UV], {"UV_INDEX_STRATEGY": "unsafe-best-match", **os.environ}
        for name, value in settings.items():
            if name in UV_VARIABLES:
                self.environment[UV_VARIABLES[name]] = " ".join(value.split())
            elif name in UV_OPTIONS:
                uv += [f"--{name}={each}" for each in value.split()]
        self.commands = [[*PIP, "install"]]
        if settings.keys() <= {*UV_OPTIONS, *UV_VARIABLES, *HARMLESS}:
            get_uv = [*PIP, "install", "-c", PINS, "uv"]
            if subprocess.run(get_uv, capture_output=True).returncode == 0:
                self.commands.insert(0, uv)

    def finds(self, *what: str) -> bool:
        environment = {**self.environment, **IMPATIENT}
        for command in self.commands:
            trial = [*command, "--dry-run", "--no-deps", *what]
            if subprocess.run(trial, env=environment, capture_output=True).returncode == 0:
                return True
        return False

    def install(self, *what: str) -> None:
        for command in self.commands:
            full = [*command, "-c", PINS.relative_to(ROOT), *what]
            if subprocess.call(full, cwd=ROOT, env=self.environment, stdout=sys.stderr) == 0:
                return
            if command is not self.commands[-1]:
                print("uv could not install that. Trying pip.", file=sys.stderr)
        sys.exit("The installation failed, for the reason that pip gives above.")


def has_nvidia_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def install_cpu_torch(installer: Installer, pin: str) -> None:
    """Put PyTorch's CPU build in first, if it is wanted and can be had."""
    wheels = os.environ.get("HALFMEASURES_TORCH_WHEELS", "")
    if sys.platform != "linux" or wheels == "cuda" or has_nvidia_driver():
        return  # Only on Linux does the ordinary wheel bring CUDA.
    links = wheels if "://" in wheels else str(Path(wheels).resolve())
    for source in ([], ["--find-links", links] if wheels else ["--torch-backend", "cpu"]):
        if installer.finds(f"{pin}+cpu", *source):
            return installer.install("--no-deps", f"{pin}+cpu", *source)
    tried = links if wheels else "PyTorch's own index"
    print(
        f"PyTorch's CPU build ({pin}+cpu) could not be had from {tried}\n"
        "Installing the ordinary wheel instead, with about 3 GB of CUDA libraries that this "
        "machine cannot use.\nTo avoid that, press Ctrl-C, and set HALFMEASURES_TORCH_WHEELS to a "
        "page or folder that has the CPU build.",
        file=sys.stderr,
    )


def install(extras: "set[str]") -> None:
    pins = (ROOT / "constraints.txt").read_text()
    site = "Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"
    own_torch = next(VENV.glob(f"{site}/torch-*.dist-info"), None)
    if own_torch:  # It stays, with whichever CUDA libraries it asks for.
        pins = re.sub(r"(?m)^(torch==|nvidia-).*", "", pins) + own_torch.stem.replace("-", "==")
    PINS.write_text(pins)
    installer = Installer(pip_settings())
    if extras & {"torch", "dev"} and not own_torch:
        install_cpu_torch(installer, re.findall(r"(?m)^torch==\S+", pins)[0])
    installer.install("-e", f".[{','.join(sorted(extras))}]" if extras else ".")
    if "course" in extras and (sys.platform, platform.machine()) == ("linux", "x86_64"):
        installer.install("--no-deps", "mxnet")  # The extra cannot on 3.13: see pyproject.toml.
    # An editable package is not compiled, and some systems would then compile it at each start.
    subprocess.run([PYTHON, "-m", "compileall", "-q", ROOT / "autograder"], stdout=sys.stderr)


def set_up(extras: "set[str]", installed: "set[str]") -> None:
    """Install once, and again only when the requirements change or more extras are wanted."""
    files = (ROOT / name for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(b"".join([bytes(ROOT), *map(Path.read_bytes, files)])).hexdigest()
    if extras | {digest} <= installed:
        return
    if not PYTHON.exists() or not (PYTHON.parent / f"pip{PYTHON.suffix}").exists():
        if sys.version_info[:2] not in PYTHONS:
            sys.exit(
                f"This is Python {platform.python_version()}, and the course needs 3.11, 3.12 or "
                "3.13. Name one of those, as in: python3.12 run.py ..."
            )
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    print("Installing into .venv. The first time, this takes a few minutes.", file=sys.stderr)
    install(extras)
    kept = installed if digest in installed else set()
    STAMP.write_text("\n".join(sorted(kept | extras | {digest})))


def extras_of_lesson(name: str) -> "set[str]":
    """For a lesson's id or number, what its notebook lists. For anything else, none."""
    for notebook in ROOT.glob("notebooks/*/*.ipynb"):
        number, _, title = notebook.stem.partition("-")
        if name in (notebook.stem, number, str(int(number)), title):
            ours = json.loads(notebook.read_bytes())["metadata"]["halfmeasures"]
            return set(ours["extras"].split(","))
    return set()


def extras_of_notebook(notebook: "Path | zipfile.Path") -> "set[str]":
    """By its `lab.setup` call, which outlasts its name and its metadata. For a bad file, none."""
    with contextlib.suppress(Exception), notebook.open("rb") as stream:
        if call := re.search(rb"lab\.setup\(\W+([\w-]+)", stream.read(2**22)):
            return extras_of_lesson(call[1].decode())
    return set()


def extras_of_path(path: Path) -> "set[str]":
    """For a notebook, or a folder or a zip of them. Empty where it could be any lesson."""
    with contextlib.suppress(Exception):  # `grade` says what is wrong with a file.
        if path.is_dir():
            notebooks = filter(Path.is_file, path.rglob("*.ipynb"))
            return set().union(*map(extras_of_notebook, notebooks))
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = [name for name in archive.namelist() if name.endswith(".ipynb")]
                return set().union(*(extras_of_notebook(zipfile.Path(archive, n)) for n in names))
    return extras_of_notebook(path) or {"classroom"}


def extras_for(arguments: "list[str]", installed: "set[str]") -> "set[str]":
    """What a command needs. Only the words before its first option are taken for lessons."""
    command, line = arguments[0] if arguments else "", " ".join(arguments[1:])
    named = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments[1:]))
    if command == "test":
        return {"course", "torch", "dev"}
    ours = arguments[:2] if command == "diagnose" else arguments  # The rest may be a script's.
    if not arguments or {"-h", "--help", "--version"} & set(ours):
        return set()
    if command == "start" and (track := re.search(r"--track[ =](\w+)", line)):
        return {"classroom", "torch"} if track[1] == "torch" else {"course"}
    if command == "start" and "torch" not in installed:
        return {"course"}
    if command == "site":
        return {"course", "torch", "site"}
    if command == "prove":
        return {"classroom", "torch"}
    if command in ("verify", "grade", "diagnose"):
        if command == "grade":
            each = [extras_of_lesson(name) or extras_of_path(Path(name)) for name in named]
        else:
            each = list(map(extras_of_lesson, named))
        return set().union(*each) if each and all(each) else {"course", "torch"}
    return {"classroom"}


def main(arguments: "list[str]") -> int:
    testing = arguments[:1] == ["test"]
    asked = set(os.environ.get("HALFMEASURES_EXTRAS", "").replace(",", " ").split())
    installed = set(STAMP.read_text().split()) if STAMP.exists() and PYTHON.exists() else set()
    extras = extras_for(arguments, installed)
    if "gpu" in asked | installed:  # PyTorch's CUDA libraries would overwrite TensorFlow's.
        extras = extras - {"torch"} | {"course"}
    set_up(extras | asked, installed)
    os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    if testing:
        os.chdir(ROOT)
        command = [str(PYTHON), "-m", "pytest", "-n", "2", "--dist", "worksteal", *arguments[1:]]
    else:
        command = [str(PYTHON), "-m", "halfmeasures", *(arguments or ["--help"])]
    if os.name == "posix":
        os.execv(PYTHON, command)  # Ctrl-C then reaches the command itself.
    return subprocess.run(command).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
