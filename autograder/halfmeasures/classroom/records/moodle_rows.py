"""Which submission a row of Moodle's worksheet tells the time and the status of.

A row is about the student's submission when the worksheet was downloaded, and the files that were
graded may be older or newer than that.
"""

from collections import defaultdict
from typing import TYPE_CHECKING

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.worksheets import Participant
from halfmeasures.classroom.records.entries import Submission, Worksheet
from halfmeasures.classroom.records.people import Person

if TYPE_CHECKING:
    from halfmeasures.classroom.records.standings import Term


def rows_by_submission(term: "Term") -> dict[Person, dict[int, Participant]]:
    sheets = term.record.in_force(Worksheet)
    sent: dict[tuple[Person | None, str | None], list[Submission]] = defaultdict(list)
    for submission in term.submissions.values() if sheets else ():
        if submission.sender.kind == naming.MOODLE and not submission.is_from_format_1:
            for owner in term.people.owners[submission.number]:
                sent[owner, submission.assignment].append(submission)
    found: dict[Person, dict[int, Participant]] = defaultdict(dict)
    for sheet in sheets:
        came_with = set(map(term.people.corrected, sheet.submissions))
        for row in sheet.participants:
            person = term.people.participant(sheet.lesson, row.number)
            own = sent.get((person, sheet.lesson))
            if person and own and (row.stamp or row.late_by or row.is_draft or found[person]):
                _attach(term, sheet, row, own, came_with, found[person])
    return found


def _attach(
    term: "Term",
    sheet: Worksheet,
    row: Participant,
    own: list[Submission],
    came_with: set[int],
    known: dict[int, Participant],
) -> None:
    # A time that an earlier worksheet gave is that of the same files, however stale this one is.
    files = [
        h for h in own if row.stamp and h.number in known and known[h.number].stamp == row.stamp
    ]
    files = files or [each for each in own if each.number in came_with]
    earlier = [each for each in own if each.number < sheet.number]
    if not files and earlier:
        last, had = earlier[-1], known.get(earlier[-1].number)
        changed = row.stamp.bounds(term.course.timezone)[0] if row.stamp else None
        is_newer = (had and had.stamp) or (changed and changed > term.first_seen(last))
        files = [] if is_newer else [each for each in earlier if each.download == last.download]
    known |= {each.number: row for each in files}
