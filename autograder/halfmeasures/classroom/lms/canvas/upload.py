"""The CSV that Canvas's gradebook imports, and the zip for Re-Upload Submissions.

Canvas matches students by `ID`, and columns by the number after their title. It keeps an
assignment's own points, and takes an empty cell as the removal of a grade.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from halfmeasures.classroom.exports import gradebooks, matching, numbers, returned_pages
from halfmeasures.classroom.exports.gradebooks import Column, Gradebook, Lms, LmsRow
from halfmeasures.classroom.exports.sheet import Export, Request, as_text
from halfmeasures.classroom.handout.wheel import zipped
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.tables import Table, as_id, fold, read_table
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError

_CANVAS = Lms("Canvas", "Canvas counts the rest as extra credit.", excused="EX", clears=True)
_FIXED = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
_POINTS = "Points Possible"
_HEADING = re.compile(r"(?P<title>.*) \((?P<id>[0-9]+)\)", re.S)


def grades(request: Request) -> Export:
    export, path = Export(), request.worksheet
    book = _from_worksheet(request, path, export) if path else _from_record(request, export)
    return gradebooks.upload(request, book, export)


def _chosen(term: Term, lesson: str) -> str | None:
    settings = term.course.terms(lesson)
    return settings.canvas_column or settings.column


def _from_record(request: Request, export: Export) -> Gradebook:
    term, header, top, columns = request.term, list(_FIXED), [_POINTS, "", "", "", ""], []
    for lesson in matching.graded_lessons(request):
        title = _chosen(term, lesson) or lesson
        made = "Unless it has one, Canvas will offer to make a new assignment. "
        scale = matching.own_scale_notice(term, lesson, "Canvas")
        export.notices.append(f"{title}: {'' if _HEADING.fullmatch(title) else made}{scale}")
        columns.append(Column(lesson, len(header), term.course.points(lesson)))
        header.append(as_text(title))
        top.append(numbers.written(columns[-1].points))
    rows = []
    for person in (each for each in term.students if each.canvas_id):
        own = person.listed
        more = (own.sis_user_id, own.sis_login_id, own.section) if own else ("", "", "")
        cells = [*map(as_text, (person.name, person.canvas_id, *more)), *[""] * len(columns)]
        rows.append(LmsRow([f"canvas:{person.canvas_id}"], person.name, [person], cells))
    no_id = "has no Canvas id. Add one to the roster."
    return Gradebook(_CANVAS, header, rows, columns, range(len(_FIXED)), [top], no_id)


def _from_worksheet(request: Request, path: Path, export: Export) -> Gradebook:
    """The columns that Canvas needs go first, and then comes the whole worksheet."""
    wanted = "is not a Canvas gradebook export: it has no ID column."
    table = read_table(path, lambda row, _: "id" in map(fold, row), wanted)
    term, start = request.term, len(_FIXED)
    chosen = {lesson: _chosen(term, lesson) for lesson in request.known_lessons()}
    top, columns = [_POINTS, *[""] * (start - 1 + len(table.header))], []
    for lesson, index in matching.find_columns(request, table, _HEADING, chosen).items():
        points = _points_row(table)[index] or "0"  # Canvas lets an assignment have none.
        most = matching.scaled_column(term, table, lesson, index, points, export).points
        columns.append(Column(lesson, start + index, most))
        top[start + index] = numbers.written(numbers.read(points) or 0)
    header = [*_FIXED, *table.header]
    return Gradebook(_CANVAS, header, _rows(term, table), columns, range(start), [top])


def _points_row(table: Table) -> Sequence[str]:
    number = table.column("id") or 0
    others = (row for row in table.rows if not row[number])
    found = {tuple(row) for row in others if fold(_POINTS) in map(fold, row)}
    if len(found) != 1:
        raise HalfMeasuresError(
            f"{table.path} has {len(found)} {_POINTS} rows, and needs one to scale the grades. "
            "Export it from Canvas again."
        )
    return found.pop()


def _rows(term: Term, table: Table) -> list[LmsRow]:
    """A SIS id places a student who has no Canvas id here."""
    known = {person.canvas_id: person for person in term.people.everyone if person.canvas_id}
    places, rows = [table.column(name) for name in _FIXED], []
    for read, raw in zip(table.rows, table.raw_rows, strict=True):
        if not (number := as_id(read[places[1] or 0])):
            continue
        by_school = matching.with_ids(term, matching.ids_in(read, places[2:4]))
        people = [known[number]] if number in known else [p for p in by_school if not p.canvas_id]
        name, _, *more = ("" if n is None else raw[n] for n in places)
        fixed = [as_text(name), number, *more]
        called = f"{name.strip()}, Canvas id {number}".lstrip(", ")
        rows.append(LmsRow([f"canvas:{number}"], called, people, [*fixed, *raw], [*fixed, *read]))
    return rows


def feedback(request: Request) -> Export:
    """Canvas takes a name's first two numbers as the user and one of their attachments.

    That must be of the current submission, whichever file was graded.
    """
    request.one_lesson()
    export, files = Export(), {}
    named = (h for h in request.term.submissions.values() if h.sender.name != naming.ANONYMOUS)
    sent = (h for h in named if h.sender.kind == naming.CANVAS and h.sender.attachment)
    submissions = sorted(sent, key=lambda submission: submission.sender.attachment)
    for submission, page in returned_pages.by_submission(request, "Canvas", submissions, export):
        sender = submission.sender
        name = re.sub(r"[\W_]", "", sender.name)[:60]
        name = "student" if name.isdigit() else name
        files[f"{name}_{sender.lms_id}_{sender.attachment}_feedback.html"] = page
    export.content = zipped(files)
    export.notices.append(
        "On the assignment's page, choose Re-Upload Submissions. Canvas names each page after the "
        "student's own file, so tell the class to rename the download to .html."
    )
    return export
