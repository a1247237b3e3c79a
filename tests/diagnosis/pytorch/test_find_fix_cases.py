"""Each rebuilt failure is cured by each remedy's own text, and no sound run gets a remedy."""

import pytest
import torch

from diagnosis.pytorch import cases, reported, reported_hard, tempting, tempting_hard
from halfmeasures import find_fix
from sweeps import first_of_each, sweep, sweep_all_but

ALL = cases.EARLIER + cases.LATER
FAILURES = [name for name in ALL if name not in cases.SOUND]
ONE_FOR_EACH_CAUSE = first_of_each(lambda name: cases.load(name).CAUSE, FAILURES)
ROUNDED_BEFOREHAND = {"zero_snr_schedule"}
SEEN_ONLY_BY_ITS_OWN_MEASURE = {"nucleus_cutoff"}
MOSTLY_FLOAT32 = {"vae_black_image", "muon_poisoned_momentum"}
"""In their own format, the products that overflow are most of the work."""
OLDER = [
    case
    for case in reported.REPORTED + reported_hard.REPORTED
    if case.name
    != "prepared_twice"  # Its loop sets its own loss scale, and misuses it in any dtype.
]
TEMPTING = tempting.TEMPTING | tempting_hard.TEMPTING


def pasted(remedy, model, run, **names):
    """What `run` returns when the remedy's text is run as part of a program."""
    results = []
    with torch.random.fork_rng():
        exec(remedy.code, {"model": model, "run": lambda: results.append(run()), **names})
    return results[0]


@pytest.mark.parametrize("name", sweep_all_but(ONE_FOR_EACH_CAUSE, FAILURES))
def test_a_failure_is_cured_by_each_remedys_code(name):
    case, options = cases.load(name), {}
    wanted = case.float32()[1]()
    if name in ROUNDED_BEFOREHAND:
        options = {"reference": case.float32()[1]}
    if name in SEEN_ONLY_BY_ITS_OWN_MEASURE:
        options = {"error": case.error, "tolerance": case.TOLERANCE}
    _model, run = case.broken()  # While it is held, places are named as its parts.
    report = find_fix(run, **options)
    assert report.status == "precision-fault" and report.trials <= 40
    for remedy in report.remedies:
        wide = case.float32()[0]
        result = pasted(remedy, *case.broken(), float32_model=wide)
        assert case.error(result, wanted) <= case.TOLERANCE, remedy
    (own,) = [each for each in report.remedies if not each.changes_format]
    assert (own.low_precision_share > 0.5) != (name in MOSTLY_FLOAT32), own


@pytest.mark.parametrize("name", sweep_all_but(["healthy_scaler_skips"], ALL))
def test_a_sound_run_gets_no_remedy(name):
    report = find_fix(cases.load(name).fixed()[1])
    assert (report.status, report.remedies) == ("healthy", []), report


@pytest.mark.parametrize("case", [sweep(case, id=case.name) for case in OLDER])
def test_a_failure_of_training_is_cured_and_its_twin_is_left_alone(case):
    _model, run = case.make(case.dtype, False)
    remedy = find_fix(run).remedy
    result = pasted(remedy, *case.make(case.dtype, False))
    assert not (case.fails and case.fails(result, case.make(case.dtype, True)[1]())), remedy
    assert find_fix(case.make(case.dtype, True)[1]).remedies == []


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", TEMPTING)
def test_a_tempting_loop_gets_no_remedy(name, dtype):
    report = find_fix(TEMPTING[name](dtype)[1])
    assert (report.status, report.remedies) == ("healthy", []), report
