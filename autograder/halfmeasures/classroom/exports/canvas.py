"""The CSV that Canvas's gradebook imports. It matches students by `ID`, and columns by title."""

import re
from collections.abc import Sequence
from pathlib import Path

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports.sheet import Export, Row
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.tables import as_csv, fold, read_table
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import find_lesson

_FIXED = ("Student", "ID", "SIS User ID", "SIS Login ID", "Section")
_WITH_ID = re.compile(r".* \(\d+\)", re.S)


def canvas(rows: Sequence[Row], course: Course, worksheet: Path | None) -> Export:
    """`worksheet` is Canvas's own export, in which the assignments' titles are looked up."""
    export, headings = Export(), []
    if worksheet:
        wanted = "is not a Canvas gradebook export: it has no ID column."
        headings = read_table(worksheet, lambda row, _: "id" in map(fold, row), wanted).header
    graded = [(row, row.marks) for row in rows if row.marks]
    lessons = sorted({row.result.lesson or "" for row, _ in graded})
    titles = [_title(lesson, course, headings) for lesson in lessons]
    export.notices += [
        f"Canvas will offer to make a new assignment called {title}. To fill an existing one, "
        "set its canvas_column in the course file."
        for title in titles
        if not _WITH_ID.fullmatch(title)
    ]
    students: dict[str, list[str | float | None]] = {}
    for row, marks in graded:
        if not (number := _canvas_id(row)):
            export.left_out.append(f"{row.label} has no Canvas id. Add one to the roster.")
            continue
        listed = row.listed
        more = (listed.sis_user_id, listed.sis_login_id, listed.section) if listed else ("",) * 3
        line = students.setdefault(number, [row.name, number, *more, *[None] * len(lessons)])
        column = len(_FIXED) + lessons.index(row.result.lesson or "")
        if line[column] is not None:
            raise HalfMeasuresError(
                f"Canvas's student {number} has two grades in {row.result.lesson}, one as "
                f"{row.result.student}. Grade the download again into a new --out."
            )
        line[column] = marks.grade
    possible = ["Points Possible", "", "", "", "", *map(course.points, lessons)]
    export.content = as_csv([[*_FIXED, *titles], possible, *students.values()])  # type: ignore[list-item]
    return export


def _canvas_id(row: Row) -> str | None:
    if row.result.came_from == naming.CANVAS and row.result.name != "anon":
        return row.result.lms_id
    return row.listed.canvas_id if row.listed else None


def _title(lesson: str, course: Course, headings: list[str]) -> str:
    if chosen := course.terms(lesson).canvas_column:
        return chosen
    names = fold(lesson), fold(find_lesson(lesson).title)
    found = [h for h in headings if _WITH_ID.fullmatch(h) and any(n in fold(h) for n in names)]
    if headings and len(found) != 1:
        raise HalfMeasuresError(
            f"{len(found)} columns of the worksheet name {lesson} or its title. "
            "Set its canvas_column in the course file."
        )
    return found[0] if found else lesson
