"""Lesson 07's drives, its training run, and its float32 twin."""

from collections.abc import Mapping
from typing import Any

import halfmeasures.diagnosis
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.lessons.keyed import read_faults
from halfmeasures.lessons.l07_mystery.scripts import run_script
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.keras_runs import train_classifier
from halfmeasures.training.outputs import Trained

BATCH_SIZE, STEPS = 64, 150


def repair(answer: Any, inputs: dict[str, Any], context: Context) -> Seen:
    _, build_model = answer
    with Seen() as seen:
        model = build_model()
        seen["is a model"] = isinstance(model, tensorflow.load_keras().Model) and model.compiled
        seen["is under a remedy"] = _is_under_a_remedy(model)
        with tf_tensors.layer_outputs(model) as outputs:
            model(data.images(inputs["examples"]["pixels"]), training=True)
        hidden = _hidden_layers(model)
        seen["hidden"] = [(made.name, made.dtype) for layer, made in outputs if layer in hidden]
        seen["make"] = _make_of(model)
        model.set_weights(inputs["weights"])
        _note_behaviour(model, inputs["examples"], seen)
    return seen


def _is_under_a_remedy(model: Any) -> bool:
    from halfmeasures.diagnosis.keras.precision import CHANGED

    return any(each is model for each in CHANGED)


def _hidden_layers(model: Any) -> list[Any]:
    """Every Conv2D and Dense but the last: the layers that must go on computing in float16."""
    layers = tensorflow.load_keras().layers
    kinds = layers.Dense | layers.Conv2D
    return [each for each in tf_tensors.leaf_layers(model) if isinstance(each, kinds)][:-1]


def _make_of(model: Any) -> dict[str, Any]:
    inner = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    return {
        "shapes": [tuple(weight.shape) for weight in model.weights],
        "hidden layers": len(_hidden_layers(model)),
        "optimizer": f"{type(inner).__name__} at rate {float(inner.learning_rate):.3g}",
    }


def _note_behaviour(model: Any, examples: dict[str, Any], seen: Seen) -> None:
    x, constant = data.images(examples["pixels"]), tensorflow.load().constant
    seen["probabilities"] = model(x)
    seen["in training"] = [model(x, training=True) for _ in range(2)]
    seen["losses"] = [
        float(model.compute_loss(x, constant(y), model(x))) for y in examples["labels"]
    ]


def name_faults(answers: Mapping[str, Any], inputs: object, context: Context) -> Seen:
    return read_faults(answers["name-faults"])


def train(model: Any, inputs: dict[str, Any], seed: int) -> Trained:
    digits = data.digits()
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, seed)
    run = train_classifier(model, batches, data.images(inputs["pixels"]))
    hidden = {layer.name for layer in _hidden_layers(model)}
    return run | {"tensors": {name: s for name, s in run["tensors"].items() if name in hidden}}


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    _, build_model = answers["repair"]
    return train(build_model(), inputs, context.seed)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    """The judge's script is the sound one, in float32."""
    model, seen = run_script(inputs["script"])["build_model"](), Seen()
    run = train(model, inputs, context.seed)
    seen["make"], seen["weights"] = _make_of(model), model.get_weights()
    _note_behaviour(model, inputs["examples"], seen)
    return run | {"model": seen}


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    digits, model = data.digits(), answers["repair"][1]()
    report = halfmeasures.diagnosis.diagnose(model, digits.x_train, digits.y_train, steps=30)
    return report.picture()
