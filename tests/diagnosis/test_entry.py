"""What `diagnose` takes, what it refuses, and what it leaves behind."""

import random
import subprocess
import sys
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

from diagnosis.failures import FAILURES
from diagnosis.kit import Apply, compiled, dense, line, out, start, stepping
from halfmeasures import diagnose
from halfmeasures.errors import HalfMeasuresError
from sweeps import sweep


def causes(report):
    return [(finding.cause, finding.where) for finding in report.findings]


def test_importing_loads_no_framework():
    code = "import sys, halfmeasures.diagnosis; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "halfmeasures.diagnosis" in loaded
    assert not loaded & {"keras", "tensorflow", "mxnet"}


class Subclassed(keras.Model):
    def __init__(self, middle):
        super().__init__()
        self.parts = {"all": [dense(), layers.BatchNormalization(), layers.Dropout(0.3), middle]}
        self.last = out()

    def call(self, h):
        for part in self.parts["all"]:
            h = part(h)
        return self.last(h + keras.random.normal((12,), dtype=h.dtype) / 9)


def history(kind, trained, between):
    """All that a user could see of a seeded run in which `between(model, x, y)` is called."""
    keras.utils.clear_session()
    start("mixed_float16")
    x, y = line(64)
    middle = Apply(lambda h: h + tf.random.normal((12,), dtype=h.dtype) / 9)
    parts = [dense(), layers.BatchNormalization(), layers.Dropout(0.3), middle, out()]
    model = compiled(Subclassed(middle) if kind == "subclassed" else parts, metrics=["mae"])
    model.run_eagerly = True
    if trained:
        model.fit(x, y, verbose=0)
    step = model.train_function
    between(model, x, y)
    assert model.train_function is step
    seen = [model.built, model.optimizer.built, keras.config.dtype_policy().name]
    seen += [random.random(), np.random.random(), layers.Dense(1).name]
    seen += [each.numpy() for each in model.variables + model.metrics_variables]
    seen += [model.fit(x, y, verbose=0).history]
    return seen + [each.numpy() for each in model.variables + model.optimizer.variables]


@pytest.mark.parametrize(
    ("kind", "trained"),
    [
        sweep("sequential", True),
        sweep("subclassed", False),
        sweep("sequential", False),
        ("subclassed", True),
    ],
)
def test_training_afterwards_is_as_if_nothing_had_happened(kind, trained):
    untouched = history(kind, trained, lambda *_: None)
    np.testing.assert_equal(history(kind, trained, lambda *a: diagnose(*a, steps=9)), untouched)


@pytest.mark.parametrize("error", [KeyboardInterrupt, sweep(ZeroDivisionError)])
def test_nothing_is_left_behind_by_a_step_that_stops_midway(error):
    def stopped(model, x, y):
        calls, middle = iter(range(99)), model.layers[3]
        function, call = middle.function, keras.Layer.__call__

        def stop(h):
            if next(calls) >= 2:
                raise error
            return function(h)

        middle.function = stop
        with pytest.raises((KeyboardInterrupt, HalfMeasuresError)):
            diagnose(model, x, y)
        middle.function = function
        assert keras.Layer.__call__ is call
        assert not tf.config.functions_run_eagerly()

    untouched = history("sequential", True, lambda *_: None)
    np.testing.assert_equal(history("sequential", True, stopped), untouched)


def test_a_mismatch_leaves_the_layers_policies_alone_and_is_found_again():
    model, x, y = FAILURES["constant_in_a_tf_function"].build()
    first = diagnose(model, x, y)
    assert [layer.compute_dtype for layer in model.layers] == ["float16", "float16", "float32"]
    assert causes(diagnose(model, x, y)) == causes(first) == [("dtype-mismatch", "suspect")]


def test_it_prints_nothing(capfd):
    model, x, y = FAILURES["overflow_after_many_steps"].build()
    capfd.readouterr()
    with warnings.catch_warnings(action="error"):
        diagnose(model, x, y).picture()
    assert capfd.readouterr() == ("", "")


