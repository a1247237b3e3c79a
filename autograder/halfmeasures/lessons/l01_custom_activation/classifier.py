"""The check of `classifier`, and the training run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import halfmeasures.diagnosis
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import watch
from halfmeasures.lessons.l01_custom_activation import formula
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.convergence import Run
from halfmeasures.training.keras_runs import train_classifier

BATCH_SIZE, STEPS, LEARNING_RATE = 32, 160, 0.002


def check(build_classifier: Any, context: Context) -> str:
    digits = data.digits()
    chosen = context.rng().choice(len(digits.x_train), 6, replace=False)
    x, y = digits.x_train[chosen], digits.y_train[chosen]
    for policy in ("float32", "mixed_bfloat16", "mixed_float16"):
        situation = f"Called while the global policy is {policy},"
        with tensorflow.policy(policy), attempt(situation):
            model = _require_model(build_classifier, x, situation)
    if (
        sum(
            made.name == "Softmax" and made.size == len(x) * 10
            for made in watch.traced_tensors(model, x)
        )
        > 1
    ):
        raise NotYet(
            "softmax-twice",
            "The softmax is applied twice, so no probability can rise above 0.23.",
            "The layer before the last should give plain logits.",
        )
    _require_it_trains(model, x, y)
    return "float16 inside, float32 weights and probabilities, whatever the global policy was."


def _require_model(build_classifier: Any, x: Any, situation: str) -> Any:
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    activated: list[str] = []

    def activation(inputs: Any) -> Any:
        activated.append(inputs.dtype.name if tf.is_tensor(inputs) else inputs.dtype)
        return keras.ops.tanh(inputs)

    model = build_classifier(activation)
    if not isinstance(model, keras.Model):
        raise NotYet("not-a-model", f"It returned {type(model).__name__}, not a Keras model.")
    model(x)
    activated.clear()
    with watch.layer_outputs(model) as seen:
        output = model(x)
    if tuple(output.shape) != (len(x), 10):
        raise NotYet(
            "wrong-shape", f"For {len(x)} images it gave shape {output.shape}, not (6, 10)."
        )
    if not activated:
        raise NotYet(
            "ignores-activation", "The model never calls the activation that it was given."
        )
    if not any(len(weight.shape) == 4 for weight in model.trainable_weights):
        raise NotYet("not-a-cnn", "The model has no convolution. Keep the starter's layers.")
    wide = [(m.name, m.dtype) for m in watch.hidden_activations(seen) if m.dtype != "float16"]
    wide += [("the activation", dtype) for dtype in activated if dtype != "float16"]
    if wide:
        raise NotYet(
            "not-float16-inside",
            f"{situation} it builds a model in which {wide[0][0]} computes in {wide[0][1]}.",
            "Every hidden layer should compute in float16, whatever the caller has set.",
        )
    if narrow := [weight for weight in model.trainable_weights if weight.dtype != "float32"]:
        raise NotYet(
            "narrow-weights",
            f"{narrow[0].path} is stored in {narrow[0].dtype}, where small updates round away.",
            'The policy "float16" narrows the weights too. Which one narrows only the arithmetic?',
        )
    _require_probabilities(output, situation)
    return model


def _require_probabilities(output: Any, situation: str) -> None:
    if output.dtype.name != "float32":
        raise NotYet(
            "narrow-probabilities",
            f"{situation} its output is {output.dtype.name}, and it should be float32.",
            "In float16 a probability under 3e-8 is 0, and one over 0.9998 is 1.",
        )
    values = as_float64(output)
    if values.min() < 0 or not np.allclose(values.sum(axis=1), 1, atol=0.02):
        raise NotYet("not-probabilities", "Each row of its output should be probabilities: sum 1.")
    if (values == values.astype(np.float16)).all() or np.abs(values.sum(axis=1) - 1).max() > 1e-5:
        raise NotYet(
            "widens-too-late",
            "Its output is float32, but the values in it were rounded to 16 bits first.",
            "A cast cannot bring digits back: the softmax itself must run in float32.",
        )


def _require_it_trains(model: Any, x: Any, y: Any) -> None:
    if not model.compiled or model.optimizer is None or model.loss is None:
        raise NotYet("not-compiled", "The model is not compiled with an optimizer and a loss.")
    with attempt("Computing its loss for whole-number labels,", turn="wrong-loss"):
        output = model(x)
        loss = float(model.compute_loss(x, tensorflow.load().constant(y), output))
        loss -= sum(float(penalty) for penalty in model.losses)
    expected = -np.log(as_float64(output)[np.arange(len(y)), y]).mean()
    if not np.isclose(loss, expected, rtol=0.01):
        raise NotYet(
            "wrong-loss",
            f"Its loss is {loss:.3f}, but the cross-entropy of its output is {expected:.3f}.",
            "Keep the starter's loss: the output is probabilities, and the labels whole numbers.",
        )


def _train(model: Any, context: Context) -> Run:
    digits = data.digits()
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, context.seed)
    return train_classifier(model, batches, (digits.x_test, digits.y_test))


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    return _train(answers["classifier"](answers["arelu"]), context)


def train_twin(context: Context) -> Run:
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    layers = keras.layers

    def arelu(x: Any) -> Any:
        return tf.nn.relu(x) * (1 + formula.sigmoid(formula.BETA)) - tf.nn.relu(-x) * formula.ALPHA

    model = keras.Sequential([keras.Input((28, 28, 1))])
    for channels in (8, 16):
        model.add(layers.Conv2D(channels, 3, activation=arelu))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(32, activation=arelu))
    model.add(layers.Dense(10, activation="softmax"))
    model.compile(keras.optimizers.Adam(LEARNING_RATE), "sparse_categorical_crossentropy")
    return _train(model, context)


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    digits, model = data.digits(), answers["classifier"](answers["arelu"])
    return halfmeasures.diagnosis.diagnose(model, digits.x_train, digits.y_train).picture()
