"""Some steps of a Keras model's training, as the search needs them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import halfmeasures
from halfmeasures.diagnosis.experiment.trial import Change, Changes, Outcome, PlaceSurvey
from halfmeasures.diagnosis.keras import state
from halfmeasures.diagnosis.keras.precision import parts_of, precision
from halfmeasures.diagnosis.keras.recorder import reported_loss
from halfmeasures.diagnosis.measure.gaps import NARROW
from halfmeasures.diagnosis.remedy import TRAINABLE, Remedy, as_sentence, in_words
from halfmeasures.diagnosis.report import Report

_IN_YOUR_OWN_CODE = {
    "float32": 'Or build those layers with dtype="float32".',
    "float32_weights": 'Or build the model under a "mixed_" policy.',
    "dtype": "Or name that dtype in the model's policy.",
    "loss_scaler": "Or compile it with keras.optimizers.LossScaleOptimizer(optimizer).",
}


class KerasSubject:
    """`found` is what `diagnose` said of the same model and data."""

    draws_differ = False

    def __init__(
        self, model: Any, batches: list[Any], validation: list[Any], found: Report
    ) -> None:
        self._model, self._batches, self._validation = model, batches, validation
        self._found, self._order = found, list[Change]()

    def trial(self, changes: Changes, *, survey: bool = False) -> Outcome:
        return self._run(
            lambda: precision(self._model, **self._arguments(changes)), Change("nudge") in changes
        )

    def prove(self, remedy: Remedy) -> Outcome:
        return self._run(remedy.applied)

    def reference(self) -> None:
        return None

    def watched(self) -> Report:
        return self._found

    def _run(
        self, block: Callable[[], AbstractContextManager[object]], nudges: bool = False
    ) -> Outcome:
        model = self._model
        outcome = Outcome(trains=True, uses_a_scaler=hasattr(model.optimizer, "inner_optimizer"))
        with state.preserved(model, {}), block():
            for weight in model.trainable_weights if nudges else ():
                weight.assign(
                    weight * (1 + 2**-9 * np.random.default_rng(0).normal(size=weight.shape))
                )
            parts = list(parts_of(model))  # A layer that is made in the first step cannot be named.
            try:
                self._train(outcome)
            except Exception as error:
                outcome.error = error
            _survey(model, parts, outcome)
        self._order = self._order or list(outcome.places)
        return outcome

    def _train(self, outcome: Outcome) -> None:
        def losses(step: Callable[[Any], Any], batches: list[Any]) -> list[float]:
            def run(batch: Any) -> Any:
                self._model.reset_metrics()
                return reported_loss(step(keras.tree.map_structure(_as_floatx, batch)))

            traced = tf.function(run, reduce_retracing=True)
            found = [float((run if self._model.run_eagerly else traced)(b)) for b in batches]
            with suppress(Exception):  # A step that runs only eagerly has no graph to count in.
                if step == self._model.train_step:
                    graph = traced.get_concrete_function(batches[0]).graph
                    outcome.low_precision_share = _low_precision_share(graph)
            return found

        trained = losses(self._model.train_step, self._batches)
        outcome.returned = np.array(trained), losses(self._model.test_step, self._validation)
        outcome.updates = len(trained)

    def _arguments(self, changes: Changes) -> dict[str, Any]:
        kinds = {change.kind: change.name for change in changes}
        found = {
            "float32": [c.name for c in self._order if c.kind == "module" and c in changes],
            "float32_weights": "weight" in kinds,
            "dtype": kinds.get("dtype"),
            "loss_scaler": "loss-scaler" in kinds,
        }
        given = {name: value for name, value in found.items() if value}
        has_no_scaler = "no-scaler" in kinds or kinds.get("dtype") == "float32"
        return given | ({"loss_scaler": False} if has_no_scaler else {})

    def describe(self, changes: Changes) -> str:
        return in_words(self._arguments(changes), 1)

    def wordings(self, changes: Changes) -> list[Remedy]:
        given = self._arguments(changes)
        block = (
            f"halfmeasures.precision(model, {', '.join(f'{k}={v!r}' for k, v in given.items())})"
        )
        comments = "".join(f"# {said}\n" for k, said in _IN_YOUR_OWN_CODE.items() if given.get(k))
        return [
            Remedy(
                as_sentence(in_words(given, 3)),
                given.get("float32", []),
                f"import halfmeasures\n\n{comments}with {block}:\n    run()\n",
                lambda: eval(block, {"halfmeasures": halfmeasures, "model": self._model}),
                changes_format="dtype" in given,
            )
        ]


def _as_floatx(part: Any) -> Any:
    is_float = tf.is_tensor(part) and part.dtype.is_floating and keras.config.floatx() in NARROW
    return tf.cast(part, keras.config.floatx()) if is_float else part


def _survey(model: Any, parts: list[tuple[str, Any]], outcome: Outcome) -> None:
    """A layer's share of the weights stands for its share of the work."""
    sizes = [
        sum(math.prod(w.shape) for w in vars(part).get("_trainable_variables", ()))
        for _, part in parts
    ]
    for (name, part), size in reversed(list(zip(parts, sizes, strict=True))):
        if any(isinstance(e, tf.Tensor) and e.dtype.name in NARROW for e in vars(part).values()):
            outcome.rounded_layer = name
        if (dtype := part._dtype_policy.compute_dtype) in NARROW:
            outcome.formats.add(dtype)
            family = type(part).__name__ if type(part).__module__.startswith("keras.") else name
            work = size / (sum(sizes) or 1) * (size > 0 and any(w.ndim > 1 for w in part.weights))
            outcome.places[Change("module", name)] = PlaceSurvey(family, work, is_narrow=True)
    if any(weight.dtype in NARROW for weight in model.weights):
        outcome.places[Change("weight", TRAINABLE)] = PlaceSurvey(TRAINABLE, is_narrow=True)


def _low_precision_share(graph: Any) -> float:
    work = {True: 0.0, False: 0.0}
    for op in graph.get_operations():
        if "MatMul" in op.type or op.type in (
            "Einsum",
            "Conv2D",
            "Conv3D",
            "DepthwiseConv2dNative",
        ):
            a, b, out = (e.shape.num_elements() or 1 for e in (*op.inputs[:2], op.outputs[0]))
            is_a_convolution = "Conv" in op.type
            size = out * b / op.inputs[1].shape[-1] if is_a_convolution else math.sqrt(a * b * out)
            work[op.outputs[0].dtype.name in NARROW] += size
    return work[True] / sum(work.values()) if any(work.values()) else 1.0