def test_a_dataset_is_searched_for_its_worst_batch():
    model, x, y = FAILURES["one_large_sample_late_in_a_dict"].build()
    data = tf.data.Dataset.from_tensor_slices((x, y)).batch(30)
    assert causes(diagnose(model, data, steps=12)) == [("forward-overflow", "suspect")]


def test_a_py_dataset_and_sample_weights():
    start("mixed_float16")
    x, y = line()
    weights = np.full(len(x), 1e5)

    class Batches(keras.utils.PyDataset):
        num_batches = 3

        def __getitem__(self, index):
            return x[index::3], y[index::3], weights[index::3]

    model = compiled([out()], loss=keras.losses.MeanSquaredError(dtype="float16"))
    assert causes(diagnose(model, Batches())) == [("forward-overflow", "loss")]
    assert causes(diagnose(model, x, y, sample_weight=weights)) == [("forward-overflow", "loss")]
    assert diagnose(model, x.tolist(), y.tolist(), steps=2).status == "healthy"


def test_a_narrow_default_float_merges_the_data_on_the_way_in():
    keras.config.set_floatx("float16")
    try:
        start("float16")
        x, y = line()
        parts = [layers.Rescaling(1.0, -9000.0, name="centre"), out(dtype=None)]
        report = diagnose(compiled(parts, optimizers.SGD(0.001)), x + 9000, y)
    finally:
        keras.config.set_floatx("float32")
    assert causes(report) == [("precision-loss", "centre")]


def test_of_two_faults_the_earlier_comes_first():
    start("mixed_float16")
    kind = stepping(lambda _, loss: loss, lambda optimizer, *rest: optimizer.apply(*rest))
    parts = [dense(), Apply(lambda h: tf.square(h * 900) / 9e3), out()]
    assert causes(diagnose(compiled(parts, kind=kind), *line())) == [
        ("forward-overflow", "suspect"),
        ("loss-scale-misuse", "optimizer"),
    ]


@pytest.mark.parametrize(
    "policy", ["float32", "float16", sweep("mixed_float16"), sweep("mixed_bfloat16")]
)
@pytest.mark.parametrize("fault", ["nan in the data", "rate too high", "unguarded root"])
def test_a_failure_of_float32_too_blames_no_cause(fault, policy):
    start(policy)
    x, y = line()
    if fault == "nan in the data":
        x[150, 2] = np.nan
    middle = Apply(lambda h: tf.sqrt(h - 0.1) if fault == "unguarded root" else h)
    rate = 1.5 if fault == "rate too high" else 0.01
    report = diagnose(compiled([dense(activation=None), middle, out()], optimizers.SGD(rate)), x, y)
    assert (report.status, report.findings) == ("fails-in-float32", []), report
    assert "not precision" in str(report)


X, Y = line(8)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X[:0], Y[:0]), {}, "empty"),
        (([], []), {}, "empty"),
        ((tf.data.Dataset.from_tensors((X, Y)).take(0),), {}, "empty"),
        ((tf.data.Dataset.from_tensors((X, Y)), Y), {}, "pass x alone"),
        ((None,), {}, "x must be"),
        ((X, Y[:5]), {}, "different numbers of samples"),
        (([[1.0], [1.0, 2.0]], Y[:2]), {}, "not an array"),
        ((X[:, :4], Y), {}, "shapes of x and y"),
        ((X, X[:, :3]), {}, "In the loss"),
        ((X,), {}, "cannot run"),
        ((X, Y), {"steps": 0}, "steps must be"),
        ((X, Y), {"batch_size": 2.5}, "batch_size must be"),
    ],
)
def test_bad_data_gets_a_clear_error(arguments, options, message):
    start("mixed_float16")
    with pytest.raises(HalfMeasuresError, match=message):
        diagnose(compiled([keras.Input((6,)), dense(), out(2)]), *arguments, **options)


def test_a_bad_model_gets_a_clear_error():
    with pytest.raises(HalfMeasuresError, match="not compiled"):
        diagnose(keras.Sequential([out()]), X, Y)
    with pytest.raises(HalfMeasuresError, match="not Dense"):
        diagnose(out(), X, Y)
