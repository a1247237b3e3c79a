"""Random work in a real IPython shell gets the grade that its checks showed."""

import pytest

from halfmeasures.grading.grade import grade_notebook
from halfmeasures.grading.runs import Settings
from random_learner import Learner, judge


@pytest.mark.parametrize("seeds", [range(6), range(6, 12)], ids=str)
def test_the_grade_is_no_lower_than_shown_and_never_from_nothing(seeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    verdicts = []
    for seed in seeds:
        learner = Learner(seed)
        graded = grade_notebook(learner.work(), Settings(), tmp_path)
        found = judge(learner, [(e.id, e.score > 0, bool(e.saved_pass)) for e in graded.exercises])
        assert not any(map(str.isupper, found)), (seed, found)
        verdicts += found
    assert {"pass on show: earned", "no right answer: 0"} <= set(verdicts)
