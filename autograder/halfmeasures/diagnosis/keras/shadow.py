"""Run every eager op twice: as written, and in float32 on the shadows of its inputs.

The shadow follows the ops and not the model's configuration. So it shares the step's random
numbers, and reaches hard-coded casts, constants, the backward pass and the optimizer alike.
It patches TensorFlow's eager internals.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol
from unittest.mock import patch

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import backprop, context, core, execute, record
from tensorflow.python.framework import constant_op

from halfmeasures.diagnosis.keras import ops
from halfmeasures.diagnosis.keras.ops import FORMATS, widen
from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import Origin, Role, Site
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import History, OpOutput, Suspects, judge
from halfmeasures.numerics import FLOAT16, Format

_SIGNS = {"AssignAddVariableOp": 1, "AssignSubVariableOp": -1}
_SCATTER_SIGNS = {"ResourceScatterAdd": 1, "ResourceScatterSub": -1}
_WRITES = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")
_to_tensor = constant_op.convert_to_eager_tensor
_record_operation = pywrap_tfe.TFE_Py_TapeSetRecordOperation


@dataclass(frozen=True)
class Shadow:
    """A tensor's float32 counterpart. It hangs on the tensor, and is freed with it."""

    wide: Any
    history: History
    control: Any = None
    """The value with ordinary rounding left in, but with the suspects in float32."""


class Locator(Protocol):
    """Knows where the running op is."""

    def here(self) -> Site: ...
    def name_of(self, tensor: Any) -> str: ...


class OpListener(Protocol):
    """Is told what the ops do."""

    def saw(self, site: Site, dtype: str, wide: Array, history: History) -> None: ...
    def wrote(self, key: int, old: Array, new: Array, wide_old: Array, shadow: Shadow) -> None: ...
    def differentiating(self, site: Site, run: Callable[[], Any]) -> Any: ...


def array(tensor: Any) -> Array:
    """A tensor's values, without a copy."""
    return np.asarray(tensor._numpy())


def key(variable: Any) -> int:
    """What identifies a Keras or TensorFlow variable."""
    return int(variable.handle._id)


def shadow_of(tensor: Any) -> Shadow | None:
    return getattr(tensor, "_float32_shadow", None)


def forget(tensor: Any) -> None:
    """Take a tensor as exact from here on."""
    vars(tensor).pop("_float32_shadow", None)


def wide_of(tensor: Any) -> Any:
    return shadow.wide if (shadow := shadow_of(tensor)) else widen(tensor)


def op_seed_stream() -> Any:
    """The `random.Random` from which TensorFlow seeds its ops, once a global seed is set."""
    return getattr(context.context(), "_rng", None)


def _is_weight(tensor: Any) -> bool:
    """Whether a tensor is only a variable's value, and so no activation."""
    return getattr(tensor, "_is_weight", False)


def _tensor(values: Any, dtype: Any = tf.float32) -> Any:
    return _to_tensor(values, context.context(), dtype)


