"""Fill in Moodle's offline grading worksheet, in whatever language it is headed."""

import html
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from halfmeasures.classroom.exports.sheet import MISSING, Export, Row
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.tables import Table, as_csv, fold, read_table
from halfmeasures.errors import HalfMeasuresError

_PARTICIPANT = re.compile(r"[^\W\d_][^\d,;\t|]*?([0-9]+)")
_NUMBER = re.compile(r"[0-9]+([.,][0-9]+)?([Ee]\+[0-9]{1,2})?")
_SIGNATURE = "Half Measures, "
_NOT_ONE = (
    "is not a Moodle grading worksheet: it has no Identifier column of participants. "
    "In the assignment, choose Download grading worksheet."
)


def moodle(rows: Sequence[Row], worksheet: Path | None) -> Export:
    if not worksheet:
        raise HalfMeasuresError(
            "Moodle takes its own worksheet back. In the assignment, choose Download grading "
            "worksheet, and give that file as --worksheet."
        )
    table = _participants(read_table(worksheet, _is_header, _NOT_ONE))
    grade, most, comments = _columns(table)
    places = _places(table, [row for row in rows if row.result.status != MISSING or row.marks])
    lessons = sorted({row.result.lesson for row, _ in places if row.result.lesson})
    if len(lessons) != 1:
        fault = f"has students of {' and '.join(lessons)}. Choose one with --lesson"
        none = "has none of the graded students. Is it from another assignment?"
        raise HalfMeasuresError(f"{worksheet} {fault + '.' if lessons else none}")
    export, placed = Export(), {id(row) for row, _ in places}
    export.left_out = [
        f"{row.label} is not in the worksheet."
        for row in rows
        if row.marks and row.result.lesson == lessons[0] and id(row) not in placed
    ]
    filled: set[int] = set()
    for row, cells in sorted(places, key=lambda place: place[0].marks is not None):
        if row.marks:
            if id(cells) in filled:
                raise HalfMeasuresError(f"Two graded students fit one row: one is {row.label}.")
            filled.add(id(cells))
            share = row.marks.grade / row.marks.out_of if row.marks.out_of else 0
            mark = f"{min(max(share, 0), 1) * float(cells[most].replace(',', '.')):.2f}"
            cells[grade] = mark.replace(".", ",") if "," in cells[most] else mark
        elif cells[grade]:
            export.notices.append(f"{row.label} keeps the grade {cells[grade]} that Moodle had.")
        if comments is not None:
            theirs = cells[comments].partition(_SIGNATURE)[0].removesuffix("<br>")
            cells[comments] = "<br>".join(filter(None, [theirs, _comment(row)]))
    export.content = as_csv([table.header, *table.rows])
    return export


def _is_header(row: list[str], following: list[str]) -> bool:
    if "identifier" in map(fold, row):
        return True
    return sum(map(bool, row)) > 5 and bool(following and _PARTICIPANT.fullmatch(following[0]))


def _participants(table: Table) -> Table:
    """Without rows that are no student's, such as a total that was added in a spreadsheet."""
    identifier = table.column("identifier") or 0
    kept = [n for n, row in enumerate(table.rows) if _PARTICIPANT.fullmatch(row[identifier])]
    return replace(table, rows=[table.rows[n] for n in kept], lines=[table.lines[n] for n in kept])


def _columns(table: Table) -> tuple[int, int, int | None]:
    """The grade's, its maximum's and the comments'. In another language, their order tells."""
    grade, most = table.column("grade"), table.column("maximum grade")
    if grade is None or most is None:
        values = [{row[n] for row in table.rows} for n in range(len(table.header))]
        constant = [n for n, v in enumerate(values) if len(v) == 1 and _NUMBER.fullmatch(min(v))]
        if not constant:
            raise HalfMeasuresError(
                f"{table.path} has no column with the maximum grade. The assignment must be "
                "graded in points, and not on a scale."
            )
        grade, most = constant[-1] - 1, constant[-1]
    for line, row in zip(table.lines, table.rows, strict=True):
        if not _NUMBER.fullmatch(row[most]) or not _NUMBER.fullmatch(row[grade] or "0"):
            raise HalfMeasuresError(
                f"{table.path}, line {line}: {table.header[grade]} is {row[grade]!r} and "
                f"{table.header[most]} is {row[most]!r}, where numbers were expected."
            )
    comments = table.column("feedback comments")
    dates = [n for n, heading in enumerate(table.header) if re.search(r"[(（]", heading)]
    if comments is None and dates and any(table.header[dates[-1] + 1 :]) and dates[-1] > most:
        comments = dates[-1] + 1  # After "Last modified (grade)".
    return grade, most, comments


def _places(table: Table, rows: Sequence[Row]) -> list[tuple[Row, list[str]]]:
    """Each student's line: by Moodle's own number, or else by the email address on the roster."""
    identifier, lines = table.column("identifier") or 0, {}
    for cells in table.rows:
        if found := _PARTICIPANT.fullmatch(cells[identifier]):
            lines[found[1]] = cells
            lines |= {cell.casefold(): cells for cell in cells if "@" in cell}
    places = []
    for row in rows:
        email = row.listed.email.casefold() if row.listed else ""
        label = row.result.lms_id if row.result.came_from == naming.MOODLE else email
        if label in lines:
            places.append((row, lines[label]))
    return places


def _comment(row: Row) -> str:
    """Moodle shows a comment as HTML."""
    result, marks = row.result, row.marks
    if not marks:
        return html.escape(f"{_SIGNATURE}not graded: {result.message}")
    lines = [f"{_SIGNATURE}{result.lesson}"]
    checks = {exercise["id"]: exercise for exercise in result.exercises}
    for name in checks or marks.scores:
        check = checks.get(name)
        lines.append(
            f"{name}: {marks.scores[name]:g}" + (f"/{check['max_score']:g}" if check else "")
        )
        if check and check["turn"]:
            lines += check["message"].splitlines()
        if name in marks.comments:
            lines += f"Your instructor: {marks.comments[name]}".splitlines()
    if marks.penalty:
        lines.append(
            f"Days late: {marks.days_late}, at a cost of {marks.penalty:g} of {marks.out_of:g}."
        )
    return "<br>".join(map(html.escape, lines))
