"""The time and the disk that run.py's first install takes, with pip and with uv.

    python3 benchmarks/install.py

Each install is in a fresh clone of the last commit, with an empty cache, and is then deleted.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMMANDS = ("start", "start --track torch", "verify")
# run.py leaves the work to pip if pip has a setting that uv lacks. This one is pip's default.
INSTALLERS = {"pip": {"PIP_COMPILE": "1"}, "uv": {}}
SET_UP = "import run, sys; run.set_up(run.extras_for(sys.argv[1:], set()), set())"


def cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def measure(command: str, settings: dict[str, str]) -> tuple[float, float, int, str]:
    """Seconds by the clock and of CPU, the megabytes of .venv, and PyTorch's version."""
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        environment = os.environ | settings | {"XDG_CACHE_HOME": f"{scratch}/cache"}
        began, used = time.monotonic(), cpu_seconds()
        arguments = [sys.executable, "-c", SET_UP, *command.split()]
        done = subprocess.run(arguments, cwd=clone, env=environment, capture_output=True, text=True)
        seconds, cpu = time.monotonic() - began, cpu_seconds() - used
        if done.returncode or "Trying pip" in done.stderr:
            sys.exit(done.stderr)
        size = int(subprocess.check_output(["du", "-sm", clone / ".venv"]).split()[0])
        torch = [each.stem for each in clone.glob(".venv/lib/*/site-packages/torch-*.dist-info")]
        return seconds, cpu, size, "".join(torch) or "no PyTorch"


def main() -> None:
    for command in COMMANDS:
        times = {}
        for installer, settings in INSTALLERS.items():
            times[installer], cpu, size, torch = measure(command, settings)
            took = f"{times[installer]:4.0f} s ({cpu:3.0f} s of CPU)"
            print(f"{command:<20}{installer:<4}{took} {size:6,} MB  {torch}", flush=True)
        print(f"{'':<20}pip takes {times['pip'] / times['uv']:.1f} times as long", flush=True)


if __name__ == "__main__":
    main()
