"""Import PyTorch, and keep its global state from leaking in or out of a check."""

import functools
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from halfmeasures.errors import HalfMeasuresError, how_to_install
from halfmeasures.frameworks import cuda
from halfmeasures.frameworks.protocol import WHAT_IS_MISSING, Adapter, Findings


@functools.cache
def load() -> Any:
    """The `torch` module."""
    try:
        import torch
        import torch._dynamo  # The first optimizer would import it, and that takes seconds.
    except ModuleNotFoundError as error:
        if error.name == "torch":
            raise HalfMeasuresError(ADAPTER.missing) from None
        raise HalfMeasuresError(f"PyTorch is installed, but needs {error.name}.") from None
    return torch


def gpu_count() -> int:
    """How many GPUs PyTorch can use."""
    torch = load()
    return int(torch.cuda.device_count()) if torch.cuda.is_available() else 0


@functools.cache
def why_gpu_fails() -> str | None:
    """A build of PyTorch sees cards for which it has no code, such as those that it has dropped."""
    torch = load()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ones = torch.ones(2, 2, dtype=torch.float16, device="cuda")
            ((ones + 1) @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        return cuda.failed_op("PyTorch", error)
    return None


def device_type(kind: str) -> str:
    """PyTorch's name for `cpu` or `gpu`."""
    return "cuda" if kind == "gpu" else "cpu"


@contextmanager
def _outside_autocast() -> Iterator[None]:
    """Leave the caller's autocast blocks, and afterwards any that were opened and never closed."""
    torch = load()

    def nest(depth: int) -> int:
        before = now = torch.autocast_increment_nesting()
        while now != depth:
            now = (
                torch.autocast_decrement_nesting()
                if now > depth
                else torch.autocast_increment_nesting()
            )
        torch.clear_autocast_cache()
        return int(before) - 1

    with ExitStack() as stack:
        stack.callback(nest, nest(0))
        stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
        torch.set_autocast_cache_enabled(True)
        for device in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device))
            stack.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            torch.set_autocast_enabled(device, False)
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """From 2.9 on there are two settings, and the older raises on being read if they disagree."""
    torch = load()

    def restore(owner: Any, precision: str) -> None:
        owner.fp32_precision = "none"  # It then follows `torch.backends`, as it may have before.
        if owner.fp32_precision != precision:
            owner.fp32_precision = precision

    with ExitStack() as stack:
        for backend in (torch.backends.cuda, torch.backends.mkldnn):
            owner: Any = getattr(backend, "matmul", None)
            if hasattr(owner, "fp32_precision"):
                stack.callback(restore, owner, owner.fp32_precision)
                owner.fp32_precision = "ieee"
        stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
        yield


class _PyTorch(Adapter):
    name, title, track = "torch", "PyTorch", "torch"
    no_gpu = (
        "A GPU was asked for, but PyTorch sees none. It needs an NVIDIA card, its driver, and a "
        f"CUDA build of PyTorch. {WHAT_IS_MISSING}"
    )

    @property
    def missing(self) -> str:
        how = how_to_install("classroom,torch", "python3 run.py start --track torch")
        return f"PyTorch is not installed, and this lesson needs it. {how}"

    def load(self) -> None:
        load()

    def gpu_count(self) -> int:
        return gpu_count()

    def why_gpu_fails(self) -> str | None:
        return why_gpu_fails()

    def start(self, request: str) -> bool:
        # The lessons' nets are so small that threads would only wait for one another.
        load().set_num_threads(1)
        return self.uses_gpu(request, gpu_count() if request != "cpu" else 0)

    def seed(self, seed: int) -> None:
        load().manual_seed(seed)

    @contextmanager
    def isolated(self, kind: str, index: int) -> Iterator[None]:
        torch, gpus = load(), [index] if kind == "gpu" else []
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            stack.enter_context(_outside_autocast())
            stack.enter_context(_without_tf32())
            stack.enter_context(torch.random.fork_rng(gpus))
            stack.enter_context(torch.autograd.set_detect_anomaly(False))
            stack.enter_context(torch.enable_grad())
            for gpu in gpus:
                stack.enter_context(torch.cuda.device(gpu))
            yield

    def to_numpy(self, value: Any) -> Any:
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            import ml_dtypes  # Here, since lesson 00 runs in a browser that may not have it.

            tensor, name = value.detach().cpu(), str(value.dtype).removeprefix("torch.")
            if hasattr(ml_dtypes, name):  # NumPy itself has no bfloat16 or float8.
                return tensor.float().numpy().astype(getattr(ml_dtypes, name))
            return tensor.numpy()
        return value

    def survey(self) -> Findings:
        torch = load()
        gpus = [
            cuda.describe_gpu(torch.cuda.get_device_name(n), torch.cuda.get_device_capability(n))
            for n in range(gpu_count())
        ]
        lacks_cuda = cuda.has_driver() and not torch.version.cuda
        advice = "This PyTorch is built for the CPU. For a GPU, install a CUDA build."
        return Findings(True, gpus, [advice] if lacks_cuda else [])


ADAPTER = _PyTorch()
