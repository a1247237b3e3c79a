"""Find a lesson's column, and a row's student, in a gradebook that an LMS has exported."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from halfmeasures.classroom.exports import numbers
from halfmeasures.classroom.exports.gradebooks import Column
from halfmeasures.classroom.exports.sheet import Export, Request
from halfmeasures.classroom.intake.tables import Table, as_id, fold
from halfmeasures.classroom.records.people import Person, id_key
from halfmeasures.classroom.records.standings import EXCUSED, GRADED, Term
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import find_lesson


def graded_lessons(request: Request) -> list[str]:
    return sorted({each.lesson for each in request.standings() if each.status in (GRADED, EXCUSED)})


def find_columns(
    request: Request, table: Table, heading: re.Pattern[str], chosen: dict[str, str | None]
) -> dict[str, int]:
    """Each lesson's column. `chosen` has the course file's heading for each lesson, if any.

    `heading` matches a column of grades, with its `title` and, if the LMS has them, its `id`.
    A lesson with no grades needs no column.
    """
    titled = {n: parts for n, text in enumerate(table.header) if (parts := heading.fullmatch(text))}
    needed, columns = graded_lessons(request), {}
    for lesson, wanted in chosen.items():
        found = _chosen(titled, heading, wanted) if wanted else _named(titled, lesson)
        if len(found) == 1:
            columns[lesson] = found[0]
        elif lesson in needed:
            raise HalfMeasuresError(
                f"{len(found)} columns of the worksheet name {wanted or f'{lesson} or its title'}. "
                "Set its column in the course file, or leave it out with --lesson."
            )
    owners: dict[int, str] = {}
    for lesson, index in columns.items():
        if owners.setdefault(index, lesson) != lesson:
            raise HalfMeasuresError(
                f"{owners[index]} and {lesson} would share the column {table.header[index]}. "
                "Set a column for each in the course file."
            )
    return columns


def _chosen(titled: dict[int, re.Match[str]], heading: re.Pattern[str], wanted: str) -> list[int]:
    own = heading.fullmatch(wanted)
    if own and (number := own.groupdict().get("id")):  # It may have been renamed since.
        return [n for n, parts in titled.items() if parts["id"] == number]
    title = own["title"] if own else wanted
    exact = [n for n, parts in titled.items() if parts["title"] == title]
    return exact or [n for n, p in titled.items() if p["title"].casefold() == title.casefold()]


def _named(titled: dict[int, re.Match[str]], lesson: str) -> list[int]:
    names = fold(lesson), fold(find_lesson(lesson).title)
    return [n for n, parts in titled.items() if any(name in fold(parts["title"]) for name in names)]


def scaled_column(
    term: Term, table: Table, lesson: str, index: int, points: str, export: Export
) -> Column:
    """A worksheet's column, which is out of `points`. Grades take its decimal sign."""
    heading = table.header[index]
    most = numbers.read_points(points, heading, table.path)
    if not most and (most := term.course.points(lesson)):
        export.notices.append(f"{heading} is worth 0 points, so its grades are out of {most:g}.")
    seen = [points, *(row[index] for row in table.rows)]
    sign = "," if any(map(numbers.has_decimal_comma, seen)) else "."
    return Column(lesson, index, most, lambda grade: numbers.written(grade).replace(".", sign))


def own_scale_notice(term: Term, lesson: str, lms: str) -> str:
    return (
        f"The grades are out of {term.course.points(lesson):g}, and {lms} does not scale them. "
        f"If the assignment has other points, give {lms}'s own export as --worksheet."
    )


def by_sender(term: Term, kind: str) -> dict[str, list[Person]]:
    """The students who sent work through this LMS, by a reference for each id that it gave."""
    found: dict[str, list[Person]] = defaultdict(list)
    for person in term.people.everyone:
        own = (each for sender in person.senders if sender.kind == kind for each in sender.ids)
        for key in set(map(id_key, own)):
            found[key].append(person)
    return dict(found)


def with_ids(term: Term, ids: Iterable[str]) -> list[Person]:
    """Whom these whole ids name. A Canvas roster's own numbers are no ids of a school's."""
    found = []
    for text in ids:
        if person := term.people.with_id(text):
            school = (
                (person.listed.sis_user_id, person.listed.sis_login_id) if person.listed else ()
            )
            if text != person.canvas_id or text in school:
                found.append(person)
    return list(dict.fromkeys(found))


def ids_in(row: Sequence[str], columns: Iterable[int | None]) -> list[str]:
    """Brightspace puts # before each."""
    cells = (as_id(row[n].removeprefix("#")) for n in columns if n is not None)
    return [cell for cell in cells if cell]
