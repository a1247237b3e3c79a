"""Set up .venv if need be, then run the tests or a `halfmeasures` command in it.

python3.11 run.py start | verify | grade ... | test [pytest's arguments]

It installs only what the command needs. HALFMEASURES_EXTRAS=gpu adds TensorFlow's CUDA libraries.
"""

import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "installed.txt"


def set_up(extras: "set[str]", installed: "set[str]") -> None:
    """Install once, and again only when the requirements change or more extras are wanted."""
    files = (ROOT / name for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(b"".join([bytes(ROOT), *map(Path.read_bytes, files)])).hexdigest()
    if extras | {digest} <= installed:
        return
    if not PYTHON.exists() or not (PYTHON.parent / f"pip{PYTHON.suffix}").exists():
        if sys.version_info[:2] != (3, 11):
            sys.exit("The pinned versions are for Python 3.11. Run: python3.11 run.py ...")
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    print("Installing into .venv. The first time, this takes a few minutes.", file=sys.stderr)
    wanted = f".[{','.join(sorted(extras))}]"
    install = [PYTHON, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "-e", wanted]
    if subprocess.run(install, cwd=ROOT, stdout=sys.stderr).returncode:
        sys.exit("The installation failed: pip's message is above.")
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


def extras_for(arguments: "list[str]", installed: "set[str]") -> "set[str]":
    """What a command needs. Only the words before its first option are taken for lessons."""
    command, line = arguments[0] if arguments else "", " ".join(arguments[1:])
    named = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments[1:]))
    if command == "test":
        return {"course", "torch", "dev"}
    if command == "start" and (track := re.search(r"--track[ =](\w+)", line)):
        return {"classroom", "torch"} if track[1] == "torch" else {"course"}
    if command == "start" and "torch" not in installed:
        return {"course"}
    if command in ("verify", "grade", "diagnose"):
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
