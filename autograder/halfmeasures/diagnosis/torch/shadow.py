"""Run every op as written, and again in float32 on the shadows of its inputs.

A dispatch mode sees autocast's casts, the backward pass and the optimizer alike. The real op gets
the real arguments and nothing else touches them, so the loop's numbers stay as they would be.
"""

import functools
import math
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from halfmeasures.diagnosis.measure import outputs
from halfmeasures.diagnosis.measure.evidence import STEP, Origin, Role, Site
from halfmeasures.diagnosis.measure.memory import is_out_of_memory
from halfmeasures.diagnosis.measure.origins import History, OpOutput, Suspects, judge
from halfmeasures.diagnosis.torch import modes, ops, tensors
from halfmeasures.diagnosis.torch.float8 import Float8Casts
from halfmeasures.diagnosis.torch.lanes import Lane, Lanes, fills_its_storage
from halfmeasures.diagnosis.torch.ops import Op, Treatment
from halfmeasures.diagnosis.torch.originals import Originals
from halfmeasures.diagnosis.torch.sites import Sites
from halfmeasures.diagnosis.torch.tensors import FORMATS, tensors_in, widen
from halfmeasures.numerics import FLOAT16, Format

Arguments = dict[str, Any]

_OWN_CHOICES = math.sqrt(0.1)
"""Near-ties go either way, so the shadow takes the real choices unless a tenth of them differ."""
_VALUES_PER_OP = 50_000
"""Following an op costs about as much as computing this many values again."""
_MOST_BATCHES = 64
"""A loop that unscales by hand may divide by its number of micro-batches in the same op."""


class OpListener(Protocol):
    """Is told what the ops do."""

    def will_run(self, op: Op, inputs: list[Any], changed: list[Any]) -> None: ...
    def will_follow(self, op: Op, inputs: list[Any], written: list[Any], site: Site) -> None: ...
    def followed(self, op: Op, inputs: list[Any], results: list[Any], site: Site) -> None: ...
    def saw(self, tensor: Any, result: OpOutput, history: History) -> None: ...
    def cast(self, weight: Any, copy: Any) -> None: ...
    def read(self, tensor: Any) -> None: ...
    def name_of(self, tensor: Any) -> str: ...


@dataclass(frozen=True)
class Refusal:
    """An op that raised."""

    message: str
    site: Site
    runs_in_float32: bool
    origin: Origin | None
    """Why one of its inputs had parted from float32, if one had."""


@dataclass
class _Call:
    func: Any
    op: Op
    positional: int
    given: Arguments
    site: Site
    has_run: bool = False
    runs_in_float32: bool = False
    made: Any = None
    error: Exception | None = None

    @functools.cached_property
    def saturates(self) -> bool:
        """Whether it clamps values into float16's range, as a model in float32 would not."""
        limit = self.given.get("max") if self.op.name.startswith("clamp") else None
        if isinstance(limit, torch.Tensor):
            limit = limit.item() if limit.numel() == 1 else None
        return limit is not None and 0.9 * FLOAT16.max < limit <= FLOAT16.max

    def real(self) -> Any:
        """Run the op as it was written."""
        try:
            self.made = self._with(self.given)
        except Exception as error:
            self.error = error
            raise
        self.has_run = True
        return self.made

    def _with(self, given: Arguments) -> Any:
        named = list(given.items())
        return self.func(
            *(value for _, value in named[: self.positional]), **dict(named[self.positional :])
        )

    def tensors(self, names: Any) -> list[Any]:
        return tensors_in([value for name, value in self.given.items() if name in names])

    def run(self, change: Callable[[str, Any], Any]) -> list[Any]:
        """Run the op on changed arguments, and give what it made or wrote."""
        given = {
            name: [change(name, each) for each in value]
            if isinstance(value, list | tuple)
            else change(name, value)
            for name, value in self.given.items()
        }
        with modes.full_float32() if self.op.may_use_tf32 else nullcontext():
            return self.results(self._with(given), given)

    def results(self, made: Any, given: Arguments) -> list[Any]:
        written = tensors_in([value for name, value in given.items() if name in self.op.written])
        return written + [t for t in tensors_in(made) if not any(t is each for each in written)]

    def inputs_of(self, result: Any) -> list[Any]:
        """The tensors from which one result was computed. `result` is a tensor or a position."""
        read = [value for name, value in self.given.items() if name not in self.op.unread]
        if not self.op.is_listwise:
            return tensors_in(read)
        lists = [each for each in read if isinstance(each, list | tuple) and each]
        alone = [each for each in read if isinstance(each, torch.Tensor)]
        return tensors_in([each[result % len(each)] for each in lists]) + alone


