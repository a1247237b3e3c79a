"""Where the course's notebooks, solutions and data are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
JUDGES = _PACKAGE / "judges"
"""The inputs, the judges and the held-out data. No kernel of a grader's may read this folder."""


def course_root() -> Path:
    """The folder that holds data/, notebooks/ and solutions/: in the wheel, or the checkout."""
    packaged = _PACKAGE / "_course"
    return packaged if packaged.is_dir() else _PACKAGE.parents[1]


def starter_notebook(lesson: str) -> Path:
    """The learner's copy of a lesson."""
    return course_root() / "notebooks" / lesson / f"{lesson}.ipynb"


def solution_notebook(lesson: str) -> Path:
    """The master copy of a lesson, with its solutions."""
    return course_root() / "solutions" / lesson / f"{lesson}.ipynb"
