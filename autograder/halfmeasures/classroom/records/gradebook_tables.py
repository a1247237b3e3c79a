"""nbgrader's gradebook, read in bulk. Its own classes take a query for every grade."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import all_lessons, find_lesson

_TYPES: dict[str, Any] = {
    "duedate": sql.DateTime,
    "timestamp": sql.DateTime,
    "extension": sql.Interval,
    "flagged": sql.Boolean,
    "needs_manual_grade": sql.Boolean,
}


def _table(name: str, columns: str) -> sql.TableClause:
    return sql.table(name, *(sql.column(each, _TYPES.get(each)) for each in columns.split()))


STUDENT = _table("student", "id first_name last_name")
ASSIGNMENT = _table("assignment", "id name duedate")
NOTEBOOK = _table("notebook", "id name assignment_id")
CELL = _table("base_cell", "id name notebook_id type")
SUBMISSION = _table("submitted_assignment", "id assignment_id student_id timestamp extension")
SUBMITTED = _table(
    "submitted_notebook", "id assignment_id notebook_id flagged late_submission_penalty"
)
GRADE = _table(
    "grade", "id notebook_id cell_id auto_score manual_score extra_credit needs_manual_grade"
)
COMMENT = _table("comment", "id notebook_id cell_id manual_comment")
# Ours, and written with the rows that it describes: so whatever differs from it was done by hand.
WRITTEN = sql.Table(
    "halfmeasures_written",
    sql.MetaData(),
    sql.Column("id", sql.String(32), primary_key=True),
    sql.Column("body", sql.Text, nullable=False),
)


@dataclass
class LessonIds:
    """`tests` and `answers` have each cell's id, by exercise. `written_due` is what we last set."""

    assignment: str
    notebook: str
    due: datetime | None
    tests: dict[str, str] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    has_written_due: bool = False
    written_due: datetime | None = None


@dataclass
class SubmissionRows:
    """One student's rows for one lesson. `grades` and `comments` are by exercise."""

    id: str
    notebook: str
    extension: timedelta | None = None
    flagged: bool = False
    penalty: float = 0
    grades: dict[str, Any] = field(default_factory=dict)
    comments: dict[str, Any] = field(default_factory=dict)
    written: dict[str, Any] = field(default_factory=dict)

    def by_hand(self) -> dict[str, Any]:
        """What a person can set, by `ITEM EXERCISE`, where it is set."""
        seconds = self.extension.total_seconds() if self.extension else None
        found: dict[str, Any] = {"extension ": seconds, "flagged ": self.flagged or None}
        for name, grade in self.grades.items():
            found |= {f"score {name}": grade.manual_score, f"extra {name}": grade.extra_credit}
        found |= {
            f"comment {name}": row.manual_comment or None for name, row in self.comments.items()
        }
        return {key: value for key, value in found.items() if value is not None}

    def flagged_exercises(self) -> set[str]:
        grades = self.grades.items()
        return {name for name, g in grades if g.needs_manual_grade and g.auto_score is not None}

    def reviewed(self, stale: list[str]) -> set[str]:
        """formgrader takes the flag off a grade when it is saved."""
        return {n for n in stale if n in self.grades and not self.grades[n].needs_manual_grade}


@dataclass
class Contents:
    """`submissions` are by student and lesson. `students` has each one's first name, by id."""

    lessons: dict[str, LessonIds] = field(default_factory=dict)
    students: dict[str, str | None] = field(default_factory=dict)
    submissions: dict[tuple[str, str], SubmissionRows] = field(default_factory=dict)

    def has_all_of(self, lesson: str) -> bool:
        ids = self.lessons.get(lesson)
        return ids is not None and ids.tests.keys() == find_lesson(lesson).points.keys()


def naive(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None)


@contextmanager
def explained(url: str, *also: type[Exception]) -> Iterator[None]:
    kinds: tuple[type[Exception], ...] = (SQLAlchemyError, *also)
    try:
        yield
    except kinds as error:
        shown = re.sub(r"://.*@", "://", url)  # Without its password.
        cause = str(getattr(error, "orig", error)).replace(url, shown).partition("\n")[0]
        raise HalfMeasuresError(f"The gradebook {shown} cannot be used: {cause}") from None
    except ModuleNotFoundError as error:
        raise HalfMeasuresError(f"The gradebook needs {error.name}, which is missing.") from None


@contextmanager
def transaction(url: str) -> Iterator[sql.Connection]:
    with explained(url), sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        yield connection


def read(connection: sql.Connection, *, submissions: bool = True) -> Contents:
    """Only the course's lessons: the gradebook may hold other assignments too."""
    found, tables = Contents(), set(sql.inspect(connection).get_table_names())
    if not {each.name for each in (ASSIGNMENT, CELL, GRADE, COMMENT, SUBMITTED)} <= tables:
        return found

    def rows(table: sql.TableClause) -> list[Any]:
        return list(connection.execute(sql.select(table)).all())

    ours = {lesson.id for lesson in all_lessons()}
    assignments = {row.id: row for row in rows(ASSIGNMENT) if row.name in ours}
    lesson_of, exercise_of = {}, {}
    for row in rows(NOTEBOOK):
        if (assignment := assignments.get(row.assignment_id)) and assignment.name == row.name:
            due = assignment.duedate and assignment.duedate.replace(tzinfo=UTC)
            found.lessons[row.name], lesson_of[row.id] = (
                LessonIds(assignment.id, row.id, due),
                row.name,
            )
    for row in (row for row in rows(CELL) if row.notebook_id in lesson_of):
        ids, exercise = found.lessons[lesson_of[row.notebook_id]], row.name.removeprefix("test-")
        (ids.tests if row.type == "GradeCell" else ids.answers)[exercise] = row.id
        exercise_of[row.id] = exercise
    written = dict(rows(WRITTEN) if WRITTEN.name in tables else ())
    for ids in (each for each in found.lessons.values() if each.assignment in written):
        text = json.loads(written[ids.assignment])["due"]
        ids.has_written_due, ids.written_due = True, datetime.fromisoformat(text) if text else None
    if not submissions:
        return found
    found.students = {row.id: row.first_name for row in rows(STUDENT)}
    parents, by_notebook = {row.id: row for row in rows(SUBMISSION)}, {}
    for id_, parent_id, notebook_id, flagged, penalty in rows(SUBMITTED):
        if notebook_id in lesson_of and (parent := parents.get(parent_id)):
            by_notebook[id_] = SubmissionRows(
                parent_id, id_, parent.extension, bool(flagged), penalty or 0
            )
            found.submissions[parent.student_id, lesson_of[notebook_id]] = by_notebook[id_]
    for table, part in ((GRADE, "grades"), (COMMENT, "comments")):
        for row in rows(table):
            if (submission := by_notebook.get(row[1])) and row[2] in exercise_of:
                getattr(submission, part)[exercise_of[row[2]]] = row
    for id_, body in written.items():
        if id_ in by_notebook:
            by_notebook[id_].written = json.loads(body)
    return found
