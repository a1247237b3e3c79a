"""Turn `auto`, `cpu` or `gpu` into a device of one framework, and run code on it."""

import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import cuda, mx, tf

Framework = Literal["numpy", "tensorflow", "mxnet"]
REQUESTS = ("auto", "cpu", "gpu")

NO_GPU = {
    "numpy": "A GPU was asked for, but this machine has no NVIDIA driver. Use the device 'cpu'.",
    "tensorflow": (
        "A GPU was asked for, but TensorFlow sees none. It needs an NVIDIA card, its driver, "
        'and the CUDA libraries from pip install ".[gpu]". '
        "`halfmeasures env` says which is missing; the device 'cpu' runs every lesson."
    ),
    "mxnet": (
        "A GPU was asked for, but MXNet sees none. It needs an NVIDIA card, its driver, and "
        "MXNet's CUDA 11 build in a kernel of its own (docs/platforms.md). "
        "`halfmeasures env` says which is missing; the device 'cpu' runs every lesson."
    ),
}


@dataclass(frozen=True)
class Device:
    """One device of one framework."""

    framework: Framework
    kind: str = "cpu"
    index: int = 0

    @property
    def label(self) -> str:
        """The name used in reports, such as `gpu:0`."""
        return f"{self.kind}:{self.index}"


def label_of(placement: object) -> str:
    """The report's name for a TensorFlow `tensor.device` or an MXNet `array.context`."""
    found = re.search(r"(cpu|gpu)[:(](\d+)\)?$", str(placement).lower())
    return f"{found[1]}:{found[2]}" if found else str(placement)


def select(framework: Framework, request: str) -> Device:
    """Import the framework and pick its device. `gpu` never falls back to the CPU."""
    if request not in REQUESTS:
        raise HalfMeasuresError(f"The device must be 'auto', 'cpu' or 'gpu', not {request!r}.")
    if framework == "numpy":  # It has only the CPU, and its report says so.
        if request == "gpu" and not cuda.has_driver():
            raise HalfMeasuresError(NO_GPU[framework])
        return Device(framework)
    gpus = tf.gpu_count() if framework == "tensorflow" else mx.gpu_count()
    if request == "gpu" and not gpus:
        raise HalfMeasuresError(NO_GPU[framework])
    use_gpu = gpus > 0 and request != "cpu"
    if framework == "tensorflow":
        tf.start(use_gpu)
    return Device(framework, "gpu" if use_gpu else "cpu")


def seed_everything(device: Device, seed: int) -> None:
    """Seed Python, NumPy and the device's framework."""
    random.seed(seed)
    np.random.seed(seed)
    if device.framework == "tensorflow":
        tf.load_keras().utils.set_random_seed(seed)
    elif device.framework == "mxnet":
        mx.load().random.seed(seed)


@contextmanager
def isolated(device: Device, seed: int) -> Iterator[None]:
    """Run a block on `device`, seeded, whatever global state came before; then restore that."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(np.errstate(all="ignore"))
        if device.framework == "tensorflow":
            stack.enter_context(tf.isolated(f"/device:{device.label.upper()}", seed))
        elif device.framework == "mxnet":
            mx.drain()
            stack.callback(mx.drain)
            stack.enter_context(mx.load().Context(device.kind, device.index))
        seed_everything(device, seed)
        yield
