"""The course file: points, due dates, the late penalty, the roster and the gradebook."""

import functools
import re
import tomllib
from pathlib import Path
from typing import Any

from halfmeasures.classroom import course_schema, paths, place
from halfmeasures.classroom.course_schema import FORMAT, CourseFile, LessonSettings
from halfmeasures.classroom.intake.tables import read_text
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import find_lesson


class Course(CourseFile, frozen=True):
    """A course file, with its lessons by their ids and its paths from the current folder."""

    path: Path | None = None
    is_given: bool = False  # Whether the command named this file, or a roster.

    def replace(self, **changes: Any) -> "Course":
        return Course(**dict(self) | changes)

    def terms(self, lesson: str) -> LessonSettings:
        return self.lessons.get(lesson, LessonSettings())

    def points(self, lesson: str) -> float:
        points = self.terms(lesson).points
        return _own_points(lesson) if points is None else points

    def gradebook_url(self, out: Path) -> str:
        return self.gradebook or f"sqlite:///{out.resolve() / paths.GRADEBOOK}"

    def penalty(self, days_late: float) -> float:
        """As a share of the lesson's points."""
        rate = self.late.percent_per_day
        return min(days_late * rate, self.late.max_percent) / 100 if rate else 0

    @property
    def rules(self) -> "Course":
        """What the record keeps: all but where things are on this machine."""
        return self.replace(path=None, roster=None, gradebook=None, is_given=False)


@functools.cache
def _own_points(lesson: str) -> int:
    return find_lesson(lesson).max_score


def read_course(path: Path) -> Course:
    text = read_text(path).replace("\xa0", " ")
    try:
        _require_plain_paths(text)
        return _course(path, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        curly = " Use straight quotation marks." if set(text) & set("“”‘’") else ""
        raise HalfMeasuresError(f"{path} is not valid TOML: {error}.{curly}") from None
    except HalfMeasuresError as error:
        raise HalfMeasuresError(f"{path}: {error}") from None


def _require_plain_paths(text: str) -> None:
    """In double quotes, C:\\Users is an error, and lists\\new.csv has a line break in it."""
    for name, value in re.findall(r'(?m)^\s*(roster|gradebook)\s*=\s*"([^"\n]*)', text):
        if re.search(r"\\(?!u[0-9A-Fa-f]{4})", value.replace("\\\\", "")):
            raise HalfMeasuresError(
                f"{name} has a backslash, which TOML does not keep. Write / for each backslash, "
                "or put the path in 'single quotation marks'."
            )


def _course(path: Path, stored: dict[str, Any]) -> Course:
    if (version := stored.get("format")) != FORMAT:
        if isinstance(version, int) and version > FORMAT:
            raise HalfMeasuresError(f"format {version} needs a newer Half Measures.")
        raise HalfMeasuresError(f"it must begin with this line, as it stands: format = {FORMAT}")
    given = course_schema.check(stored)
    lessons = {}
    for name, table in given.lessons.items():
        if (lesson := find_lesson(name).id) in lessons:
            raise HalfMeasuresError(f"it has two tables for {lesson}.")
        lessons[lesson] = table
    return Course(**dict(given)).replace(
        path=path,
        lessons=lessons,
        roster=given.roster and path.parent / given.roster.expanduser(),
        gradebook=given.gradebook and _anchored(given.gradebook, path.parent),
    )


def _anchored(url: str, folder: Path) -> str:
    """A SQLite file's path is taken from the course file's folder, like the roster's."""
    if "://" in url and not url.startswith("sqlite:///"):
        return url
    return f"sqlite:///{(folder / url.removeprefix('sqlite:///')).resolve()}"


def find_course(given: Path | None, out: Path | None = None) -> Course:
    """The file given, or else the one that the results folder `out` follows, if there is one."""
    path = place.course_file(out) if out else Path(place.COURSE_FILE)
    if given:
        return read_course(given).replace(is_given=True)
    return read_course(path) if path and path.exists() else Course()
