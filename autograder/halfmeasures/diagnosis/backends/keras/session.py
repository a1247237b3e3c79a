"""Choose which steps to watch closely, and run the steps in between at full speed."""

import itertools
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.backends.keras import batches, refusals, state
from halfmeasures.diagnosis.backends.keras.recorder import Recorder, reported_loss, scale_of
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.rules import scaling, updates, values
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.errors import HalfMeasuresError

# The default length follows from the ops and values in a step, never from a clock, so that the
# same model gets the same report on any machine.
_MOST_STEPS, _FEWEST_STEPS = 300, 8
_MOST_PROBES = 20
_VALUES_PER_OP = 20_000
_PROBE_BUDGET, _RUN_BUDGET = 40e6, 100e6
_PATIENCE = 40
"""Further steps for a loss scaler that is still looking for its level."""


def diagnose_keras(
    model: Any, x: Any, y: Any, sample_weight: Any, steps: int | None, batch_size: int
) -> Report:
    if keras.backend.backend() != "tensorflow" or not tf.executing_eagerly():
        raise HalfMeasuresError("diagnose needs Keras on TensorFlow, with eager execution on.")
    if not model.compiled:
        raise HalfMeasuresError("The model is not compiled: call model.compile(...) first.")
    if (
        model.distribute_strategy is not tf.distribute.get_strategy()
        or tf.distribute.has_strategy()
    ):
        raise HalfMeasuresError("Build the model outside its tf.distribute scope to diagnose it.")
    recorder = Recorder(model)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(tf.get_logger().setLevel, tf.get_logger().level)
        tf.get_logger().setLevel(logging.ERROR)
        stack.enter_context(state.preserved(model, recorder.shadows.originals))
        return _Session(recorder, batches.stream(x, y, sample_weight, batch_size), steps).run()


