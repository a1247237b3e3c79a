"""What `diagnose` says when it has no grounds to reassure, and all that `fit` runs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

from diagnosis.kit import Apply, LossIn, compiled, dense, line, noise, out, start, stepping, whole
from halfmeasures import diagnose
from sweeps import sweep


def causes(report):
    return [(finding.cause, finding.where) for finding in report.findings]


def test_weights_that_are_nan_already_are_inconclusive():
    start("mixed_float16")
    model = compiled([keras.Input((6,)), dense(), out()])
    model.weights[0].assign(model.weights[0] * np.nan)
    report = diagnose(model, *line())
    assert (report.status, report.findings) == ("inconclusive", [])
    assert "hidden's kernel held inf or NaN already" in report.remark


def test_a_float32_model_is_inconclusive():
    start("float32")
    report = diagnose(compiled([dense(), out()]), *line(), steps=4)
    assert report.status == "inconclusive"
    assert "Nothing ran in 16 bits" in report.remark


def test_a_step_that_applies_nothing_is_inconclusive():
    start("mixed_bfloat16")
    kind = stepping(lambda optimizer, loss: loss, lambda *_: None)
    report = diagnose(compiled([dense(), out()], kind=kind), *line(), steps=4)
    assert report.status == "inconclusive"
    assert "No update was seen" in report.remark


def test_skipped_steps_are_counted_and_are_not_health():
    start("mixed_float16")
    scaler = optimizers.LossScaleOptimizer(optimizers.Adam(), initial_scale=2.0**30)
    report = diagnose(compiled([dense(), out()], scaler), *line(), steps=3)
    assert (report.status, report.skipped_steps) == ("inconclusive", 3)


def test_a_scale_that_cannot_fall_is_stuck():
    class Pinned(optimizers.LossScaleOptimizer):
        def apply(self, grads, trainable_variables=None):
            super().apply(grads, trainable_variables)
            self.dynamic_scale.assign(2.0**24)

    start("mixed_float16")
    report = diagnose(compiled([dense(), out()], Pinned(optimizers.Adam())), *line())
    assert causes(report) == [("loss-scale-misuse", "optimizer")]
    assert "is stuck" in report.remark


def test_float64_beside_float32_is_no_precision_fault():
    start("float32")
    model = compiled([dense(), Apply(lambda h: h * tf.constant(2.0, "float64")), out()])
    report = diagnose(model, *line())
    assert (report.status, report.findings) == ("fails-in-float32", [])
    assert "neither is 16-bit" in report.remark


def test_a_wrong_metric_is_a_finding_though_the_weights_learn():
    def energy(truth, guess):
        return tf.reduce_sum(tf.fill([300, 300], tf.cast(1 + 0 * guess[0, 0], "float16")))

    start("mixed_float16")
    report = diagnose(compiled([dense(), out()], metrics=[energy]), *line())
    assert causes(report) == [("forward-overflow", "loss")]
    assert "reported energy is inf" in report.findings[0].evidence


@pytest.mark.parametrize("divisor", [1, 900])
def test_a_statistic_that_was_stored_as_inf_is_named(divisor):
    start("mixed_float16")
    scale = layers.Normalization(mean=0, variance=900**2, name="scale")
    x = noise(128, 4) * 900
    report = diagnose(compiled([keras.Input((4,)), scale, out()]), x / divisor, x[:, :1] / 900)
    assert causes(report) == [("forward-overflow", "scale")]
    assert "stored variance" in report.findings[0].evidence


def test_the_output_whose_loss_breaks_is_named():
    start("mixed_float16")
    inputs = keras.Input((6,))
    heads = [layers.Dense(1, name=name)(inputs) for name in ("near", "far")]
    squares = LossIn(lambda truth, guess: tf.square(truth - guess), "float16")
    model = compiled(keras.Model(inputs, heads), loss=["mse", squares])
    x, y = line()
    report = diagnose(model, x, [y, y + 400])
    assert causes(report) == [("forward-overflow", "loss")]
    assert "output far" in report.findings[0].evidence


def test_one_cause_in_many_layers_is_one_finding():
    start("bfloat16")
    parts = [*(dense(name=f"hidden{n}") for n in range(8)), out(dtype=None)]
    report = diagnose(compiled(parts, optimizers.SGD(1e-5)), *line())
    assert [finding.cause for finding in report.findings] == ["lost-update"]
    assert "and 5 more" in report.findings[0].evidence


@pytest.mark.parametrize("policy", ["mixed_float16", sweep("mixed_bfloat16")])
def test_a_grouped_convolution_runs(policy):
    start(policy)
    x = noise(64, 6, 6, 8)
    parts = [layers.Conv2D(8, 1), layers.Conv2D(8, 3, groups=4), layers.Flatten(), out()]
    assert diagnose(compiled(parts), x, x[:, 0, 0, :1], steps=10).status == "healthy"


def test_a_generator_that_ends_early():
    start("mixed_float16")
    x, y = line()
    batches = ((x[n::3], y[n::3]) for n in range(3))
    report = diagnose(compiled([dense(), out()]), batches, steps=12)
    assert (report.status, report.steps) == ("healthy", 12)


def test_class_weights_reach_the_loss():
    start("mixed_float16")
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, dtype="float16")
    model, data = compiled([dense(), out(2)], loss=loss), (noise(96, 6), whole(0, 2, 96))
    assert diagnose(model, *data, steps=9, class_weight={0: 1, 1: 2}).status == "healthy"
    assert causes(diagnose(model, *data, class_weight={1: 1e5})) == [("forward-overflow", "loss")]


def test_a_fault_in_the_validation_data_alone():
    start("mixed_float16")
    x, y = line()
    model = compiled([Apply(tf.square), dense(activation=None), out()])
    report = diagnose(model, x, y, steps=9, validation_data=(x * 300, y))
    assert causes(report) == [("forward-overflow", "suspect")]
    assert report.findings[0].evidence.startswith("In evaluation")


@pytest.mark.sweep
def test_a_deep_network_with_batch_norm_is_chaotic_and_not_at_fault():
    start("mixed_bfloat16")
    model = keras.applications.MobileNet((32, 32, 3), alpha=0.25, weights=None, classes=4)
    model = compiled(model, optimizers.Adam(), "sparse_categorical_crossentropy")
    report = diagnose(model, noise(64, 32, 32, 3), whole(0, 4, 64), batch_size=16)
    assert report.status == "healthy", report
