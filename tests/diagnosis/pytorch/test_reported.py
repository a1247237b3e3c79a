"""Cause, place and line for each rebuilt PyTorch failure, and silence for the sound loops."""

import linecache

import pytest
import torch

from diagnosis.pytorch import reported, reported_hard, tempting, tempting_hard
from diagnosis.pytorch.kit import watched
from sweeps import first_of_each, sweep_all_but

REPORTED = reported.REPORTED + reported_hard.REPORTED
TEMPTING = tempting.TEMPTING | tempting_hard.TEMPTING
MISSED = {"two_zero_draws", "prepared_twice"}
"""Their kinds are among the limits in docs/watch.md. They must be called inconclusive."""
LINES = {
    "regrown_position_table": "model(words)",
    "lowest_value_mask": "scores += mask",
    "squares_in_rms_norm": "wide.square()",
    "normalized_blank_rows": "F.normalize(first",
    "merged_code_indices": "(digits * self.place).sum(-1)",
    "merged_peak_masses": "angle.sin()",
    "half_field_without_scaler": ".sigmoid().float()",
    "stray_optimizer_steps": "opt.step()",
    "injected_gradient": "return torch.ones(())",
    "clipped_while_scaled": "clip_grad_norm_",
    "overflowing_second_moment": "opt.step()",
    "averaged_weights": "shadow.data.sub_",
    "expert_balancing_bias": "router.balance +=",
    "weights_swapped_in_validation": "model(x[288:])",
    "poisoned_running_statistics": "self.conv(x)",
    "dice_on_whole_images": "(p + mask).sum()",
    "scores_scaled_too_late": "(q @ k) / 8",
    "box_areas_in_validation": "sides[:, 0] * sides[:, 1]",
    "squared_shard_norms": "flat.norm() ** 2",
    "saturated_noisy_or": "torch.log1p",
    "tied_candidates": "high - low + 1e-8",
    "rounded_timesteps": "angle.cos()",
    "length_penalty_on_rewards": "reward -= 1e-3",
    "warp_on_wide_rows": "columns.to(",
    "stalled_epoch_mean": "total = total + loss",
    "decay_outside_the_rounding": "opt.step()",
    "cumulative_centre": "self.mean = self.mean +",
    "stuck_step_counter": "opt.step()",
    "spike_skips_the_update": "scaler.unscale_(opt_g)",
    "gradients_made_in_forward": "slope @ weight",
    "scale_worn_down": "F.mse_loss(model(x)",
    "preview_outside_autocast": "denoiser(clean",
}
"""A part of the line that each finding names. These were taken from the findings, and then read."""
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
    if case.name in MISSED:
        assert report.status == "inconclusive", report
        return
    assert report.findings, report
    first = report.findings[0]
    assert (first.cause, first.where) in fair, report
    file, _, number = first.source.rpartition(":")
    assert LINES[case.name] in linecache.getline(file, int(number)), report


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
