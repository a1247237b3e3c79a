"""Turn `auto`, `cpu` or `gpu` into a device of one framework, and run code on it."""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks.protocol import Framework
from halfmeasures.frameworks.registry import ADAPTERS

REQUESTS = ("auto", "cpu", "gpu")


@dataclass(frozen=True)
class Device:
    """One device of one framework. `why_not_gpu` is set where `auto` passed over a GPU."""

    framework: Framework
    kind: str = "cpu"
    index: int = 0
    why_not_gpu: str | None = field(default=None, compare=False)

    @property
    def label(self) -> str:
        """The name used in reports, such as `gpu:0`."""
        return f"{self.kind}:{self.index}"


def label_of(placement: object) -> str:
    """The report's name for a tensor's `device`, or for an MXNet array's `context`."""
    found = re.search(r"(cpu|gpu)(?:[:(](\d+)\)?)?$", str(placement).lower().replace("cuda", "gpu"))
    return f"{found[1]}:{found[2] or 0}" if found else str(placement)


def select(
    framework: Framework, request: str, why_gpu_fails: Callable[[], str | None] | None = None
) -> Device:
    """Import the framework and pick its device. `gpu` never falls back to the CPU.

    A GPU is used only if a real op works on it. `why_gpu_fails` tries what else a lesson needs.
    """
    if request not in REQUESTS:
        raise HalfMeasuresError(f"The device must be 'auto', 'cpu' or 'gpu', not {request!r}.")
    adapter, failure = ADAPTERS[framework], None
    if request != "cpu" and adapter.gpu_count():
        failure = adapter.why_gpu_fails() or (why_gpu_fails() if why_gpu_fails else None)
    if failure and request == "gpu":
        raise HalfMeasuresError(
            f"A GPU was asked for, but this one cannot run the lesson. {failure} "
            "The device 'auto' or 'cpu' runs it on the CPU."
        )
    uses_gpu = adapter.start("cpu" if failure else request)
    return Device(framework, "gpu" if uses_gpu else "cpu", why_not_gpu=failure)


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
