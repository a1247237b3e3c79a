"""The parts of the `master-weights` model, and the training run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import halfmeasures.diagnosis
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.lessons.model import Context
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.keras_runs import train_classifier
from halfmeasures.training.outputs import Trained

BATCH_SIZE, STEPS, LEARNING_RATE, EPSILON, MOMENTUM = 32, 100, 0.003, 1e-8, 0.9


def norms(model: Any) -> list[Any]:
    kind = tensorflow.load_keras().layers.BatchNormalization
    return [layer for layer in tf_tensors.leaf_layers(model) if isinstance(layer, kind)]


def convolutions(model: Any) -> list[Any]:
    layers = tf_tensors.leaf_layers(model)
    return [layer for layer in layers if any(len(each.shape) == 4 for each in layer.weights)]


def loss_for(model: Any, x: Any) -> Any:
    """Cross-entropy, from logits unless the model ends in a softmax."""
    output = np.asarray(model(x)).astype(np.float64)
    gives_probabilities = output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=0.02)
    losses = tensorflow.load_keras().losses
    return losses.SparseCategoricalCrossentropy(from_logits=not gives_probabilities)


def adam() -> Any:
    return tensorflow.load_keras().optimizers.Adam(LEARNING_RATE, epsilon=EPSILON)


def _compiled(model: Any) -> Any:
    loss = loss_for(model, data.digits().x_train[:8])
    for norm in norms(model):
        # With Keras's default of 0.99, the moving statistics would lag behind so short a run.
        norm.momentum = min(norm.momentum, MOMENTUM)
    model.compile(adam(), loss, jit_compile=False)
    return model


def _train(model: Any, inputs: dict[str, Any], context: Context) -> Trained:
    digits = data.digits()
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, context.seed)
    run = train_classifier(_compiled(model), batches, data.images(inputs["pixels"]))
    named = {layer.name for layer in convolutions(model) + norms(model)}
    return run | {"tensors": {name: seen for name, seen in run["tensors"].items() if name in named}}


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    return _train(answers["master-weights"](), inputs, context)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    keras = tensorflow.load_keras()
    layers = keras.layers
    hidden = [layers.Conv2D(8, 5, strides=2, use_bias=False), layers.BatchNormalization()]
    head = [layers.ReLU(), layers.Flatten(), layers.Dense(10)]
    return _train(keras.Sequential([keras.Input((28, 28, 1)), *hidden, *head]), inputs, context)


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    digits, model = data.digits(), _compiled(answers["master-weights"]())
    return halfmeasures.diagnosis.diagnose(model, digits.x_train, digits.y_train).picture()
