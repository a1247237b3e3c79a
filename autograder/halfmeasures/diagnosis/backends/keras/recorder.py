"""Run one `train_step` beside its shadow, and note which layer each op belongs to."""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf

from halfmeasures.diagnosis.backends.keras import shadow, state
from halfmeasures.diagnosis.backends.keras.shadow import Shadow, array, shadow_of, wide_of
from halfmeasures.diagnosis.backends.keras.table import Table, dtypes, layers_in
from halfmeasures.diagnosis.measure import gaps, writes
from halfmeasures.diagnosis.measure.evidence import (
    LOSS,
    OPTIMIZER,
    STEP,
    Gradient,
    Handover,
    Probe,
    Site,
)
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import PARTED, History
from halfmeasures.numerics import FLOAT16, Format

_COLUMNS = {"forward": "activations", "backward": "gradients"}
_VARIABLES = (keras.Variable, tf.Variable)


def _eager(structure: Any) -> list[Any]:
    """The eager float tensors in a structure, sparse gradients included."""
    found = [
        each.values if isinstance(each, tf.IndexedSlices) else each
        for each in keras.tree.flatten(structure)
    ]
    return [t for t in found if isinstance(t, tf.__internal__.EagerTensor) and t.dtype.is_floating]


def scale_of(optimizer: Any) -> Any:
    """What an optimizer divides its gradients by."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return optimizer.dynamic_scale if optimizer.built else optimizer.initial_scale
    return optimizer.loss_scale_factor or 1.0


def reported_loss(logs: Any) -> Any:
    """The tensor that `fit` would print as the loss, if the step returns one."""
    named = logs if isinstance(logs, dict) else {"loss": logs}
    for name in sorted(named, key=lambda name: (name != "loss", "loss" not in str(name))):
        value = named[name]
        if isinstance(value, float | np.floating):
            return tf.constant(value, "float32")
        if isinstance(value, tf.Tensor) and value.dtype.is_floating:
            return value
    return None


def _metric_tensors(_: Any, model: Any) -> dict[str, Any]:
    """Stands in for `get_metrics_result`, which in Keras 3.13 gives floats, with no shadows."""
    logs: dict[str, Any] = {}
    for metric in model.metrics:
        result = metric.result()
        logs |= result if isinstance(result, dict) else {metric.name: result}
    return logs


class Recorder:
    """Watches a model's steps. It changes the model: see `state.preserved`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.table = Table(model)
        self.shadows = shadow.Shadows(self)
        self.optimizers = [o for o in state.reachable(model) if isinstance(o, keras.Optimizer)]
        self.site = Site(STEP, "forward")
        self.raised_at: Site | None = None
        self.drawing = True
        self.noting_dtypes = True
        self._format: Format | None = None
        self._probe = Probe(0)
        self._factors = [1.0, 1.0]
        self._first_backward_op = False
        self._from_tape: dict[int, tuple[float, float, float]] = {}
        self._slots: list[tuple[str, Array]] = []
        self._trainable: set[int] = set()

    @property
    def format(self) -> Format:
        """The narrow format that the model uses, or float16 if it uses none."""
        if self._format is None:
            used = [gaps.NARROW.get(layer.compute_dtype) for layer in layers_in(self.model)]
            self._format = next(filter(None, used), None) or self.shadows.format or FLOAT16
        return self._format

    def probe(self, step: int, batch: Any) -> Probe:
        """Train on one batch. Unless the shadow leads, it starts from the model's own values."""
        probe = self._probe = Probe(step)
        scales = [float(scale_of(optimizer)) for optimizer in self.optimizers]
        probe.scale = max((scale for scale in scales if scale != 1), default=None)
        self.shadows.ops = self.shadows.elements = 0
        self.shadows.refused = None
        self._from_tape.clear()
        try:
            with self.hooks(), self._shadowing():
                self.model.reset_metrics()
                probe.writes.clear()
                logs = self.train_step(batch)
        finally:
            if not self.shadows.lead:
                self.shadows.variables.clear()
            self._slots.clear()
            if not self.drawing:
                self.table.drop_samples()
            self.table.end_step(self.format)
        self._read_logs(logs)
        probe.ops, probe.elements = self.shadows.ops, self.shadows.elements
        return probe

    def train_step(self, batch: Any) -> Any:
        """The model's step. Like `fit`, first cast the data if Keras's default float is narrow."""
        if (floatx := keras.config.floatx()) in gaps.NARROW:
            with self._at(Site(self.table.place(self.model), "forward")):
                batch = tf.nest.map_structure(
                    lambda t: tf.cast(t, floatx) if tf.is_tensor(t) and t.dtype.is_floating else t,
                    batch,
                )
        return self.model.train_step(batch)

    @contextmanager
    def _shadowing(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
            tf.config.run_functions_eagerly(True)
            stack.enter_context(self._wrap(tf.GradientTape, "gradient", self._tape_gradient))
            stack.enter_context(self._wrap(keras.Model, "get_metrics_result", _metric_tensors))
            stack.enter_context(self.shadows.active())
            yield

    @contextmanager
    def hooks(self) -> Iterator[None]:
        """Follow calls into layers, losses and optimizers, traced or eager."""
        self.site, self.raised_at = Site(STEP, "forward"), None
        with ExitStack() as stack:
            stack.enter_context(self._wrap(keras.Layer, "__call__", self._layer))
            stack.enter_context(self._wrap(keras.Loss, "__call__", self._loss))
            stack.enter_context(self._wrap(keras.Model, "compute_loss", self._loss))
            for optimizer in self.optimizers:
                stack.callback(vars(optimizer).pop, "apply", None)
                vars(optimizer)["apply"] = functools.partial(
                    self._apply, optimizer.apply, optimizer
                )
            yield

    @staticmethod
    def _wrap(owner: type, name: str, hook: Callable[..., Any]) -> Any:
        original, thread = getattr(owner, name), threading.get_ident()

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread:
                return original(*args, **kwargs)
            return hook(original, *args, **kwargs)

        return patch.object(owner, name, wrapper)

    @contextmanager
    def _at(self, site: Site) -> Iterator[None]:
        outer, self.site = self.site, site
        try:
            yield
        except Exception:
            self.raised_at = self.raised_at or site
            raise
        else:
            self.raised_at = None  # Whatever was raised inside has been caught.
        finally:
            back_to_forward = site.phase == "forward" and outer.phase == "between"
            self.site = Site(STEP, "forward") if back_to_forward else outer

    def _layer(self, call: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer = self.site
        if outer.place is not STEP and not outer.place.is_model:
            inside = f"{outer.sublayer}/{layer.name}".lstrip("/")
            with self._at(replace(outer, sublayer=inside)):
                return call(layer, *args, **kwargs)
        place = self.table.place(layer)
        row = None if place.is_model else self.table.enter(layer)
        if row and self.noting_dtypes:
            row.input_dtypes = dtypes((args, kwargs))
        with self._at(Site(place, "forward")):
            outputs = call(layer, *args, **kwargs)
        if row and self.noting_dtypes:
            row.output_dtypes = dtypes(outputs)
        for tensor in _eager(outputs) if row else ():
            found = shadow_of(tensor)
            if not found:
                self.table.add(place, "activations", tensor.dtype.name, array(tensor))
            elif found.history.origin and found.history.error > PARTED:
                found.history.origin.escaped = True
        return outputs

    def _loss(self, call: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.site.place not in (STEP, LOSS):
            return call(owner, *args, **kwargs)
        row, noting = self.table.row(LOSS), self.noting_dtypes and isinstance(owner, keras.Loss)
        if noting:
            row.input_dtypes = dtypes(args[1:2] or kwargs.get("y_pred"))
        with self._at(Site(LOSS, "forward")):
            loss = call(owner, *args, **kwargs)
        if noting:
            row.output_dtypes = dtypes(loss)
        return loss

    def _tape_gradient(
        self, call: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._factors, self._first_backward_op = [1.0, 1.0], True
        with self._at(replace(self.site, phase="backward")):
            gradients = call(tape, target, sources, *args, **kwargs)
        pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(gradients), strict=False)
        for source, gradient in pairs:
            if isinstance(source, _VARIABLES) and self.site.place is STEP:
                self.site = Site(STEP, "between")
                for tensor in _eager(gradient):
                    key = shadow.key(source)
                    self._trainable.add(key)
                    self.table.add(key, "gradients", tensor.dtype.name, array(wide_of(tensor)))
                    measured = self._probe.gradients[key] = self._measure(tensor)
                    self._from_tape[key] = (measured.norm, self._factors[0], self._factors[1])
        return gradients

    def differentiating(self, site: Site, run: Callable[[], Any]) -> Any:
        """Differentiate one op, and note the factor that the loss carries at this point."""
        with self._at(site):
            gradients = run()
        for tensor in _eager(gradients) if site.place in (STEP, LOSS) else ():
            values = array(wide_of(tensor))
            if values.size == 1 or (self._first_backward_op and site.forward_op == "Mul"):
                factor = float(np.abs(values).max(initial=0))
                self._factors[0] = max(self._factors[0], factor)
                if site.place is STEP and site.forward_op == "Mul":
                    self._factors[1] = max(self._factors[1], factor)
        self._first_backward_op = False
        return gradients

    def _measure(self, tensor: Any) -> Gradient:
        ours, wide, found = array(shadow.widen(tensor)), array(wide_of(tensor)), shadow_of(tensor)
        size = gaps.norm(wide)
        self._probe.wide_finite &= math.isfinite(size)
        flushed = np.count_nonzero((ours == 0) & (wide != 0)) / max(np.count_nonzero(wide), 1)
        origin = found.history.origin if found else None
        return Gradient(wide.size, size, gaps.norm(ours - wide), flushed, origin)

    def _apply(self, call: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        if tf.executing_eagerly():
            variables = trainable_variables or self.model.trainable_weights
            if self.site.place is not OPTIMIZER:
                self._hand_over(optimizer, grads, variables)
            if self.shadows.lead and not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
                self._probe.received |= {
                    shadow.key(variable): gaps.norm(array(wide_of(tensor))) / scale_of(optimizer)
                    for gradient, variable in zip(grads, variables, strict=False)
                    for tensor in _eager(gradient)
                }
        with self._at(Site(OPTIMIZER, "optimizer")):
            return call(grads, trainable_variables)

    def _hand_over(self, optimizer: Any, gradients: Sequence[Any], variables: Any) -> None:
        probe, norms, from_tape = self._probe, [], []
        for gradient, variable in zip(gradients, variables, strict=False):
            for tensor in _eager(gradient):
                key = shadow.key(variable)
                measured = probe.gradients[key] = self._measure(tensor)
                if key in self._from_tape:
                    norms.append(measured.norm)
                    from_tape.append(self._from_tape[key])
        if not self.shadows.lead:
            # The optimizer is judged on the gradients that it was given, right or wrong.
            for tensor in _eager(gradients):
                shadow.forget(tensor)
        if from_tape:
            divisor = float(scale_of(optimizer))
            tape_norms, loss_factors, step_factors = zip(*from_tape, strict=True)
            probe.handovers.append(
                Handover(
                    math.hypot(*norms) / divisor if divisor else math.inf,
                    math.hypot(*tape_norms),
                    max(loss_factors),
                    max(step_factors),
                    divisor,
                )
            )
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            probe.skipped |= not probe.finite_gradients

    def saw(self, dtype: str, wide: Array, history: History) -> None:
        site = self.site
        if site.phase not in _COLUMNS or not self.drawing:
            return
        # A model's own ops are mostly casts of its inputs, and earn a row only by going wrong.
        if not site.place.is_model or history.origin or site.place in self.table.rows:
            peak = history.error == math.inf
            self.table.add(site.place, _COLUMNS[site.phase], dtype, wide, peak=peak)

    def wrote(self, key: int, old: Array, new: Array, wide_old: Array, shadow: Shadow) -> None:
        wide, phase = array(shadow.wide), self.site.phase
        write, intended, stuck = writes.summarise(
            key, phase, (old, new, wide_old, wide), shadow.history.origin, self.shadows.format
        )
        self._probe.writes.append(write)
        if phase == "optimizer" and not self._probe.finite_gradients:
            return  # The shadow was cut at the optimizer, so there is nothing sound to draw.
        if phase == "optimizer" and key not in self._trainable:
            # An optimizer updates a weight's state just before the weight.
            self._slots += [(new.dtype.name, wide)] if wide.ndim else []
            return
        self.table.add(key, "updates", new.dtype.name, intended)
        if write.format:
            self.table.count_updates(write, intended, stuck)
        while self._slots:
            self.table.add(key, "optimizer state", *self._slots.pop())

    def _read_logs(self, logs: Any) -> None:
        probe, loss = self._probe, reported_loss(logs)
        if loss is not None:
            probe.loss = float(array(shadow.widen(loss)).mean())
            probe.wide_loss = float(array(wide_of(loss)).mean())
            probe.wide_finite &= math.isfinite(probe.wide_loss)
        for tensor in _eager([loss, logs]):
            if (found := shadow_of(tensor)) and found.history.error == math.inf:
                probe.log_origin = probe.log_origin or found.history.origin
