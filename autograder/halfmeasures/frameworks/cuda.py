"""The NVIDIA driver, and the CUDA libraries that the `gpu` extra installs for TensorFlow."""

import ctypes
import sys
from pathlib import Path

SOLVER = "libcusolver.so.11"
# TensorFlow registers no GPU unless it can open every one of these.
LIBRARIES = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcufft.so.11",
    SOLVER,
    "libcusparse.so.12",
    "libcudnn.so.9",
)


def _opens(name: str) -> bool:
    """Open a library from NVIDIA's Python packages, or else from the system."""
    packaged = (path for entry in sys.path for path in Path(entry).glob(f"nvidia/*/lib/{name}"))
    try:
        ctypes.CDLL(str(next(packaged, name)))
    except OSError:
        return False
    return True


def has_driver() -> bool:
    return _opens("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def preload() -> None:
    """TensorFlow 2.21 leaves cuSOLVER's folder off its search path, and so would see no GPU."""
    _opens(SOLVER)


def unresolved_libraries() -> list[str]:
    return [name for name in LIBRARIES if not _opens(name)] if sys.platform == "linux" else []


def failed_op(framework: str, error: object) -> str:
    """Why a GPU is of no use, from the error that one small op on it gave."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or ["no message"]
    telling = next((line for line in lines if "no kernel image" in line), lines[0])
    return f"{framework} sees the GPU, but one small op on it failed ({telling[:200]})."


def describe_gpu(name: str, capability: tuple[int, ...] | None) -> str:
    """Tensor Cores came with compute capability 7.0. The GTX 16 series is 7.5 and has none."""
    if not capability:
        return f"{name}: Tensor Cores unknown"
    has_them = capability >= (7, 0) and "GTX 16" not in name
    verdict = "has Tensor Cores" if has_them else "no Tensor Cores, so expect little speed-up"
    return f"{name}, compute capability {'.'.join(map(str, capability))}: {verdict}"
