"""Turn `auto`, `cpu` or `gpu` into a device of one framework, and run code on it."""

import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks.protocol import Framework
from halfmeasures.frameworks.registry import ADAPTERS

REQUESTS = ("auto", "cpu", "gpu")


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
    """The report's name for a tensor's `device`, or for an MXNet array's `context`."""
    found = re.search(r"(cpu|gpu)(?:[:(](\d+)\)?)?$", str(placement).lower().replace("cuda", "gpu"))
    return f"{found[1]}:{found[2] or 0}" if found else str(placement)


def select(framework: Framework, request: str) -> Device:
    """Import the framework and pick its device. `gpu` never falls back to the CPU."""
    if request not in REQUESTS:
        raise HalfMeasuresError(f"The device must be 'auto', 'cpu' or 'gpu', not {request!r}.")
    return Device(framework, "gpu" if ADAPTERS[framework].start(request) else "cpu")


def seed_everything(device: Device, seed: int) -> None:
    """Seed Python, NumPy and the device's framework."""
    random.seed(seed)
    np.random.seed(seed)
    ADAPTERS[device.framework].seed(seed)


@contextmanager
def isolated(device: Device, seed: int) -> Iterator[None]:
    """Run a block on `device`, seeded, whatever global state came before; then restore that."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(ADAPTERS[device.framework].isolated(device.kind, device.index))
        seed_everything(device, seed)
        yield
