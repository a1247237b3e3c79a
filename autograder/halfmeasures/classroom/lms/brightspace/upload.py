"""The CSV that Brightspace's grade book imports, and the zip for Add Feedback Files.

Brightspace matches students by OrgDefinedId or Username, and grade items by title. Its import
asks for no other column but the one that ends each line.
"""

import re
from pathlib import Path, PurePosixPath

from halfmeasures.classroom.exports import gradebooks, matching, numbers, returned_pages
from halfmeasures.classroom.exports.gradebooks import Column, Gradebook, Lms, LmsRow
from halfmeasures.classroom.exports.sheet import Export, Request, as_text
from halfmeasures.classroom.handout.wheel import zipped
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.rosters import Student
from halfmeasures.classroom.intake.tables import Table, fold, read_table
from halfmeasures.classroom.records.people import Person, id_key
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError

_BRIGHTSPACE = Lms("Brightspace", "Brightspace cuts it down, unless the item is set to Can Exceed.")
_IDS, _END = ["OrgDefinedId", "Username"], "End-of-Line Indicator"
# Such as "Week 1 Points Grade <Numeric MaxPoints:50 Weight:10>".
_HEADING = re.compile(r"(?P<title>.*) Points Grade(?: <.*>)?", re.S | re.I)
_POINTS = re.compile(r"Numeric Max ?Points: ?([0-9](?:[0-9.,'’\s]*[0-9])?)", re.I)
_SUBMISSION = re.compile(r"[0-9]+-[0-9]+ - ")
_NOT_ONE = (
    "is not an export of Brightspace's grades: it has no OrgDefinedId or Username column. "
    "In Grades, choose Export, with Points grade."
)


def grades(request: Request) -> Export:
    export, path = Export(), request.worksheet
    book = _from_worksheet(request, path, export) if path else _from_record(request, export)
    return gradebooks.upload(request, book, export)


def _from_record(request: Request, export: Export) -> Gradebook:
    """One kind of id for all: Brightspace wants a value in each column that the file has."""
    term = request.term
    by_username = any(person.listed and person.listed.username for person in term.students)
    if not by_username:
        export.notices.append("Each student's id in the roster is given as their OrgDefinedId.")
    header, columns = [_IDS[by_username]], []
    for lesson in matching.graded_lessons(request):
        title = term.course.terms(lesson).column or lesson
        found = _POINTS.search(title)
        points = numbers.read_points(found[1], title, request.course.path) if found else 0
        if not points:
            scale = matching.own_scale_notice(term, lesson, "Brightspace")
            export.notices.append(f"{title}: {scale}")
        columns.append(Column(lesson, len(header), points or term.course.points(lesson)))
        header.append(as_text(title if _HEADING.fullmatch(title) else f"{title} Points Grade"))
    rows = [
        LmsRow(_keys([own], [person]), own, [person], [f"#{own}", *[""] * len(columns), "#"])
        for person in term.students
        if person.listed
        and (own := person.listed.username if by_username else _org_id(person.listed))
    ]
    no_id = f"has no {header[0]}. Give Brightspace's own export as --roster."
    return Gradebook(_BRIGHTSPACE, [*header, _END], rows, columns, [0, len(header)], no_row=no_id)


def _org_id(listed: Student) -> str:
    """The id that Brightspace's own roster gave, or else the first that is no address."""
    ids = sorted((each for each in listed.ids if "@" not in each), key=lambda id_: id_[0] != "#")
    return ids[0].removeprefix("#") if ids else ""


def _from_worksheet(request: Request, path: Path, export: Export) -> Gradebook:
    headings = set(map(fold, _IDS))
    table = read_table(path, lambda row, _: bool(headings & set(map(fold, row))), _NOT_ONE)
    term, places = request.term, [table.column(name) for name in _IDS]
    chosen = {lesson: term.course.terms(lesson).column for lesson in request.known_lessons()}
    found = matching.find_columns(request, table, _HEADING, chosen)
    columns = [_column(term, table, lesson, index, export) for lesson, index in found.items()]
    email, rows = table.column("email"), []
    for read, raw in zip(table.rows, table.raw_rows, strict=True):
        if ids := matching.ids_in(read, places):
            people = matching.with_ids(term, [*ids, *matching.ids_in(read, [email])])
            rows.append(LmsRow(_keys(ids, people), ids[-1], people, [*raw, "#"], read))
    kept = [*(n for n in places if n is not None), len(table.header)]
    no_row = "is not in the worksheet under any id of theirs. Try the worksheet as --roster too."
    return Gradebook(_BRIGHTSPACE, [*table.raw_header, _END], rows, columns, kept, no_row=no_row)


def _keys(ids: list[str], people: list[Person]) -> list[str]:
    """An earlier export may have gone by the student's other id."""
    others = people[0].listed.ids if len(people) == 1 and people[0].listed else ()
    return list(dict.fromkeys(map(id_key, [*ids, *others])))


def _column(term: Term, table: Table, lesson: str, index: int, export: Export) -> Column:
    if not (points := _POINTS.search(table.header[index])):
        raise HalfMeasuresError(
            f"{table.path}: {table.header[index]} gives no Numeric MaxPoints to scale the grades "
            "to. Make it a numeric item in Brightspace, and export it again."
        )
    return matching.scaled_column(term, table, lesson, index, points[1], export)


def feedback(request: Request) -> Export:
    """Brightspace knows a file by the start of the name that it gave to the download."""
    lesson, export, files = request.one_lesson(), Export(), {}
    places = {
        submission.number: place
        for submission in request.term.submissions.values()
        if submission.sender.kind == naming.BRIGHTSPACE
        and (place := _place(submission.path, lesson))
    }
    submissions = [request.term.submissions[number] for number in sorted(places)]
    for submission, page in returned_pages.by_submission(
        request, "Brightspace", submissions, export
    ):
        files[places[submission.number]] = page
    export.content = zipped(files)
    export.notices.append("In the assignment's submissions, choose Add Feedback Files.")
    return export


def _place(path: str, lesson: str) -> str | None:
    """In the submission's folder, or beside its file."""
    *folders, name = re.split(r"[/\\]", path)
    for part in (*folders, name):
        if _SUBMISSION.match(part):
            is_folder = part in folders and not part.casefold().endswith(".zip")
            start = f"{part}/{lesson}" if is_folder else PurePosixPath(part).stem
            return f"{start}-feedback.html"
    return None
