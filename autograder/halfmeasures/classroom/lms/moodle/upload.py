"""Moodle's offline grading worksheet, in whatever language it is headed, and its feedback zip.

Moodle skips an empty grade, and one that is out of range. It takes every comment that differs.
"""

import re
from pathlib import Path

from halfmeasures.classroom.exports import gradebooks, numbers, returned_pages
from halfmeasures.classroom.exports.comments import Comments
from halfmeasures.classroom.exports.gradebooks import Column, Gradebook, Lms, LmsRow
from halfmeasures.classroom.exports.sent import Sent
from halfmeasures.classroom.exports.sheet import Export, Request, as_text, label, verbatim_csv
from halfmeasures.classroom.handout.wheel import zipped
from halfmeasures.classroom.intake.tables import Table
from halfmeasures.classroom.intake.worksheets import participants, read_worksheet
from halfmeasures.classroom.pages.feedback import feedback_of, render
from halfmeasures.classroom.records import moodle_sheets
from halfmeasures.classroom.records.entries import Worksheet
from halfmeasures.errors import HalfMeasuresError

_MOODLE = Lms("Moodle", "Moodle would skip it, so it is cut to fit.", bounded=True)
_TOO_MANY_POINTS = 10_001  # No site can allow so many, so 100.000 is a hundred.
_STALE = (
    "Moodle skips, in silence, any grade that has changed there since this worksheet was "
    "downloaded, as by an earlier upload. For a regrade, download a fresh worksheet, or tick the "
    "upload's option to allow updating records that were modified more recently."
)


def grades(request: Request) -> Export:
    if not request.worksheet:
        raise HalfMeasuresError(
            "Moodle takes its own worksheet back. In the assignment, choose Download grading "
            "worksheet, and give that file as --worksheet."
        )
    table = _enter(request, request.worksheet)
    term, lesson, export = request.term, request.one_lesson(), Export(notices=[_STALE])
    column, comments = _columns(table, lesson)
    ours, rows = Comments(term, lesson), []
    for who, read, raw in zip(participants(table, ()), table.rows, table.raw_rows, strict=True):
        person = term.people.participant(lesson, who.number)
        # A student can choose their own name, and Moodle does not read it back.
        cells = [as_text(cell) if read[n] == who.name else cell for n, cell in enumerate(raw)]
        if comments is not None:
            standing = term.standing(person, lesson) if person else None
            cells[comments] = ours.updated(raw[comments], standing)
        key = f"moodle:{lesson}:{who.number}"
        rows.append(LmsRow([key], who.name, [person] if person else [], cells, read))
    gradebooks.fill(request, Gradebook(_MOODLE, table.header, rows, [column]), export)
    export.content = verbatim_csv(table.raw_header, [row.cells for row in rows])
    return export


def _enter(request: Request, path: Path) -> Table:
    """Put the worksheet's participants in the record, and narrow the request to its lesson."""
    known, table = request.known_lessons(), read_worksheet(path)
    term = request.term
    try:
        request.lessons = [moodle_sheets.enter_worksheet(term, table, request.lessons).lesson]
    except HalfMeasuresError:
        # Once all its grades are withdrawn, only what we sent tells the lesson.
        numbered = [each.number for each in participants(table, ())]
        found = [
            lesson
            for lesson in known
            if Sent(term, "moodle", lesson).was_ever_sent(
                [f"moodle:{lesson}:{n}" for n in numbered]
            )
            and not any(e.grade is not None for e in term.standings if e.lesson == lesson)
        ]
        if len(found) != 1:
            raise
        request.lessons = found
    return table


def _columns(table: Table, lesson: str) -> tuple[Column, int | None]:
    """The grades' and the comments'. In another language, their order tells."""
    grade, most = table.column("grade"), table.column("maximum grade")
    if grade is None or most is None:
        values = [{row[n] for row in table.rows} for n in range(len(table.header))]
        constant = [n for n, v in enumerate(values) if len(v) == 1 and numbers.is_number(min(v))]
        if not constant:
            raise HalfMeasuresError(
                f"{table.path} has no column with the maximum grade. The assignment must be "
                "graded in points, and not on a scale."
            )
        grade, most = constant[-1] - 1, constant[-1]
    maximum = table.rows[0][most]
    for line, row in zip(table.lines, table.rows, strict=True):
        is_sound = numbers.is_number(row[most]) and numbers.is_number(row[grade] or "0")
        if not (is_sound and numbers.same(row[most], maximum)):
            raise HalfMeasuresError(
                f"{table.path}, line {line}: {table.header[grade]} is {row[grade]!r} and "
                f"{table.header[most]} is {row[most]!r}, where numbers were expected, "
                "with one maximum for all."
            )
    points = numbers.read_points(maximum, "the assignment", table.path, below=_TOO_MANY_POINTS)
    if not points:
        raise HalfMeasuresError(
            f"{table.path}: {table.header[most]} is 0, so every grade would be."
        )
    sign = "," if re.search(",[0-9]+$", maximum) else "."
    comments = table.column("feedback comments")
    dates = [n for n, heading in enumerate(table.header) if re.search(r"[(（]", heading)]
    if comments is None and dates and any(table.header[dates[-1] + 1 :]) and dates[-1] > most:
        comments = dates[-1] + 1  # After "Last modified (grade)".
    return Column(lesson, grade, points, lambda mark: f"{mark:.2f}".replace(".", sign)), comments


def feedback(request: Request) -> Export:
    """For Upload multiple feedback files in a zip, which goes by the participant's number alone."""
    if request.worksheet:
        _enter(request, request.worksheet)
    term, lesson = request.term, request.one_lesson()
    sheets = [each for each in term.record.in_force(Worksheet) if each.lesson == lesson]
    if not sheets:
        raise HalfMeasuresError(
            "Give the assignment's grading worksheet as --worksheet. Without it a team's number "
            "cannot be told from a student's, and a page could reach the wrong person."
        )
    rows = [row for sheet in sheets for row in sheet.participants]
    numbered = {term.people.participant(lesson, row.number): row.number for row in rows}
    export, files = Export(), {}
    for each in returned_pages.with_a_page(request, export):
        if number := numbered.get(each.person):
            # Moodle splits at underscores, and skips a name that starts with . or ~.
            name = " ".join(re.findall(r"[^\W_]+", each.person.name))[:60] or "Participant"
            path = f"{name}_{number}_assignsubmission_file_{lesson}-feedback.html"
            files[path] = render(term, feedback_of(term, each)).encode()
        else:
            export.left_out.append(f"{label(each)} is not in the worksheet.")
    export.content = zipped(files)
    export.notices.append(
        "In the assignment, choose Upload multiple feedback files in a zip. "
        "It needs the feedback type Feedback files."
    )
    return export
