"""How evidence that is made by hand becomes a conclusion, and when the next probe is taken.

Where a threshold lies is tested on real runs, which fail or train well whatever its value.
"""

import math
from dataclasses import replace

import pytest

from halfmeasures.diagnosis import checks
from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.checks import conclusion
from halfmeasures.diagnosis.measure.evidence import (
    Evidence,
    Gradient,
    Origin,
    Place,
    Probe,
    Reported,
    Role,
    Site,
    Weight,
)
from halfmeasures.diagnosis.measure.run_log import Series
from halfmeasures.diagnosis.schedule import Schedule
from halfmeasures.numerics import FLOAT16

LAYER = Place("layer")
SOUND = Gradient(100, 1.0, 0.01, 0.0, None)


def origin(kind, phase="forward", **more):
    site = Site(LAYER, phase, source="model.py:7")
    return Origin(kind, site, "op", FLOAT16, "goes wrong", broke_at=site, **more)


def run(gradient=SOUND, *, steps=3, losses=(1.0,), skipped=False, scale=None, **measured):
    """Evidence in which each probe measured the same."""
    evidence = Evidence(FLOAT16, weights={1: Weight("kernel", LAYER, "float16", True)})
    for step in range(steps):
        gradients = {1: gradient} if gradient else {}
        probe = Probe(step, scale=scale, skipped=skipped, gradients=gradients, **measured)
        (evidence.early if step < 3 else evidence.late).append(probe)
        evidence.log.note(losses[min(step, len(losses) - 1)], scale, skipped=skipped)
    return evidence


def causes(evidence):
    return [finding.cause for finding in checks.findings(evidence)]


def status(evidence):
    return conclusion.report(evidence, [], conclusion.judge_a_watched_run(evidence)).status


@pytest.mark.parametrize(
    ("control_gap", "expected"),
    [(0.02, "precision-fault"), (0.7, "healthy"), (None, "inconclusive")],
)
def test_a_gradient_that_is_far_off_needs_a_control_that_cures_it(control_gap, expected):
    assert status(run(Gradient(100, 1.0, 0.8, 0.0, origin("merge"), control_gap))) == expected


def test_the_evidence_says_what_the_control_showed():
    [found] = checks.findings(run(Gradient(100, 1.0, 0.8, 0.0, origin("merge"), 0.02)))
    assert (found.cause, found.where, found.source) == ("precision-loss", "layer", "model.py:7")
    assert "With layer in float32" in found.evidence
    assert "it is 2% away" in found.evidence


@pytest.mark.parametrize(
    ("kind", "cause"), [("overflow", "forward-overflow"), ("pole", "epsilon-underflow")]
)
def test_a_wrong_loss_needs_no_control(kind, cause):
    assert causes(run(wrong_reports=[Reported("The loss is inf.", origin(kind))])) == [cause]


@pytest.mark.parametrize(("steps", "expected"), [(3, []), (9, ["loss-scale-misuse"])])
def test_skipped_steps_are_a_fault_only_once_the_scale_is_stuck(steps, expected):
    overflowed = Gradient(100, 1.0, math.inf, 0.0, origin("overflow", "backward", size=1e6))
    assert causes(run(overflowed, steps=steps, skipped=True, scale=1024.0)) == expected


def test_health_needs_grounds():
    assert status(run()) == "healthy"
    assert status(run(steps=0)) == "inconclusive"
    assert status(run(skipped=True, scale=8.0)) == "inconclusive"
    assert status(run(losses=(1.0, math.nan))) == "inconclusive"
    assert status(replace(run(), saw_narrow=False)) == "inconclusive"
    assert status(run(wide_finite=False)) == "fails-in-float32"
    assert status(run(wide_finite=False, inherited_a_break=True)) == "inconclusive"


def test_an_overflow_after_the_loss_has_exploded_accuses_nobody():
    evidence = run(steps=8, losses=(1, 1, 1, 1, 1e3, 1e4, 1e5, math.inf))
    del evidence.late[:-1]
    evidence.late[-1].wrong_reports = [Reported("The loss is inf.", origin("overflow"))]
    assert status(evidence) == "inconclusive"


def test_flushing_counts_only_if_it_lasts_and_there_is_still_something_to_learn():
    flushed = Gradient(100, 1e-7, 1e-7, 1.0, origin("flush", "backward"))
    once = run(steps=2)
    once.early[0].gradients[1] = flushed
    assert causes(once) == causes(run(flushed, wide_loss=1e-4)) == []
    assert causes(run(flushed, wide_loss=0.9)) == ["gradient-underflow"]


def test_the_advice_fits_the_op_and_the_framework():
    def fix(role, framework):
        return Finding.of("forward-overflow", "layer", "", role=role, framework=framework).fix

    assert "as integers" in fix(Role.CAST, "keras")
    assert "as integers" not in fix(Role.GROWTH, "keras")
    assert "find_fix" in fix(Role.GROWTH, "torch")
    assert "torch" not in fix(Role.GROWTH, "keras")


def test_a_long_run_takes_few_probes_and_fixed_memory():
    evidence, probes = run(steps=0), 0
    schedule = Schedule(evidence)
    for step in range(20_000):
        if schedule.wants_step:
            schedule.file(Probe(step, gradients={1: SOUND}))
            probes += 1
        evidence.log.note(1.0, 8.0)
        schedule.after_step(1.0)
    assert 20 < probes < 30
    assert len(evidence.probes) <= 10
    assert len(evidence.log.losses.points) <= 1024


class Model:
    pass


def test_each_model_has_its_own_count_of_evaluation_batches():
    schedule = Schedule(run(steps=0))
    for _ in range(3):
        model = Model()
        probes = [batch for batch in range(1, 70) if schedule.wants_evaluation(model)]
        assert probes == [1, 2, 16, 17, 64, 65]
        del model  # The next is likely to get its address.


def test_a_model_that_is_made_anew_for_each_batch_is_probed_ever_more_rarely():
    schedule = Schedule(run(steps=0))
    probes = [batch for batch in range(1, 200) if schedule.wants_evaluation(Model())]
    assert probes == [1, 2, 3, 4, 5, 6, 7, 8, 16, 64, 128]


def test_a_series_keeps_the_lowest_scale_of_a_long_run():
    series = Series()
    for step in range(5000):
        series.add(0.5 if step == 777 else 8.0, keep_lowest=True)
    assert series.points.index(0.5) == 777 // series.stride
    assert len(series.points) * series.stride >= 5000
