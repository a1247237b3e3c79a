"""Between probes, note how the loop gets from its batch to its loss, in case that pass fails.

A module's call is one entry, and so is each function that the loop applies to what came of one.
A tensor that an entry made is remembered by its number, and is not kept alive.
"""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from halfmeasures.diagnosis.torch import ops, tensors

_MOST_ENTRIES = 2048
_MOST_KEPT_VALUES = 2**18
_READS = frozenset({"item", "__float__", "isnan", "isinf", "isfinite", "__format__"})
_PLAIN = (*tensors.HOLD_NO_TENSOR, slice, type(...), torch.Size)
_GPU = torch.accelerator.current_accelerator()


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


@dataclass
class Pass:
    """What the loop did with one batch."""

    entries: list[Entry] = field(default_factory=list)
    is_repeatable: bool = True
    outputs: dict[int, Any] = field(default_factory=dict)
    """Copies of the modules' outputs, by their numbers, unless they are large."""
    results: list[Any] = field(default_factory=list)
    """What models and the user's losses returned. Of a large tensor, its highest value."""
    has_read_a_break: bool = False
    """The loop has read an inf or a NaN that came from this pass."""
    loss: int | None = None
    """The number of the loss, if the loop differentiated one."""
    scale: Any = None

    def has_failed(self) -> bool:
        """Whether a model or a loss returned inf or NaN. This waits for the device once."""
        if not self.results:
            return False
        with tensors.unseen():
            return tensors.any_broken(self.results)

    @property
    def is_unfinished(self) -> bool:
        """Whether a module raised."""
        return bool(self.entries) and self.entries[-1].first_output < 0

    def was_given_a_break(self) -> bool:
        """Whether its batch held inf or NaN already."""
        with tensors.unseen():
            return tensors.any_broken(tensors.floats_in([[e.args, e.kwargs] for e in self.entries]))


def _generators() -> list[Any]:
    """`torch`, and the module of a GPU that is in use, such as `torch.cuda`."""
    module = _GPU and torch.get_device_module(_GPU)
    return [torch, module] if module and getattr(module, "is_initialized", bool)() else [torch]


def random_state() -> list[Any]:
    return [each.get_rng_state() for each in _generators()]


def set_random_state(states: list[Any]) -> None:
    for module, state in zip(_generators(), states, strict=False):
        module.set_rng_state(state)


def is_stock_loss(function: Any) -> bool:
    return type(function).__module__ == "torch.nn.modules.loss"


def outputs_of(function: Any, args: Any, result: Any) -> list[Any]:
    return [args[0]] if function is torch.Tensor.__setitem__ else tensors.tensors_in(result)


class Tape(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._devices = ("cpu", _GPU.type) if _GPU else ("cpu",)
        self._is_pushed = False
        self.current, self._count = Pass(), 0
        self._numbers: dict[int, tuple[Any, int]] = {}

    def take(self, loss: Any = None, scale: Any = None) -> Pass:
        """The pass so far. The tape then starts afresh."""
        taken = self.current
        taken.loss, taken.scale = self._number_of(loss), scale
        self.current, self._numbers = Pass(), {}
        return taken

    def _number_of(self, tensor: Any) -> int | None:
        found = self._numbers.get(id(tensor))
        return found[1] if found and tensor is not None and found[0]() is tensor else None

    def listen(self) -> None:
        # A mode must be left in the order in which it was entered, so ours goes over no other.
        if self.current.is_repeatable and not torch._C._len_torch_function_stack():
            torch._C._push_on_torch_function_stack(self)
            self._is_pushed = True

    def pause(self) -> bool:
        """Stop listening, and say whether that changed anything."""
        if not (self._is_pushed and torch.overrides._get_current_function_mode() is self):
            return False
        torch._C._pop_torch_function_stack()
        self._is_pushed = False
        return True

    def call(self, module: Any, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        current = self.current
        entry = self._enter(module, args, kwargs, random_state()) if current.is_repeatable else None
        returned = run()
        outputs = tensors.tensors_in(returned)
        is_judged = any(each.requires_grad for each in outputs) and not is_stock_loss(module)
        is_judged = is_judged or tensors.has_weights(module)
        # A loss that comes with its logits is NaN for a batch with no labels, which is no failure.
        has_many = any(each.numel() > 1 for each in outputs)
        for number, tensor in enumerate(outputs, self._count):
            if not (tensors.is_plain(tensor) and tensor.numel()):
                continue
            if entry and tensor.numel() <= _MOST_KEPT_VALUES:
                kept = current.outputs[number] = tensor.detach().clone()
            else:
                kept = tensor.detach().max().expand(min(tensor.numel(), 2))  # -inf may be a mask.
            if is_judged and tensor.is_floating_point() and (tensor.numel() > 1 or not has_many):
                current.results.append(kept)
        if entry:
            self._number(entry, outputs)
        return returned

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if (
            getattr(func, "__name__", "") in _READS
            and args
            and self._number_of(args[0]) is not None
        ):
            self.current.has_read_a_break |= (
                not math.isfinite(result)
                if type(result) is float
                else tensors.any_broken(tensors.floats_in(args[0]))
            )
        else:
            self._note(func, args, kwargs, result)
        return result

    def _note(self, function: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Enter a call that has been made, if it made a tensor from one on the tape."""
        if self.current.is_repeatable and (outputs := outputs_of(function, args, result)):
            for given in tensors.tensors_in((*args, *kwargs.values())):
                if self._number_of(given) is not None:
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
        entry = Entry(function, args, kwargs, source, autocast, with_gradients, random)
        self.current.entries.append(entry)
        return entry

    def _number(self, entry: Entry, outputs: list[Any]) -> None:
        current, entry.first_output = self.current, self._count
        for tensor in outputs:
            self._numbers[id(tensor)] = (weakref.ref(tensor), self._count)
            self._count += 1
        if len(current.entries) > _MOST_ENTRIES or not current.is_repeatable:
            current.is_repeatable, current.entries, current.outputs = False, [], {}
            self._numbers = {}

    def _numbered(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, torch.Tensor):
            number = self._number_of(value)
            return value if number is None else TapedTensor(number)
        if type(value) in (tuple, list):
            return type(value)([self._numbered(each) for each in value])
        if type(value) is dict:
            return {name: self._numbered(each) for name, each in value.items()}
        # A call may change an object of the user's, such as a cache, and must not do so twice.
        self.current.is_repeatable &= isinstance(value, (*_PLAIN, tuple, Mapping))
        return value
