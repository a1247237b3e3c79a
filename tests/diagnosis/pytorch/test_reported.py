"""Cause, place and line for each rebuilt PyTorch failure, and silence for the sound loops."""

from pathlib import Path

import pytest
import torch

from diagnosis.pytorch import reported, reported_hard, tempting, tempting_hard
from diagnosis.pytorch.kit import watched
from sweeps import first_of_each, sweep_all_but

REPORTED = reported.REPORTED + reported_hard.REPORTED
TEMPTING = tempting.TEMPTING | tempting_hard.TEMPTING
MAY_BE_MISSED = {"two_zero_draws", "length_penalty_on_rewards", "prepared_twice"}
"""Their kinds are among the limits in docs/diagnose.md. They must get no wrong finding."""
TWINS_NOT_HEALTHY = {"prepared_twice": "inconclusive", "scale_worn_down": "fails-in-float32"}
"""One has no update that can be seen, and the other has batches that give 0 / 0 in any format."""
WHOLE_RUN = ("gradient-underflow", "loss-scale-misuse", "optimizer-state")
ONE_FOR_EACH_CAUSE = first_of_each(lambda case: case.cause, REPORTED)
each_case = pytest.mark.parametrize(
    "case", sweep_all_but(ONE_FOR_EACH_CAUSE, REPORTED), ids=lambda case: case.name
)


def unwatched(model, train):
    return train(), [tensor.clone() for tensor in model.state_dict().values()]


def assert_is_healthy_and_undisturbed(make, status="healthy"):
    model, train = make()
    report, values = watched(model, train)
    assert report.status == status, report
    plain_values, plain_state = unwatched(*make())
    assert repr(values) == repr(plain_values)
    torch.testing.assert_close(list(model.state_dict().values()), plain_state, rtol=0, atol=0)


@each_case
def test_the_failure_is_real_and_is_named(case):
    report, outcome = watched(*case.make(case.dtype, False))
    if case.raises:
        assert isinstance(outcome, case.raises)
        assert report.headline in outcome.__notes__[-1]
    else:
        assert case.fails(outcome, case.make(case.dtype, True)[1]())
        assert repr(outcome) == repr(case.make(case.dtype, False)[1]())
    fair = [(case.cause, case.where), *case.also]
    fair += [(case.cause, "optimizer")] if case.cause in WHOLE_RUN else []
    if case.name in MAY_BE_MISSED and not report.findings:
        return
    assert report.findings, report
    first = report.findings[0]
    assert (first.cause, first.where) in fair, report
    assert Path(first.source.rpartition(":")[0]).parent == Path(__file__).parent


@each_case
def test_the_fixed_twin_is_healthy(case):
    status = TWINS_NOT_HEALTHY.get(case.name, "healthy")
    assert_is_healthy_and_undisturbed(lambda: case.make(case.dtype, True), status)


@pytest.mark.parametrize("case", sweep_all_but(REPORTED[:2], REPORTED), ids=lambda case: case.name)
def test_the_float32_control_has_no_finding(case):
    report, outcome = watched(*case.make(torch.float32, False))
    assert not isinstance(outcome, Exception)
    assert not report.findings, report


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", sweep_all_but(["deliberate_rounding"], TEMPTING))
def test_a_tempting_loop_is_healthy(name, dtype):
    assert_is_healthy_and_undisturbed(lambda: TEMPTING[name](dtype))
