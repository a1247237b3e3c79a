"""`diagnose` for Keras: probe some steps, and run those in between at full speed."""

import itertools
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from halfmeasures.diagnosis import checks
from halfmeasures.diagnosis.advice import Cause
from halfmeasures.diagnosis.checks import conclusion, scaling, thresholds, values
from halfmeasures.diagnosis.checks.conclusion import FLOAT32_ADVICE, Conclusion
from halfmeasures.diagnosis.experiment.baseline import Baseline
from halfmeasures.diagnosis.experiment.inquiry import Inquiry
from halfmeasures.diagnosis.fixing import show
from halfmeasures.diagnosis.keras import batches, experiments, refusals, state
from halfmeasures.diagnosis.keras.recorder import Recorder, reported_loss, scale_of
from halfmeasures.diagnosis.keras.subject import KerasSubject
from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import Probe, Site
from halfmeasures.diagnosis.measure.origins import Suspects
from halfmeasures.diagnosis.report import Report
from halfmeasures.errors import HalfMeasuresError

# The default length follows from the ops and values in a step, never from a clock, so that the
# same model gets the same report on any machine.
_MOST_STEPS, _FEWEST_STEPS = 300, 8
_MOST_PROBES = 12
_VALUES_PER_OP = 20_000
_PROBE_BUDGET, _RUN_BUDGET = 40e6, 100e6
_PATIENCE = 40
"""Further steps for a loss scaler that is still looking for its level."""
_CONTROLS, _EVALUATIONS = 2, 3
_FLOAT32_STEPS = 16
_DIVERGED = 1000
"""With no fault found, a loss must grow to this many times its start to count as diverging."""


def require_eager_tensorflow(model: Any, caller: str) -> None:
    if keras.backend.backend() != "tensorflow" or not tf.executing_eagerly():
        raise HalfMeasuresError(f"{caller} needs Keras on TensorFlow, with eager execution on.")
    usual = tf.distribute.get_strategy()
    if getattr(model, "distribute_strategy", usual) is not usual or tf.distribute.has_strategy():
        raise HalfMeasuresError(f"Build the model outside its tf.distribute scope to {caller} it.")


def diagnose_keras(model: Any, data: batches.Data, steps: int | None) -> Report:
    require_eager_tensorflow(model, "diagnose")
    if not model.compiled:
        raise HalfMeasuresError(
            "The model is not compiled. Call model.compile(...) first, or if you train it in a "
            "loop of your own, run that loop inside `with halfmeasures.watch(model):`."
        )
    recorder = Recorder(model)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(np.errstate(all="ignore"))
        stack.callback(tf.get_logger().setLevel, tf.get_logger().level)
        tf.get_logger().setLevel(logging.ERROR)
        stack.enter_context(state.preserved(model, recorder.shadows.originals))
        stack.enter_context(recorder.following())
        session = _Session(recorder, data.training(), data.validation(), steps)
        report = session.run()

    def search() -> Report:
        stream = session.data if isinstance(data.x, Iterator) else data.training()
        training = list(itertools.islice(stream, max(steps or 0, session.affordable_steps())))
        held_out = list(itertools.islice(data.validation(), _EVALUATIONS))
        return Inquiry(Baseline(KerasSubject(model, training, held_out, report), show)).report()

    # No change of precision is the cure for a loss that is only reported wrongly.
    is_curable = report.findings not in ([], list(scaling.reported_scaled(recorder.evidence)))
    report.search = search if is_curable else None
    return report


class _Refused(Exception):
    """The step raised, and this is why."""

    def __init__(self, why: Conclusion) -> None:
        self.why = why


