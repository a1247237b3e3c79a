"""Know which module is running, under the name that its model gives it."""

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from halfmeasures.diagnosis.torch import ops

_OWNERS: weakref.WeakKeyDictionary[Any, weakref.ref[Any]] = weakref.WeakKeyDictionary()


class Models:
    """The first model to be called has the names of `named_modules`, and others' names begin with
    their class. Models of one class that one line calls are the same model, built again.

    `on_model` is given each model and that prefix, just before its first call, and again after
    it is cast to another dtype. `on_return` is given each module that has returned, its
    arguments and its output.
    """

    def __init__(
        self,
        on_model: Callable[[Any, str], None],
        on_return: Callable[[Any, Any, Any], None] | None = None,
    ) -> None:
        self.on_model, self.on_return = on_model, on_return
        self.names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.running: list[tuple[Any, str]] = []
        self._prefixes: dict[tuple[str, str], str] = {}
        self._recast = weakref.WeakSet[Any]()

    def _meet(self, module: Any) -> None:
        """A module with no weights that no model holds, such as a loss, is part of its caller."""
        with torch._C.DisableTorchFunction():
            if next(module.parameters(), None) is None and next(module.buffers(), None) is None:
                return
            # To find an owner takes a walk over every object, and a loop may copy its model often.
            is_built_again = (type(module).__name__, ops.SOURCES.here()) in self._prefixes
            model = module if is_built_again else _outermost_owner(module)
            if model not in self.names:
                kind = type(model).__name__
                earlier = sum(other == kind for other, _ in self._prefixes)
                prefix = (f"{kind}#{earlier + 1}" if earlier else kind) if self._prefixes else ""
                self.names[model] = self._prefixes.setdefault((kind, ops.SOURCES.here()), prefix)
            for name, each in model.named_modules(prefix=self.names[model]):
                self.names.setdefault(each, name)
            self.on_model(model, self.names[model])

    def is_in_a_stock_layer(self) -> bool:
        """Its ops belong to it, and not to the line that called it."""
        if not self.running:
            return False
        module, _ = self.running[-1]
        return type(module).__module__.startswith("torch.") and not module._modules

    @contextmanager
    def followed(self) -> Iterator[None]:
        original, apply = torch.nn.Module.__call__, torch.nn.Module._apply

        def cast(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            before = _own_dtypes(module)
            result = apply(module, *args, **kwargs)
            if module in self.names and _own_dtypes(module) != before:
                self._recast.add(module)
            return result

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if module not in self.names:
                self._meet(module)
            if (name := self.names.get(module)) is None:
                return original(module, *args, **kwargs)
            if self._recast and not self.running and not self._recast.isdisjoint(module.modules()):
                self._recast -= set(module.modules())
                with torch._C.DisableTorchFunction():
                    self.on_model(module, name)
            self.running.append((module, name))
            try:
                output = original(module, *args, **kwargs)
            finally:
                self.running.pop()
            if self.on_return:
                self.on_return(module, (args, kwargs), output)
            return output

        with patch.multiple(torch.nn.Module, __call__=call, _apply=cast):
            yield


def _own_dtypes(module: Any) -> list[Any]:
    held = (module._parameters | module._buffers).values()
    return [each.dtype for each in held if each is not None]


def _outermost_owner(module: Any) -> Any:
    """The largest model that holds a module. `generate`, for one, calls a model's parts."""
    known = _OWNERS[module]() if module in _OWNERS else None
    if known is None:
        models = [each for each in gc.get_objects() if issubclass(type(each), torch.nn.Module)]
        parents = {id(child): m for m in models for child in vars(m).get("_modules", {}).values()}
        known, seen = module, {id(module)}
        while id(known) in parents and id(parents[id(known)]) not in seen:
            seen.add(id(known := parents[id(known)]))
        for each in known.modules():
            _OWNERS[each] = weakref.ref(known)
    return known


def named_tensors(model: Any, prefix: str) -> Iterator[tuple[str, Any, str, Any]]:
    """Each float tensor that a model keeps: its full name, its module, its own name, and itself."""
    for path, module in model.named_modules(prefix=prefix):
        for name, tensor in (
            *vars(module).items(),
            *module._buffers.items(),
            *module._parameters.items(),
        ):
            if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
                yield f"{path}.{name}".lstrip("."), module, name, tensor
