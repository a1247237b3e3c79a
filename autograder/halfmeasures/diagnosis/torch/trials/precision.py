"""Run PyTorch code in another precision than it was written for, with no edit."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from halfmeasures.diagnosis.remedy import TRAINABLE
from halfmeasures.diagnosis.torch import ops, tensors
from halfmeasures.diagnosis.torch.trials import calls, scaling
from halfmeasures.diagnosis.torch.trials.calls import NARROW, Function, mapped
from halfmeasures.diagnosis.torch.trials.models import Models, named_tensors
from halfmeasures.diagnosis.torch.trials.weights import Weights, matches
from halfmeasures.errors import HalfMeasuresError

_SIXTEEN_BITS = {torch.float16, torch.bfloat16}
_MOVED = "If an edit moved that place, give `precision` its new name or line number."


def is_line(place: str) -> bool:
    return place.rpartition(":")[2].isdigit() and ":" in place


class _Mode(TorchFunctionMode):
    """Widens the ops of chosen places. A result stays wide until a narrow product takes it."""

    def __init__(
        self, float32: frozenset[str], weights: frozenset[str], casts: frozenset[str], dtype: Any
    ) -> None:
        super().__init__()
        self.lines = frozenset(filter(is_line, float32))
        self.modules, self.weight_names = float32 - self.lines, weights
        self.casts, self.dtype = casts, dtype
        self.source: Any = None
        self.models, self.weights = Models(self._adopt), Weights()
        self.narrow: Any = None
        self.reached: set[str] = set()
        self._is_wide: dict[str, bool] = {}

    def _adopt(self, model: Any, prefix: str) -> None:
        def is_wanted(name: str, tensor: Any) -> bool:
            is_named = matches(name, self.weight_names)
            if wanted := is_named or (tensor.requires_grad and TRAINABLE in self.weight_names):
                self.narrow = self.dtype or tensor.dtype
            return wanted

        self.weights.widen(model, prefix, is_wanted, self.source)
        for *_, tensor in named_tensors(model, prefix) if self.dtype in _SIXTEEN_BITS else ():
            if tensor.dtype in _SIXTEEN_BITS - {self.dtype}:
                self.weights.note(tensor)
                tensor.data = tensor.data.to(self.dtype)

    def _is_in_float32(self) -> bool:
        if self.dtype is torch.float32:
            return True
        if self.weights.is_casting_a_model:
            return False
        for _, name in self.models.running if self.modules else ():
            if name not in self._is_wide:
                self._is_wide[name] = matches(name, self.modules)
            if self._is_wide[name]:
                self.reached.add("module")
                return True
        may_be_a_line = self.lines and not self.models.is_in_a_stock_layer()
        if may_be_a_line and (line := ops.SOURCES.here()) in self.lines:
            self.reached.add(line)
            return True
        return False

    def _may_cast(self) -> bool:
        is_changed = self.lines or self.modules or self.weight_names or self.dtype
        return bool(is_changed or ops.SOURCES.here() in self.casts)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, function = kwargs or {}, calls.describe(func)
        if function.name in ("numpy", "__array__") and self._may_cast():  # NumPy has no bfloat16.
            args = (args[0].float() if args[0].dtype is torch.bfloat16 else args[0], *args[1:])
        if not function.computes or _only_points_at_data(function, args):
            return func(*args, **kwargs)
        has_out = kwargs.get("out") is not None
        in_place = function.is_in_place or bool(kwargs.get("inplace")) or has_out
        if self._is_in_float32():
            with torch._C._DisableAutocast():
                return self._run_as(torch.float32, NARROW, function, func, args, kwargs, in_place)
        if self.dtype:
            return self._run_as(self.dtype, _SIXTEEN_BITS, function, func, args, kwargs, in_place)
        return self._run(function, func, args, kwargs, in_place)

    def _run_as(
        self,
        dtype: Any,
        instead_of: set[Any],
        function: Function,
        func: Any,
        args: Any,
        kwargs: Any,
        in_place: bool,
    ) -> Any:
        def cast(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return dtype if value in instead_of else value
            return value.to(dtype) if value.dtype in instead_of else value

        if function.name in ("half", "bfloat16"):
            return args[0].to(dtype)
        if in_place:
            return self._run(function, func, args, kwargs, in_place)
        new_args, new_kwargs = mapped((args, kwargs), cast)
        if dtype is torch.float32:
            result = func(*new_args, **new_kwargs)
        else:
            result = self._run(function, func, new_args, new_kwargs, in_place)
        if function.writes_others:  # Running statistics were updated in their copies.
            before, after = map(
                tensors.tensors_in, ((args[1:], kwargs), (new_args[1:], new_kwargs))
            )
            for old, new in zip(before, after, strict=True):
                if old is not new and not old.requires_grad:
                    old.copy_(new)
        return result

    def _run(self, function: Function, func: Any, args: Any, kwargs: Any, in_place: bool) -> Any:
        """Where a change has brought two dtypes together, make them one."""
        if function.is_product and self.weights.addresses and self.narrow:
            given = tensors.tensors_in((args, kwargs))
            if any(calls.address(each) in self.weights.addresses for each in given):
                args, kwargs = _cast_floats((args, kwargs), self.narrow)
        try:
            return func(*args, **kwargs)
        except (RuntimeError, ValueError, AssertionError) as error:
            given = [e for e in tensors.tensors_in((args, kwargs)) if e.is_floating_point()]
            if in_place and "without overflow" in str(error) and given and self._may_cast():
                most = torch.finfo(given[0].dtype).max  # The tensor cannot be widened in place.
                fitted = [max(-most, min(a, most)) if type(a) in (int, float) else a for a in args]
                return func(*fitted, **kwargs)
            if len({each.dtype for each in given}) < 2 or not self._may_cast():
                raise
        narrow = next((each.dtype for each in given if each.dtype in NARROW), torch.float32)
        dtype = narrow if function.is_product else torch.float32
        if in_place:
            dtype = (tensors.tensors_in((kwargs.get("out"), args[:1])) or given)[0].dtype
        elif function.writes_others:
            return self._run_as(dtype, NARROW, function, func, args, kwargs, in_place)
        args, kwargs = _cast_floats((args, kwargs), dtype)
        return func(*args, **kwargs)


def _only_points_at_data(function: Function, args: Any) -> bool:
    """Indexing by a tensor does more: it copies, and its backward pass adds up."""
    if function.name == "__getitem__":
        return not tensors.tensors_in(args[1])
    # `torch.load` makes an empty tensor, whose dtype then says how the stored bytes are read.
    return function.name == "empty" and args == ((0,),)


def _cast_floats(values: Any, dtype: Any) -> Any:
    def cast(value: Any) -> Any:
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.to(dtype) if is_float else value

    return mapped(values, cast)


def _recurrent_layers_take_any_dtype() -> Any:
    """They compare dtypes in Python, before the mode can make them one."""
    check = torch.nn.RNNBase.check_input

    def check_all_else(layer: Any, given: Any, *args: Any) -> None:
        with tensors.unseen():
            check(layer, given.to(layer._flat_weights[0].dtype), *args)

    return patch.object(torch.nn.RNNBase, "check_input", check_all_else)


@contextmanager
def _autocast_to(dtype: Any) -> Iterator[None]:
    set_dtype, set_default = torch.set_autocast_dtype, torch.set_default_dtype
    with ExitStack() as stack:
        if dtype in _SIXTEEN_BITS:
            enter = torch.autocast.__enter__

            def entering(block: Any) -> Any:
                entered = enter(block)
                if block.fast_dtype in _SIXTEEN_BITS:
                    set_dtype(block.device, dtype)
                return entered

            stack.enter_context(patch.object(torch.autocast, "__enter__", entering))
        stack.enter_context(
            patch.object(
                torch, "set_default_dtype", lambda d: set_default(dtype if d in NARROW else d)
            )
        )
        yield


@contextmanager
def precision(
    *,
    float32: Iterable[str] = (),
    float32_weights: Iterable[str] = (),
    unrounded: Any = None,
    casts: Iterable[str] = (),
    dtype: Any = None,
    loss_scaler: bool | None = None,
    fresh_casts: bool = False,
) -> Iterator[None]:
    """Change the precision of the PyTorch code in a `with` block. A remedy's `code` may call this.

    docs/diagnose.md describes each argument.
    """
    if dtype not in (None, torch.float32, *_SIXTEEN_BITS):
        raise HalfMeasuresError(f"dtype must be torch.float16, bfloat16 or float32, not {dtype!r}.")
    if any(isinstance(each, str) for each in (float32, float32_weights, casts)):
        raise HalfMeasuresError("Give the places as a list, even if there is only one.")
    mode = _Mode(frozenset(float32), frozenset(float32_weights), frozenset(casts), dtype)
    mode.source = unrounded
    with ExitStack() as stack:
        if loss_scaler is not None or dtype is torch.float32:
            stack.enter_context(scaling.loss_scaled() if loss_scaler else scaling.scalers_off())
        if fresh_casts:
            clear = torch.clear_autocast_cache
            stack.enter_context(register_module_forward_pre_hook(lambda *_: clear()))
        if dtype:
            stack.enter_context(_autocast_to(dtype))
        stack.enter_context(_recurrent_layers_take_any_dtype())
        stack.enter_context(mode.weights.managed(keeps_unrounded=bool(mode.weight_names)))
        stack.enter_context(mode.models.followed())
        stack.enter_context(calls.everywhere(mode))
        try:
            yield
        except Exception as error:
            if lines := ", ".join(sorted(mode.lines | mode.casts)):
                error.add_note(f"\nHalf Measures was asked to change {lines}. {_MOVED}")
            raise
    missed = (mode.lines - mode.reached) | (set() if "module" in mode.reached else mode.modules)
    if missed:
        warnings.warn(f"Nothing ran at {', '.join(sorted(missed))}. {_MOVED}", stacklevel=3)
