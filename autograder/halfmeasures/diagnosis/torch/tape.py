"""Between looks, note how the loop gets from its batch to its loss, so that it can be run again.

A module's call is one entry, and so is each function that the loop applies to what came of one.
Only the batch is kept alive: a tensor that an entry made is remembered by its number.
"""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfmeasures.diagnosis.torch import ops, tensors

_MOST_ENTRIES, _MOST_MODULE_CALLS = 2048, 256
_READS = frozenset({"item", "__float__", "isnan", "isinf", "isfinite", "__format__"})
_PLAIN = (
    type(None),
    bool,
    int,
    float,
    str,
    slice,
    type(...),
    torch.dtype,
    torch.device,
    torch.Size,
)


@dataclass(frozen=True, slots=True)
class TapedTensor:
    """Stands for the tensor that the tape numbered so."""

    number: int


@dataclass(slots=True)
class Entry:
    function: Any
    args: Any
    kwargs: Any
    source: str
    autocast: dict[str, Any]
    """The dtype of each device on which autocast was on."""
    with_gradients: bool
    random_state: list[Any]
    first_output: int = -1


def _accelerator() -> Any:
    """The module of the GPU that is in use, such as `torch.cuda`, or None."""
    device = torch.accelerator.current_accelerator()
    module = device and torch.get_device_module(device)
    return module if module and getattr(module, "is_initialized", bool)() else None


def random_state() -> list[Any]:
    return [each.get_rng_state() for each in (torch, _accelerator()) if each]


def set_random_state(states: list[Any]) -> None:
    for module, state in zip((torch, _accelerator()), states, strict=False):
        module.set_rng_state(state)


def outputs_of(function: Any, args: Any, result: Any) -> list[Any]:
    return [args[0]] if function is torch.Tensor.__setitem__ else tensors.tensors_in(result)


class Tape(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        device = torch.accelerator.current_accelerator()
        self._devices = ("cpu", device.type) if device else ("cpu",)
        self._is_pushed = False
        self.clear()

    def clear(self) -> None:
        self.entries: list[Entry] = []
        self.modules: list[Any] = []
        self.is_repeatable = True
        self.is_troubled = False
        """The loop has read an inf or a NaN that came from the tape."""
        self._numbers: dict[int, tuple[Any, int]] = {}
        self._count = 0

    def number_of(self, tensor: Any) -> int | None:
        found = self._numbers.get(id(tensor))
        return found[1] if found and found[0]() is tensor else None

    def listen(self) -> None:
        # A mode must be left in the order in which it was entered, so ours goes over no other.
        if self.is_repeatable and not torch._C._len_torch_function_stack():
            self.__enter__()
            self._is_pushed = True

    def pause(self) -> bool:
        """Stop listening, and say whether that changed anything."""
        if not (self._is_pushed and torch.overrides._get_current_function_mode() is self):
            return False
        self.__exit__(None, None, None)
        self._is_pushed = False
        return True

    def call(self, module: Any, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        self.modules.append(module)
        if len(self.modules) > _MOST_MODULE_CALLS:
            self._give_up()
        entry = self._enter(module, args, kwargs, random_state()) if self.is_repeatable else None
        outputs = run()
        if entry:
            self._number(entry, tensors.tensors_in(outputs))
        return outputs

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _READS and args and self.number_of(args[0]) is not None:
            is_sound = math.isfinite(result) if type(result) is float else _is_sound(args[0])
            self.is_troubled |= not is_sound
        else:
            self.note(func, args, kwargs, result)
        return result

    def note(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Enter a call that has been made, if it made a tensor from one on the tape."""
        if self.is_repeatable and (outputs := outputs_of(function, args, result)):
            for given in tensors.tensors_in((*args, *kwargs.values())):
                if self.number_of(given) is not None:
                    self._number(self._enter(function, args, kwargs, []), outputs)
                    return

    def _enter(self, function: Any, args: Any, kwargs: Any, random: list[Any]) -> Entry:
        autocast = {
            device: torch.get_autocast_dtype(device)
            for device in self._devices
            if torch.is_autocast_enabled(device)
        }
        args, kwargs = self._numbered(args), self._numbered(kwargs) if kwargs else kwargs
        source, with_gradients = ops.SOURCES.here(), torch.is_grad_enabled()
        self.entries.append(Entry(function, args, kwargs, source, autocast, with_gradients, random))
        return self.entries[-1]

    def _number(self, entry: Entry, outputs: list[Any]) -> None:
        entry.first_output = self._count
        for tensor in outputs:
            self._numbers[id(tensor)] = (weakref.ref(tensor), self._count)
            self._count += 1
        if len(self.entries) > _MOST_ENTRIES or not self.is_repeatable:
            self._give_up()

    def _numbered(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            number = self.number_of(value)
            return value if number is None else TapedTensor(number)
        if type(value) in (tuple, list):
            return type(value)(map(self._numbered, value))
        if type(value) is dict:
            return {name: self._numbered(each) for name, each in value.items()}
        # A call may change an object of the user's, such as a cache, and must not do so twice.
        self.is_repeatable &= isinstance(value, (*_PLAIN, tuple, Mapping))
        return value

    def _give_up(self) -> None:
        self.is_repeatable, self.entries, self._numbers = False, [], {}
        del self.modules[:-1]


def _is_sound(tensor: Any) -> bool:
    return not any(map(tensors.is_broken, tensors.floats_in(tensor)))
