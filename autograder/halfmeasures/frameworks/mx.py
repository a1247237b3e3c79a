"""Import MXNet on today's NumPy, and choose its device."""

import functools
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from halfmeasures.errors import HalfMeasuresError, to_type
from halfmeasures.frameworks import cuda
from halfmeasures.frameworks.protocol import WHAT_IS_MISSING, Adapter, Findings
from halfmeasures.frameworks.quiet import native_stderr

# MXNet is retired, and its import reads names that NumPy has since dropped.
_RENAMED = {
    "bool": bool,
    "Inf": np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
    "NINF": -np.inf,
    "PINF": np.inf,
    "NZERO": -0.0,
    "PZERO": 0.0,
    "alltrue": np.all,
    "sometrue": np.any,
    "in1d": np.isin,
    "product": np.prod,
    "round_": np.round,
}
_GONE = ("mirr", "msort", "npv", "pmt", "ppmt", "pv", "rate", "trapz")

MISSING = (
    "MXNet is not installed, and lesson 02 needs it. On Linux on x86-64, run "
    f"`{to_type('pip install --no-deps mxnet==1.9.1')}`. On any other machine, take lesson 02 on "
    "Colab or Binder (docs/platforms.md says why); the other lessons run without it."
)
_ONE_OP = """
from halfmeasures.frameworks.mx import load
mx = load()
try:
    ones = mx.nd.ones((2, 2), mx.gpu(0), "float16")
    print(mx.nd.dot(ones + 1, ones).asnumpy().sum())
except mx.MXNetError as error:
    raise SystemExit(str(error).strip().splitlines()[-1])
"""
_TRIAL_SECONDS = 120


def _removed_function(*args: object, **kwargs: object) -> None:
    """Stands in for a function that NumPy no longer has."""
    raise NotImplementedError("this function was removed from NumPy")


@contextmanager
def _old_numpy_names() -> Iterator[None]:
    wanted = {**_RENAMED, **dict.fromkeys(_GONE, _removed_function)}
    added = {name: value for name, value in wanted.items() if name not in vars(np)}
    vars(np).update(added)
    try:
        yield
    finally:
        for name in added:
            del vars(np)[name]


@functools.cache
def load() -> Any:
    """The `mxnet` module. NumPy is left as it was."""
    # Sums inside an op then use float32, as on Tensor Cores. Without it MXNet logs a reminder.
    os.environ.setdefault("MXNET_SAFE_ACCUMULATION", "1")
    os.environ.setdefault("MXNET_CUDNN_AUTOTUNE_DEFAULT", "0")  # It logs at each new shape.
    try:
        with warnings.catch_warnings(), native_stderr(), _old_numpy_names():
            warnings.simplefilter("ignore")
            if sys.version_info >= (3, 12):
                import setuptools  # type: ignore[import-untyped,unused-ignore]  # noqa: F401  (supplies distutils)
            import mxnet
    except ModuleNotFoundError as error:
        if error.name == "mxnet":
            raise HalfMeasuresError(MISSING) from None
        install = to_type(f"pip install {error.name}")
        raise HalfMeasuresError(f"MXNet needs {error.name}: {install}") from None
    except OSError as error:
        raise HalfMeasuresError(
            f"MXNet is installed, but cannot load a library: {error}. Its CPU build needs the "
            "system's libgomp1 and libquadmath0, its Arm build the Arm Performance Libraries, "
            "and its CUDA build NVIDIA's driver."
        ) from None
    return mxnet


def gpu_count() -> int:
    """How many GPUs MXNet can use."""
    mx = load()
    try:
        return int(mx.context.num_gpus())
    except mx.MXNetError:
        return 0


@functools.cache
def why_gpu_fails() -> str | None:
    """The op runs in a child of this Python, since a CUDA error can abort MXNet's whole process."""
    command = [sys.executable, "-P", "-c", _ONE_OP]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return cuda.failed_op("MXNet", f"no answer in {_TRIAL_SECONDS} s")
    if done.stdout.split()[-1:] == ["16.0"]:
        return None
    return (
        f"{cuda.failed_op('MXNet', done.stderr or done.stdout)} Its last CUDA build has code for "
        "compute capability 5.0 to 8.6, and so none for an H100 or anything newer."
    )


def drain() -> None:
    """Wait for the engine and drop its pending errors, which would surface in a later call."""
    mx = load()
    for _ in range(100):
        with suppress(mx.MXNetError):
            mx.nd.waitall()
            return


class _MXNet(Adapter):
    name, title, track = "mxnet", "MXNet", "tensorflow"
    no_gpu = (
        "A GPU was asked for, but MXNet sees none. It needs an NVIDIA card, its driver, and "
        f"MXNet's CUDA 11 build in a kernel of its own (docs/platforms.md). {WHAT_IS_MISSING}"
    )
    first_cell = """\
    if not util.find_spec("mxnet"):
        install("--no-deps", "mxnet==1.9.1")  # its own requirements would downgrade NumPy
    for name in ("requests", "setuptools"):
        if not util.find_spec(name):
            install(name)
"""

    @property
    def missing(self) -> str:
        return MISSING

    def load(self) -> None:
        load()

    def gpu_count(self) -> int:
        return gpu_count()

    def why_gpu_fails(self) -> str | None:
        return why_gpu_fails()

    def start(self, request: str) -> bool:
        return self.uses_gpu(request, gpu_count())

    def seed(self, seed: int) -> None:
        load().random.seed(seed)

    @contextmanager
    def isolated(self, kind: str, index: int) -> Iterator[None]:
        drain()
        try:
            with load().Context(kind, index):
                yield
        finally:
            drain()

    @contextmanager
    def raising_in_time(self) -> Iterator[None]:
        try:
            yield
            load().nd.waitall()
        finally:
            drain()

    def to_numpy(self, value: Any) -> Any:
        return value.asnumpy() if hasattr(value, "asnumpy") else value

    def survey(self) -> Findings:
        gpus = [f"gpu:{index}" for index in range(gpu_count())]
        own_kernel = f"For lesson 02 on a GPU, run: {sys.executable} scripts/mxnet_gpu_kernel.py"
        return Findings(True, gpus, [own_kernel] if cuda.has_driver() and not gpus else [])


ADAPTER = _MXNet()
