"""Cause and place for each broken model, and silence for the sound ones.

With HALFMEASURES_THOROUGH=1 every model gets the default number of steps, and each failure is
also shown to fail under `fit` and to learn in float32. That takes several times as long.
"""

import os

import numpy as np
import pytest

from diagnosis.failures import FAILURES
from diagnosis.healthy import HEALTHY
from diagnosis.kit import start
from halfmeasures import diagnose

THOROUGH = bool(os.environ.get("HALFMEASURES_THOROUGH"))


def error_after_fit(failure, policy=None):
    """The last loss, or inf if `fit` raises or ever reports inf or NaN."""
    model, x, y = failure.build(policy=policy)
    try:
        (losses,) = model.fit(x, y, epochs=50 if len(y) < 1000 else 2, verbose=0).history.values()
    except Exception:
        return np.inf
    if failure.error:
        return failure.error(model, x, y)
    return losses[-1] if np.isfinite(losses).all() else np.inf


@pytest.mark.parametrize("name", FAILURES)
def test_the_root_cause_is_named(name):
    failure = FAILURES[name]
    report = diagnose(*failure.build())
    assert [(f.cause, f.where) for f in report.findings] == [(failure.cause, failure.where)], report
    assert report.status == "precision-fault"
    if THOROUGH:
        assert error_after_fit(failure) > 3 * error_after_fit(failure, "float32")


@pytest.mark.parametrize("name", FAILURES)
def test_the_fixed_twin_is_healthy(name):
    report = diagnose(*FAILURES[name].build(fixed=True), steps=None if THOROUGH else 4)
    assert report.status == "healthy", report


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("name", HEALTHY)
def test_an_ordinary_model_is_healthy(name, policy):
    start(policy)
    is_long = THOROUGH or policy == "mixed_float16"
    report = diagnose(*HEALTHY[name](), steps=None if is_long else 3)
    assert (report.status, report.findings) == ("healthy", []), report
