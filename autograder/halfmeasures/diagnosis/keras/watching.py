"""`watch` for Keras: follow `fit`, `evaluate`, or a loop of the user's own.

A call of a tf.function is one step. For a probe it runs eagerly, and one that goes wrong is
run again from the variables' earlier values. An eager loop is followed by `eager_loops`.
"""

import math
import warnings
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal
from unittest.mock import patch

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.polymorphic_function import Function

from halfmeasures.diagnosis.checks import conclusion, thresholds
from halfmeasures.diagnosis.keras import experiments, refusals, state
from halfmeasures.diagnosis.keras.eager_loops import EagerLoop
from halfmeasures.diagnosis.keras.recorder import (
    Recorder,
    eager_floats,
    functions_run_eagerly,
    reported_loss,
    scale_of,
)
from halfmeasures.diagnosis.keras.session import require_eager_tensorflow
from halfmeasures.diagnosis.keras.sites import wrap
from halfmeasures.diagnosis.measure.evidence import Probe
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.schedule import Schedule

Purpose = Literal["training", "evaluation", "other"]
Call = Callable[[], Any]


class KerasWatcher:
    def __init__(self, model: Any) -> None:
        require_eager_tensorflow(model, "watch")
        self.recorder = Recorder(model)
        self.evidence, self.log = self.recorder.evidence, self.recorder.evidence.log
        self.schedule = Schedule(self.evidence)
        self.eager = EagerLoop(self.recorder, self.schedule)
        self._patches = ExitStack()
        self._purposes: weakref.WeakKeyDictionary[Any, Purpose] = weakref.WeakKeyDictionary()
        self._snapshot: _Snapshot | None = None
        self._refusal: tuple[BaseException, conclusion.Conclusion | None] | None = None
        self._notes: dict[str, None] = {}
        self._in_function = False

    def start(self) -> None:
        self.evidence.broken_weight = self.recorder.layers.broken_weight()
        enter = self._patches.enter_context
        enter(self.recorder.following())
        enter(self.eager.following())
        enter(wrap(Function, "__call__", self._function))
        for kind in ("train", "test"):
            enter(wrap(keras.Model, f"make_{kind}_function", self._one_batch_at_a_time(kind)))

    def finish(self, error: BaseException | None) -> Report:
        self._patches.close()
        judged = None
        if self._refusal and self._refusal[0] is error:
            judged = self._refusal[1]
        elif isinstance(error, Exception):
            judged = refusals.recognise(self.recorder, error, Probe(self.log.steps))
        judged = judged or conclusion.judge_a_watched_run(self.evidence, error)
        return conclusion.report(self.evidence, self.recorder.layers.rows(), judged, [*self._notes])

    def _one_batch_at_a_time(self, kind: str) -> Callable[..., None]:
        """Given a plain iterator, Keras calls its step with a batch, which can be used again."""
        name = f"{kind}_function"

        def make(call: Any, model: Any, *args: Any, **kwargs: Any) -> None:
            call(model, *args, **kwargs)
            theirs = getattr(model, name)
            if hasattr(theirs, "is_watched"):
                return

            def ours(iterator: Any) -> Any:
                first = next(iterator)  # StopIteration is how Keras learns that an epoch is over.
                return theirs(_chain(first, iterator))

            def put_back() -> None:
                if getattr(model, name) is ours:
                    setattr(model, name, theirs)

            vars(ours)["is_watched"] = True
            setattr(model, name, ours)
            self._patches.callback(put_back)

        return make

    def _function(self, call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def run() -> Any:
            return call(function, *args, **kwargs)

        if self._in_function or not tf.executing_eagerly():
            return run()
        if self.eager.is_mid_step:  # The function is only a part of the step.
            with functions_run_eagerly() if self.recorder.probe else ExitStack():
                return run()
        self.eager.end_step()
        takes_iterator = any(isinstance(a, tf.data.Iterator) for a in (*args, *kwargs.values()))
        with patch.object(self, "_in_function", True), self.eager.paused():
            purpose = self._purposes.get(function)
            if purpose == "other":
                return run()
            if purpose == "evaluation":
                return self._evaluate(function, run, repeatable=not takes_iterator)
            if purpose is None or self.schedule.wants_step:
                return self._run_probed(function, run, repeatable=not takes_iterator)
            return self._train(run, repeatable=not takes_iterator)

    def _probe(self, run: Call) -> tuple[Probe, Any]:
        self.recorder.shadows.suspects = self.schedule.suspects_to_try
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return self.recorder.probe_call(self.log.steps, run)

    def _run_probed(self, function: Any, run: Call, *, repeatable: bool) -> Any:
        """Run the function eagerly, beside its shadow."""
        recorder, written = self.recorder, state.Saved()
        recorder.shadows.originals, calls = written, recorder.sites.calls
        self._snapshot = None
        try:
            probe, result = self._probe(run)
        except Exception as error:
            state.assign(written)
            self._purposes.setdefault(function, "other")
            return self._run_as_written(run, error)
        if not probe.training and recorder.sites.calls == calls:
            self._purposes.setdefault(function, "other")
            return result
        if probe.training and repeatable and not self.schedule.settled:
            self._experiment(probe, run, written)
        self._purposes.setdefault(function, "training" if probe.training else "evaluation")
        self.schedule.file(probe)
        if probe.rate is not None:
            self.log.note(probe.loss, probe.scale, skipped=probe.skipped, rate=probe.rate)
            self.schedule.after_step(probe.loss)
        return result

    def _run_as_written(self, run: Call, eager_error: Exception) -> Any:
        """After a probe that raised: the loop gets the function's own result, or its own error."""
        why = refusals.recognise(self.recorder, eager_error, Probe(self.log.steps))
        try:
            result = run()
        except Exception as error:
            self._refusal = (error, why)
            raise
        told = refusals.message(eager_error)
        self._notes[f"A tf.function could not be probed, since eagerly it raises: {told}"] = None
        return result

    def _experiment(self, probe: Probe, run: Call, written: state.Saved) -> None:
        """On the first steps, try what a single probe cannot show."""
        recorder, early = self.recorder, self.evidence.early
        if not early and (recorder.scalers or recorder.scaled):
            now = state.read(written)
            state.assign(written)
            experiments.try_another_scale(recorder, probe, lambda: self._probe(run)[0])
            state.assign(written, now)
        elif len(early) == 1 and not probe.ruined:
            experiments.measure_memory(recorder, lambda: self._probe(run)[0])

    def _train(self, run: Call, *, repeatable: bool) -> Any:
        """Run a step at full speed, and again closely if it went wrong."""
        if self._snapshot is None:
            self._snapshot = _Snapshot(self.recorder)
        snapshot = self._snapshot
        values, (_, scale, rate, counts, total) = snapshot.values, snapshot.numbers
        was_broken = snapshot.numbers[0]
        result = self._explaining(run, snapshot, repeatable=repeatable)
        snapshot.take()
        loss = reported_loss(result)
        loss = None if loss is None else float(np.mean(np.asarray(loss, np.float32)))
        has_scaler = bool(self.recorder.scalers)
        skipped = has_scaler and snapshot.numbers[3] - counts < snapshot.scalers_a_step
        if snapshot.numbers[0] > was_broken or _has_broken(result):
            trouble = "inf or NaN"
        else:
            trouble = "skips" if skipped and self.log.skipping >= thresholds.STUCK_SKIPS else ""
        if trouble and self.schedule.allows(trouble):
            if repeatable:
                self._probe_again(run, snapshot, values)
            else:
                self.schedule.probe_next()
        if skipped or snapshot.numbers[4] > total:
            known_scale = scale if has_scaler else self.log.scale
            self.log.note(loss, known_scale, skipped=skipped, rate=rate)
            self.schedule.after_step(loss)
        return result

    def _probe_again(self, run: Call, snapshot: "_Snapshot", values: list[Any]) -> None:
        state.assign(snapshot.saved, values)
        try:
            with experiments.aside(self.recorder, drawing=True):
                self.schedule.file(self._probe(run)[0])
        finally:
            state.assign(snapshot.saved, snapshot.values)

    def _explaining(self, run: Call, snapshot: "_Snapshot | None", *, repeatable: bool) -> Any:
        """Run a function as written. If it raises, see whether a probe can say why."""
        try:
            self.recorder.sites.reset()
            return run()
        except Exception as error:
            failed = Probe(self.log.steps, training=snapshot is not None)
            why = refusals.recognise(self.recorder, error, failed)
            if repeatable and not why:
                try:
                    with experiments.aside(self.recorder):
                        self._probe(run)
                except Exception as again:
                    why = refusals.recognise(self.recorder, again, failed)
            self._refusal = (error, why)
            raise

    def _evaluate(self, function: Any, run: Call, *, repeatable: bool) -> Any:
        self._snapshot = None
        if self.schedule.wants_evaluation(function):
            return self._run_probed(function, run, repeatable=repeatable)
        totals: state.Saved = {}
        if not self.schedule.settled:
            for root in self.recorder.layers.roots.values():
                totals |= {id(v): (v.handle, v.value.read_value()) for v in root.metrics_variables}
        result = self._explaining(run, None, repeatable=repeatable)
        if repeatable and _has_broken(result) and self.schedule.allows("evaluation"):
            now = state.read(totals)
            state.assign(totals)
            with experiments.aside(self.recorder, drawing=True):
                self.schedule.file(self._probe(run)[0])
            state.assign(totals, now)
        return result


def _chain(first: Any, rest: Any) -> Any:
    yield first
    yield from (batch for batch in rest)


def _has_broken(result: Any) -> bool:
    """Whether a step returned NaN or inf. Among many outputs, -inf is only a mask."""
    arrays = (np.asarray(tensor, np.float32) for tensor in eager_floats(result))
    return any(not (math.isfinite(a.item()) if a.size == 1 else np.all(a < np.inf)) for a in arrays)


class _Snapshot:
    """The variables before a step, to go back to, and the optimizers' counters.

    A loss scaler keeps inf and NaN out of the weights, so with one they need no copy.
    """

    def __init__(self, recorder: Recorder) -> None:
        optimizers, scalers = recorder.optimizers, recorder.scalers
        self.saved: state.Saved = {}
        state.save_variables(self.saved, *recorder.layers.roots.values(), *optimizers)
        inner = [getattr(each, "inner_optimizer", None) for each in optimizers]
        if all(each in scalers or each in inner for each in optimizers):
            guarded: state.Saved = {}
            state.save_variables(guarded, inner)
            for key, (_, value) in guarded.items():
                if value.dtype == tf.float32:
                    del self.saved[key]
        self.scalers_a_step = min(len(scalers), 1)

        def read() -> Any:
            values = state.read(self.saved)
            rules = [each for each in optimizers if each not in scalers]
            numbers = [
                state.count_broken(values),
                tf.reduce_min([tf.identity(scale_of(each)) for each in scalers] or [1.0]),
                state.highest_rate(optimizers),
                tf.reduce_sum(state.applied_counts(scalers)),
                tf.reduce_sum(state.applied_counts([*scalers, *rules])),
            ]
            return values, tf.stack([tf.cast(each, "float64") for each in numbers])

        self._read = tf.function(read, autograph=False).get_concrete_function()
        self.take()

    def take(self) -> None:
        self.values, numbers = self._read()
        self.numbers: list[float] = numbers.numpy().tolist()
