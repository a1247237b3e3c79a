"""One package a lesson, named `lNN_name`, each with a `LESSON`. They are found, not listed."""

import functools
import importlib
import pkgutil
import re

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons.model import CONVERGES, Exercise, Lesson

__all__ = ["CONVERGES", "Exercise", "Lesson", "all_lessons", "find_lesson", "lesson_of"]


@functools.cache
def _modules() -> dict[str, str]:
    """Each lesson's id, with the name of its module."""
    names = sorted(m.name for m in pkgutil.iter_modules(__path__) if re.match(r"l\d\d_", m.name))
    return {name[1:].replace("_", "-"): f"{__name__}.{name}" for name in names}


def _load(lesson_id: str) -> Lesson:
    lesson: Lesson = importlib.import_module(_modules()[lesson_id]).LESSON
    return lesson


def all_lessons() -> list[Lesson]:
    """The course, in order. No framework is imported."""
    return [_load(lesson_id) for lesson_id in _modules()]


def find_lesson(name: str) -> Lesson:
    """A lesson by its id (`01-custom-activation`), its number or its name."""
    wanted = str(name).strip().rstrip("/").lower()
    for lesson_id in _modules():
        number, _, title = lesson_id.partition("-")
        if wanted in (lesson_id, number, str(int(number)), title):
            return _load(lesson_id)
    raise HalfMeasuresError(f"There is no lesson {name!r}. The lessons: {', '.join(_modules())}.")


def lesson_of(exercise_id: str) -> Lesson | None:
    """The lesson that an exercise belongs to. Only `converges` is in more than one."""
    if exercise_id == CONVERGES:
        return None
    return next((lesson for lesson in all_lessons() if exercise_id in lesson.points), None)
