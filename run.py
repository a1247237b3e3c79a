"""Set up .venv if need be, then run the tests or a `halfmeasures` command in it.

python3.11 run.py start | verify | grade ... | test [pytest's arguments]

HALFMEASURES_EXTRAS=gpu adds the CUDA libraries.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def set_up(extras: "set[str]") -> None:
    """Install once, and again only when the requirements change or more extras are wanted."""
    files = (ROOT / name for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(b"".join([bytes(ROOT), *map(Path.read_bytes, files)])).hexdigest()
    stamp = VENV / "installed.txt"
    installed = set(stamp.read_text().split()) if stamp.exists() and PYTHON.exists() else set()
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
    stamp.write_text("\n".join(sorted(kept | extras | {digest})))


def main(arguments: "list[str]") -> int:
    testing = arguments[:1] == ["test"]
    extras = {"course", *os.environ.get("HALFMEASURES_EXTRAS", "").replace(",", " ").split()}
    set_up(extras | {"dev"} if testing else extras)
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
