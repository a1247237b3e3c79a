"""Put the process back as it was before a trial: models, optimizers, tensors and generators."""

import functools
import gc
import random
import types
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.nn.modules.lazy import LazyModuleMixin

from halfmeasures.diagnosis.torch.trials.calls import address

_STATEFUL = (
    torch.nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    torch.amp.GradScaler,
)
_DEPTH = 4  # Of containers inside one another, and of functions that call others.


class Snapshot:
    """A tensor's values are copied only when a trial is about to change them."""

    def __init__(self, runs: Iterable[Callable[[], Any]]) -> None:
        gc.collect()
        self._undo: list[Callable[[], object]] = []
        self._seen: set[int] = set()
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._tensors: list[tuple[Any, Any, bool, Any]] = []
        for each in gc.get_objects():
            if issubclass(type(each), _STATEFUL):
                self._keep(vars(each), _DEPTH)
                self._keep_class(each)
            elif issubclass(type(each), torch.Tensor | np.random.Generator):
                self._keep(each, 1)
        for run in runs:
            self._keep(run, _DEPTH + 1)
        self.addresses = {address(data) for _, data, _, _ in self._tensors} - {0}
        self._keep_settings()

    def _keep_class(self, value: Any) -> None:
        """A lazy module and its weights change theirs when they are first used."""
        if isinstance(value, LazyModuleMixin) or torch.nn.parameter.is_lazy(value):
            self._undo.append(functools.partial(setattr, value, "__class__", type(value)))

    def _keep(self, value: Any, depth: int) -> None:
        if not depth or id(value) in self._seen or isinstance(value, str | int | float | None):
            return
        self._seen.add(id(value))
        parts: Iterable[Any] = ()
        if isinstance(value, torch.Tensor):
            self._keep_class(value)
            with suppress(RuntimeError), torch._C.DisableTorchFunction():
                gradient = value.grad if value.is_leaf else None
                self._tensors.append((value, value.data, value.requires_grad, gradient))
                parts = [gradient]
            depth = 2
        elif isinstance(value, dict | list | set):
            copy = list(dict.items(value) if isinstance(value, dict) else value)
            self._undo.append(lambda: _refill(value, copy))
            parts = value.values() if isinstance(value, dict) else value
        elif isinstance(value, np.random.Generator):
            state = value.bit_generator.state
            self._undo.append(lambda: setattr(value.bit_generator, "state", state))
        elif isinstance(value, random.Random | np.random.RandomState | torch.Generator):
            self.keep_generator(value)
        elif isinstance(value, types.FunctionType):
            parts = self._variables_of(value)
        elif isinstance(value, types.MethodType):
            parts = [value.__func__, getattr(value.__self__, "__dict__", None)]
        elif isinstance(value, tuple):
            parts = value
        for part in list(parts):
            self._keep(part, depth - 1)

    def _variables_of(self, function: types.FunctionType) -> list[Any]:
        """What a function of the user's can reach by name. It may also bind those names anew."""
        if "site-packages" in function.__code__.co_filename:
            return []
        names, found = function.__globals__, []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # It has no value yet.
                found.append(held := cell.cell_contents)
                self._undo.append(lambda c=cell, v=held: setattr(c, "cell_contents", v))  # type: ignore[misc]
        used = {name: names[name] for name in function.__code__.co_names if name in names}
        self._undo.append(lambda: names.update(used))
        return [*found, *used.values()]

    def keep_generator(self, generator: Any) -> None:
        if isinstance(generator, random.Random):
            with suppress(NotImplementedError):
                state = generator.getstate()
                self._undo.append(lambda: generator.setstate(state))
        else:
            other = generator.get_state()
            self._undo.append(lambda: generator.set_state(other))

    def before_drawing(self, generator: Any) -> None:
        self._keep(generator, 1)

    def _keep_settings(self) -> None:
        python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
        if torch.cuda.is_initialized():
            gpus = torch.cuda.get_rng_state_all()
            self._undo.append(lambda: torch.cuda.set_rng_state_all(gpus))
        else:  # To start it now would be too early for a script that chooses its card.
            self._undo.append(functools.partial(torch.cuda.manual_seed_all, torch.initial_seed()))
            self._undo[-1]()
        dtype, has_grad = torch.get_default_dtype(), torch.is_grad_enabled()
        self._undo += [
            lambda: random.setstate(python),
            lambda: np.random.set_state(numpy),
            lambda: torch.set_rng_state(cpu),
            lambda: torch.set_default_dtype(dtype),
            lambda: torch.set_grad_enabled(has_grad),
            torch.clear_autocast_cache,
        ]

    def before_writing(self, tensor: Any) -> bool:
        """Whether the tensor is from before the trials."""
        if (at := address(tensor)) in self.addresses and at not in self._copies:
            storage = tensor.untyped_storage()
            self._copies[at] = storage, storage.clone()
        return at in self.addresses

    def before_backward(self) -> None:
        for *_, gradient in self._tensors:
            if gradient is not None:
                self.before_writing(gradient)

    def restore(self) -> None:
        with torch._C.DisableTorchFunction():
            self._restore_tensors()
        for undo in self._undo:
            undo()

    def _restore_tensors(self) -> None:
        for storage, copy in self._copies.values():
            storage.copy_(copy)
        for tensor, data, requires_grad, _ in self._tensors:
            if tensor.dtype != data.dtype or address(tensor) != address(data):
                tensor.data = data
            if tensor.is_leaf and tensor.requires_grad != requires_grad:
                tensor.requires_grad_(requires_grad)
        for tensor, _, _, gradient in self._tensors:
            if tensor.is_leaf and tensor.grad is not gradient:
                tensor.grad = gradient


def _refill(container: Any, copy: list[Any]) -> None:
    now = list(dict.items(container) if isinstance(container, dict) else container)
    if isinstance(container, dict):
        is_same = [(id(k), id(v)) for k, v in now] == [(id(k), id(v)) for k, v in copy]
    else:
        is_same = list(map(id, now)) == list(map(id, copy))
    if not is_same:
        container.clear()
        (container.extend if isinstance(container, list) else container.update)(copy)
