"""What this machine has for each framework, and what to do about anything missing.

Each framework is asked in a process of its own, so that one that crashes is only reported.
"""

import json
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from importlib import metadata

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import cuda, mx, tf

PACKAGES = ("tensorflow", "keras", "mxnet", "numpy", "jupyterlab", "nbgrader", "papermill")
_PROBE_SECONDS = 300


@dataclass
class Findings:
    """`gpus` describes each GPU that the framework sees. `advice` says what to do."""

    works: bool = False
    gpus: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)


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

    advice = []
    if missing := [name for name in ("jupyterlab", "nbgrader", "papermill") if not found.get(name)]:
        advice.append(
            f"start, verify and grade need {', '.join(missing)}. "
            'In the Half Measures checkout, run: pip install ".[course]"'
        )
    if release("numpy") < (2,) and release("tensorflow") >= (2, 22):
        advice.append('This TensorFlow crashes on NumPy 1. Run: pip install "tensorflow<2.22"')
    if release("numpy") < (2,) and release("keras") >= (3, 16):
        advice.append('This Keras cannot save a model on NumPy 1. Run: pip install "keras<3.16"')
    return advice


def describe_gpu(name: str, capability: tuple[int, ...] | None) -> str:
    """Tensor Cores came with compute capability 7.0. The GTX 16 series is 7.5 and has none."""
    if not capability:
        return f"{name}: Tensor Cores unknown"
    has_them = capability >= (7, 0) and "GTX 16" not in name
    verdict = "has Tensor Cores" if has_them else "no Tensor Cores, so expect little speed-up"
    return f"{name}, compute capability {'.'.join(map(str, capability))}: {verdict}"


def _tensorflow() -> Findings:
    config = tf.load().config
    details = map(config.experimental.get_device_details, config.list_physical_devices("GPU"))
    gpus = [describe_gpu(d.get("device_name", "GPU"), d.get("compute_capability")) for d in details]
    advice = []
    if not gpus and (missing := cuda.unresolved_libraries()):
        advice.append(
            f"For a GPU, TensorFlow lacks these CUDA libraries: {', '.join(missing)}. "
            'In the checkout, run: pip install ".[gpu]"'
        )
    return Findings(True, gpus, advice)


def _mxnet() -> Findings:
    gpus = [f"gpu:{index}" for index in range(mx.gpu_count())]
    own_kernel = "For lesson 02 on a GPU, run: python scripts/mxnet_gpu_kernel.py"
    return Findings(True, gpus, [] if gpus else [own_kernel])


def probe(framework: str) -> Findings:
    """Ask `tensorflow` or `mxnet`, in a new process."""
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, framework],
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
        findings = {"tensorflow": _tensorflow, "mxnet": _mxnet}[sys.argv[1]]()
    except HalfMeasuresError as error:
        findings = Findings(advice=[str(error)])
    print(json.dumps(asdict(findings)))