class Shadows(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, observer: OpListener, sites: Sites, float8: Float8Casts) -> None:
        super().__init__()
        self.float8 = float8
        self.observer, self.sites, self.lanes = observer, sites, Lanes()
        self.suspects = Suspects()
        self.format: Format | None = None
        """The narrow format last seen."""
        self.scale_was_read = False
        """Whether the loop has the loss scale as a Python number too."""
        self.scales: set[float] = set()
        self.broken_lanes: set[Lane] = set()
        """Lanes that an op could not carry on, and whose values now mean nothing."""
        self.blank: weakref.WeakSet[Any] = weakref.WeakSet()
        """Storage that was made empty, for an op or for a kernel that we cannot see to fill."""
        self.opaque: set[str] = set()
        self.refusal: Refusal | None = None
        self.given_up = ""
        """Why this probe was given up, if it was. Its ops then run only as written."""
        self.work = 0.0
        """How many ops have been followed, a large one counting as several."""
        self.traces_outputs = False
        self.originals = Originals(self.lanes, observer.name_of)
        self._one_at_a_time = threading.RLock()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.given_up or not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        op = ops.describe(func)
        given = dict(zip(op.arguments, args, strict=False)) | kwargs
        call = _Call(func, op, len(args), given, Site(STEP, "forward"))
        inputs, written = call.tensors(given.keys() - op.unread), call.tensors(op.written)
        try:
            with self._one_at_a_time:
                return self.float8.follow(op, given, lambda: self._run(call, inputs, written))
        except Exception as error:
            # A GPU reports an op's failure when its result is read, and so to us.
            origin = next(filter(None, (self.lanes.history(t).origin for t in inputs)), None)
            if error is call.error or not self.refusal:
                self.refusal = Refusal(str(error), call.site, call.runs_in_float32, origin)
            if error is call.error and not is_out_of_memory(error):
                raise
            call.error = None
            self.give_up(error)
        return call.made if call.has_run else func(*args, **kwargs)

    def give_up(self, why: Exception | str) -> None:
        """Free the shadows and make no more, so that the run goes on as if it were not watched."""
        self.lanes.clear()
        if isinstance(why, Exception):
            told = f"{type(why).__name__}: {' '.join(str(why).split())[:200]}"
            why = "it ran out of memory" if is_out_of_memory(why) else told
        self.given_up = why

    def _run(self, call: _Call, inputs: list[Any], written: list[Any]) -> Any:
        op, given = call.op, call.given
        generators = [each for each in given.values() if isinstance(each, torch.Generator)]
        self.observer.will_run(op, inputs, written + generators)
        if op.treatment is Treatment.IGNORE or op.is_blank:
            return self._pass_through(op, inputs, call.real())
        call.site = self.sites.here()
        self.work += 1 + sum(each.numel() for each in inputs) / _VALUES_PER_OP
        has_narrow = any(value in FORMATS for value in given.values() if type(value) is torch.dtype)
        if not (has_narrow or any(map(self._matters, tensors_in(given)))):
            return call.real()
        if op.name == "_local_scalar_dense":
            self.observer.read(inputs[0])
            if call.site.phase == "backward":
                self._break_lanes(inputs)
            return call.real()
        with np.errstate(all="ignore"):
            self._follow(call, inputs, written)
        return call.made

    def _pass_through(self, op: Op, inputs: list[Any], made: Any) -> Any:
        if isinstance(made, torch.Tensor):
            if op.is_blank and tensors.is_plain(made):
                self.blank.add(made.untyped_storage())
                self._forget(made)
            elif inputs and made.dtype is not inputs[0].dtype:  # The same bits, as complex numbers.
                self._break_lanes(inputs)
        return made

    def _break_lanes(self, inputs: list[Any]) -> None:
        """These tensors' values go on where their lanes cannot follow."""
        self.broken_lanes |= self._lanes_for(inputs) & {Lane.UNSCALED}

    def lent(self, tensor: Any) -> None:
        """Code that we cannot see, such as NumPy or a kernel, may read or change this tensor."""
        if self.lanes.of(tensor) and torch._C._len_torch_dispatch_stack():
            self._break_lanes([tensor])
            if not self.lanes.history(tensor).origin:
                self.lanes.forget(tensor)

    def _matters(self, tensor: Any) -> bool:
        return tensor.dtype in FORMATS or self.lanes.of(tensor) is not None

    def _follow(self, call: _Call, inputs: list[Any], written: list[Any]) -> None:
        self.observer.will_follow(call.op, inputs, written, call.site)
        is_repeatable = (
            call.op.treatment is Treatment.FOLLOW
            and not (call.op.is_random and _really_draws(call))
            and all(map(tensors.is_plain, inputs + written))
        )
        values = self._compute(call, inputs) if is_repeatable else None
        before = {id(each): each.clone() for each in written} if values else {}
        call.runs_in_float32 = bool(values)
        results = call.results(call.real(), call.given)
        if call.op.name == "native_dropout":
            values = self._drop_out(call, results)
        if values and len(values[Lane.WIDE]) == len(results):
            self._attach(call, results, values, before)
            self.observer.followed(call.op, inputs, results, call.site)
        elif not self._carry_the_scale(call, inputs, results):
            self._take_as_they_are(call, inputs, results)

    def _carry_the_scale(self, call: _Call, inputs: list[Any], results: list[Any]) -> bool:
        """A backward op is linear in its incoming gradient, even if float32 cannot run it."""
        scaled = [each for each in inputs if self.lanes.has(each, Lane.UNSCALED)]
        if not (scaled and "backward" in call.op.name and not call.op.written):
            return False
        at_one, at_scale = (
            math.hypot(*(tensors.norm(self.lanes.value(each, lane)) for each in scaled))
            for lane in (Lane.UNSCALED, Lane.WIDE)
        )
        gradients = tensors.floats_in(results)
        if not (0 < at_scale < math.inf and all(map(tensors.is_finite, gradients))):
            return False
        self.opaque.add(call.op.name)
        for tensor in gradients:
            wide = widen(tensor).clone()
            lanes = {Lane.WIDE: wide, Lane.UNSCALED: wide * (at_one / at_scale)}
            self.lanes.store(tensor, lanes, History(is_gradient=True))
        return True

    def _lanes_for(self, inputs: list[Any]) -> set[Lane]:
        shadows = filter(None, map(self.lanes.of, inputs))
        always = {Lane.WIDE, Lane.CONTROL} if self.suspects else {Lane.WIDE}
        return always.union(*(shadow.lanes for shadow in shadows))

    def _compute(self, call: _Call, inputs: list[Any]) -> dict[Lane, list[Any]] | None:
        """The op's results in each lane, or None if float32 cannot run it."""
        for tensor in inputs:
            if tensor.dtype in FORMATS and tensor.numel() and not self.lanes.of(tensor):
                self.originals.adopt(tensor, call.op, call.site)

        def change(lane: Lane, name: str, value: Any) -> Any:
            if lane is Lane.UNSCALED and name == "other" and self.scale_was_read:
                value = self._without_the_scale(value, call.site)
            if name in ("min", "max") and call.saturates:
                return None if name == "min" else value * math.inf
            if isinstance(value, torch.Tensor):
                value = self.lanes.value(value, lane)
                return value.clone() if name in call.op.written else value
            return _wide_setting(name, value)

        try:
            lanes = self._lanes_for(inputs)
            return {lane: call.run(functools.partial(change, lane)) for lane in lanes}
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            if is_out_of_memory(error):
                raise
            return None

    def _without_the_scale(self, value: Any, site: Site) -> Any:
        """A factor as it would be at a scale of 1, if the loop made it from `get_scale()`."""
        is_saved_number = isinstance(value, torch.Tensor) and value.dtype is torch.float64
        number = value.item() if is_saved_number and not value.ndim else value
        if not isinstance(number, float) or number <= 0:
            return value
        if site.phase == "backward" and site.forward_op not in ("mul", "div"):
            return value
        for scale in self.scales:
            most = _MOST_BATCHES if site.phase == "between" and scale > _MOST_BATCHES else 1
            for times, plain in ((number / scale,) * 2, (1 / number / scale, number * scale)):
                if 1 <= round(times) <= most and math.isclose(times, round(times), rel_tol=1e-6):
                    return value * 0 + plain
        return value

    def _drop_out(self, call: _Call, results: list[Any]) -> dict[Lane, list[Any]]:
        """Each lane drops the values that the real op dropped."""
        source, mask = call.given["input"], results[1]
        factor = 1 / max(1 - call.given["p"], 1e-12) if call.given["train"] is not False else 1
        lanes = self._lanes_for([source])
        return {lane: [self.lanes.value(source, lane) * mask * factor, mask] for lane in lanes}

    def _forget(self, tensor: Any) -> None:
        self.lanes.forget(tensor)
        if tensors.is_plain(tensor):
            self.originals.made_here.add(tensor.untyped_storage())

    def _take_as_they_are(self, call: _Call, inputs: list[Any], results: list[Any]) -> None:
        op = call.op
        if op.treatment is not Treatment.DRAW:
            self._break_lanes(inputs)
            if not op.communicates and any(t.dtype in FORMATS and t.numel() for t in results):
                self.opaque.add(op.name)
        for tensor in results + (inputs if op.communicates else []):
            self._forget(tensor)
        is_uniform = op.name in ("rand", "rand_like", "uniform_") and not call.given.get("from")
        if is_uniform and (format := FORMATS.get(results[0].dtype)):
            # A narrow draw stands for a whole interval: float32 would hardly ever draw 0.
            drawn = results[0].float().clamp(min=format.eps / 2)
            self.lanes.store(results[0], {Lane.WIDE: drawn}, History())

    def _attach(
        self, call: _Call, results: list[Any], values: dict[Lane, list[Any]], before: dict[int, Any]
    ) -> None:
        def from_real_inputs(name: str, value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return widen(before.get(id(value), value))
            return _wide_setting(name, value)

        redone = functools.cache(lambda: call.run(from_real_inputs))
        sources = [call.inputs_of(index) for index in range(len(results))]
        shadows = [[self.lanes.of(each) for each in inputs] for inputs in sources]
        histories = [[each.history for each in found if each] for found in shadows]
        overflow = None
        # A mean's count comes after the mean, and explains it if it overflowed.
        for index, tensor in reversed(list(enumerate(results))):
            lanes = {lane: each[index] for lane, each in values.items()}
            wide = lanes[Lane.WIDE]
            is_alike = tensor.shape == wide.shape and wide.dtype is _wide_setting("", tensor.dtype)
            if not (is_alike and tensors.is_plain(tensor) and tensor.numel()):
                self._take_as_they_are(call, sources[index] if tensor.numel() else [], [tensor])
                continue
            is_weight = call.op.role is Role.CAST and tensors.is_weight(sources[index][0])
            redo = functools.partial(lambda at: redone()[at], index)
            history = self._judge(call, tensor, wide, histories[index], redo, is_weight)
            if history.origin and history.origin.kind == "overflow" and not call.op.is_listwise:
                overflow = history.origin
            elif overflow and history.origin and history.origin.kind == "drift":
                history = replace(history, origin=overflow)
            if not tensor.is_floating_point() and not self._goes_its_own_way(call, tensor, history):
                self.lanes.forget(tensor)
                continue
            if not sources[index] and fills_its_storage(tensor) and not history.error:
                self._forget(tensor)  # A kernel that we cannot see may be about to fill it.
                continue
            rounds = Lane.CONTROL in lanes and tensor.dtype in FORMATS
            if rounds and not self.suspects.spare(call.site.place, call.op.role, history):
                lanes[Lane.CONTROL] = lanes[Lane.CONTROL].to(tensor.dtype).float()
            is_input = (call.site.place, call.site.phase) == (STEP, "forward") and all(
                shadow.is_input if shadow else not each.requires_grad
                for each, shadow in zip(sources[index], shadows[index], strict=True)
            )
            self.lanes.store(tensor, lanes, history, is_input=is_input)
            if is_weight and not call.op.written:
                self.observer.cast(sources[index][0], tensor)

    def _judge(
        self,
        call: _Call,
        tensor: Any,
        wide: Any,
        inputs: list[History],
        redo: Callable[[], Any],
        is_weight: bool,
    ) -> History:
        if call.site.phase == "forward" or not self.format:
            self.format = FORMATS.get(tensor.dtype, self.format)
        format = FORMATS.get(tensor.dtype) or self.format or FLOAT16
        read = tensors.sample if tensors.is_finite(tensor) else tensors.array
        ours, theirs = read(tensor), read(wide)
        op = call.op
        result = OpOutput(
            op.name, op.role, call.site, format, ours, theirs, inputs, lambda: read(redo())
        )
        result.is_sample = ours.size < tensor.numel()
        history = judge(result)
        if call.saturates and not history.origin and history.error > outputs.OFF:
            detail = f"cuts values of up to {abs(theirs).max():.3g} down to fit into float16"
            history = replace(history, origin=result.origin("overflow", detail))
        if history.wide_break and not any(each.wide_break for each in inputs):
            history = replace(history, wide_break=self.originals.wide_break(result))
        if self.traces_outputs and result.site.phase == "forward" and not is_weight:
            history = outputs.trace(result, history)
        elif history.is_gradient and op.name in ("add", "add_") and tensor.dtype in FORMATS:
            history = outputs.trace_a_sum(result, history)
        if history.origin or not is_weight:
            self.observer.saw(tensor, result, history)
        return history

    def _goes_its_own_way(self, call: _Call, choices: Any, history: History) -> bool:
        """Whether the shadow of an index or a mask keeps its own values, and not the real ones."""
        origin = history.origin
        if not origin or origin.exact or history.error <= _OWN_CHOICES:
            return bool(origin and origin.exact)
        if not self.traces_outputs or origin.kind in ("overflow", "pole"):
            return True
        # One near-tie must not send the shadow on with another token, or another order.
        is_ranking = call.op.name == "sort" or call.given.get("k", 0) > outputs.FEW
        are_many = history.error**2 * choices.numel() >= outputs.FEW
        return are_many and not is_ranking and call.site.place is not STEP


def _really_draws(call: _Call) -> bool:
    """Attention is marked as random, and is so only with dropout."""
    return "dropout_p" not in call.op.arguments or bool(call.given.get("dropout_p"))


def _wide_setting(name: str, value: Any) -> Any:
    if name == "half_to_float":
        return False
    return torch.float32 if type(value) is torch.dtype and value in FORMATS else value
