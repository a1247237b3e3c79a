"""Follow a loop that calls the model, the tape and the optimizer eagerly.

Such a step cannot be run again. So between probes its forward ops are kept until the gradient is
asked for, and if the loss is inf or NaN by then, their shadows are computed after the fact.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.optimizers.base_optimizer import BaseOptimizer
from tensorflow.python.eager import record
from tensorflow.python.framework import op_callbacks

from halfmeasures.diagnosis.keras import state
from halfmeasures.diagnosis.keras.recorder import Recorder, eager_floats, scale_of
from halfmeasures.diagnosis.keras.sites import wrap
from halfmeasures.diagnosis.measure.evidence import Site
from halfmeasures.diagnosis.schedule import Schedule

_SCALER = keras.optimizers.LossScaleOptimizer


class EagerLoop:
    """A step runs from one call of a model to the first call after an update."""

    def __init__(self, recorder: Recorder, schedule: Schedule) -> None:
        self.recorder, self.schedule, self.log = recorder, schedule, recorder.evidence.log
        self._probing = ExitStack()
        self._is_paused = self._is_training = self._is_keeping = self._is_applying = False
        self._kept: list[tuple[str, Any, Any, Any, Site]] = []
        self._loss: Any = None
        self._scaled: tuple[Any, Any] = (None, None)
        self._updates: list[tuple[float | None, bool, float]] = []
        """For each optimizer that has had its turn: its scale, whether it skipped, and its rate."""

    @property
    def is_mid_step(self) -> bool:
        return bool(self.recorder.sites.running) or (self._is_training and not self._updates)

    @property
    def _is_live(self) -> bool:
        return not self._is_paused and tf.executing_eagerly()

    @contextmanager
    def following(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self.end_step)
            stack.enter_context(wrap(keras.Layer, "__call__", self._layer))
            stack.enter_context(wrap(tf.GradientTape, "gradient", self._gradient))
            for kind in (BaseOptimizer, _SCALER):
                stack.enter_context(wrap(kind, "scale_loss", self._scale_loss))
                stack.enter_context(wrap(kind, "apply", self._apply))
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def _layer(self, call: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_outermost = self._is_live and not self.recorder.sites.running
        is_taped = is_outermost and record.could_possibly_record()
        is_pass = is_taped or (is_outermost and isinstance(layer, keras.Model))
        if not is_pass or _is_symbolic((args, kwargs)):
            return call(layer, *args, **kwargs)
        if self._updates or not self._is_training:
            self.end_step()
            self._is_training = is_taped
            if self.schedule.wants_step if is_taped else self.schedule.wants_evaluation(layer):
                self._begin_probe()
        if self._is_training and not self.recorder.probe and not self.schedule.settled:
            self._keep_ops(True)
        outputs = call(layer, *args, **kwargs)
        if not self._is_training:
            self._check_evaluation(outputs, lambda: call(layer, *args, **kwargs))
        return outputs

    def _check_evaluation(self, outputs: Any, again: Any) -> None:
        recorder = self.recorder
        if recorder.probe:
            for tensor in eager_floats(outputs):
                recorder.note_output("output", tensor)
            return
        is_sound = all(np.all(np.asarray(t, np.float32) < np.inf) for t in eager_floats(outputs))
        if not is_sound and self.schedule.allows("evaluation"):
            written = recorder.shadows.originals = state.Saved()
            self.schedule.file(recorder.probe_call(self.log.steps, again)[0])
            state.assign(written)

    def _begin_probe(self) -> None:
        self.recorder.shadows.suspects = self.schedule.suspects_to_try
        self.recorder.shadows.originals = {}
        self._probing.enter_context(np.errstate(all="ignore"))
        self._probing.enter_context(self.recorder.probing(self.log.steps))

    def _keep_ops(self, wanted: bool) -> None:
        if wanted != self._is_keeping:
            (op_callbacks.add_op_callback if wanted else op_callbacks.remove_op_callback)(
                self._keep
            )
        self._is_keeping = wanted

    def _keep(self, op: Any, inputs: Any, attrs: Any, outputs: Any, *_: Any, **__: Any) -> None:
        if tf.executing_eagerly() and outputs:
            name = op.decode() if isinstance(op, bytes) else op
            self._kept.append((name, inputs, attrs, outputs, self.recorder.sites.here()))

    def _scale_loss(self, call: Any, optimizer: Any, loss: Any) -> Any:
        scaled = call(optimizer, loss)
        if self._is_live:
            self._scaled = (scaled, loss)
        return scaled

    def _gradient(self, call: Any, tape: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        is_one_number = tf.is_tensor(target) and target.shape.num_elements() == 1
        if self._is_live and not self.recorder.sites.running and is_one_number:
            self._loss = self._scaled[1] if target is self._scaled[0] else target
            self._keep_ops(False)
            kept, self._kept = self._kept, []
            if kept and not np.isfinite(float(self._loss)) and self.schedule.allows("inf or NaN"):
                self._begin_probe()
                for op in kept:
                    self.recorder.shadows.follow_past(*op)
            if self.recorder.probe:
                self.recorder.note_loss(self._loss)
        return call(tape, target, *args, **kwargs)

    def _apply(self, call: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_live or self._is_applying:
            return call(optimizer, *args, **kwargs)
        self._keep_ops(False)
        scale, rate = float(scale_of(optimizer)), float(optimizer.learning_rate)
        before = state.applied_counts([optimizer])
        self._is_applying = True
        try:
            result = call(optimizer, *args, **kwargs)
        finally:
            self._is_applying = False
        skipped = bool(state.applied_counts([optimizer]) == before)
        is_scaled = scale != 1 or isinstance(optimizer, _SCALER)
        self._updates.append((scale if is_scaled else None, skipped, rate))
        return result

    def end_step(self) -> None:
        probe, updates = self.recorder.probe, self._updates
        self._keep_ops(False)
        self._probing.close()
        loss = None if self._loss is None else float(self._loss)
        self._kept, self._updates, self._loss, self._scaled = [], [], None, (None, None)
        self._is_training = False
        if probe:
            self.schedule.file(probe)
        if updates:
            scales, skips, rates = zip(*updates, strict=True)
            scale = min(filter(None, scales), default=None)
            self.log.note(loss, scale, skipped=any(skips), rate=max(rates))
            self.schedule.after_step(loss, len(self.recorder.optimizers))


def _is_symbolic(arguments: Any) -> bool:
    """Whether a call only wires a layer into a model that is being built."""
    return any(isinstance(each, keras.KerasTensor) for each in keras.tree.flatten(arguments))
