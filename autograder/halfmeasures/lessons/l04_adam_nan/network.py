"""The check of `master-weights`, and the training run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import halfmeasures.diagnosis
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import watch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.convergence import Run
from halfmeasures.training.keras_runs import train_classifier, weights_are_finite

BATCH_SIZE, STEPS, LEARNING_RATE, EPSILON, MOMENTUM = 32, 100, 0.003, 1e-8, 0.9


def check(build_model: Any, context: Context) -> str:
    digits = data.digits()
    chosen = context.rng().choice(len(digits.x_train), 6, replace=False)
    x, y = digits.x_train[chosen], digits.y_train[chosen]
    for policy in ("float32", "mixed_bfloat16", "mixed_float16"):
        situation = f"Called while the global policy is {policy},"
        with tensorflow.policy(policy), attempt(situation):
            model = build_model()
            _require_layers(model, x, situation)
            _require_wide_weights(model, situation)
    with attempt(f"Taking a step with Adam at epsilon {EPSILON:g},"):
        _require_it_trains(model, x, y)
    return "It computes in float16, its weights are float32, and epsilon 1e-8 is safe again."


def _norms(model: Any) -> list[Any]:
    kind = tensorflow.load_keras().layers.BatchNormalization
    return [layer for layer in watch.leaf_layers(model) if isinstance(layer, kind)]


def _convolutions(model: Any) -> list[Any]:
    layers = watch.leaf_layers(model)
    return [layer for layer in layers if any(len(each.shape) == 4 for each in layer.weights)]


def _require_layers(model: Any, x: Any, situation: str) -> None:
    if not isinstance(model, tensorflow.load_keras().Model):
        raise NotYet("not-a-model", f"It returned {type(model).__name__}, not a Keras model.")
    model(x)
    with watch.layer_outputs(model) as seen:
        output = model(x)
    if tuple(output.shape) != (len(x), 10):
        raise NotYet("wrong-shape", f"For {len(x)} images its output has shape {output.shape}.")
    for name, layers in (("convolution", _convolutions(model)), ("batch norm", _norms(model))):
        dtypes = {made.dtype for layer, made in seen if layer in layers}
        if not dtypes:
            raise NotYet("missing-layer", f"The model has no {name}. Keep the starter's layers.")
        if wide := dtypes - {"float16"}:
            raise NotYet(
                "not-float16-inside",
                f"{situation} it builds a model whose {name} puts out {min(wide)}.",
                "The activations are the large tensors, and they should stay float16.",
            )


def _require_wide_weights(model: Any, situation: str) -> None:
    floats = [weight for weight in model.weights if "float" in weight.dtype]
    if narrow := [weight for weight in floats if weight.dtype != "float32"]:
        raise NotYet(
            "narrow-weights",
            f"{situation} it stores {narrow[0].path} in {narrow[0].dtype}.",
            "Adam's moments take the dtype of their weight, and there both epsilon and the "
            "squares of small gradients round away.",
        )


def _loss_for(model: Any, x: Any) -> Any:
    """Cross-entropy, from logits unless the model ends in a softmax."""
    output = as_float64(model(x))
    gives_probabilities = output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=0.02)
    losses = tensorflow.load_keras().losses
    return losses.SparseCategoricalCrossentropy(from_logits=not gives_probabilities)


def _adam() -> Any:
    return tensorflow.load_keras().optimizers.Adam(LEARNING_RATE, epsilon=EPSILON)


def _require_it_trains(model: Any, x: Any, y: Any) -> None:
    tf, loss_function = tensorflow.load(), _loss_for(model, x)
    if frozen := [layer for layer in watch.leaf_layers(model) if _is_frozen(layer)]:
        raise NotYet("does-not-train", f"{frozen[0].name} is frozen, and every layer should train.")
    with tf.GradientTape() as tape:
        loss = loss_function(y, model(x, training=True))
    gradients = tape.gradient(loss, model.trainable_weights)
    for weight, gradient in zip(model.trainable_weights, gradients, strict=True):
        if gradient is None or (len(weight.shape) == 4 and not np.any(gradient)):
            raise NotYet("does-not-train", f"No gradient reaches {weight.path}.")
    _adam().apply(gradients, model.trainable_weights)
    if not weights_are_finite(model):
        raise NotYet("nan", "After one step of Adam at epsilon 1e-8, a weight is inf or NaN.")


def _is_frozen(layer: Any) -> bool:
    return bool(layer.weights) and not layer.trainable


def _compiled(model: Any) -> Any:
    loss = _loss_for(model, data.digits().x_train[:8])
    for norm in _norms(model):
        # With Keras's default of 0.99, the moving statistics would lag behind so short a run.
        norm.momentum = min(norm.momentum, MOMENTUM)
    model.compile(_adam(), loss, jit_compile=False)
    return model


def _train(model: Any, context: Context) -> Run:
    digits = data.digits()
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, context.seed)
    run = train_classifier(_compiled(model), batches, (digits.x_test, digits.y_test))
    named = {layer.name for layer in _convolutions(model) + _norms(model)}
    return replace(run, tensors={name: run.tensors[name] for name in run.tensors if name in named})


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    return _train(answers["master-weights"](), context)


def train_twin(context: Context) -> Run:
    keras = tensorflow.load_keras()
    layers = keras.layers
    hidden = [layers.Conv2D(8, 5, strides=2, use_bias=False), layers.BatchNormalization()]
    head = [layers.ReLU(), layers.Flatten(), layers.Dense(10)]
    return _train(keras.Sequential([keras.Input((28, 28, 1)), *hidden, *head]), context)


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    digits, model = data.digits(), _compiled(answers["master-weights"]())
    return halfmeasures.diagnosis.diagnose(model, digits.x_train, digits.y_train).picture()
