"""The course file: points, due dates, the late penalty, the roster and the gradebook."""

import functools
import json
import math
import os
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Protocol

from halfmeasures.classroom import course_schema, paths
from halfmeasures.classroom.intake.tables import read_text
from halfmeasures.classroom.workers.isolation.limits import Limits
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically
from halfmeasures.lessons import find_lesson

FORMAT = 1
FILE_NAME = "course.toml"


class Arrival(Protocol):
    """Who handed in which lesson, and what is known of when."""

    @property
    def student(self) -> str: ...
    @property
    def lesson(self) -> str | None: ...
    @property
    def handed_in(self) -> str | None: ...
    @property
    def marked_late(self) -> bool: ...


@dataclass(frozen=True)
class Late:
    percent_per_day: float = 0
    max_percent: float = 100
    grace_minutes: float = 0


@dataclass(frozen=True)
class LessonSettings:
    """One lesson's table in the course file. `days_late` overrides what the hand-ins show."""

    points: float | None = None
    due: datetime | None = None
    canvas_column: str | None = None
    column: str | None = None
    days_late: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Course:
    path: Path | None = None
    title: str = "Half Measures"
    roster: Path | None = None
    gradebook: str | None = None
    solutions: bool = False
    late: Late = field(default_factory=Late)
    lessons: Mapping[str, LessonSettings] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)

    def terms(self, lesson: str) -> LessonSettings:
        return self.lessons.get(lesson, LessonSettings())

    def points(self, lesson: str) -> float:
        points = self.terms(lesson).points
        return _own_points(lesson) if points is None else points

    def gradebook_url(self, out: Path) -> str:
        return self.gradebook or f"sqlite:///{out.resolve() / paths.GRADEBOOK}"

    def days_late(self, result: Arrival, due: datetime | None) -> int:
        """Days begun since `due`. Canvas says only that a file was late, which counts as one."""
        for student, days in self.terms(result.lesson or "").days_late.items():
            if student == result.student or same_id(student, result.student):
                return days
        if not (result.handed_in and due):
            return int(result.marked_late)
        over = datetime.fromisoformat(result.handed_in) - due
        if over <= timedelta(minutes=self.late.grace_minutes):
            return 0
        return math.ceil(over / timedelta(days=1))

    def penalty(self, days_late: int) -> float:
        """As a share of the lesson's points."""
        return min(days_late * self.late.percent_per_day, self.late.max_percent) / 100


@functools.cache
def _own_points(lesson: str) -> int:
    return find_lesson(lesson).max_score


def same_id(typed: str, student: str) -> bool:
    return unicodedata.normalize("NFC", typed).strip().casefold() == student.casefold()


def read_course(path: Path) -> Course:
    text = read_text(path).replace("\xa0", " ")
    try:
        return _course(path, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        curly = " Use straight quotation marks." if set(text) & set("“”‘’") else ""
        raise HalfMeasuresError(f"{path} is not valid TOML: {error}.{curly}") from None
    except HalfMeasuresError as error:
        raise HalfMeasuresError(f"{path}: {error}") from None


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
        lessons[lesson] = LessonSettings(**dict(table))
    return Course(
        path=path,
        title=given.title or Course.title,
        roster=path.parent / Path(given.roster).expanduser() if given.roster else None,
        gradebook=_anchored(given.gradebook, path.parent) if given.gradebook else None,
        solutions=given.solutions,
        late=Late(**given.late.model_dump(exclude_none=True)),
        lessons=lessons,
        limits=Limits(**given.limits.model_dump(exclude_none=True)),
    )


def _anchored(url: str, folder: Path) -> str:
    """A SQLite file's path is taken from the course file's folder, like the roster's."""
    if "://" in url and not url.startswith("sqlite:///"):
        return url
    return f"sqlite:///{(folder / url.removeprefix('sqlite:///')).resolve()}"


def find_course(given: Path | None, out: Path | None = None) -> Course:
    """The file given, or the one that `out` was graded with, or ./course.toml, or the defaults."""
    if given:
        return read_course(given)
    here = Path(FILE_NAME)
    if out and (note := out / paths.STATE / "course.json").exists():
        used = (out / json.loads(note.read_bytes())["course"]).resolve()
        if used.exists():
            return read_course(used)
        if not here.exists():
            raise HalfMeasuresError(f"{out} was graded with {used}, which is gone. Give --course.")
    return read_course(here) if here.exists() else Course()


def remember(course: Course, out: Path, *, unless_known: bool = False) -> None:
    note = out / paths.STATE / "course.json"
    if course.path and not (unless_known and note.exists()):
        path = os.path.relpath(course.path.resolve(), out.resolve())
        write_atomically(note, json.dumps({"format": FORMAT, "course": path}))
