"""Watch one trial: guard what it is about to change, and fill in its `Outcome`."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode

from halfmeasures.diagnosis.experiment.comparison import is_logits
from halfmeasures.diagnosis.experiment.trial import (
    Change,
    ModelCall,
    Outcome,
    OutOfTime,
    PlaceSurvey,
)
from halfmeasures.diagnosis.remedy import TRAINABLE
from halfmeasures.diagnosis.torch import ops, tensors
from halfmeasures.diagnosis.torch.sites import backward_pass
from halfmeasures.diagnosis.torch.trials import asserts, calls
from halfmeasures.diagnosis.torch.trials.calls import NARROW, Function, mapped
from halfmeasures.diagnosis.torch.trials.models import Models, named_tensors
from halfmeasures.diagnosis.torch.trials.snapshot import Snapshot

_MOST_CALLS, _MOST_OUTPUTS, _SAMPLE = 500, 3, 2048
_READS = ("item", "tolist", "numpy", "__array__", "__float__", "__format__", "__repr__")


class Observer(TorchFunctionMode):
    """With `draws_alike`, random numbers are drawn in float32, so all dtypes get the same."""

    def __init__(
        self, snapshot: Snapshot, deadline: float, survey: bool, draws_alike: bool
    ) -> None:
        super().__init__()
        self.snapshot, self.deadline = snapshot, deadline
        self.survey, self.draws_alike = survey, draws_alike
        self.outcome, self.models = Outcome(), Models(self._adopt, self._returned)
        self.first_model: Any = None
        self.drew_narrow, self.devices = False, set[str]()
        self._work = self._narrow_work = 0.0
        self._unscaled: Any = None
        self._last_loss: Any = None
        self._trainable, self._has_differentiated = set[int](), False

    @contextmanager
    def observing(self) -> Iterator[None]:
        scale = torch.amp.GradScaler.scale

        def scaling(scaler: Any, loss: Any) -> Any:
            self._unscaled = loss
            self.outcome.uses_a_scaler |= scaler.is_enabled()
            return scale(scaler, loss)

        def count(*_: object) -> None:
            self.outcome.updates += 1
            self.outcome.trains = True

        def refuse_a_graph(*_: object, **__: object) -> None:
            self.outcome.unseen_ops = "Trials cannot change a CUDA graph's ops. Run without it."
            raise RuntimeError(self.outcome.unseen_ops)

        try:
            with (
                patch.object(torch.amp.GradScaler, "scale", scaling),
                patch.object(torch.cuda.graph, "__enter__", refuse_a_graph),
                patch.object(torch.cuda.CUDAGraph, "replay", refuse_a_graph),
                register_optimizer_step_post_hook(count),
                self.models.followed(),
                calls.everywhere(self),
            ):
                yield
        finally:
            self.outcome.trains |= len(self.outcome.losses) > 1  # A scaler may skip every update.
            self.outcome.low_precision_share = self._narrow_work / self._work if self._work else 1.0
            for place in self.outcome.places.values():
                place.work /= self._work or 1

    def _adopt(self, model: Any, prefix: str) -> None:
        if any(isinstance(each, torch.jit.ScriptModule) for each in model.modules()):
            self.outcome.unseen_ops = (
                "Trials cannot change TorchScript's ops. Run the model unscripted."
            )
        self.first_model = model if self.first_model is None else self.first_model
        for name, module, own_name, tensor in named_tensors(model, prefix):
            self._trainable |= {calls.address(tensor)} if tensor.requires_grad else set()
            if tensor.dtype in NARROW:
                self.outcome.has_rounded_weights |= calls.address(tensor) in self.snapshot.addresses
                kind = "frozen" if own_name in module._parameters else "buffer"
                family = TRAINABLE if tensor.requires_grad else kind
                if self.survey:
                    self.outcome.places[Change("weight", name)] = PlaceSurvey(
                        family, is_narrow=True
                    )

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, function = kwargs or {}, calls.describe(func)
        if function.name in ("backward", "grad") and backward_pass() < 0:
            self._note_loss(function, args[0])
        if function.name in _READS and not self.outcome.trains:
            self._read(args[0])
        if not function.computes:
            return func(*args, **kwargs)
        if time.monotonic() > self.deadline:
            raise OutOfTime
        self._guard(function, args, kwargs)
        asserts.forestall(function.name, args, kwargs)
        result = self._draw(function, func, args, kwargs) if function.draws else None
        try:
            result = func(*args, **kwargs) if result is None else result
        finally:
            self._note(function, args, kwargs, result)
        return result

    def _note_loss(self, function: Function, root: Any) -> None:
        self.snapshot.before_backward()
        loss, self._unscaled = root if self._unscaled is None else self._unscaled, None
        self._has_differentiated = True
        is_a_loss = function.name == "backward" and isinstance(loss, torch.Tensor)
        if is_a_loss and loss.numel() == 1 and loss is not self._last_loss:
            self.outcome.losses.append(loss.item())
            self._last_loss = loss

    def _read(self, tensor: Any) -> None:
        is_a_result = isinstance(tensor, torch.Tensor) and tensor.is_floating_point()
        if (
            is_a_result
            and not self.models.running
            and "-packages" not in (at := ops.SOURCES.here())
        ):
            with tensors.unseen():
                self.outcome.readings[at] = _sample(tensor.detach())

    def _guard(self, function: Function, args: Any, kwargs: Any) -> None:
        if kwargs.get("generator") is not None:
            self.snapshot.before_drawing(kwargs["generator"])
        if function.writes_others:
            written = (args, kwargs)
        elif function.is_in_place or kwargs.get("inplace"):
            written = args[:1] or kwargs  # The functions of nn.init name their tensor.
        else:
            written = kwargs.get("out")
        for tensor in tensors.tensors_in(written) if written is not None else ():
            self.outcome.trains |= self._has_differentiated and (
                (tensor.requires_grad and tensor.is_leaf)
                or calls.address(tensor) in self._trainable
            )
            if self.snapshot.before_writing(tensor) and tensor.dtype in NARROW and self.survey:
                self.outcome.kept_narrow = self.outcome.kept_narrow or ops.SOURCES.here()

    def _draw(self, function: Function, func: Any, args: Any, kwargs: Any) -> Any:
        like = next(iter(tensors.tensors_in((args, kwargs))), None)
        dtype = kwargs.get("dtype") or (torch.get_default_dtype() if like is None else like.dtype)
        self.drew_narrow |= dtype in NARROW
        if dtype not in NARROW or not self.draws_alike or "out" in kwargs:
            return None
        wide_args, wide_kwargs = mapped(
            (args, kwargs),
            lambda v: torch.float32 if isinstance(v, torch.dtype) else v.detach().float(),
        )
        drawn = func(*wide_args, **wide_kwargs | ({"dtype": torch.float32} if like is None else {}))
        if like is not None and function.is_in_place:
            like.detach().copy_(drawn)
            return like
        return drawn.to(dtype)

    def _note(self, function: Function, args: Any, kwargs: Any, result: Any) -> None:
        """`result` is None if the op raised."""
        if not (self.survey or function.is_product):
            return
        made = [each for each in tensors.tensors_in(result) if each.is_floating_point()]
        work = (
            _multiplications(function, args, kwargs, made[0]) if function.is_product and made else 0
        )
        self._work += work
        self._narrow_work += work if made and made[0].dtype in NARROW else 0
        floats = made + [e for e in tensors.tensors_in((args, kwargs)) if e.is_floating_point()]
        narrow = {tensors.dtype_name(each) for each in floats if each.dtype in NARROW}
        self.outcome.formats |= narrow
        if not self.survey:
            return
        self.outcome.caches_casts |= torch._C._is_any_autocast_enabled()
        self.devices |= {each.device.type for each in made[:1]}
        for place in self._places() if floats else ():
            place.work += work
            place.is_narrow |= bool(narrow)

    def _places(self) -> Iterator[PlaceSurvey]:
        """A module with no others inside it is a place, and so is each line outside PyTorch."""
        module, name = self.models.running[-1] if self.models.running else (None, None)
        is_stock = self.models.is_in_a_stock_layer()
        is_leaf = is_stock or bool(name and not getattr(module, "_modules", True))
        if name is not None and is_leaf:
            family = type(module).__name__, re.sub(r"(^|\.)\d+(?=\.)|\d+$", "", name)
            yield self.outcome.places.setdefault(Change("module", name), PlaceSurvey(family))
        if not is_stock and (line := ops.SOURCES.here()):
            new = PlaceSurvey(line, is_part_of_a_module=True)
            place = self.outcome.places.setdefault(Change("line", line), new)
            place.inside.add(name)
            place.is_part_of_a_module &= is_leaf
            yield place

    def _returned(self, module: Any, inputs: Any, output: Any) -> None:
        name, is_outermost = self.models.names[module], not self.models.running
        place = self.outcome.places.get(Change("module", name)) if self.survey else None
        wants_call = (
            is_outermost and not self.outcome.trains and len(self.outcome.calls) < _MOST_CALLS
        )
        if not (place or wants_call):
            return
        with tensors.unseen():
            floats = [e for e in tensors.tensors_in(output) if e.is_floating_point() and e.numel()]
            if place and floats:
                place.largest = max(
                    place.largest, floats[0].float().nan_to_num(0, 0, 0).abs().max().item()
                )
            if wants_call:
                ids = [e for e in tensors.tensors_in(inputs) if not e.is_floating_point()]
                key = hash((type(module).__name__, *(e.cpu().numpy().tobytes() for e in ids)))
                is_prompt = bool(ids) and all(each.ndim and each.shape[-1] > 1 for each in ids)
                samples = [_sample(each) for each in floats[:_MOST_OUTPUTS]]
                self.outcome.calls.append(
                    ModelCall(key, is_prompt, samples, [*map(is_logits, floats)])
                )


def _sample(tensor: Any) -> Any:
    """The same positions in every trial. A NaN anywhere shows in it."""
    if is_logits(tensor):
        tensor = tensor.float() - tensor.float().median(-1, keepdim=True).values
    flat = tensor.reshape(-1)
    if len(flat) > _SAMPLE:
        chosen = torch.from_numpy(np.random.default_rng(0).integers(len(flat), size=_SAMPLE))
        flat = flat[chosen.to(flat.device)] + (math.nan if flat.isnan().any() else 0)
    return flat.cpu().double().numpy()


def _multiplications(function: Function, args: Any, kwargs: Any, result: Any) -> float:
    given, name = [e for e in tensors.tensors_in((args, kwargs)) if e.ndim], function.name
    if name.startswith("conv"):
        return float((given[0] if "transpose" in name else result).numel() * given[1][0].numel())
    if name == "scaled_dot_product_attention":
        return float(2 * given[0].numel() * given[1].shape[-2])
    if name in ("multi_head_attention_forward", "lstm", "gru") or name.startswith("rnn"):
        weights = sum(each.numel() for each in given if isinstance(each, torch.nn.Parameter))
        return float(given[0].numel() // given[0].shape[-1] * weights)
    if name in ("einsum", "tensordot", "bilinear"):
        return math.sqrt(result.numel() * math.prod(each.numel() for each in given[:2]))
    left = given[-2] if "add" in name else given[1] if name == "__rmatmul__" else given[0]
    return float(result.numel() * left.shape[-1])