class _Refused(Exception):
    """The step raised, and this is why."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class _Session:
    def __init__(self, recorder: Recorder, data: Iterator[Any], steps: int | None) -> None:
        self.recorder, self.model, self.data, self.steps = recorder, recorder.model, data, steps
        self.saved = recorder.shadows.originals
        self.first_batch = next(data)
        self.evidence = Evidence(recorder.format, weights=recorder.table.weights)
        self.done = 0
        self.before_last: list[Any] = []

    def run(self) -> Report:
        try:
            self._train()
        except _Refused as refused:
            return self._report([refused.finding])
        found, last = values.findings(self.evidence), self.evidence.probes[-1]
        if any(finding.cause == "loss-scale-misuse" for finding in found):
            return self._report(found)
        if reason := self._float32_failure(found):
            found = list(scaling.never_unscaled(self.evidence))
            return self._report(found, "" if found else reason)
        if not found and (last.ruined or not math.isfinite(last.loss or 0)):
            return self._report([], f"In step {last.step + 1}, float32 gives inf or NaN as well.")
        return self._report(found)

    def _report(self, findings: list[Finding], float32_failure: str = "") -> Report:
        evidence, rows = self.evidence, self.recorder.table.finished_rows()
        trace = Trace(evidence.format, rows, evidence.losses, evidence.scales)
        return Report(findings, trace, self.done, float32_failure)

    def _train(self) -> None:
        evidence = self.evidence
        first = self._step(evidence.early, self.first_batch)
        state.save_variables(self.saved, self.model)
        cost = first.elements + _VALUES_PER_OP * first.ops
        probes = min(max(int(_PROBE_BUDGET / cost), 3), 8, self.steps or 8)
        while self.done < probes and not self._is_over():
            self._step(evidence.early, next(self.data))
        self._wait_for_scaler()
        self._rescale()
        found = values.findings(evidence)
        if self._is_over() or any(finding.cause != "lost-update" for finding in found):
            self._measure_memory()
            return
        affordable = int(_RUN_BUDGET / (first.elements + _VALUES_PER_OP / 50 * first.ops))
        total = self.steps or min(max(affordable, _FEWEST_STEPS), _MOST_STEPS)
        closing = min(2 if probes > 3 else 1, total - self.done)
        self._hurry(total - closing)
        for _ in range(closing):
            if not self._is_over():
                self._step(evidence.late, next(self.data))
        self._measure_memory()

    def _wait_for_scaler(self) -> None:
        """Skipped steps say little, so watch on until two have gone through."""
        early = self.evidence.early
        while (
            sum(not probe.skipped for probe in early) < 2
            and self.done < min(self.steps or _MOST_PROBES, _MOST_PROBES)
            and not (self._is_over() or values.findings(self.evidence))
        ):
            self._step(early, next(self.data))

    @contextmanager
    def _aside(self, *, float32: bool = False) -> Iterator[None]:
        """Steps in the block are experiments: they are not drawn, and leave no trace."""
        now, shadows = state.read(self.saved), self.recorder.shadows
        self.recorder.drawing, shadows.lead = False, float32
        yield
        self.recorder.drawing, shadows.lead = True, False
        shadows.variables.clear()
        state.assign(self.saved, now)

    def _scalers(self) -> list[Any]:
        kind = keras.optimizers.LossScaleOptimizer
        return [each for each in self.recorder.optimizers if isinstance(each, kind) and each.built]

    def _rescale(self) -> None:
        """Repeat the first step at another loss scale, if code of the user's own could care."""
        first = self.evidence.early[0]
        is_stock = (
            type(self.model).train_step is keras.Model.train_step
            and all(type(each) is keras.optimizers.LossScaleOptimizer for each in self._scalers())
            and all(each.loss_factor <= each.divisor for each in first.handovers)
        )
        if is_stock or not self._scalers():
            return

        def run(scale: float | None) -> Probe:
            with self._aside(float32=True):
                state.assign(self.saved)
                for scaler in self._scalers() if scale else ():
                    scaler.dynamic_scale.assign(scale)
                return self._probe(0, self.first_batch)

        usual, unscaled = run(None), run(1.0)
        factors = [[each.loss_factor for each in probe.handovers] for probe in (usual, unscaled)]
        # A loss that does not follow the scale has a fixed one, and a step that differs from
        # itself has randomness that we cannot repeat. Neither can be judged in this way.
        if factors[0] == factors[1]:
            return
        if scaling.scale_dependence(usual, unscaled) < 1.01:
            self.evidence.scale_free = True
        elif scaling.scale_dependence(usual, run(None)) < 1.001:
            self.evidence.rescaled = (usual, unscaled)

    def _is_over(self) -> bool:
        last = self.evidence.probes[-1]
        return last.ruined or not last.wide_finite

    def _probe(self, step: int, batch: Any) -> Probe:
        try:
            return self.recorder.probe(step, batch)
        except Exception as error:
            raise _Refused(refusals.explain(self.recorder, error, step, batch)) from None

    def _step(self, probes: list[Probe], batch: Any) -> Probe:
        self.before_last = state.read(self.saved)
        probe = self._probe(self.done, batch)
        probes.append(probe)
        self._count(probe.loss, probe.scale)
        return probe

    def _count(self, loss: float | None, scale: float | None) -> None:
        self.done += 1
        if loss is not None:
            self.evidence.losses.append(loss)
        if scale is not None:
            self.evidence.scales.append(scale)

    def _plain_step(self) -> Callable[[Any], Any]:
        """A step as `fit` runs it. It also returns the state before, to go back to."""
        scalers = self._scalers()

        def lowest_scale() -> Any:
            return tf.reduce_min([tf.identity(scale_of(each)) for each in scalers] or [1.0])

        def step(batch: Any) -> Any:
            before, scale = state.read(self.saved), lowest_scale()
            self.model.reset_metrics()
            loss = reported_loss(self.recorder.train_step(batch))
            loss = 0.0 if loss is None else tf.reduce_mean(tf.cast(loss, "float32"))
            floats = [tf.cast(v, "float32") for v in state.read(self.saved) if v.dtype.is_floating]
            flat = tf.concat([tf.reshape(each, [-1]) for each in [loss, *floats]], 0)
            broken = tf.math.count_nonzero(~tf.math.is_finite(flat), dtype="float32")
            return before, tf.stack([loss, broken, scale, lowest_scale()])

        if self.model.run_eagerly:
            return step
        traced: Callable[[Any], Any] = tf.function(step, autograph=False, reduce_retracing=True)
        return traced

    def _hurry(self, until: int) -> None:
        """Train unwatched. A step that breaks, and the last one skipped, are run again watched."""
        evidence, step = self.evidence, self._plain_step()
        if self.done >= until:
            return
        floats = [value for value in state.read(self.saved) if value.dtype.is_floating]
        usual = sum(np.sum(~np.isfinite(np.asarray(value, np.float32))) for value in floats)
        last = evidence.probes[-1]
        skipping, skipped, limit = last.skipped, None, until + (0 if self.steps else _PATIENCE)
        while self.done < (limit if skipping else until):
            batch = next(self.data)
            try:
                with self.recorder.hooks():
                    before, numbers = step(batch)
            except Exception as error:
                site = self.recorder.raised_at or self.recorder.site

                self._probe(self.done, batch)  # If this raises as well, it tells more.
                self.recorder.raised_at = site
                finding = refusals.explain(self.recorder, error, self.done, batch, traced=True)
                raise _Refused(finding) from None
            loss, broken, scale, next_scale = map(float, numbers.numpy())
            if broken > usual:
                state.assign(self.saved, before)
                self._step(evidence.late, batch)
                return
            if skipping := next_scale < scale:
                skipped = (self.done, before, batch)
            dynamic = scale != 1 or next_scale != 1
            self._count(None if last.loss is None else loss, scale if dynamic else last.scale)
            if next_scale < values.COLLAPSED / 2:
                break
        if skipped:
            now = state.read(self.saved)
            state.assign(self.saved, skipped[1])
            evidence.late.append(self._probe(skipped[0], skipped[2]))
            state.assign(self.saved, now)

    def _measure_memory(self) -> None:
        """How much of its old value each running statistic keeps, from two supposed values."""
        statistics = updates.running_statistics(self.evidence)
        if not statistics or self._is_over():
            return
        writes = []
        for factor in (1.0, 2.0):
            with self._aside():
                for variable in statistics:
                    self.recorder.shadows.suppose(variable, factor)
                writes.append({w.variable: w for w in self._probe(0, self.first_batch).writes})
        for variable in statistics & writes[0].keys() & writes[1].keys():
            low, high = writes[0][variable], writes[1][variable]
            if moved := high.previous_total - low.previous_total:
                self.evidence.memory[variable] = (high.total - low.total) / moved

    def _float32_failure(self, found: list[Finding]) -> str:
        """How the same training fails in float32, or "" if it does not."""
        probes = self.evidence.probes
        start, last = probes[0].wide_loss, probes[-1]
        if not last.wide_finite and not found:
            return f"In step {last.step + 1}, the float32 loss or gradients are inf or NaN too."
        if start is None or any(finding.cause == "optimizer-state" for finding in found[:1]):
            return ""
        ceiling = start + (30 if found else 1000) * max(abs(start), 0.1)
        if last.wide_finite and (last.wide_loss or 0) < ceiling:
            return ""
        # The loss has exploded, or this batch is an outlier. Let float32 train on its own: from
        # the start if that is near, or else from the last step.
        self.recorder.drawing, self.recorder.shadows.lead = False, True
        state.assign(self.saved, None if self.done <= 8 else self.before_last)
        for index, batch in enumerate([*itertools.islice(self.data, 15), self.first_batch]):
            probe = self._probe(index, batch)
            if not probe.wide_finite:
                return "Trained in float32, its loss or gradients become inf or NaN too."
        if (probe.wide_loss or 0) < ceiling:
            return ""
        return f"Trained in float32, its loss grows too, from {start:.3g} to {probe.wide_loss:.3g}."
