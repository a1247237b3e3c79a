"""The cases are what they claim to be. Nothing here runs the diagnosis."""

from pathlib import Path

import pytest
import torch

from diagnosis.pytorch import cases
from sweeps import sweep, sweep_all_but

FAILURES = [name for name in cases.EARLIER + cases.LATER if name not in cases.SOUND]
CAUSES = {
    "dtype-mismatch", "forward-overflow", "epsilon-underflow", "gradient-underflow", "lost-update",
    "optimizer-state", "precision-loss", "loss-scale-misuse", "stale-cast",
}  # fmt: skip
RAISES = {
    "decoder_start_state": "same dtype",
    "expert_write_back": "dtypes match",
    "lora_half_gradients": "unscale FP16 gradients",
    "recompute_outside_autocast": "same dtype",
    "unscale_each_microbatch": "already been called",
}


def result_of(model_and_run):
    return model_and_run[1]()


@pytest.mark.parametrize("name", sweep_all_but(["stale_weight_cache", "vocoder_phase"], FAILURES))
def test_a_case_fails_and_its_fixed_twin_does_not(name):
    case = cases.load(name)
    reference = result_of(case.float32())
    if case.KIND == "training":
        assert reference[-1] < reference[0]
    assert case.error(result_of(case.fixed()), reference) <= case.TOLERANCE / 2

    model, run = case.broken()
    if name in RAISES:
        with pytest.raises((RuntimeError, ValueError), match=RAISES[name]):
            run()
    else:
        assert not case.error(run(), reference) <= 2 * case.TOLERANCE  # NaN fails too.

    places = {"loss", "optimizer", *dict(model.named_modules())}
    for cause, where in [(case.CAUSE, case.CULPRIT), *case.ALSO]:
        assert cause in CAUSES
        assert where in places
    assert "# culprit" in Path(case.__file__).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", [sweep(name) for name in cases.SOUND])
def test_a_sound_run_does_as_well_as_float32(name):
    case = cases.load(name)
    reference = result_of(cases.seeded(case.build, torch.float32))
    assert case.error(result_of(case.fixed()), reference) <= case.TOLERANCE / 2


@pytest.mark.parametrize("left_broken", [sweep("norm"), sweep("unit")])
def test_either_of_two_faults_is_enough_to_fail(left_broken):
    case = cases.load("descriptor_two_faults")
    model, run = case.fixed()
    model.get_submodule(left_broken).repaired = False
    assert not case.error(run(), result_of(case.float32())) <= 2 * case.TOLERANCE
