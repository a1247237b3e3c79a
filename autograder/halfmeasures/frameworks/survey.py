"""What this machine has for each framework, and what to do about anything missing.

Each framework is asked in a process of its own, so that one that crashes is only reported.
"""

import json
import subprocess
import sys
from dataclasses import asdict
from importlib import metadata

from halfmeasures.errors import HalfMeasuresError, how_to_install, to_type
from halfmeasures.frameworks.protocol import Findings
from halfmeasures.frameworks.registry import ADAPTERS

PACKAGES = (*ADAPTERS, "keras", "jupyterlab", "nbgrader", "papermill")
_PROBE_SECONDS = 300


def versions() -> dict[str, str | None]:
    """Each package's version, under whichever name its build is installed."""
    found = {(d.name or "").lower().replace("_", "-"): d.version for d in metadata.distributions()}
    builds = {"tensorflow": ("tensorflow-cpu",), "mxnet": ("mxnet-cu117", "mxnet-cu112")}
    return {
        name: next((found[n] for n in (name, *builds.get(name, ())) if n in found), None)
        for name in PACKAGES
    }


def version_advice(found: dict[str, str | None]) -> list[str]:
    """What to do about missing tools, and about versions that are known not to work together."""

    def release(name: str) -> tuple[int, ...]:
        return tuple(int(n) for n in (found.get(name) or "0").split(".")[:2] if n.isdecimal())

    advice, install = [], to_type("pip install")
    if missing := [name for name in ("jupyterlab", "nbgrader", "papermill") if not found.get(name)]:
        advice.append(
            f"start, verify and grade need {', '.join(missing)}. "
            + how_to_install("classroom", "python3 run.py env")
        )
    if release("numpy") < (2,) and release("tensorflow") >= (2, 22):
        advice.append(f'This TensorFlow crashes on NumPy 1. Run: {install} "tensorflow<2.22"')
    if release("numpy") < (2,) and release("keras") >= (3, 16):
        advice.append(f'This Keras cannot save a model on NumPy 1. Run: {install} "keras<3.16"')
    return advice


def probe(framework: str) -> Findings:
    """Ask one framework, in a new process."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, framework],
            capture_output=True,
            text=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Findings(advice=[f"Importing {framework} did not finish in {_PROBE_SECONDS} s."])
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        return Findings(advice=[f"Importing {framework} crashed ({last}). Install it again."])
    return Findings(**json.loads(done.stdout.splitlines()[-1]))


if __name__ == "__main__":
    try:
        adapter = ADAPTERS[sys.argv[1]]
        findings = adapter.survey()
        if findings.gpus and (failure := adapter.why_gpu_fails()):
            findings.advice.append(f"{failure} Its lessons will use the CPU.")
    except HalfMeasuresError as error:
        findings = Findings(advice=[str(error)])
    print(json.dumps(asdict(findings)))
