"""The failures that the lessons teach are named, and the lessons' fixes pass."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

from diagnosis.kit import compiled, noise, start, stepping
from halfmeasures import diagnose
from halfmeasures.training.data import digits
from sweeps import sweep

CLASSES = "sparse_categorical_crossentropy"


def root(report):
    return (
        (report.findings[0].cause, report.findings[0].where) if report.findings else report.status
    )


def arelu(x):
    gain, leak = 1 + tf.sigmoid(2.0), tf.clip_by_value(0.9, 0.01, 0.99)
    return tf.nn.relu(x) * gain - tf.nn.relu(-x) * leak


@pytest.mark.parametrize("where", ["conv", "activation", "dense"])
def test_arelu(where):
    start("mixed_float16")
    chosen = {where: arelu}
    parts = [
        keras.Input((28, 28, 1)),
        layers.Conv2D(4, 3, 3, activation=chosen.get("conv"), name="conv"),
        layers.Activation(chosen.get("activation", "relu"), name="activation"),
        layers.Flatten(),
        layers.Dense(8, chosen.get("dense"), name="dense"),
        layers.Dense(10, "softmax", dtype="float32", name="last"),
    ]
    report = diagnose(compiled(parts, loss=CLASSES), *digits()[:2])
    assert root(report) == ("dtype-mismatch", where)
    rows = {row.name: row for row in report.trace.rows}
    assert rows[where].dtypes[2] == "raised"
    assert list(rows)[:5] == [layer.name for layer in parts[1:]]
    assert rows["last"].output_dtypes == ()
    assert rows["last"].wide["activations"].largest > 0


@pytest.mark.parametrize(
    ("policy", "epsilon", "expected"),
    [
        ("float16", 1e-8, ("optimizer-state", "optimizer")),
        sweep("float16", 1e-7, ("optimizer-state", "optimizer")),
        ("float16", 1e-5, "healthy"),
        sweep("float16", 1e-4, "healthy"),
        sweep("float16", 1e-3, "healthy"),
        sweep("mixed_float16", 1e-8, "healthy"),
    ],
)
def test_adam_epsilon(policy, epsilon, expected):
    start(policy)
    parts = [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10)]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model = compiled(parts, optimizers.Adam(epsilon=epsilon), loss)
    assert root(diagnose(model, *digits()[:2])) == expected


def test_what_a_wrong_step_leads_to_is_not_blamed():
    start("float16")
    parts = [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10, "softmax")]
    report = diagnose(compiled(parts, optimizers.Adam(), CLASSES), *digits()[:2])
    assert [finding.cause for finding in report.findings] == ["optimizer-state"]


def test_zero_input_toy():
    start("float16")
    model = compiled(
        [layers.Conv2D(1, 3, kernel_initializer="zeros")], optimizers.Adam(epsilon=1e-8)
    )
    report = diagnose(model, np.zeros((2, 5, 5, 1)), np.zeros((2, 3, 3, 1)))
    assert root(report) == ("optimizer-state", "optimizer")


@pytest.mark.parametrize(
    ("policy", "deviation", "momentum", "expected"),
    [
        ("float16", 400, 0.99, ("forward-overflow", "norm")),
        ("float16", 0, 0.999, ("lost-update", "norm")),
        sweep("float16", 1, 0.99, "healthy"),
        ("mixed_float16", 400, 0.999, "healthy"),
    ],
)
def test_batch_norm(policy, deviation, momentum, expected):
    start(policy)
    x = noise(128, 4)
    parts = [layers.BatchNormalization(momentum=momentum, name="norm"), layers.Dense(1)]
    model = compiled(parts, optimizers.SGD(0.05))
    assert root(diagnose(model, 5 + deviation * x, x[:, :1])) == expected


def test_missing_scale_loss():
    start("mixed_float16")
    kind = stepping(lambda _, loss: loss, lambda optimizer, *rest: optimizer.apply(*rest))
    parts = [layers.Flatten(), layers.Dense(10, "softmax", dtype="float32")]
    report = diagnose(compiled(parts, optimizers.SGD(0.1, 0.9), CLASSES, kind), *digits()[:2])
    assert root(report) == ("loss-scale-misuse", "optimizer")
    assert "32,768 times too small" in report.findings[0].evidence
