"""Each rule on evidence that is made by hand, on both sides of what decides it."""

import math
from dataclasses import replace

import pytest

from halfmeasures.diagnosis import checks
from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.checks import verdict
from halfmeasures.diagnosis.measure.evidence import (
    Evidence,
    Gradient,
    Origin,
    Place,
    Probe,
    ReceivedGradients,
    Reported,
    Role,
    ScaleControl,
    Site,
    SpoiledState,
    Weight,
    Write,
)
from halfmeasures.diagnosis.measure.run_log import Series
from halfmeasures.diagnosis.schedule import Schedule
from halfmeasures.numerics import BFLOAT16, FLOAT16

LAYER = Place("layer")
SOUND = Gradient(100, 1.0, 0.01, 0.0, None)


def origin(kind, phase="forward", **more):
    site = Site(LAYER, phase, source="model.py:7")
    return Origin(kind, site, "op", FLOAT16, "goes wrong", broke_at=site, **more)


def run(gradient=SOUND, *, steps=3, losses=(1.0,), skipped=False, scale=None, **measured):
    """Evidence in which each look measured the same."""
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
    return verdict.report(evidence, [], verdict.judge_a_watched_run(evidence)).status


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


@pytest.mark.parametrize(
    ("norm", "gap", "expected"),
    [(1e-7, 0.9, ["gradient-underflow"]), (1e-7, 0.1, []), (1e-14, 1.0, [])],
)
def test_flushed_gradients_count_if_float32_could_have_used_them(norm, gap, expected):
    assert (
        causes(run(Gradient(100, norm, gap * norm, gap, origin("flush", "backward")))) == expected
    )


@pytest.mark.parametrize(
    ("at_scale", "was_read", "words"),
    [
        (1024.0, False, "without having been unscaled"),
        (1 / 1024, False, "unscaled once more"),
        (0.1, False, "added, clipped or scaled again"),
        (0.1, True, None),
        (1.0, False, None),
    ],
)
def test_a_step_must_not_depend_on_its_scale(at_scale, was_read, words):
    control = ScaleControl(1024.0, {1: at_scale}, {1: 1.0}, scale_was_read=was_read)
    found = checks.findings(run(scale=1024.0, scale_controls=[control]))
    assert [words in each.evidence for each in found] == ([True] if words else [])


@pytest.mark.parametrize(("factor", "expected"), [(1.0, ["loss-scale-misuse"]), (1024.0, [])])
def test_what_the_optimizer_unscales_must_have_been_scaled(factor, expected):
    received = ReceivedGradients(factor / 1024, factor, factor, factor, 1024.0)
    assert causes(run(scale=1024.0, received_gradients=[received])) == expected


UPDATE = Write(1, "optimizer", 100, BFLOAT16, True, None, 1.0, 1e-4, 1e-3, intended_gain=1.0)


@pytest.mark.parametrize(
    ("lost", "gain", "last_loss", "expected"),
    [
        (0.99, 0.01, 0.95, ["lost-update"]),
        (0.99, 0.9, 0.95, []),
        (0.99, 0.01, 0.01, []),
        (0.2, 0.4, 0.95, []),
    ],
)
def test_lost_updates_count_only_while_they_cost_progress(lost, gain, last_loss, expected):
    write = replace(UPDATE, lost=lost, gain=gain)
    assert causes(run(steps=4, losses=(1.0, 1.0, last_loss), writes=[write])) == expected


@pytest.mark.parametrize(("memory", "expected"), [(0.999, ["lost-update"]), (0.9, [])])
def test_an_average_sticks_if_it_keeps_too_much(memory, expected):
    evidence = run(None, writes=[replace(UPDATE, phase="forward", lost=0.9)])
    evidence.memory[1] = memory
    assert causes(evidence) == expected


@pytest.mark.parametrize(
    ("length", "expected"), [(500, ["optimizer-state"]), (3, []), (0, ["optimizer-state"])]
)
def test_a_step_of_the_wrong_length(length, expected):
    write = replace(UPDATE, origin=origin("flush", "optimizer"), actual_norm=length * 1e-3, gain=1)
    assert causes(run(writes=[write])) == expected


@pytest.mark.parametrize(("longest", "expected"), [(400.0, ["optimizer-state"]), (2.0, [])])
def test_state_that_was_saved_in_float16_counts_if_the_step_jumps(longest, expected):
    evidence = run()
    evidence.spoiled_state = SpoiledState(2, 0.3, longest, False, "train.py:9")
    assert causes(evidence) == expected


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


def test_a_gradient_that_is_off_but_has_not_shrunk_has_not_flushed():
    changed = Gradient(100, 1.0, 0.9, 0.0, origin("flush", "backward"), narrow_norm=1.1)
    assert causes(run(changed)) == []
    assert causes(run(replace(changed, narrow_norm=0.2))) == ["gradient-underflow"]


def test_the_advice_fits_the_op_and_the_framework():
    def fix(role, framework):
        return Finding.of("forward-overflow", "layer", "", role=role, framework=framework).fix

    assert "subtract the maximum" in fix(Role.EXPONENTIAL, "keras")
    assert "mask" not in fix(Role.SUM, "keras")
    assert "autocast off" in fix(Role.SUM, "torch")
    assert "torch" not in fix(Role.SUM, "keras")


def test_a_long_run_takes_few_looks_and_fixed_memory():
    evidence, looks = run(steps=0), 0
    schedule = Schedule(evidence)
    for step in range(20_000):
        if schedule.wants_step:
            schedule.file(Probe(step, gradients={1: SOUND}))
            looks += 1
        evidence.log.note(1.0, 8.0)
        schedule.after_step(1.0)
    assert 20 < looks < 30
    assert len(evidence.probes) <= 10
    assert len(evidence.log.losses.points) <= 1024


class Model:
    pass


def test_each_model_has_its_own_count_of_evaluation_batches():
    schedule = Schedule(run(steps=0))
    for _ in range(3):
        model = Model()
        looks = [batch for batch in range(1, 70) if schedule.wants_evaluation(model)]
        assert looks == [1, 2, 16, 64]
        del model  # The next is likely to get its address.


def test_a_model_that_is_made_anew_for_each_batch_is_looked_at_ever_more_rarely():
    schedule = Schedule(run(steps=0))
    looks = [batch for batch in range(1, 200) if schedule.wants_evaluation(Model())]
    assert looks == [1, 2, 3, 4, 5, 6, 7, 8, 16, 64, 128]


def test_a_series_keeps_the_lowest_scale_of_a_long_run():
    series = Series()
    for step in range(5000):
        series.add(0.5 if step == 777 else 8.0, keep_lowest=True)
    assert series.points.index(0.5) == 777 // series.stride
    assert len(series.points) * series.stride >= 5000
