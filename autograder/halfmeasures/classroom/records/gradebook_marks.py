"""Enter in the record what was set by hand in nbgrader's gradebook.

The gradebook may be an old copy, or another marker's. So a mark comes back by its student, lesson
and exercise, and a gradebook that merely lacks a mark never erases it.
"""

import functools
from collections import defaultdict
from typing import Any

from halfmeasures.classroom.records import gradebook, sightings
from halfmeasures.classroom.records.entries import Conflict, Due, ManualMark, Rules, Submission
from halfmeasures.classroom.records.gradebook_tables import Contents, SubmissionRows
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import Term


def take_due_dates(record: Record, book: Contents) -> None:
    """Those that were typed in formgrader. They hold where the course file gives none."""
    known = {each.lesson: each.due for each in record.all(Due)}
    for lesson, ids in book.lessons.items():
        ours = {rules.course.terms(lesson).due for rules in record.all(Rules)} - {None}
        is_typed = ids.due != ids.written_due if ids.has_written_due else ids.due not in ours
        if is_typed and ids.due != known.get(lesson) and (ids.due or ids.has_written_due):
            record.add(Due(lesson=lesson, due=ids.due))


def take_marks(term: Term, book: Contents) -> None:
    taker = _Taker(term)
    for whose, rows, written in gradebook.sorted_by_writer(term.record, book):
        now = rows.by_hand()
        if now or (written and written["by_hand"]):
            taker.take(*whose, rows, now, written)


def _is_entered(value: object, marks: list[ManualMark], as_of: int) -> bool:
    """By this command, by one that was killed, or by a join, since the gradebook was written."""
    since = sorted((mark for mark in marks if mark.number > as_of), key=lambda mark: mark.number)
    typed_here = [mark for mark in since if not mark.via]
    return any(mark.value == value for mark in (*since[-1:], *typed_here[-1:]))


class _Taker:
    def __init__(self, term: Term) -> None:
        self.term, self.record = term, term.record
        self.marks: dict[tuple[int, str, str], list[ManualMark]] = defaultdict(list)
        for mark in self.record.all(ManualMark):
            self.marks[mark.submission, mark.item, mark.exercise].append(mark)

    @functools.cached_property
    def by_fingerprint(self) -> dict[str, Submission]:
        return {sightings.fingerprint(each): each for each in self.record.all(Submission)}

    def take(
        self,
        student: str,
        lesson: str,
        rows: SubmissionRows,
        now: dict[str, Any],
        written: dict[str, Any] | None,
    ) -> None:
        people = self.term.people
        named = people.find(student)
        if not written:  # Another program's row is read only as it is about to be taken over.
            standing = self.term.standing(named[0], lesson) if named else None
            if not (
                standing and named[0].id == student and gradebook.is_shown(self.term, standing)
            ):
                return
            written = gradebook.row_for(self.term, standing) | {"by_hand": {}, "stale": []}
        person, submission, is_other_file = self._subject(student, named, lesson, written)
        standing, base = self.term.standing(person, lesson), written["by_hand"]
        ours, reviewed = gradebook.by_hand(standing), rows.reviewed(written.get("stale", []))
        is_shared = not submission or len(people.owners.get(people.corrected(submission), ())) > 1
        member = person.reference if is_shared else None
        for key in sorted(now.keys() | base.keys()):
            (item, _, exercise), value = key.partition(" "), now.get(key)
            if value == ours.get(key) and exercise not in reviewed:
                continue
            numbers = {submission, *(each.number for each in standing.history)}
            earlier = [m for n in numbers for m in self.marks[n, item, exercise]]
            earlier = [
                m for m in earlier if m.member in (None, member) and m.lesson in ("", lesson)
            ]
            if value == base.get(key) and exercise not in reviewed:
                # The record has moved on since, unless this came from another marker's record.
                if item == "extension" or any(mark.value == value for mark in earlier):
                    continue
            elif _is_entered(value, earlier, written.get("as_of", 0)):
                continue
            was_flagged = "stale" not in written and exercise in rows.flagged_exercises()
            mark = ManualMark(
                submission=submission,
                lesson="" if submission else lesson,
                member=member,
                item=item,
                exercise=exercise,
                value=value,
                for_an_earlier_file=is_other_file or was_flagged,
            )
            mark, other = self.record.add(mark), standing.latest((item, exercise))
            if other and ours.get(key) not in (None, base.get(key), value):
                self.record.add(Conflict(first=other.number, second=mark.number))

    def _subject(
        self, student: str, named: list[Person], lesson: str, written: dict[str, Any]
    ) -> tuple[Person, int, bool]:
        """The student, their submission or else 0, and whether the marker saw another file."""
        people = self.term.people
        if "file" in written:
            seen = self.by_fingerprint.get(written["file"])
            number = seen.number if seen else 0
        else:  # An earlier release wrote only a number, which may be another record's.
            number = written["handin"]
        owners = people.owners.get(people.corrected(number), [])
        if "file" in written and len(owners) == 1:
            return owners[0], number, False
        person = named[0] if len(named) == 1 else people.stranger(student)
        if person in owners and self.term.submissions[people.corrected(number)].lesson == lesson:
            return person, number, False
        if "file" in written and number and not owners:  # Its download was undone.
            return person, number, False
        counting = self.term.standing(person, lesson).submission
        return person, counting.number if counting else 0, True
