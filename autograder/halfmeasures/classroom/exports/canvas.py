"""The CSV that Canvas's gradebook imports. It matches students by `ID`, and columns by title.

Canvas keeps an assignment's own points whatever the file says, and takes an empty cell as the
removal of a grade. So grades are scaled to the worksheet, and no cell is ever left empty by us.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from halfmeasures.classroom.exports.sheet import Export, label
from halfmeasures.classroom.intake.tables import Table, as_csv, as_id, fold, read_table
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import EXCUSED, GRADED, Standing, Term
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import find_lesson

_FIXED = ("Student", "ID", "SIS User ID", "SIS Login ID", "Section")
_WITH_ID = re.compile(r".* (\(\d+\))", re.S)
_EXCUSED = "EX"


@dataclass
class _Column:
    """`grades` are ours and `existing` are Canvas's, both by Canvas id."""

    title: str
    points: float
    existing: dict[str, str] = field(default_factory=dict)
    grades: dict[str, str | float] = field(default_factory=dict)


def canvas(term: Term, standings: Sequence[Standing], worksheet: Path | None) -> Export:
    """`worksheet` is Canvas's own export, which has the assignments' titles, points and grades."""
    export, table, students = Export(), _read(worksheet) if worksheet else None, {}
    graded = [each for each in standings if each.status in (GRADED, EXCUSED)]
    lessons = sorted({each.lesson for each in graded})
    columns = {lesson: _column(term, lesson, table, export) for lesson in lessons}
    in_worksheet = _canvas_ids(term, table) if table else {}
    for each in graded:
        person, column = each.person, columns[each.lesson]
        number = in_worksheet.get(person) if table else person.canvas_id
        if not number:
            why = (
                "is not in the worksheet." if table else "has no Canvas id. Add one to the roster."
            )
            export.left_out.append(f"{label(each)} {why}")
            continue
        students[number] = person
        share = (each.grade or 0) / each.out_of if each.out_of else 0
        grade = column.grades[number] = (
            _EXCUSED if each.grade is None else round(share * column.points, 2)
        )
        if (had := column.existing.get(number)) and _number(had) != grade and had != grade:
            export.notices.append(f"{label(each)} has {had} in Canvas, which this replaces.")
    # With a worksheet, a cell that we have no grade for repeats Canvas's own.
    whole = {
        n: p for n, p in students.items() if table or all(n in c.grades for c in columns.values())
    }
    export.content = _csv(list(columns.values()), whole)
    for lesson, column in columns.items():
        if rest := {n: p for n, p in students.items() if n in column.grades and n not in whole}:
            export.more[lesson] = _csv([column], rest)
    if export.more:
        export.left_out.append(
            f"{len(students) - len(whole)} students with no grade in some lesson, since an empty "
            "cell would clear a grade in Canvas. Upload the further files too, or give --worksheet."
        )
    return export


def _read(worksheet: Path) -> Table:
    wanted = "is not a Canvas gradebook export: it has no ID column."
    table = read_table(worksheet, lambda row, _: "id" in map(fold, row), wanted)
    ids = set(map(table.column, ("id", "sis user id", "sis login id")))
    rows = [[as_id(cell) if n in ids else cell for n, cell in enumerate(row)] for row in table.rows]
    return replace(table, rows=rows)


def _canvas_ids(term: Term, table: Table) -> dict[Person, str]:
    """Of those in the worksheet. It can tell the Canvas id of a student who has only a SIS id."""
    number = table.column("id") or 0
    others = [n for n in map(table.column, ("sis user id", "sis login id")) if n is not None]
    known = {person.canvas_id: person for person in term.students if person.canvas_id}
    found = {known[row[number]]: row[number] for row in table.rows if row[number] in known}
    for row in (row for row in table.rows if row[number] and row[number] not in known):
        people = {person for n in others if row[n] for person in term.people.find(row[n])}
        if len(people) == 1 and not (person := people.pop()).canvas_id:
            found[person] = row[number]
    return found


def _column(term: Term, lesson: str, table: Table | None, export: Export) -> _Column:
    chosen, points = term.course.terms(lesson).canvas_column, term.course.points(lesson)
    if not table:
        title = chosen or lesson
        made = (
            ""
            if _WITH_ID.fullmatch(title)
            else "Unless it has one, Canvas will offer to make a new assignment. "
        )
        export.notices.append(
            f"{title}: {made}The grades are out of {points:g}, and Canvas does not scale them. "
            "If the assignment has other points, give Canvas's own export as --worksheet."
        )
        return _Column(title, points)
    index, number = _find_column(table, lesson, chosen), table.column("id") or 0
    above = (row for row in table.rows if not row[number])
    most = next((_number(row[index]) for row in above if _number(row[index]) is not None), None)
    if not most:
        export.notices.append(
            f"{table.path} gives no points for {table.header[index]}, "
            f"so its grades are out of {points:g}."
        )
    existing = {row[number]: row[index] for row in table.rows if row[number]}
    return _Column(table.header[index], most or points, existing)


def _find_column(table: Table, lesson: str, chosen: str | None) -> int:
    titled = {n: m for n, heading in enumerate(table.header) if (m := _WITH_ID.fullmatch(heading))}
    if chosen:
        own = _WITH_ID.fullmatch(chosen)  # An assignment may have been renamed since.
        found = [
            n for n, m in titled.items() if (m[1] == own[1] if own else m[0] == f"{chosen} {m[1]}")
        ]
    else:
        names = fold(lesson), fold(find_lesson(lesson).title)
        found = [n for n, m in titled.items() if any(name in fold(m[0]) for name in names)]
    if len(found) != 1:
        raise HalfMeasuresError(
            f"{len(found)} columns of the worksheet name {chosen or f'{lesson} or its title'}. "
            "Set its canvas_column in the course file, or leave it out with --lesson."
        )
    return found[0]


def _number(text: str) -> float | None:
    """As Canvas reads one: the last comma or point is the decimal sign."""
    if not (found := re.fullmatch(r"(-?[\d.,]*?)(?:[.,](\d+))?", text)) or not found[1].strip(
        "-.,"
    ):
        return None
    return float(f"{re.sub('[.,]', '', found[1])}.{found[2] or 0}")


def _csv(columns: list[_Column], students: dict[str, Person]) -> bytes:
    rows: list[Sequence[str | float | None]] = [
        [*_FIXED, *(each.title for each in columns)],
        ["Points Possible", "", "", "", "", *(each.points for each in columns)],
    ]
    for number, person in students.items():
        row = person.listed
        more = (row.sis_user_id, row.sis_login_id, row.section) if row else ("", "", "")
        grades = (
            each.grades.get(number, _as_it_was(each.existing.get(number, ""))) for each in columns
        )
        rows.append([person.name, number, *more, *grades])
    return as_csv(rows)


def _as_it_was(cell: str) -> str | float:
    """A negative grade is a number, and must not get the apostrophe that a formula does."""
    return number if cell.startswith("-") and (number := _number(cell)) is not None else cell
