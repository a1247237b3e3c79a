"""How the drives of the PyTorch track call an answer, and note what else it changed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons import wire
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, as_data


def device_of(context: Context) -> str:
    return pytorch.device_type(context.device.kind)


def tensors(value: Any, device: str) -> Any:
    """A copy in which each array is a tensor of the same dtype."""
    if isinstance(value, list | tuple):
        return type(value)(tensors(each, device) for each in value)
    if not isinstance(value, np.ndarray):
        return value
    torch = pytorch.load()
    if value.dtype.name == "bfloat16":
        return torch.tensor(value.astype(np.float32), dtype=torch.bfloat16, device=device)
    return torch.tensor(value, device=device)


def as_float64(value: Any) -> Any:
    """A tensor's values in NumPy, to draw."""
    return np.asarray(as_data(value)).astype(np.float64)


@contextmanager
def side_effects(seen: Seen, device: str, **arguments: Any) -> Iterator[None]:
    """Note which `arguments` the block "changed", and which global "settings". Restore those."""
    torch = pytorch.load()
    settings: dict[str, tuple[Callable[[], Any], Callable[[Any], object]]] = {
        "whether gradients are recorded": (torch.is_grad_enabled, torch.set_grad_enabled),
        "the default dtype": (torch.get_default_dtype, torch.set_default_dtype),
        "whether autocast is on": (
            lambda: torch.is_autocast_enabled(device),
            lambda on: torch.set_autocast_enabled(device, on),
        ),
    }
    before = {name: get() for name, (get, _) in settings.items()}
    packed = {name: wire.pack(value) for name, value in arguments.items()}
    try:
        yield
        seen["changed"] = [name for name in packed if wire.pack(arguments[name]) != packed[name]]
        seen["settings"] = [name for name, (get, _) in settings.items() if get() != before[name]]
    finally:
        for name, (_, put) in settings.items():
            put(before[name])


def call_on(device: str, answer: Any, **arguments: Any) -> Seen:
    """One call's "result" and side effects. Arrays go in as tensors, and all go by position."""
    from halfmeasures.frameworks.torch_rules import at_home

    given = {name: tensors(value, device) for name, value in arguments.items()}
    with Seen() as seen, side_effects(seen, device, **given):
        seen["result"] = at_home(answer, device)(*given.values())
    return seen
