"""The gradebook follows a lesson that changes after it has submissions."""

import copy

import pytest

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.records import gradebook
from halfmeasures.classroom.records.report import Result
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.recognise import released
from submissions import LIGHT


def result(**points):
    exercises = [{"id": name.replace("_", "-"), "score": score} for name, score in points.items()]
    return Result("ada.ipynb", "ada", LIGHT, exercises=exercises)


def test_an_exercise_is_renamed_in_mid_term(tmp_path, monkeypatch):
    edited = copy.deepcopy(released(LIGHT))
    for cell in (cell for cell in edited.cells if "nbgrader" in cell.metadata):
        cell.metadata.nbgrader.grade_id = cell.metadata.nbgrader.grade_id.replace("length", "norm")
    with gradebook.opened(f"sqlite:///{tmp_path}/book.db", Course()) as book:
        book.add_lesson(LIGHT)
        book.record(result(decode=3, length=0, small_updates=4), changed=True)
        book.book.find_grade("test-decode", LIGHT, LIGHT, "ada").manual_score = 1
        monkeypatch.setattr(gradebook, "released", lambda lesson: edited)
        book.add_lesson(LIGHT)
        assert book.marks(result()) is None  # One exercise has no score until the regrade.
        book.record(result(decode=3, norm=3, small_updates=4), changed=False)
        assert book.marks(result()).scores == {"decode": 1, "norm": 3, "small-updates": 4}
        assert book.marks(result()).grade == 8

        book.book.find_comment("norm", LIGHT, LIGHT, "ada").manual_comment = "Good."
        monkeypatch.undo()
        with pytest.raises(HalfMeasuresError, match="has manual marks or comments"):
            book.add_lesson(LIGHT)
