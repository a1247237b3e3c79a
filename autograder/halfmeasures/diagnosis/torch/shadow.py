"""Run every op as written, and again in float32 on the shadows of its inputs.

A dispatch mode sees autocast's casts, the backward pass and the optimizer alike. The real op gets
the real arguments and nothing else touches them, so the loop's numbers stay as they would be.
"""

import functools
import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import STEP, Origin, Role, Site, WideBreak
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import History, OpOutput, Suspects, judge
from halfmeasures.diagnosis.torch import ops, tensors
from halfmeasures.diagnosis.torch.float8 import Float8Casts
from halfmeasures.diagnosis.torch.lanes import Lane, Lanes, fills_its_storage
from halfmeasures.diagnosis.torch.ops import Op, Treatment
from halfmeasures.diagnosis.torch.sites import Sites
from halfmeasures.diagnosis.torch.tensors import FORMATS, tensors_in, widen
from halfmeasures.numerics import FLOAT16, Format

Arguments = dict[str, Any]

_OWN_CHOICES = math.sqrt(0.1)
"""Near-ties go either way, so the shadow takes the real choices unless a tenth of them differ."""
_MOST_BATCHES = 64
"""A loop that unscales by hand may divide by its number of micro-batches in the same op."""


class Observer(Protocol):
    """Is told what the ops do."""

    def will_run(self, op: Op, inputs: list[Any], changed: list[Any]) -> None: ...
    def will_write(self, tensor: Any, site: Site) -> None: ...
    def will_compute(self, inputs: list[Any], site: Site) -> None: ...
    def wrote(self, tensor: Any, op: Op) -> None: ...
    def computed(self, inputs: list[Any], results: list[Any], site: Site) -> None: ...
    def saw(self, tensor: Any, site: Site, wide: Array, history: History) -> None: ...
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
        named = list(given.items())
        made = self.func(
            *(value for _, value in named[: self.positional]), **dict(named[self.positional :])
        )
        return self.results(made, given)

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

    def __init__(self, observer: Observer, sites: Sites, float8: Float8Casts) -> None:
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

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not hasattr(func, "_schema"):
            return func(*args, **kwargs)
        op = ops.describe(func)
        given = dict(zip(op.arguments, args, strict=False)) | kwargs
        call = _Call(func, op, len(args), given, Site(STEP, "forward"))
        return self.float8.follow(op, given, lambda: self._run(call, lambda: func(*args, **kwargs)))

    def _run(self, call: _Call, real: Callable[[], Any]) -> Any:
        op, given = call.op, call.given
        inputs, written = call.tensors(given.keys() - op.unread), call.tensors(op.written)
        generators = [each for each in given.values() if isinstance(each, torch.Generator)]
        self.observer.will_run(op, inputs, written + generators)
        if op.treatment is Treatment.IGNORE or op.is_blank:
            return self._pass_through(op, inputs, real())
        call.site = self.sites.here()
        has_narrow = any(value in FORMATS for value in given.values() if type(value) is torch.dtype)
        if not (has_narrow or any(map(self._matters, tensors_in(given)))):
            return real()
        if op.name == "_local_scalar_dense":
            self.observer.read(inputs[0])
            if call.site.phase == "backward":
                self._break_lanes(inputs)
            return real()
        with np.errstate(all="ignore"):
            return self._follow(call, inputs, written, real)

    def _pass_through(self, op: Op, inputs: list[Any], made: Any) -> Any:
        if isinstance(made, torch.Tensor):
            if op.is_blank and tensors.is_plain(made):
                self.blank.add(made.untyped_storage())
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

    def _follow(self, call: _Call, inputs: list[Any], written: list[Any], real: Any) -> Any:
        for tensor in written:
            self.observer.will_write(tensor, call.site)
        if not written:
            self.observer.will_compute(inputs, call.site)
        is_repeatable = (
            call.op.treatment is Treatment.FOLLOW
            and not (call.op.is_random and _really_draws(call))
            and all(map(tensors.is_plain, inputs + written))
        )
        values = self._compute(call, inputs) if is_repeatable else None
        before = {id(each): each.clone() for each in written} if values else {}
        try:
            made = real()
        except Exception as error:
            origins = (self.lanes.history(each).origin for each in inputs)
            self.refusal = Refusal(
                str(error), call.site, bool(values), next(filter(None, origins), None)
            )
            raise
        results = call.results(made, call.given)
        if call.op.name == "native_dropout":
            values = self._drop_out(call, results)
        if values and len(values[Lane.WIDE]) == len(results):
            self._attach(call, results, values, before)
            for tensor in written:
                self.observer.wrote(tensor, call.op)
            if not written:
                self.observer.computed(inputs, results, call.site)
        else:
            self._take_as_they_are(call, inputs, results)
        return made

    def _lanes_for(self, inputs: list[Any]) -> set[Lane]:
        shadows = filter(None, map(self.lanes.of, inputs))
        always = {Lane.WIDE, Lane.CONTROL} if self.suspects else {Lane.WIDE}
        return always.union(*(shadow.lanes for shadow in shadows))

    def _compute(self, call: _Call, inputs: list[Any]) -> dict[Lane, list[Any]] | None:
        """The op's results in each lane, or None if float32 cannot run it."""
        for tensor in inputs:
            self._adopt(tensor, call)

        def change(lane: Lane, name: str, value: Any) -> Any:
            if lane is Lane.UNSCALED and name == "other" and self.scale_was_read:
                value = self._without_the_scale(value, call.site)
            if isinstance(value, torch.Tensor):
                value = self.lanes.value(value, lane)
                return value.clone() if name in call.op.written else value
            return _wide_setting(name, value)

        try:
            lanes = self._lanes_for(inputs)
            return {lane: call.run(functools.partial(change, lane)) for lane in lanes}
        except (RuntimeError, IndexError, ValueError, TypeError):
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

    def _adopt(self, tensor: Any, call: _Call) -> None:
        """A float16 tensor that was made out of our sight may have been rounded to inf or 0."""
        if tensor.dtype is not torch.float16 or not tensor.numel() or self.lanes.of(tensor):
            return
        site, largest = call.site, FLOAT16.max
        if not tensors.is_finite(tensor):
            if not fills_its_storage(tensor):
                tensor = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(
                    tensor.untyped_storage()
                )
            subject = (
                f"the stored {name}" if (name := self.observer.name_of(tensor)) else "an input"
            )
            detail = f"is inf already, so past {largest:.0f}"
            history = History(
                math.inf, Origin("overflow", site, subject, FLOAT16, detail, role=Role.STORED)
            )
            if tensor.isnan().any():
                history = History(wide_break=WideBreak(site, call.op.name, unseen=True))
            self.lanes.store(
                tensor, {Lane.WIDE: tensor.float().clamp(-2 * largest, 2 * largest)}, history
            )
        elif site.phase == "forward" and not call.op.written and _may_have_been_a_guard(tensor):
            self.lanes.store(tensor, {Lane.WIDE: tensor.float() + 1e-12}, History())

    def _take_as_they_are(self, call: _Call, inputs: list[Any], results: list[Any]) -> None:
        op = call.op
        if op.treatment is not Treatment.DRAW:
            self._break_lanes(inputs)
            if not op.communicates and any(t.dtype in FORMATS and t.numel() for t in results):
                self.opaque.add(op.name)
        for tensor in results + (inputs if op.communicates else []):
            self.lanes.forget(tensor)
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
        for index, tensor in enumerate(results):
            lanes = {lane: each[index] for lane, each in values.items()}
            wide = lanes[Lane.WIDE]
            is_alike = tensor.shape == wide.shape and wide.dtype is _wide_setting("", tensor.dtype)
            if not (is_alike and tensors.is_plain(tensor) and tensor.numel()):
                self._take_as_they_are(call, sources[index] if tensor.numel() else [], [tensor])
                continue
            is_weight = call.op.role is Role.CAST and _is_weight(sources[index][0])
            redo = functools.partial(lambda at: redone()[at], index)
            history = self._judge(call, tensor, wide, histories[index], redo, is_weight)
            if not tensor.is_floating_point() and not _has_its_own_choices(history):
                self.lanes.forget(tensor)
                continue
            if not sources[index] and fills_its_storage(tensor) and not history.error:
                self.lanes.forget(tensor)  # A kernel that we cannot see may be about to fill it.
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
        history = judge(result)
        if tensor.is_floating_point() and (history.origin or not is_weight):
            self.observer.saw(tensor, call.site, theirs, history)
        if not history.wide_break and not gaps.is_finite(theirs):
            return replace(history, wide_break=WideBreak(call.site, op.name))
        return history


def _may_have_been_a_guard(tensor: Any) -> bool:
    return bool(tensor.numel() == 1 and not tensor.requires_grad and tensor.item() == 0)


def _really_draws(call: _Call) -> bool:
    """Attention is marked as random, and is so only with dropout."""
    return "dropout_p" not in call.op.arguments or bool(call.given.get("dropout_p"))


def _wide_setting(name: str, value: Any) -> Any:
    if name == "half_to_float":
        return False
    return torch.float32 if type(value) is torch.dtype and value in FORMATS else value


def _is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def _has_its_own_choices(history: History) -> bool:
    """Whether the shadow of an index or a mask goes its own way."""
    return history.origin is not None and (history.origin.exact or history.error > _OWN_CHOICES)
