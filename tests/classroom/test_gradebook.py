"""The gradebook follows a lesson that changes after it has submissions."""

import copy

import pytest
from nbgrader.api import Gradebook

from classroom.support import mark, partly, run, standing, write
from halfmeasures.classroom.records import gradebook_lessons
from halfmeasures.classroom.records.gradebook_lessons import add_lessons
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.recognise import released
from submissions import LIGHT

URL = "sqlite:///grades/gradebook.db"
pytestmark = pytest.mark.usefixtures("run_once")


def rename_an_exercise(monkeypatch):
    edited = copy.deepcopy(released(LIGHT))
    for cell in (cell for cell in edited.cells if "nbgrader" in cell.metadata):
        cell.metadata.nbgrader.grade_id = cell.metadata.nbgrader.grade_id.replace("length", "norm")
    with monkeypatch.context() as patch:
        patch.setattr(gradebook_lessons, "released", lambda lesson: edited)
        add_lessons(URL, [LIGHT])


def test_a_cell_that_comes_back_gets_its_grade_and_one_with_marks_is_kept(tmp_path, monkeypatch):
    run("grade", write(tmp_path / "in", {"ada.ipynb": partly()}))
    mark("ada", 1, exercise="decode")
    rename_an_exercise(monkeypatch)
    assert standing() == {"ada 00": 5}
    with Gradebook(URL) as book:
        scores = {
            each.name: each.score for each in book.find_submission(LIGHT, "ada").notebooks[0].grades
        }
    assert scores == {"test-decode": 1, "test-length": 0, "test-small-updates": 4}
    mark("ada", comment="Good.")
    with pytest.raises(HalfMeasuresError, match="has manual marks or comments"):
        rename_an_exercise(monkeypatch)


def test_a_gradebook_that_is_lost_comes_back_with_its_marks(tmp_path):
    run("grade", write(tmp_path / "in", {"ada.ipynb": partly()}))
    mark("ada", 2, "Nearly.")
    assert run("set-grade", "ada", "00", 9.5) == 0
    (tmp_path / "grades/gradebook.db").unlink()
    assert standing() == {"ada 00": 9.5}
    with Gradebook(URL) as book:
        submission = book.find_submission(LIGHT, "ada")
        assert (submission.score, submission.late_submission_penalty) == (9, -0.5)
        assert book.find_comment("length", LIGHT, LIGHT, "ada").comment == "Nearly."
