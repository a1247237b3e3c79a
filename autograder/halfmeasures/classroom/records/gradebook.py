"""nbgrader's gradebook. Only automatic scores are written: manual marks and comments are kept."""

import copy
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import sqlalchemy
from alembic.script import ScriptDirectory
from nbgrader import api, dbutil, utils
from sqlalchemy.exc import SQLAlchemyError

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.records.report import Result
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import hidden
from halfmeasures.grading.recognise import released

COURSE_ID = "halfmeasures"


@dataclass(frozen=True)
class Marks:
    """A student's standing in a lesson. `scores` and `comments` are by exercise.

    `grade` is on the course's scale, after manual marks and the late `penalty`.
    """

    grade: float
    out_of: float
    penalty: float
    days_late: int
    scores: dict[str, float]
    by_hand: frozenset[str]
    comments: dict[str, str]


@contextmanager
def opened(url: str, course: Course) -> Iterator["Gradebook"]:
    try:
        _stamp(url)
        with api.Gradebook(url, COURSE_ID) as book:
            yield Gradebook(book, course)
    except (SQLAlchemyError, api.InvalidEntry) as error:
        shown = re.sub(r"://.*@", "://", url)  # Without its password.
        cause = str(getattr(error, "orig", error)).replace(url, shown).partition("\n")[0]
        raise HalfMeasuresError(f"The gradebook {shown} cannot be used: {cause}") from None
    except ModuleNotFoundError as error:
        raise HalfMeasuresError(f"The gradebook needs {error.name}, which is missing.") from None


def _stamp(url: str) -> None:
    """Give a new gradebook its schema's version. nbgrader would need `alembic` on the PATH."""
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        if not set(sqlalchemy.inspect(connection).get_table_names()) - {"alembic_version"}:
            column = sqlalchemy.Column("version_num", sqlalchemy.String(32), nullable=False)
            table = sqlalchemy.Table("alembic_version", sqlalchemy.MetaData(), column)
            table.create(connection, checkfirst=True)
            head = ScriptDirectory(dbutil.ALEMBIC_DIR).get_current_head()
            connection.execute(table.delete())
            connection.execute(table.insert().values(version_num=head))


def _naive(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None)


