"""Every student's grade in every lesson, with the manual marks, and as plain CSV."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from halfmeasures.classroom import locking, paths
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.intake.rosters import Student, read_roster
from halfmeasures.classroom.intake.tables import as_csv
from halfmeasures.classroom.pages import feedback as pages
from halfmeasures.classroom.pages.publish import Publisher
from halfmeasures.classroom.records import gradebook
from halfmeasures.classroom.records.gradebook import Marks
from halfmeasures.classroom.records.report import GRADED, REFUSED, Result, Standings
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import all_lessons

MISSING = "missing"
_COLUMNS = (
    "student", "name", "email", "lesson", "status", "grade", "out_of", "days_late", "late_penalty",
    "comments", "message",
)  # fmt: skip


@dataclass(frozen=True)
class Row:
    """`marks` is None where there is no grade, and `listed` where the roster lacks the student."""

    result: Result
    marks: Marks | None
    listed: Student | None

    @property
    def name(self) -> str:
        return (self.listed.name if self.listed else "") or self.result.name

    @property
    def label(self) -> str:
        return f"{self.result.student} ({self.result.lesson or 'unknown lesson'})"


@dataclass
class Export:
    """`left_out` are grades that the format cannot carry, and `notices` what else to know."""

    content: bytes = b""
    left_out: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_rows(
    out: Path, course: Course, lessons: Sequence[str], say: Callable[[str], None]
) -> list[Row]:
    """The pages are brought up to date on the way, since marks may have changed in formgrader."""
    url = course.gradebook_url(out)
    file = locking.sqlite_file(url)
    if file and not file.exists():
        raise HalfMeasuresError(f"There is no gradebook at {file}. Run `halfmeasures grade` first.")
    listed = {s.id: s for s in read_roster(course.roster).students} if course.roster else {}
    with locking.exclusive(out, url, say), gradebook.opened(url, course) as book:
        report = out / paths.REPORT
        if report.exists() and json.loads(report.read_bytes()).get("complete") is False:
            raise HalfMeasuresError(f"The last run in {out} did not finish. Run it again first.")
        standings = list(Standings(out))
        publisher = Publisher(out, book, standings, {})
        found = [(each, publisher.refresh(each) if each.lesson else None) for each in standings]
        pages.write_class_page(out, course, standings)
        seen = {(each.student, each.lesson) for each in standings}
        for lesson in (each.id for each in all_lessons() if each.id in book.lessons()):
            entered = book.students(lesson)  # Also those whom stock nbgrader graded.
            for student in dict.fromkeys([*entered, *listed]):
                if (student, lesson) not in seen:
                    status = REFUSED if student in entered else MISSING
                    result = Result("", student, lesson, status=status, message="")
                    result.out_of = course.points(lesson)
                    found.append((result, book.marks(result)))
    rows = [Row(result, marks, listed.get(result.student)) for result, marks in found]
    rows = [row for row in rows if not lessons or row.result.lesson in (*lessons, None)]
    for lesson in lessons:
        if not any(row.result.lesson == lesson for row in rows):
            raise HalfMeasuresError(f"Nothing in {out} was handed in for {lesson}.")
    return sorted(rows, key=lambda row: (row.result.student.casefold(), row.result.lesson or ""))


def plain(rows: Sequence[Row]) -> Export:
    table: list[Sequence[str | float | None]] = [_COLUMNS]
    for row in rows:
        result, marks = row.result, row.marks
        comments = "\n".join(f"{k}: {v}" for k, v in marks.comments.items()) if marks else ""
        table.append((
            result.student, row.name, row.listed.email if row.listed else "", result.lesson,
            GRADED if marks else MISSING if result.status == MISSING else REFUSED,
            marks.grade if marks else None, result.out_of, marks.days_late if marks else None,
            marks.penalty if marks else None, comments, result.message,
        ))  # fmt: skip
    return Export(as_csv(table))
