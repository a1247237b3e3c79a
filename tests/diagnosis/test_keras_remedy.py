"""`diagnose`'s remedy cures a Keras model in `fit`, and is undone afterwards."""

import keras
import numpy as np
import pytest

import halfmeasures
from diagnosis.failures import FAILURES
from diagnosis.healthy import HEALTHY
from diagnosis.kit import start
from halfmeasures.errors import HalfMeasuresError
from sweeps import sweep_all_but

CURED = {
    "softmax_by_hand": "Compute suspect in float32.",
    "small_steps_on_large_weights": "Store the weights in float32.",
    "constant_in_a_tf_function": "Compute suspect in float32.",
    "log_of_a_probability": "Compute loss in float32.",
    "beta_2_rounds_to_one": "Store the weights in float32.",
    "scaled_twice": "Use bfloat16, and drop the loss scaler.",
    "static_scale_too_small": "Scale the loss.",
}


def state(model):
    policies = [layer.dtype_policy.name for layer in model.layers]
    return policies, [weight.dtype for weight in model.weights], model.optimizer


def last_loss(model, x, y):
    return model.fit(x, y, epochs=25, shuffle=False, verbose=0).history["loss"][-1]


@pytest.mark.parametrize("name", sweep_all_but(["softmax_by_hand"], CURED))
def test_the_remedy_cures_fit_and_is_undone(name):
    model, x, y = FAILURES[name].build()
    before, weights = state(model), model.get_weights()
    report = halfmeasures.diagnose(model, x, y)
    assert "report.remedy" in str(report) and not report.trials
    assert report.remedy.summary == CURED[name] and CURED[name] in str(report)
    assert state(model) == before and all(map(np.array_equal, weights, model.get_weights()))
    losses = []
    exec(report.remedy.code, {"model": model, "run": lambda: losses.append(last_loss(model, x, y))})
    assert losses[0] <= 2 * last_loss(*FAILURES[name].build(fixed=True)) + 0.01
    assert state(model)[::2] == before[::2] and set(before[1]) <= set(state(model)[1])


class Divides(keras.layers.Layer):
    def build(self, _):
        self.variance = keras.ops.cast(900.0**2, self.compute_dtype)

    def call(self, x):
        return x / keras.ops.cast(keras.ops.sqrt(self.variance), x.dtype)


def scaled_by(kind):
    start("mixed_float16")
    x = np.random.default_rng(0).normal(0, 900, (256, 4))
    given = {"mean": 0, "variance": 900**2} if kind == "given" else {}
    scale = (Divides if kind == "own" else keras.layers.Normalization)(name="scale", **given)
    if kind == "adapted":
        scale.adapt(x)
    model = keras.Sequential([keras.Input((4,)), scale, keras.layers.Dense(1, dtype="float32")])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    return model, x, x[:, :1] / 900


@pytest.mark.parametrize("kind", sweep_all_but(["given"], ["given", "adapted"]))
def test_a_variance_that_overflowed_when_the_layer_was_built_is_cured(kind):
    model, x, y = scaled_by(kind)
    with halfmeasures.diagnose(model, x, y).remedy.applied():
        assert last_loss(model, x, y) < 0.01
    assert last_loss(model, x, y) > 0.5


@pytest.mark.sweep
def test_a_constant_that_no_trial_can_restore_is_not_called_harmless():
    report = halfmeasures.diagnose(*scaled_by("own"))
    assert (report.remedy, report.status) == (None, "precision-fault")
    assert "scale holds a constant" in report.remark and "% off" not in report.remark


def test_a_sound_model_has_no_remedy():
    start("mixed_float16")
    report = halfmeasures.diagnose(*next(iter(HEALTHY.values()))(), steps=4)
    assert (report.remedy, report.trials) == (None, 0)


def test_a_layer_that_the_model_lacks_is_named():
    model, *_ = FAILURES["softmax_by_hand"].build()
    with pytest.raises(HalfMeasuresError, match="no layer called 'nowhere'"):
        halfmeasures.precision(model, float32=["nowhere"]).__enter__()