class Gradebook:
    def __init__(self, book: Any, course: Course) -> None:
        self.book, self.course = book, course

    def add_lesson(self, lesson: str) -> None:
        """Enter a lesson's cells as `generate_assignment` would, even once it has submissions."""
        book, master = self.book, copy.deepcopy(released(lesson))
        for cell in master.cells:
            cell.source = hidden.whole_source(cell, lesson)
        due = self.course.terms(lesson).due
        book.update_or_create_assignment(lesson, **({"duedate": _naive(due)} if due else {}))
        kernel = json.dumps(master.metadata.kernelspec)
        notebook = book.update_or_create_notebook(lesson, lesson, kernelspec=kernel)
        known = {c.metadata.nbgrader.grade_id: c for c in master.cells if "nbgrader" in c.metadata}
        for name, cell in known.items():
            where = (name, lesson, lesson)
            book.update_or_create_source_cell(
                *where, cell_type=cell.cell_type, locked=utils.is_locked(cell), source=cell.source,
                checksum=utils.compute_checksum(cell),
            )  # fmt: skip
            if utils.is_grade(cell):
                points = float(cell.metadata.nbgrader.points)
                book.update_or_create_grade_cell(*where, max_score=points, cell_type="code")
            if utils.is_solution(cell):
                book.update_or_create_solution_cell(*where)
        for cell in (*notebook.source_cells, *notebook.grade_cells, *notebook.solution_cells):
            if cell.name not in known:
                self._drop(cell, lesson)
        book.db.commit()

    def _drop(self, cell: Any, lesson: str) -> None:
        grades, comments = getattr(cell, "grades", []), getattr(cell, "comments", [])
        if any(g.manual_score is not None for g in grades) or any(
            comment.manual_comment for comment in comments
        ):
            raise HalfMeasuresError(
                f"{lesson} no longer has the cell {cell.name}, which has manual marks or comments. "
                "Clear them in formgrader, or grade into a new gradebook."
            )
        for row in (*grades, *comments, cell):
            self.book.db.delete(row)

    def _find(self, student: str, lesson: str | None) -> Any:
        try:
            return self.book.find_submission_notebook(lesson, lesson, student)
        except api.MissingEntry:
            return None

    def record(self, result: Result, changed: bool) -> None:
        """Store a graded hand-in. If its file has `changed`, manual marks are put up for review."""
        book = self.book
        if not (notebook := self._find(result.student, result.lesson)):
            student = book.update_or_create_student(result.student)
            if not (student.first_name or student.last_name):
                student.last_name = re.sub(r"[<>]", "", result.name)[:128]
            with book.db.no_autoflush:  # Or nbgrader warns about its own half-made rows.
                book.add_submission(result.lesson, result.student)
            notebook = self._find(result.student, result.lesson)
        # A lesson may have gained cells since this student was first graded.
        marked = {row.cell_id for row in (*notebook.grades, *notebook.comments)}
        cells = notebook.notebook
        for kind, each in ((api.Grade, cells.grade_cells), (api.Comment, cells.solution_cells)):
            book.db.add_all(
                kind(cell_id=c.id, notebook=notebook) for c in each if c.id not in marked
            )
        book.db.flush()
        scores = {f"test-{exercise['id']}": exercise["score"] for exercise in result.exercises}
        for grade in notebook.grades:
            if changed or grade.auto_score != scores[grade.name]:
                grade.needs_manual_grade = grade.manual_score is not None
            grade.auto_score = scores[grade.name]
        time = result.handed_in and _naive(datetime.fromisoformat(result.handed_in))
        notebook.assignment.timestamp = time
        book.db.commit()

    def withdraw(self, result: Result) -> None:
        """Take away the automatic scores of an earlier run, so that none passes as new."""
        if notebook := self._find(result.student, result.lesson):
            for grade in notebook.grades:
                grade.auto_score, grade.needs_manual_grade = None, True
            self.book.db.commit()

    def students(self, lesson: str) -> list[str]:
        return [each.student_id for each in self.book.assignment_submissions(lesson)]

    def lessons(self) -> list[str]:
        return [assignment.name for assignment in self.book.assignments]

    def marks(self, result: Result) -> Marks | None:
        """None unless every exercise has a score. The late penalty is brought up to date."""
        notebook, lesson = self._find(result.student, result.lesson), result.lesson or ""
        grades = notebook.grades if notebook else []
        scored = [g for g in grades if g.auto_score is not None or g.manual_score is not None]
        if not scored or len(scored) < len(notebook.notebook.grade_cells):
            return None
        submission = notebook.assignment
        due = self.course.terms(lesson).due or submission.assignment.duedate
        if due:
            due = due.replace(tzinfo=due.tzinfo or UTC)
            due = due + submission.extension if submission.extension else due
        days_late = self.course.days_late(result, due)
        scores = {grade.name.removeprefix("test-"): grade.score for grade in grades}
        most = sum(cell.max_score for cell in notebook.notebook.grade_cells)
        total, penalty = sum(scores.values()), notebook.late_submission_penalty or 0
        if result.path:  # Or else stock nbgrader graded it, under its own late policy.
            penalty = max(0, min(total, most * self.course.penalty(days_late)))
        scale = self.course.points(lesson) / most
        marks = Marks(
            round((total - penalty) * scale, 2), self.course.points(lesson),
            round(penalty * scale, 2), days_late, scores,
            frozenset(
                grade.name.removeprefix("test-")
                for grade in grades
                if grade.manual_score is not None or grade.extra_credit
            ),
            {each.name: each.manual_comment for each in notebook.comments if each.manual_comment},
        )  # fmt: skip
        notebook.late_submission_penalty = penalty
        self.book.db.commit()
        return marks
