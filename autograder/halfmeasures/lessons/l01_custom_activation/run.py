"""Lesson 01's training run, and its float32 twin."""

from collections.abc import Mapping
from typing import Any

import halfmeasures.diagnosis
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.model import Context
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.keras_runs import train_classifier
from halfmeasures.training.outputs import Trained

BATCH_SIZE, STEPS, LEARNING_RATE = 32, 160, 0.002


def _train(model: Any, inputs: dict[str, Any], context: Context) -> Trained:
    digits = data.digits()
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, context.seed)
    return train_classifier(model, batches, data.images(inputs["pixels"]))


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    return _train(answers["classifier"](answers["arelu"]), inputs, context)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    layers = keras.layers

    def arelu(x: Any) -> Any:
        return tf.nn.relu(x) * (1 + tf.sigmoid(2.0)) - tf.nn.relu(-x) * 0.9

    model = keras.Sequential([keras.Input((28, 28, 1))])
    for channels in (8, 16):
        model.add(layers.Conv2D(channels, 3, activation=arelu))
        model.add(layers.MaxPooling2D())
    model.add(layers.Flatten())
    model.add(layers.Dense(32, activation=arelu))
    model.add(layers.Dense(10, activation="softmax"))
    model.compile(keras.optimizers.Adam(LEARNING_RATE), "sparse_categorical_crossentropy")
    return _train(model, inputs, context)


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    digits, model = data.digits(), answers["classifier"](answers["arelu"])
    return halfmeasures.diagnosis.diagnose(model, digits.x_train, digits.y_train).picture()