class _Session:
    def __init__(
        self, recorder: Recorder, data: Iterator[Any], validation: Iterator[Any], steps: int | None
    ) -> None:
        self.recorder, self.model, self.evidence = recorder, recorder.model, recorder.evidence
        self.data, self.validation, self.steps = data, validation, steps
        self.saved, self.log = recorder.shadows.originals, recorder.evidence.log
        self.first_batch = next(data)
        self.before_last: list[Any] = []
        self.controlled = Suspects()
        self._traced: Callable[[Any], Any] | None = None

    def run(self) -> Report:
        self.evidence.broken_weight = self.recorder.layers.broken_weight()
        try:
            self._train()
            self._evaluate()
            judged = self._judge()
        except _Refused as refused:
            judged = refused.why
        return conclusion.report(self.evidence, self.recorder.layers.rows(), judged)

    def affordable_steps(self) -> int:
        if not self.evidence.early:  # The first step raised, so its cost is not known.
            return _PATIENCE
        first = self.evidence.early[0]
        affordable = int(_RUN_BUDGET / (first.elements + _VALUES_PER_OP / 50 * first.ops))
        return min(max(affordable, _FEWEST_STEPS), _MOST_STEPS)

    def _judge(self) -> Conclusion:
        found = checks.findings(self.evidence)
        if any(finding.cause == Cause.LOSS_SCALE_MISUSE for finding in found):
            return Conclusion(found)
        if not found:
            for probe in self.evidence.probes + self.evidence.evaluations:
                if failure := conclusion.float32_failure(self.evidence, probe):
                    found = list(scaling.never_unscaled(self.evidence))
                    return Conclusion(found, "" if found else failure)
        if not (found and found[0].cause == Cause.OPTIMIZER_STATE) and (
            failure := self._float32_divergence(thresholds.EXPLODED if found else _DIVERGED)
        ):
            found = list(scaling.never_unscaled(self.evidence))
            return Conclusion(found, "" if found else f"{failure} {FLOAT32_ADVICE}")
        return Conclusion(found)

    def _train(self) -> None:
        evidence, log = self.evidence, self.log
        first = self._step(evidence.early, self.first_batch)
        state.save_variables(self.saved, self.model)
        cost = first.elements + _VALUES_PER_OP * first.ops
        probes = min(max(int(_PROBE_BUDGET / cost), 3), 8, self.steps or 8)
        while log.steps < probes and not self._is_over():
            self._step(evidence.early, next(self.data))
        self._wait_for_scaler()
        self._try_another_scale()
        self._run_controls(evidence.early)
        if not self._is_over() and not self._is_settled():
            total = self.steps or self.affordable_steps()
            closing = 2 if probes > 3 else 1
            if self.steps:
                closing = min(closing, total - log.steps)
            self._train_unwatched(total - closing)
            for _ in range(closing):
                if not self._is_over():
                    self._step(evidence.late, next(self.data))
            self._run_controls(evidence.late)
        if not self._is_over():
            experiments.measure_memory(self.recorder, lambda: self._probe(0, self.first_batch))

    def _is_settled(self, unless: Cause = Cause.LOST_UPDATE) -> bool:
        """Whether a fault is known. Lost updates count only once the loss is seen to stall."""
        causes = {each.cause for each in checks.findings(self.evidence)}
        return bool(causes - {Cause.LOST_UPDATE, unless})

    def _wait_for_scaler(self) -> None:
        """Skipped steps say little, so go on until two have gone through."""
        early, log = self.evidence.early, self.log
        limit = self.steps or _PATIENCE
        while sum(not probe.skipped for probe in early) < 2 and len(early) < _MOST_PROBES:
            if log.steps >= limit or self._is_over() or self._is_settled(Cause.GRADIENT_UNDERFLOW):
                return
            if log.skipping:
                self._train_unwatched(log.steps + 1, at_most=limit - 1, probes=early)
            if not self._is_over():
                self._step(early, next(self.data))

    def _run_controls(self, probes: list[Probe]) -> None:
        """Where gradients are far off, see whether they still are with the suspects in float32."""
        suspects = values.suspects(self.evidence)
        if not suspects or suspects == self.controlled or self._is_over() or self._is_settled():
            return
        self.controlled = self.recorder.shadows.suspects = suspects
        with experiments.aside(self.recorder):
            probes += [self._probe(self.log.steps + n, next(self.data)) for n in range(_CONTROLS)]
        self.recorder.shadows.suspects = Suspects()

    def _try_another_scale(self) -> None:
        """Repeat the first step at another loss scale, if code of the user's own could care."""
        first, scalers = self.evidence.early[0], self.recorder.scalers
        is_stock = (
            type(self.model).train_step is keras.Model.train_step
            and all(type(each) is keras.optimizers.LossScaleOptimizer for each in scalers)
            and all(each.loss_factor <= each.divisor for each in first.received_gradients)
        )
        if (scalers or self.recorder.scaled) and not is_stock:
            now = state.read(self.saved)
            state.assign(self.saved)
            experiments.try_another_scale(
                self.recorder, first, lambda: self._probe(0, self.first_batch)
            )
            state.assign(self.saved, now)

    def _evaluate(self) -> None:
        if not self._is_over() and not self._is_settled():
            for batch in itertools.islice(self.validation, _EVALUATIONS):
                probe = self._probe(self.log.steps, batch, self.model.test_step)
                self.evidence.evaluations.append(probe)

    def _is_over(self) -> bool:
        last = self.evidence.probes[-1]
        return last.ruined or not last.wide_finite

    def _run(self, batch: Any, step: Callable[[Any], Any] | None = None) -> Any:
        """The model's step. Like `fit`, first cast the data if Keras's default float is narrow."""
        self.model.reset_metrics()
        if self.recorder.probe:
            self.recorder.probe.writes.clear()
        if (floatx := keras.config.floatx()) in gaps.NARROW:
            with self.recorder.sites.at(Site(self.recorder.layers.place(self.model), "forward")):
                batch = tf.nest.map_structure(
                    lambda t: tf.cast(t, floatx) if tf.is_tensor(t) and t.dtype.is_floating else t,
                    batch,
                )
        return (step or self.model.train_step)(batch)

    def _probe(self, number: int, batch: Any, step: Callable[[Any], Any] | None = None) -> Probe:
        def run() -> Probe:
            return self.recorder.probe_call(number, lambda: self._run(batch, step))[0]

        try:
            return run()
        except Exception as error:
            failed = Probe(number, training=step is None)
            raise _Refused(refusals.explain(self.recorder, error, failed, run)) from None

    def _step(self, probes: list[Probe], batch: Any) -> Probe:
        self.before_last = state.read(self.saved)
        probe = self._probe(self.log.steps, batch)
        probes.append(probe)
        applied = probe.rate is not None or any(w.variable in probe.gradients for w in probe.writes)
        self.log.note(
            probe.loss, probe.scale, skipped=probe.skipped, applied=applied, rate=probe.rate
        )
        return probe

    def _plain_step(self) -> Callable[[Any], Any]:
        """A step as `fit` runs it. It also returns the state before, to go back to."""
        optimizers, scalers = self.recorder.optimizers, self.recorder.scalers

        def step(batch: Any) -> Any:
            before, counts = state.read(self.saved), state.applied_counts(scalers)
            scale = tf.reduce_min([tf.identity(scale_of(each)) for each in scalers] or [1.0])
            rate = state.highest_rate(optimizers)
            self.recorder.sites.reset()
            logs = self._run(batch)
            loss = reported_loss(logs)
            loss = 0.0 if loss is None else tf.reduce_mean(tf.cast(loss, "float32"))
            broken = state.count_broken([loss, *state.read(self.saved)])
            skipped = tf.reduce_any(state.applied_counts(scalers) == counts)
            return before, tf.stack([loss, broken, scale, rate, tf.cast(skipped, "float32")])

        if self.model.run_eagerly:
            return step
        self._traced = self._traced or tf.function(step, autograph=False, reduce_retracing=True)
        return self._traced

    def _train_unwatched(
        self, until: int, at_most: int | None = None, probes: list[Probe] | None = None
    ) -> None:
        """Train unwatched up to step `until`, and beyond it while steps are being skipped.

        A step that breaks is run again closely, and so is the last of a run of skipped ones.
        """
        evidence, log = self.evidence, self.log
        probes = evidence.late if probes is None else probes
        if at_most is None:
            at_most = until + (0 if self.steps else _PATIENCE)
        usual, last = float(state.count_broken(state.read(self.saved))), evidence.probes[-1]
        while log.steps < (at_most if log.skipping else min(until, at_most)):
            batch = next(self.data)
            before, numbers = self._unwatched(batch)
            loss, broken, scale, rate, skipped = map(float, numbers.numpy())
            if broken > usual:
                state.assign(self.saved, before)
                self._step(probes, batch)
                return
            known_scale = scale if self.recorder.scalers else last.scale
            known_loss, applies = None if last.loss is None else loss, log.applied + log.skipped > 0
            log.note(known_loss, known_scale, skipped=skipped > 0, applied=applies, rate=rate)
            if scale < thresholds.COLLAPSED_SCALE or log.stuck >= thresholds.STUCK_SKIPS:
                return

    def _unwatched(self, batch: Any) -> Any:
        try:
            return self._plain_step()(batch)
        except Exception as error:
            sites = self.recorder.sites
            site = sites.raised_at or sites.site
            self._probe(self.log.steps, batch)  # If this raises as well, it tells more.
            sites.raised_at = site
            raise _Refused(refusals.explain(self.recorder, error, Probe(self.log.steps))) from None

    def _float32_divergence(self, growth: float) -> str:
        """How the same training diverges in float32, or "" if it does not."""
        start, last = self.evidence.probes[0].wide_loss, self.evidence.probes[-1]
        if start is None or self.evidence.broken_weight:
            return ""
        ceiling = start + growth * max(abs(start), 0.1)
        if last.wide_finite and (last.wide_loss or 0) < ceiling:
            return ""
        # The loss has exploded, or this batch is an outlier. Let float32 train on its own: from
        # the start if that is near, or else from the last step.
        self.recorder.drawing, self.recorder.shadows.lead = False, True
        state.assign(self.saved, None if self.log.steps <= _FEWEST_STEPS else self.before_last)
        tried = [*itertools.islice(self.data, _FLOAT32_STEPS - 1), self.first_batch]
        for index, batch in enumerate(tried):
            probe = self._probe(index, batch)
            if not probe.wide_finite:
                return "Trained in float32, its loss or gradients become inf or NaN too."
        if not math.isfinite(ceiling) or (probe.wide_loss or 0) < ceiling:
            return ""
        return f"Trained in float32, its loss grows too, from {start:.3g} to {probe.wide_loss:.3g}."
