"""Store a model's tensors in another dtype for a while."""

import fnmatch
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.weak import WeakIdKeyDictionary

from halfmeasures.diagnosis.torch.trials.calls import NARROW, address
from halfmeasures.diagnosis.torch.trials.models import named_tensors


class Weights:
    """It notes each tensor's dtype as it was, and casts it back when its block ends."""

    def __init__(self) -> None:
        self.addresses: set[int] = set()
        self.is_casting_a_model = False
        self._before: WeakIdKeyDictionary = WeakIdKeyDictionary()
        self._unrounded: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
        self._optimizers: WeakKeyDictionary[Any, None] = WeakKeyDictionary()

    def note(self, tensor: Any) -> None:
        self._before.setdefault(tensor, tensor.dtype)

    def store(self, tensor: Any, values: Any) -> None:
        self.note(tensor)
        _replace(tensor, values)
        self.addresses.add(address(tensor))

    def widen(
        self, model: Any, prefix: str, is_wanted: Callable[[str, Any], bool], source: Any
    ) -> None:
        """Its values from before it was rounded are used, if this block or `source` has them."""
        others = {name: t for name, *_, t in named_tensors(source, prefix)} if source else {}
        for name, module, own_name, tensor in named_tensors(model, prefix):
            if tensor.dtype in NARROW and is_wanted(name, tensor):
                known = (self._unrounded.get(module, {}).get(own_name), others.get(name))
                fitting = (each.detach().to(tensor.device) for each in known if each is not None)
                values = next((each for each in fitting if _rounds_to(each, tensor)), tensor.data)
                self.store(tensor, values.to(torch.float32, copy=True))

    @contextmanager
    def managed(self, *, keeps_unrounded: bool = False) -> Iterator[None]:
        apply = torch.nn.Module._apply

        def casting(module: Any, *args: Any, **kwargs: Any) -> Any:
            was_casting, self.is_casting_a_model = self.is_casting_a_model, True
            for name, tensor in (
                (module._parameters | module._buffers).items() if keeps_unrounded else ()
            ):
                if tensor is not None and tensor.dtype is torch.float32:
                    self._unrounded.setdefault(module, {})[name] = tensor.data
            try:
                return apply(module, *args, **kwargs)
            finally:
                self.is_casting_a_model = was_casting

        try:
            with (
                patch.object(torch.nn.Module, "_apply", casting),
                register_optimizer_step_pre_hook(lambda optimizer, *_: self._follow(optimizer)),
            ):
                yield
        finally:
            with torch._C.DisableTorchFunction():
                for tensor, dtype in list(self._before.items()):
                    if tensor.dtype != dtype:
                        _replace(tensor, tensor.data.to(dtype))
                for optimizer in list(self._optimizers):
                    self._follow(optimizer)

    def _follow(self, optimizer: Any) -> None:
        """An optimizer's moments must have their weight's dtype."""
        self._optimizers[optimizer] = None
        with torch._C.DisableTorchFunction():
            for weight, state in optimizer.state.items():
                for name, value in state.items() if weight in self._before else ():
                    is_moment = name != "step" and isinstance(value, torch.Tensor)
                    if is_moment and value.is_floating_point() and value.shape == weight.shape:
                        state[name] = value.to(weight.dtype)


def matches(name: str, patterns: frozenset[str]) -> bool:
    return name in patterns or any(fnmatch.fnmatchcase(name, p) for p in patterns if "*" in p)


def _rounds_to(wide: Any, narrow: Any) -> bool:
    return wide.shape == narrow.shape and bool(torch.equal(wide.to(narrow.dtype), narrow.data))


def _replace(tensor: Any, values: Any) -> None:
    gradient = tensor.grad if tensor.is_leaf else None
    tensor.data = values
    if gradient is not None:
        tensor.grad = gradient.to(values.dtype)
