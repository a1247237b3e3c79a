"""Tell which lesson a Moodle worksheet is for, and enter its participants in the record."""

from collections.abc import Collection, Sequence

from halfmeasures.classroom.intake import naming, sources
from halfmeasures.classroom.intake.tables import Table
from halfmeasures.classroom.intake.worksheets import Participant, participants
from halfmeasures.classroom.records.entries import Worksheet
from halfmeasures.classroom.records.people import is_like, squashed
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError


def enter_worksheet(
    term: Term, table: Table, lessons: Sequence[str], came_with: Collection[int] = ()
) -> Worksheet:
    """`lessons` are those that it may be for, or empty for any. `came_with` are submissions."""
    record = term.record
    submissions = [each for each in term.submissions.values() if each.sender.kind == naming.MOODLE]
    rows = participants(table, {each.sender.name for each in submissions})
    by_number, groups = {row.number: row for row in rows}, {squashed(row.group) for row in rows}
    fits = {
        each.assignment
        for each in submissions
        if squashed(each.sender.name) in groups - {""}
        or ((row := by_number.get(each.sender.lms_id or "")) and is_like(row, each.sender))
    }
    allowed = lessons or term.lessons
    found = [lesson for lesson in allowed if lesson in fits]
    if not found:  # Work that came some other way is placed by address or name.
        from_moodle = {each.assignment for each in submissions}
        found = [each for each in allowed if each not in from_moodle and _has(term, each, rows)]
    if len(found) > 1:
        raise HalfMeasuresError(
            f"{table.path} has students of {' and '.join(found)}. Choose one with --lesson."
        )
    if not found:
        raise HalfMeasuresError(
            f"{table.path} has none of the graded students. Is it from another assignment?"
        )
    for earlier in record.all(Worksheet):
        if (earlier.lesson, set(earlier.participants)) == (found[0], set(rows)):
            if undo := record.undone().get(earlier.number):
                raise HalfMeasuresError(f"{table.path} was undone. To use it: undo {undo.number}")
            if set(came_with) <= set(earlier.submissions):
                return earlier
    path = sources.printable(str(table.path))
    return record.add(
        Worksheet(
            path=path, lesson=found[0], participants=rows, submissions=tuple(sorted(came_with))
        )
    )


def _has(term: Term, lesson: str, rows: Sequence[Participant]) -> bool:
    people = (p for row in rows for name in (*row.ids, row.name) for p in term.people.find(name))
    return any(term.standing(person, lesson).grade is not None for person in people)