class Shadows:
    """Intercepts this thread's eager ops while `active`."""

    def __init__(self, watcher: OpListener, locator: Locator) -> None:
        self.watcher, self.locator = watcher, locator
        self.suspects = Suspects()
        """If there are any, each shadow gets a control."""
        self.format: Format | None = None
        """The narrow format last seen."""
        self.lead = False
        """Branch on the shadows and judge nothing, which makes the run a float32 run."""
        self.promote = False
        """Give an op that is handed two float dtypes float32 throughout, in place of an error."""
        self.variables: dict[int, Shadow] = {}
        self.originals: dict[int, tuple[Any, Any]] = {}
        """The handle and first value of every variable written."""
        self.refused: Origin | None = None
        """Why the input of an op that raised had parted from its shadow, if it had."""
        self.ops = self.elements = 0
        self._sites: list[Site] = []
        self._is_paused = False

    @contextmanager
    def active(self) -> Iterator[None]:
        thread = threading.get_ident()

        def here(owner: Any, name: str, ours: Callable[..., Any]) -> Any:
            theirs = getattr(owner, name)

            def chosen(*args: Any, **kwargs: Any) -> Any:
                is_ours = threading.get_ident() == thread and not self._is_paused
                return (ours if is_ours else theirs)(*args, **kwargs)

            return patch.object(owner, name, chosen)

        def slow_path(*args: Any) -> None:
            # The fast path would round Python numbers out of our sight.
            raise core._FallbackException

        with ExitStack() as stack:
            stack.callback(self._sites.clear)
            stack.enter_context(here(pywrap_tfe, "TFE_Py_FastPathExecute", slow_path))
            stack.enter_context(here(execute, "execute", self._execute))
            stack.enter_context(here(execute, "record_gradient", self._record))
            stack.enter_context(here(pywrap_tfe, "TFE_Py_TapeSetRecordOperation", self._record_own))
            stack.enter_context(here(constant_op, "convert_to_eager_tensor", self._constant))
            stack.callback(pywrap_tfe.TFE_Py_RegisterGradientFunction, backprop._gradient_function)
            pywrap_tfe.TFE_Py_RegisterGradientFunction(self._gradient)
            yield

    def _record(self, op: str, inputs: Any, attrs: Any, outputs: Any) -> None:
        # The tape hands the name scope back with each op, so it can carry the op's site.
        if not tf.executing_eagerly():
            backprop.record_gradient(op, inputs, attrs, outputs)
            return
        self._sites.append(self.locator.here())
        pywrap_tfe.TFE_Py_RecordGradient(op, inputs, attrs, outputs, f"site{len(self._sites) - 1}")

    def _record_own(self, op: str, outputs: Any, inputs: Any, backward: Any, forward: Any) -> Any:
        """The same for an op that brings its own gradient, as with `tf.custom_gradient`."""
        site = replace(self.locator.here(), phase="backward", forward_op=op)

        def placed(*gradients: Any) -> Any:
            return self.watcher.differentiating(site, lambda: backward(*gradients))

        return _record_operation(op, outputs, inputs, placed, forward)

    def _gradient(self, op: str, *args: Any) -> Any:
        *_, skipped, scope = args
        index = (scope or "").removeprefix("site")
        if not index.isdigit() or int(index) >= len(self._sites):
            return backprop._gradient_function(op, *args)

        def run() -> Any:
            found = backprop._gradient_function(op, *args)
            if not isinstance(found, list | tuple):
                return found
            return [None if at in (skipped or ()) else each for at, each in enumerate(found)]

        forward = self._sites[int(index)]
        site = replace(forward, phase="backward", forward_op=op, forward_role=ops.role(op))
        return self.watcher.differentiating(site, run)

    def _constant(self, value: Any, ctx: Any, dtype: Any = None) -> Any:
        tensor = _to_tensor(value, ctx, dtype)
        if tensor is not value and tensor._datatype_enum() in FORMATS:
            source = np.asarray(value)
            if source.dtype.name not in gaps.NARROW:
                wide = _tensor(source.astype(np.float32))
                self._attach("constant", self.locator.here(), tensor, Shadow(wide, History(), wide))
        return tensor

    def _execute(
        self, name: bytes, count: int, /, inputs: Any, attrs: Any, ctx: Any, **label: Any
    ) -> Any:
        op = name.decode() if isinstance(name, bytes) else name
        self.ops += 1
        try:
            if op.startswith(_WRITES):
                return self._write(op, inputs, attrs)
            outputs = self._run(op, inputs, attrs or (), count)
        except (tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
            origins = [each.history.origin for each in map(shadow_of, inputs) if each]
            self.refused = next(filter(None, origins), None)
            if not self.promote:
                raise
            return ops.run(op, [wide_of(each) for each in inputs], ops.wide_attrs(op, attrs), count)
        if op == "ReadVariableOp":
            outputs[0]._is_weight = True
            if shadow := self.variables.get(inputs[0]._id):
                outputs[0]._float32_shadow = shadow
        elif outputs and self._matters(*inputs, *outputs):
            self._follow(op, inputs, attrs, outputs, self.locator.here())
        return outputs

    def _run(self, op: str, inputs: Sequence[Any], attrs: Sequence[Any], count: int) -> Any:
        try:
            return ops.run(op, inputs, attrs, count)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            floats = {each.dtype for each in inputs if each.dtype.is_floating}
            if not op.startswith("Conv") or "Backprop" not in op or len(floats) > 1:
                raise
        with patch.object(self, "_is_paused", True), record.stop_recording():
            return ops.run_with_xla(op, inputs, attrs)

    def _matters(self, *tensors: Any) -> bool:
        return any(
            shadow_of(each) or each._datatype_enum() in FORMATS or each._id in self.variables
            for each in tensors
        )

    def follow_past(self, op: str, inputs: Any, attrs: Any, outputs: Any, site: Site) -> None:
        """Give shadows to the outputs of an op that has run already."""
        tensors = (*inputs, *outputs)
        are_tensors = all(isinstance(each, tf.__internal__.EagerTensor) for each in tensors)
        if are_tensors and self._matters(*tensors):
            self._follow(op, inputs, attrs, list(outputs), site)

    def _follow(self, op: str, inputs: Any, attrs: Any, outputs: list[Any], site: Site) -> None:
        if not ops.is_repeatable(op) and op != "ResourceGather":
            if "RandomUniform" in op and (format := FORMATS.get(outputs[0]._datatype_enum())):
                # A narrow draw stands for a whole interval: float32 would hardly ever draw 0.
                drawn = np.maximum(array(widen(outputs[0])), np.float32(format.eps / 2))
                outputs[0]._float32_shadow = Shadow(_tensor(drawn), History())
            return
        shadows = [shadow_of(each) or self._adopt(each, site) for each in inputs]
        histories = [shadow.history for shadow in shadows]

        def compute(values: Sequence[Any]) -> Any:
            if op != "ResourceGather":
                return self._run(op, values, ops.wide_attrs(op, attrs), len(outputs))
            if table := self.variables.get(inputs[0]._id):
                return [_tensor(array(table.wide)[array(values[1])], None)]
            return [widen(ops.run(op, values, attrs)[0])]

        def redo(index: int) -> Array:
            return array(compute([widen(each) for each in inputs])[index])

        try:
            wides = controls = compute([shadow.wide for shadow in shadows])
            if self.suspects:
                controls = compute([s.wide if s.control is None else s.control for s in shadows])
        except (tf.errors.OpError, IndexError):
            return  # There is no float32 kernel, or the shadow's indices do not fit these shapes.
        for index, (output, wide) in enumerate(zip(outputs, wides, strict=True)):
            dtype = output.dtype
            comparable = dtype.is_floating or dtype.is_integer or dtype.is_bool
            if not comparable or output._shape_tuple() != wide._shape_tuple():
                continue
            if self.lead and not dtype.is_floating:
                outputs[index] = wide
            else:
                output._is_weight = op in ("Cast", "Identity") and _is_weight(inputs[0])
                shadow = Shadow(wide, History(), controls[index])
                self._attach(op, site, output, shadow, histories, functools.partial(redo, index))

    def _adopt(self, tensor: Any, site: Site) -> Shadow:
        """A shadow for a tensor that has none, such as a constant rounded before we came."""
        wide, format = widen(tensor), FORMATS.get(tensor._datatype_enum())
        if format is FLOAT16 and not self.lead:
            values = array(wide)
            if values.ndim == 0 and values == 0:
                return Shadow(_tensor(1e-12), History())  # It may have been a guard.
            if np.isinf(values).any():
                values = np.clip(values, -2 * format.max, 2 * format.max)
                name = self.locator.name_of(tensor)
                subject = f"the layer's stored {name}" if name else "an input"
                result = OpOutput(subject, Role.STORED, site, format, array(tensor), values)
                origin = result.origin("overflow", f"is inf already, so past {format.max:.0f}")
                return Shadow(_tensor(values), History(np.inf, origin))
        return Shadow(wide, History())

    def _attach(
        self,
        op: str,
        site: Site,
        tensor: Any,
        shadow: Shadow,
        inputs: Sequence[History] = (),
        redo: Callable[[], Array] | None = None,
    ) -> None:
        """Judge a tensor against a shadow that has no history yet, and hang the result on it."""
        dtype, role = tensor._datatype_enum(), ops.role(op)
        self.format = FORMATS.get(dtype, self.format)
        history, control = History(), shadow.control if self.suspects else None
        if not self.lead:
            values, format = array(shadow.wide), self.format or FLOAT16
            self.elements += values.size
            history = judge(OpOutput(op, role, site, format, array(tensor), values, inputs, redo))
            if not tensor.dtype.is_floating:
                if not history.error:
                    return
            elif history.origin or not _is_weight(tensor):
                self.watcher.saw(site, tensor.dtype.name, values, history)
        rounds = control is not None and dtype in FORMATS
        if rounds and not self.suspects.spare(site.place, role, history):
            control = widen(ops.cast(control, dtype))
        tensor._float32_shadow = Shadow(shadow.wide, history, control)

    def _write(self, op: str, inputs: Any, attrs: Any) -> Any:
        handle, value = inputs[0], inputs[-1]
        read = functools.partial(
            ops.run, "ReadVariableOp", [handle], ("dtype", value._datatype_enum())
        )
        exists = bool(array(ops.run("VarIsInitializedOp", [handle], ())[0]))
        old = read()[0] if exists else value
        self.originals.setdefault(handle._id, (handle, old))
        outputs = ops.run(op, inputs, attrs, 0)
        if not exists or not value.dtype.is_floating:
            return outputs
        new, before = read()[0], self.variables.pop(handle._id, None)
        given = shadow_of(value)
        wide_old, change = array(before.wide if before else widen(old)), array(wide_of(value))
        if op == "AssignVariableOp":
            wide = change
        elif op in _SIGNS:
            wide = wide_old + np.float32(_SIGNS[op]) * change
        elif op in _SCATTER_SIGNS:
            wide = wide_old.copy()
            np.add.at(wide, array(inputs[1]), _SCATTER_SIGNS[op] * change)
        else:
            wide = array(widen(new))
        history = given.history if given else History()
        if not self.lead and not history.origin and not gaps.is_finite(array(new)):
            format, earlier = self.format or FLOAT16, [before.history] if before else []
            site = self.locator.here()
            history = judge(OpOutput(op, Role.GROWTH, site, format, array(new), wide, earlier))
        shadow = Shadow(_tensor(wide, None), history)
        if given or before or value._datatype_enum() in FORMATS:
            self.variables[handle._id] = shadow
        if not self.lead:
            self.watcher.wrote(handle._id, array(old), array(new), wide_old, shadow)
        return outputs

    def displace_variable(self, handle: Any, like: Any, factor: float) -> None:
        """Start a variable's shadow at another value, to see how much of that a step keeps."""
        value = ops.run("ReadVariableOp", [handle], ("dtype", like._datatype_enum()))[0]
        self.variables[handle._id] = Shadow(_tensor((array(widen(value)) + 1) * factor), History())
