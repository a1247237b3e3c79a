"""Cause and place for each broken Keras model, and silence for the sound ones."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from diagnosis.failures import FAILURES
from diagnosis.healthy import HEALTHY
from diagnosis.kit import start
from halfmeasures import diagnose
from sweeps import first_of_each, sweep_all_but

ONE_FOR_EACH_CAUSE = first_of_each(lambda name: FAILURES[name].cause, FAILURES)
each_failure = pytest.mark.parametrize("name", sweep_all_but(ONE_FOR_EACH_CAUSE, FAILURES))


def error_after_fit(failure, policy=None):
    """The last loss, or inf if `fit` raises or ever reports inf or NaN."""
    model, x, y = failure.build(policy=policy)

    def note(step, logs):
        if (step + 1) % steps == 0:
            losses.append(float(*logs.values()))
            model.reset_metrics()

    try:
        # One long epoch, since starting an epoch takes far longer than a step.
        rounds = 50 if len(y) < 1000 else 2
        data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(y), seed=1).batch(32)
        losses, steps = [], len(data)
        record = keras.callbacks.LambdaCallback(on_train_batch_end=note)
        model.fit(data.repeat(rounds), verbose=0, callbacks=[record], shuffle=False)
    except Exception:
        return np.inf
    if failure.error:
        return failure.error(model, x, y)
    return losses[-1] if np.isfinite(losses).all() else np.inf


@each_failure
def test_the_root_cause_is_named(name):
    failure = FAILURES[name]
    report = diagnose(*failure.build())
    assert [(f.cause, f.where) for f in report.findings] == [(failure.cause, failure.where)], report
    assert report.status == "precision-fault"
    assert re.search(r"(failures|kit|keras.src.*)\.py:\d+$", report.findings[0].source)


@pytest.mark.parametrize("name", sweep_all_but(["scaled_twice"], FAILURES))
def test_the_failure_is_real_and_float32_is_free_of_it(name):
    failure = FAILURES[name]
    assert error_after_fit(failure) > 3 * error_after_fit(failure, "float32")


@each_failure
def test_the_fixed_twin_is_healthy(name):
    report = diagnose(*FAILURES[name].build(fixed=True))
    assert report.status == "healthy", report


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", sweep_all_but(["harmless_infinite_mask"], HEALTHY))
def test_an_ordinary_model_is_healthy(name, policy):
    start(policy)
    report = diagnose(*HEALTHY[name]())
    assert (report.status, report.findings) == ("healthy", []), report
