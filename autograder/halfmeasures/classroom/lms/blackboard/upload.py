"""The CSV that Blackboard's Grade Center uploads, with feedback if its download had comments.

Blackboard matches students by username, and columns by the number after the bar.
"""

import re
from pathlib import Path

from halfmeasures.classroom.exports import gradebooks, matching, numbers
from halfmeasures.classroom.exports.comments import Comments
from halfmeasures.classroom.exports.gradebooks import Column, Gradebook, Lms, LmsRow
from halfmeasures.classroom.exports.sheet import Export, Request, as_text
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.tables import Table, fold, read_table
from halfmeasures.classroom.records.people import Person, id_key
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError

_BLACKBOARD = Lms("Blackboard", "Blackboard counts the rest as extra credit.")
# Such as "Week 1 [Total Pts: 50 Score] |4711". A calculated column is out of "up to 50".
_HEADING = re.compile(
    r"(?P<title>.*?) *\[(?P<label>[^\[\]:]*): *(?P<points>[0-9](?:[0-9.,'’\s]*[0-9])?) *"
    r"(?P<kind>[^\[\]]*)\] *(?:\| *(?P<id>[0-9]+))?",
    re.S,
)
_ANY_COLUMN = re.compile(r"\[[^\[\]]*:[^\[\]]*\]|\| *[0-9]+$")
_NOT_ONE = (
    "is not a download of Blackboard's Grade Center: it has no Username column. "
    "In the Full Grade Center, choose Work Offline, then Download."
)


def grades(request: Request) -> Export:
    export, path = Export(), request.worksheet
    book = _from_worksheet(request, path, export) if path else _from_record(request, export)
    return gradebooks.upload(request, book, export)


def _from_record(request: Request, export: Export) -> Gradebook:
    term, header, columns = request.term, ["Username"], []
    for lesson in matching.graded_lessons(request):
        title = term.course.terms(lesson).column or lesson
        parts = _HEADING.fullmatch(title)
        points = numbers.read_points(parts["points"], title, request.course.path) if parts else 0
        if not (parts and parts["id"]):
            export.notices.append(
                f"{title}: Blackboard will make a new column of text, worth 0 points. "
                "Edit it after the upload."
            )
        if not points:
            scale = matching.own_scale_notice(term, lesson, "Blackboard")
            export.notices.append(f"{title}: {scale}")
        columns.append(Column(lesson, len(header), points or term.course.points(lesson)))
        header.append(as_text(title))
    rows = [
        LmsRow([id_key(name)], name, [person], [as_text(name), *[""] * len(columns)])
        for person in term.students
        for name in _usernames(person)
    ]
    no_name = "has no known username. Add a username column to the roster, or give --worksheet."
    return Gradebook(_BLACKBOARD, header, rows, columns, [0], no_row=no_name)


def _usernames(person: Person) -> list[str]:
    sent = [each.ids[0] for each in person.senders if each.kind == naming.BLACKBOARD and each.ids]
    listed = [person.listed.username] if person.listed and person.listed.username else []
    return listed or list(dict.fromkeys(sent))


def _from_worksheet(request: Request, path: Path, export: Export) -> Gradebook:
    def is_header(row: list[str], _: list[str]) -> bool:
        return "username" in map(fold, row) or any(map(_HEADING.fullmatch, row[3:]))

    term, table = request.term, read_table(path, is_header, _NOT_ONE)
    chosen = {lesson: term.course.terms(lesson).column for lesson in request.known_lessons()}
    found = matching.find_columns(request, table, _HEADING, chosen)
    columns = [_column(term, table, lesson, index, export) for lesson, index in found.items()]
    graded = [n for n, heading in enumerate(table.header) if _ANY_COLUMN.search(heading)]
    rows, kept = _rows(term, table), list(range(min(graded, default=len(table.header))))
    # Only the download of a single column has comments.
    if len(graded) == len(columns) == 1:
        kept = list(range(len(table.header)))
        _add_feedback(term, table, columns[0].lesson, rows)
    if (username := table.column("username")) is not None:
        kept.append(username)
    return Gradebook(_BLACKBOARD, table.raw_header, rows, columns, kept)


def _column(term: Term, table: Table, lesson: str, index: int, export: Export) -> Column:
    parts = _HEADING.fullmatch(heading := table.header[index])
    assert parts
    if fold(parts["kind"]) not in ("score", ""):
        advice = "Blackboard must show the column as a Score, since the grades are points."
        if fold(parts["label"]) == "totalpts":
            raise HalfMeasuresError(f"{heading}: {advice} Edit the column, and download it again.")
        export.notices.append(f"{heading}: {advice}")
    return matching.scaled_column(term, table, lesson, index, parts["points"], export)


def _rows(term: Term, table: Table) -> list[LmsRow]:
    """In any language, a download begins with two names, the username and the student's id."""
    username, school_id = table.column("username"), table.column("student id")
    if username is None:
        username, school_id = 2, None if _ANY_COLUMN.search(table.header[3]) else 3
    senders, rows = matching.by_sender(term, naming.BLACKBOARD), []
    for read, raw in zip(table.rows, table.raw_rows, strict=True):
        for name in matching.ids_in(read, [username]):
            ids = matching.ids_in(read, [username, school_id])
            people = senders.get(id_key(name)) or matching.with_ids(term, ids)
            cells = [*map(as_text, raw[:username]), *raw[username:]]
            rows.append(LmsRow([id_key(name)], name, people, cells, read))
    return rows


def _add_feedback(term: Term, table: Table, lesson: str, rows: list[LmsRow]) -> None:
    text = table.column("feedback to learner", "feedback to user")
    if text is None:
        return
    form, ours = table.column("feedback format"), Comments(term, lesson)
    gradebooks.mark_ambiguous(rows)
    for row in rows:
        standing = term.standing(row.person, lesson) if row.person else None
        is_plain = form is not None and row.cells[form].strip() == "PLAIN_TEXT"
        comment = ours.updated(row.cells[text], standing, is_html=not is_plain)
        if comment != row.cells[text] and not row.is_ambiguous:
            row.put(text, comment)
            if form is not None and not row.cells[form].strip():
                row.put(form, "HTML")
