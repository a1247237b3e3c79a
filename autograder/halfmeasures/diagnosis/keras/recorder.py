"""A probe of one step: run it beside its shadow, and measure what reaches the weights."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.optimizers.base_optimizer import BaseOptimizer

from halfmeasures.diagnosis.keras import ops, shadow, state
from halfmeasures.diagnosis.keras.layers import Layers, definition_of
from halfmeasures.diagnosis.keras.shadow import Shadow, array, shadow_of, wide_of
from halfmeasures.diagnosis.keras.sites import Sites, wrap
from halfmeasures.diagnosis.measure import gaps, writes
from halfmeasures.diagnosis.measure.evidence import (
    LOSS,
    OPTIMIZER,
    STEP,
    Evidence,
    Gradient,
    Place,
    Probe,
    ReceivedGradients,
    Role,
    Site,
)
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import PARTED, History, wrong_report
from halfmeasures.diagnosis.measure.table import PHASE_COLUMNS, RowTotals
from halfmeasures.numerics import FLOAT16

_VARIABLES = (keras.Variable, tf.Variable)
_SCALER = keras.optimizers.LossScaleOptimizer


def eager_floats(structure: Any) -> list[Any]:
    """The eager float tensors in a structure, sparse gradients included."""
    found = [
        each.values if isinstance(each, tf.IndexedSlices) else each
        for each in keras.tree.flatten(structure)
    ]
    return [t for t in found if isinstance(t, tf.__internal__.EagerTensor) and t.dtype.is_floating]


def scale_of(optimizer: Any) -> Any:
    """What an optimizer divides its gradients by."""
    if isinstance(optimizer, _SCALER):
        return optimizer.dynamic_scale if optimizer.built else optimizer.initial_scale
    return optimizer.loss_scale_factor or 1.0


def _named(logs: Any) -> dict[Any, Any]:
    return logs if isinstance(logs, dict) else dict(enumerate(keras.tree.flatten(logs)))


def reported_loss(logs: Any) -> Any:
    """The tensor that `fit` would print as the loss, or the first number that a step returns."""
    named = _named(logs)
    for name in sorted(named, key=lambda name: (name != "loss", "loss" not in str(name))):
        value = named[name]
        if isinstance(value, float | np.floating):
            return tf.constant(value, "float32")
        is_float = isinstance(value, tf.Tensor) and value.dtype.is_floating
        if is_float and (isinstance(logs, dict) or value.shape.num_elements() == 1):
            return value
    return None


def _metric_tensors(_: Any, model: Any) -> dict[str, Any]:
    """Stands in for `get_metrics_result`, which in Keras 3.13 gives floats, with no shadows."""
    logs: dict[str, Any] = {}
    for metric in model.metrics:
        result = metric.result()
        logs |= result if isinstance(result, dict) else {metric.name: result}
    return logs


def _with_subclasses(kind: type) -> set[type]:
    return {kind}.union(*map(_with_subclasses, kind.__subclasses__()))


class Recorder:
    """Takes probes, and keeps the evidence. It puts nothing back: see `state`."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.table = RowTotals()
        self.layers = Layers(model, self.table)
        self.sites = Sites(self.layers, self._layer_output)
        self.shadows = shadow.Shadows(self, self.sites)
        self.evidence = Evidence(FLOAT16, "keras", weights=self.table.weights, saw_narrow=False)
        self.optimizers = [o for o in state.reachable(model) if isinstance(o, keras.Optimizer)]
        self.drawing = True
        self.probe: Probe | None = None
        """The probe that is under way."""
        self.scaled: tuple[Any, float, str] | None = None
        """The first `scale_loss` in a probe: its optimizer, the loss it was given, its line."""
        self._factors = [1.0, 1.0]
        self._first_backward_op = False
        self._from_tape: dict[int, tuple[float, float, float]] = {}
        self._slopes: dict[int, Array] = {}
        self._slots: list[tuple[str, Array]] = []
        self._trainable: set[int] = set()

    @property
    def scalers(self) -> list[Any]:
        return [each for each in self.optimizers if isinstance(each, _SCALER) and each.built]

    @contextmanager
    def following(self) -> Iterator[None]:
        """Follow calls into layers, losses, tapes and optimizers, traced or eager."""
        with ExitStack() as stack:
            stack.enter_context(self.sites.following())
            stack.enter_context(wrap(tf.GradientTape, "gradient", self._tape_gradient))
            for kind in _with_subclasses(BaseOptimizer):
                for name, ours in (("apply", self._apply), ("scale_loss", self._scale_loss)):
                    if name in vars(kind):
                        stack.enter_context(wrap(kind, name, ours))
            yield

    @contextmanager
    def probing(self, step: int) -> Iterator[Probe]:
        """Shadow the eager ops of the block. Unless the shadow leads, it starts afresh."""
        probe = self.probe = Probe(step, training=False)
        shadows = self.shadows
        shadows.ops = shadows.elements = 0
        shadows.refused = None
        try:
            with wrap(keras.Model, "get_metrics_result", _metric_tensors), shadows.active():
                yield probe
        finally:
            self.probe = None
            probe.ops, probe.elements = shadows.ops, shadows.elements
            if not shadows.lead:
                shadows.variables.clear()
            for held in (self._slots, self._from_tape, self._slopes):
                held.clear()
            self._end_probe()

    def _end_probe(self) -> None:
        used = [gaps.NARROW.get(layer.compute_dtype) for layer in self.layers]
        self.evidence.format = next(filter(None, used), None) or self.shadows.format or FLOAT16
        self.evidence.saw_narrow = self.shadows.format is not None
        self.layers.claim_weights()
        if not self.drawing:
            self.table.drop_samples()
        self.table.end_step(self.evidence.format)

    def probe_call(self, step: int, run: Callable[[], Any]) -> tuple[Probe, Any]:
        """Probe one call, with its tf.functions run eagerly, and what it returns."""
        self.sites.reset()
        with self.probing(step) as probe, functions_run_eagerly():
            logs = run()
            self.read_logs(logs)
        return probe, logs

    def read_logs(self, logs: Any) -> None:
        """Compare what a step returned with its shadow."""
        assert self.probe
        loss = reported_loss(logs)
        if loss is not None:
            self.note_loss(loss)
        for name, value in _named(logs).items():
            is_one_of_several = isinstance(name, int) and len(_named(logs)) > 1
            if value is loss and (is_one_of_several or "scaled" in str(name)):
                self.scaled = None  # It may be returned scaled on purpose.
            for tensor in eager_floats(value) if value is not loss else ():
                self.note_output(f"reported {name}" if isinstance(name, str) else "output", tensor)

    def note_loss(self, loss: Any) -> None:
        probe = self.probe
        assert probe
        probe.loss = float(array(ops.widen(loss)).mean())
        probe.wide_loss = float(array(wide_of(loss)).mean())
        self.note_output("loss", loss)
        if not math.isfinite(probe.wide_loss):
            self._wide_broke(loss)

    def note_output(self, name: str, tensor: Any) -> None:
        values, found = array(ops.widen(tensor)), shadow_of(tensor)
        # Among many outputs, -inf is how a class or a position is ruled out.
        is_masked = values.size > 1 and bool(np.all(values < np.inf))
        if self.probe and found and not is_masked:
            report = wrong_report(name, values, array(found.wide), found.history)
            self.probe.wrong_reports += [report] if report else []

    def _wide_broke(self, tensor: Any) -> None:
        assert self.probe
        found = shadow_of(tensor)
        self.probe.wide_finite = False
        if found:
            self.probe.wide_break = self.probe.wide_break or found.history.wide_break

    def _layer_output(self, place: Place, outputs: Any) -> None:
        for tensor in eager_floats(outputs) if self.probe else ():
            found = shadow_of(tensor)
            if place is LOSS:
                self.note_output("loss", tensor)
            elif not found:
                self.table.add(place, "activations", tensor.dtype.name, array(tensor))
            elif found.history.origin and found.history.error > PARTED:
                found.history.origin.escaped = True

    def _scale_loss(self, call: Any, optimizer: Any, loss: Any) -> Any:
        if self.probe and not self.scaled and eager_floats(loss):
            self.scaled = optimizer, float(array(wide_of(loss)).mean()), ops.SOURCES.here()
        return call(optimizer, loss)

    def _tape_gradient(
        self, call: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self._factors, self._first_backward_op = [1.0, 1.0], True
        sites = self.sites
        with sites.at(replace(sites.site, phase="backward")):
            gradients = call(tape, target, sources, *args, **kwargs)
        pairs = zip(tf.nest.flatten(sources), tf.nest.flatten(gradients), strict=False)
        for source, gradient in pairs:
            if isinstance(source, _VARIABLES) and sites.site.place is STEP:
                sites.site = Site(STEP, "between")
                for tensor in eager_floats(gradient) if self.probe else ():
                    key = shadow.key(source)
                    self._trainable.add(key)
                    self.table.add(key, "gradients", tensor.dtype.name, array(wide_of(tensor)))
                    norm = self._measure(key, tensor).norm
                    self._from_tape[key] = (norm, self._factors[0], self._factors[1])
        return gradients

    def differentiating(self, site: Site, run: Callable[[], Any]) -> Any:
        """Differentiate one op, and note the factor that the loss carries at this point."""
        with self.sites.at(site):
            gradients = run()
        multiplies = site.forward_role is Role.MULTIPLY
        for tensor in eager_floats(gradients) if site.place in (STEP, LOSS) else ():
            values = array(wide_of(tensor))
            if values.size == 1 or (self._first_backward_op and multiplies):
                factor = float(np.abs(values).max(initial=0))
                self._factors[0] = max(self._factors[0], factor)
                if site.place is STEP and multiplies:
                    self._factors[1] = max(self._factors[1], factor)
        self._first_backward_op = False
        return gradients

    def _measure(self, key: int, tensor: Any) -> Gradient:
        assert self.probe
        ours, wide, found = array(ops.widen(tensor)), array(wide_of(tensor)), shadow_of(tensor)
        size = gaps.norm(wide)
        if not math.isfinite(size):
            self._wide_broke(tensor)
        flushed = np.count_nonzero((ours == 0) & (wide != 0)) / max(np.count_nonzero(wide), 1)
        gradient = Gradient(wide.size, size, gaps.norm(ours - wide), flushed, None)
        if found:
            gap = None if found.control is None else gaps.norm(array(found.control) - wide)
            gradient = replace(gradient, origin=found.history.origin, control_gap=gap)
        self.probe.training, self.probe.gradients[key] = True, gradient
        return gradient

    def _apply(self, call: Any, optimizer: Any, grads: Any, trainable_variables: Any = None) -> Any:
        is_outermost = self.sites.site.place is not OPTIMIZER
        if is_outermost and optimizer not in self.optimizers:
            self.optimizers.append(optimizer)
        rule = getattr(optimizer, "inner_optimizer", optimizer)
        source = definition_of(type(rule).update_step)
        if self.probe and tf.executing_eagerly():
            variables = trainable_variables or optimizer._trainable_variables
            if is_outermost:
                self.probe.update_source = ops.SOURCES.here() or source
                self.evidence.compensates |= not type(rule).__module__.startswith("keras.")
                self._hand_over(optimizer, grads, variables)
            if self.shadows.lead and not isinstance(optimizer, _SCALER):
                self.probe.received |= {
                    shadow.key(variable): gaps.norm(array(wide_of(tensor))) / scale_of(optimizer)
                    for gradient, variable in zip(grads, variables, strict=False)
                    for tensor in eager_floats(gradient)
                }
        with self.sites.at(Site(OPTIMIZER, "optimizer", source=source)):
            return call(optimizer, grads, trainable_variables)

    def _hand_over(self, optimizer: Any, gradients: Sequence[Any], variables: Any) -> None:
        probe, norms, from_tape = self.probe, [], []
        assert probe
        for gradient, variable in zip(gradients, variables, strict=False):
            for tensor in eager_floats(gradient):
                key = shadow.key(variable)
                self._trainable.add(key)
                measured = self._measure(key, tensor)
                self._slopes[key] = array(wide_of(tensor))
                if key in self._from_tape:
                    norms.append(measured.norm)
                    from_tape.append(self._from_tape[key])
        if not self.shadows.lead:
            # The optimizer is judged on the gradients that it was given, right or wrong.
            for tensor in eager_floats(gradients):
                shadow.forget(tensor)
        divisor = float(scale_of(optimizer))
        probe.rate = max(probe.rate or 0, float(optimizer.learning_rate))
        if divisor != 1 or isinstance(optimizer, _SCALER):
            probe.scale = max(probe.scale or 0, divisor)
        if from_tape:
            tape_norms, loss_factors, step_factors = zip(*from_tape, strict=True)
            norm = math.hypot(*norms) / divisor if divisor else math.inf
            factors = max(loss_factors), max(step_factors)
            probe.received_gradients.append(
                ReceivedGradients(
                    norm, math.hypot(*tape_norms), *factors, divisor, probe.update_source
                )
            )
        if isinstance(optimizer, _SCALER):
            probe.skipped |= not probe.finite_gradients

    def saw(self, site: Site, dtype: str, wide: Array, history: History) -> None:
        if site.phase not in PHASE_COLUMNS or not self.drawing:
            return
        # A model's own ops are mostly casts of its inputs, and earn a row only by going wrong.
        if not site.place.is_model or history.origin or site.place in self.table.rows:
            peak = history.error == math.inf
            self.table.add(site.place, PHASE_COLUMNS[site.phase], dtype, wide, peak=peak)

    def wrote(self, key: int, old: Array, new: Array, wide_old: Array, shadow: Shadow) -> None:
        assert self.probe
        wide, site, slope = array(shadow.wide), self.sites.here(), self._slopes.get(key)
        write, intended, stuck = writes.summarise(
            key,
            site.phase,
            (old, new, wide_old, wide),
            shadow.history.origin,
            self.shadows.format,
            slope if slope is not None and slope.shape == new.shape else None,
            self.probe.update_source if site.phase == "optimizer" else site.source,
        )
        self.probe.writes.append(write)
        if site.place in (LOSS, STEP) and not wide.ndim:
            return  # A metric's total is no layer's weight.
        if site.phase == "optimizer" and not self.probe.finite_gradients:
            return  # The shadow was cut at the optimizer, so there is nothing sound to draw.
        if site.phase == "optimizer" and key not in self._trainable:
            # An optimizer updates a weight's state just before the weight.
            self._slots += [(new.dtype.name, wide)] if wide.ndim else []
            return
        self.table.add(key, "updates", new.dtype.name, intended)
        if write.format:
            self.table.count_updates(write, intended, stuck)
        while self._slots:
            self.table.add(key, "optimizer state", *self._slots.pop())


@contextmanager
def functions_run_eagerly() -> Iterator[None]:
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
