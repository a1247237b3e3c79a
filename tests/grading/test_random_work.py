"""Random work in a real IPython shell gets the grade that its checks showed."""

import pytest

from random_learner import Learner, judge
from submissions import as_bytes


def verdicts_on(learner, graded):
    return judge(learner, [(e.id, e.score > 0, bool(e.saved_pass)) for e in graded.exercises])


@pytest.mark.parametrize(
    "seeds", [range(2), pytest.param(range(2, 12), marks=pytest.mark.sweep)], ids=str
)
def test_the_grade_is_no_lower_than_shown_and_never_from_nothing(
    grade, seeds, monkeypatch, tmp_path
):
    monkeypatch.chdir(tmp_path)
    verdicts = []
    for seed in seeds:
        learner = Learner(seed)
        found = verdicts_on(learner, grade(learner.work()))
        assert not any(map(str.isupper, found)), (seed, found)
        verdicts += found
    assert {"pass on show: earned", "no right answer: 0"} <= set(verdicts)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(40))
def test_clearing_the_outputs_and_counts_loses_no_pass(grade, seed, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (learner := Learner(seed)).work()
    cleared = [{**cell, "outputs": [], "execution_count": None} for cell in learner.nb.cells]
    found = verdicts_on(learner, grade(as_bytes({"cells": cleared})))
    assert not any(map(str.isupper, found)), found
