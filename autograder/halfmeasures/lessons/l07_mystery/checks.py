"""Lesson 07's checks, and its training run."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np

import halfmeasures.diagnosis
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import watch
from halfmeasures.lessons.l07_mystery import cases, parts, reference
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.convergence import Run

CAUSES = sorted({fault.cause for fault in parts.PART_OF})
TOLERANCE = 0.05  # Of the logits. Rounding to float16 costs a tenth of that; a lost layer, more.


def _own_case(key: object, context: Context) -> cases.Case:
    try:
        case = cases.draw(key)
    except HalfMeasuresError as error:
        raise NotYet("bad-key", str(error)) from None
    context.details["key"] = case.key
    if context.keys is not None and case.key not in {k.strip().casefold() for k in context.keys}:
        raise NotYet(
            "not-your-key",
            f"This script was made from the key {case.key!r}, which is not yours.",
            f"On the class roster you are {' or '.join(map(repr, context.keys))}.",
            'Run lab.mystery("your key") in a new cell, and repair the script that it writes.',
        )
    return case


def check_repair(answer: Any, context: Context) -> str:
    key, build_model = answer
    case = _own_case(key, context)
    digits, keras = data.digits(), tensorflow.load_keras()
    chosen = context.rng().choice(len(digits.x_test), 128, replace=False)
    x, y = digits.x_test[chosen], digits.y_test[chosen]
    with attempt("Building the model and calling it as in training,"):
        model = build_model()
        if not isinstance(model, keras.Model) or not model.compiled:
            raise NotYet("not-a-model", "build_model() must return a compiled Keras model.")
        with watch.layer_outputs(model) as seen:
            model(x, training=True)
    twin, _ = reference.twin(case.key, context.seed, context.device)
    _require_same_make(model, twin, case)
    hidden = reference.hidden_layers(model)
    if wide := [made for layer, made in seen if layer in hidden and made.dtype != "float16"]:
        raise NotYet(
            "not-float16-inside",
            f"{wide[0].name} computes in {wide[0].dtype}.",
            "Every Conv2D and Dense but the last must stay float16: widen only what needs it.",
        )
    model.set_weights(twin.get_weights())
    with attempt("Given its float32 twin's trained weights,"):
        _require_same_outputs(model, twin, x)
        _require_same_loss(model, twin, x, y)
    return f"The forward pass of case {case.key!r} is right. Whether it trains is the next check."


def _optimizer(model: Any) -> str:
    inner = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return f"{type(inner).__name__} at rate {float(inner.learning_rate):.3g}"


def _require_same_make(model: Any, twin: Any, case: cases.Case) -> None:
    ours, theirs = ([tuple(weight.shape) for weight in each.weights] for each in (model, twin))
    if ours != theirs or len(reference.hidden_layers(model)) != len(reference.hidden_layers(twin)):
        raise NotYet(
            "different-model",
            f"This is not the model of case {case.key!r}, whose weights have shapes {theirs}.",
            "Keep the layers and their sizes, and leave KEY as it was written.",
        )
    if _optimizer(model) != _optimizer(twin):
        raise NotYet(
            "different-optimizer",
            f"It trains with {_optimizer(model)}, and the script came with {_optimizer(twin)}.",
            "Another optimizer may hide a fault, but does not repair it.",
        )


def _logits(probabilities: Any) -> Any:
    logs = np.log(np.maximum(as_float64(probabilities), 1e-6))
    return logs - logs.mean(axis=1, keepdims=True)


def _require_same_outputs(model: Any, twin: Any, x: Any) -> None:
    ours, theirs = _logits(model(x)), _logits(twin(x))
    if not np.isfinite(ours).all():
        raise NotYet(
            "not-finite",
            "With the same weights, its float32 twin gives probabilities, and it gives NaN.",
            "Which is the first layer whose values leave float16's range, at either end?",
        )
    if (error := np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)) > TOLERANCE:
        raise NotYet(
            "different-outputs",
            f"With the same weights, its logits differ from its float32 twin's by {error:.0%}.",
            "Either a silent fault is left, or a repair changed what a layer computes.",
        )
    # A layer that acts only in training cannot be seen above.
    noisy = [not np.array_equal(m(x, training=True), m(x, training=True)) for m in (model, twin)]
    if noisy[0] != noisy[1]:
        raise NotYet("different-model", "In training it differs from its twin in adding noise.")


def _require_same_loss(model: Any, twin: Any, x: Any, y: Any) -> None:
    """A constant factor is allowed: that is loss scaling by hand."""
    constant, ratios = tensorflow.load().constant, []
    for labels in (constant(y), constant((y + 1) % 10)):
        ours, theirs = (float(m.compute_loss(x, labels, m(x))) for m in (model, twin))
        if not np.isfinite(ours):
            raise NotYet("loss-not-finite", f"Its outputs are right, but its loss is {ours}.")
        ratios.append(ours / theirs)
    if not (ratios[0] > 0 and np.isclose(ratios[0], ratios[1], rtol=0.15)):
        raise NotYet("different-loss", "Its outputs are right, but its loss is a different one.")


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    key, build_model = answers["repair"]
    _own_case(key, context)
    return reference.train(build_model(), context.seed)


def train_twin(context: Context) -> Run:
    key = context.details.get("key", cases.key_for_seed(context.seed))
    return reference.twin(key, context.seed, context.device)[1]


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    digits, model = data.digits(), answers["repair"][1]()
    report = halfmeasures.diagnosis.diagnose(model, digits.x_train, digits.y_train, steps=30)
    return report.picture()


def check_names(answers: Mapping[str, Any], context: Context) -> str:
    case, faults = _own_case(answers["repair"][0], context), answers["name-faults"]
    with attempt("Reading faults as (cause, place) pairs,", turn="not-pairs"):
        pairs = faults.items() if isinstance(faults, Mapping) else faults
        named = {(_plain(cause), _plain(place)) for cause, place in pairs}
    if unknown := sorted({cause for cause, _ in named} - set(CAUSES)):
        raise NotYet("unknown-cause", f"{unknown[0]!r} is not one of: {', '.join(CAUSES)}.")
    if len(named) != len(case.faults):
        raise NotYet("not-two", f"The script had two faults, and you named {len(named)}.")
    causes = sum(fault.cause in dict(named) for fault in case.faults)
    right = sum(any((f.cause, place) in named for place in case.places[f]) for f in case.faults)
    if causes < len(case.faults):
        raise NotYet(
            "wrong-cause",
            f"{causes} of your 2 causes {'is' if causes == 1 else 'are'} right.",
            "Name what went wrong first, and not the symptom that it led to.",
        )
    if right < len(case.faults):
        raise NotYet(
            "wrong-place",
            f"Both causes are right, and {right} of the 2 places.",
            'A place is the name of the layer where the fault starts, or "loss", or "optimizer".',
        )
    return "Both causes and both places are right."


def _plain(name: str) -> str:
    return "-".join(name.casefold().replace("_", " ").split())


def worked_repair(key: str) -> str:
    case = cases.draw(key)
    broken, sound = case.script(case.faults).splitlines(), case.script().splitlines()
    changes = (line for line in difflib.ndiff(broken, sound) if line[0] in "-+")
    return "\n".join(["# Replace each line marked - with the line marked +.", *changes])


def worked_names(key: str) -> str:
    case = cases.draw(key)
    return f"faults = {[(fault.cause, case.places[fault][0]) for fault in case.faults]}"
