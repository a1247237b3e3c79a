"""One `export` command."""

from collections.abc import Callable, Sequence
from pathlib import Path

from halfmeasures.classroom import session
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.exports import canvas, feedback_zips, moodle, sheet
from halfmeasures.classroom.exports.sheet import Export
from halfmeasures.classroom.intake.tables import Table
from halfmeasures.classroom.intake.worksheets import read_worksheet
from halfmeasures.classroom.records import attention, moodle_sheets
from halfmeasures.classroom.records.standings import REFUSED, Term
from halfmeasures.errors import HalfMeasuresError

_MOST_NAMED = 10


def export(
    kind: str,
    out: Path,
    course: Course,
    lessons: Sequence[str],
    worksheet: Path | None,
    say: Callable[[str], None],
) -> tuple[str, Export, list[attention.Item]]:
    """The file's usual name, its content, and what a new roster or worksheet has changed.

    The pages are brought up to date on the way, since marks may have changed in formgrader.
    """
    if kind == "gradescope":
        return *_gradescope(course, lessons or list(course.lessons)), []
    if kind == "moodle" and not worksheet:
        raise HalfMeasuresError(
            "Moodle takes its own worksheet back. In the assignment, choose Download grading "
            "worksheet, and give that file as --worksheet."
        )
    with session.opened(out, course, say) as held:
        before, table = held.term, None
        held.enter_roster()
        sheet.selected(held.term, lessons)
        if worksheet and kind.startswith("moodle"):
            table = read_worksheet(worksheet)
            lessons = [moodle_sheets.enter_worksheet(held.term, table, lessons).lesson]
        term = held.refresh()
        name, made = _make(kind, term, lessons, worksheet, table)
        held.publish()
    made.notices += _reminders(term, lessons)
    return name, made, attention.changes(before, term) if term is not before else []


def _make(
    kind: str, term: Term, lessons: Sequence[str], worksheet: Path | None, table: Table | None
) -> tuple[str, Export]:
    standings = sheet.selected(term, lessons)
    if kind == "csv":
        return "grades.csv", sheet.plain(term, standings)
    if kind == "canvas":
        return "canvas.csv", canvas.canvas(term, standings, worksheet)
    lesson = sheet.one_lesson(term, lessons)
    if kind == "moodle" and table:
        return "moodle.csv", moodle.moodle(term, table, lesson)
    if kind == "canvas-feedback":
        return f"{kind}-{lesson}.zip", feedback_zips.canvas_feedback(term, standings)
    return f"{kind}-{lesson}.zip", feedback_zips.moodle_feedback(term, standings, lesson)


def _gradescope(course: Course, lessons: Sequence[str]) -> tuple[str, Export]:
    from halfmeasures.classroom.lms.gradescope import autograder  # It brings the whole grader.

    if len(lessons) != 1:
        raise HalfMeasuresError("A Gradescope autograder grades one lesson. Give --lesson.")
    return f"gradescope-{lessons[0]}.zip", autograder.autograder(lessons[0], course)


def _reminders(term: Term, lessons: Sequence[str]) -> list[str]:
    standings, lines = sheet.selected(term, lessons), []
    for what, found in {
        "No grade, which is not a 0, for": [each for each in standings if each.status == REFUSED],
        "Marks for an earlier file still count for": [e for e in standings if e.stale_marks],
    }.items():
        if found:
            more = f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
            lines.append(f"{what}: {', '.join(map(sheet.label, found[:_MOST_NAMED]))}{more}.")
    return lines
