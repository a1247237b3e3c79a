"""Check what the instructor asks for, and enter it in the record."""

import difflib
import math
import os
import re
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.records.entries import (
    Action,
    Decision,
    Download,
    Due,
    Join,
    ManualMark,
    RecordEntry,
    Roster,
    Rules,
    Submission,
    Upgrade,
    Worksheet,
)
from halfmeasures.classroom.records.lateness import ON_TIME
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError

CAN_BE_UNDONE = Decision | ManualMark | Download | Roster | Worksheet | Rules | Due | Join | Upgrade


def student(term: Term, typed: str) -> Person:
    """The one student with this id, address, Canvas id or full name."""
    found = term.people.find(typed)
    if len(found) > 1:
        raise HalfMeasuresError(f"{typed} may be {' or '.join(p.id for p in found)}. Give the id.")
    if not found:
        names = {name: p.label for p in term.students for name in (p.id, p.name)}
        close = dict.fromkeys(names[name] for name in difflib.get_close_matches(typed, names))
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise HalfMeasuresError(f"There is no student {typed!r}.{hint}")
    return found[0]


def about_submission(term: Term, action: Action, number: int) -> Decision:
    """To choose a submission or one side of a conflict, or to drop a submission."""
    sides = (word for each in term.with_words for _, *words in each.conflicts for word in words)
    if action is Action.CHOOSE and any(word.number == number for word in sides):
        return Decision(action=action, target=number)
    if number not in term.submissions:
        raise HalfMeasuresError(
            f"There is no submission {number} now. `halfmeasures show STUDENT` lists a student's."
        )
    submission, run = term.submissions[number], term.runs.get(number)
    if action is Action.CHOOSE and (cause := submission.problem or (run and run.refusal)):
        raise HalfMeasuresError(f"Submission {number} has no score to count. {cause}")
    return Decision(action=action, target=number)


def about_grade(
    term: Term, action: Action, typed: str, lesson: str, grade: float | None = None
) -> Decision:
    """To set or excuse a grade, or to say that it has been reviewed."""
    person, out_of = student(term, typed), term.course.points(lesson)
    if grade is not None and not out_of:
        raise HalfMeasuresError(f"{lesson} is worth 0 points, so there is no grade to set.")
    if grade is not None and not (math.isfinite(grade) and 0 <= grade <= 2 * out_of):
        raise HalfMeasuresError(f"{lesson} is graded out of {out_of:g}, so {grade:g} is no grade.")
    if (
        action in (Action.CONFIRM, Action.CLEAR_MARKS)
        and not term.standing(person, lesson).submission
    ):
        raise HalfMeasuresError(f"{person.label} has no submission for {lesson} to review.")
    own = (number for number, owners in term.people.owners.items() if owners == [person])
    return Decision(
        action=action,
        students=(person.reference,),
        sender_of=next(own, None),
        lesson=lesson,
        grade=grade,
        out_of=None if grade is None else out_of,
    )


def late(term: Term, number: int, typed: str) -> Decision:
    """How late a submission was, or each file of a download for which that is in doubt."""
    entry = term.submissions.get(number) or term.record.get(number)
    submissions = [
        h for h in term.submissions.values() if number in (h.number, h.download) and h.lesson
    ]
    if not submissions:
        raise HalfMeasuresError(
            f"There is no submission or download {number} now. `halfmeasures show` lists them."
        )
    decision = _with_days_or_time(Decision(action=Action.LATE, target=number), term, typed)
    if decision.days is not None and not decision.days.is_integer():
        raise HalfMeasuresError("A day that has begun counts whole. Give whole days, or the time.")
    for lesson in {each.lesson or "" for each in submissions if entry is each or not each.is_stray}:
        _require_due_date(term, decision, lesson)
    for person in (
        term.people.owners[number] if isinstance(entry, Submission) and decision.days else ()
    ):
        standing = term.standing(person, submissions[0].lesson or "")
        if term.lateness.known_days(standing, submissions[0]) == ON_TIME:
            raise HalfMeasuresError(
                f"Submission {number} was on time, so no days count against it."
            )
    return decision


def extend(term: Term, student: str, lesson: str, typed: str) -> Decision:
    decision = _with_days_or_time(about_grade(term, Action.EXTEND, student, lesson), term, typed)
    _require_due_date(term, decision, lesson)
    due = term.due(lesson)
    if decision.stamp and due and decision.stamp.bounds(None)[1] < due:
        raise HalfMeasuresError(f"{typed} is before {lesson} is due, at {due.isoformat()}.")
    return decision


def _with_days_or_time(decision: Decision, term: Term, typed: str) -> Decision:
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", typed):
        return replace(decision, days=float(typed))
    try:
        time = datetime.fromisoformat(typed if ":" in typed else "")
    except ValueError:
        time = datetime.min
    if not 2000 <= time.year < 3000:
        raise HalfMeasuresError(
            f"{typed!r} is neither a number of days, nor a time such as 2027-03-04T18:30."
        )
    if not time.tzinfo:
        if not term.course.timezone:
            raise HalfMeasuresError(
                f"Give {typed} its offset from UTC, such as -05:00, or set timezone in the course "
                "file."
            )
        time = time.replace(tzinfo=ZoneInfo(term.course.timezone))
    return replace(decision, stamp=Stamp(time.isoformat()))


def _require_due_date(term: Term, decision: Decision, lesson: str) -> None:
    if decision.stamp and not term.due(lesson):
        raise HalfMeasuresError(f"{lesson} has no due date to count from. Give a number of days.")


def merge(term: Term, first: str, second: str) -> Decision | None:
    """None if the two are one student already."""
    one, other = student(term, first), student(term, second)
    references = (one.reference, other.reference)
    return None if one is other else Decision(action=Action.MERGE, students=references)


def undo(term: Term, number: int) -> Decision:
    entry = term.record.get(number)
    if isinstance(entry, Submission):
        raise HalfMeasuresError(
            f"{number} is a submission. To take it out: drop {number}. "
            f"To take out all that came with it: undo {entry.download}"
        )
    if not isinstance(entry, CAN_BE_UNDONE):
        raise HalfMeasuresError(
            f"There is no entry {number} to undo. `halfmeasures show` lists them."
        )
    return Decision(action=Action.UNDO, target=number)


def made_before(term: Term, decision: Decision) -> Decision | None:
    """The latest decision that said the same. A command that is run again must change nothing."""

    def meaning(each: Decision) -> tuple[object, ...]:
        people = [term.people.resolve(reference) for reference in each.students]
        if len(people) == 1:
            people = [term.people.named_by(each)]
        return replace(each.bare(), note="", students=(), sender_of=None), people

    if decision.action is Action.CONFIRM:  # It changes no grade.
        return None
    undone = term.record.undone()
    earlier = (each for each in reversed(term.record.all(Decision)) if each.via not in undone)
    return next((each for each in earlier if meaning(each) == meaning(decision)), None)


def describe(term: Term, entry: RecordEntry) -> str:
    """One line about an entry that can be undone."""
    if isinstance(entry, Download):
        return f"grade {' '.join(entry.paths[:3])}{' ...' * (len(entry.paths) > 3)}"
    if isinstance(entry, Roster):
        path = os.path.relpath(term.record.out / entry.path)
        return f"a roster of {len(entry.students)}: {path}"
    if isinstance(entry, Worksheet):
        return f"Moodle's worksheet for {entry.lesson}: {entry.path}"
    if isinstance(entry, Rules):
        return f"the rules in {entry.path}"
    if isinstance(entry, Due):
        return (
            f"formgrader: {entry.lesson} is due {entry.due.isoformat() if entry.due else 'never'}"
        )
    if isinstance(entry, ManualMark):
        return " ".join(filter(None, ["formgrader:", entry.exercise, entry.item, entry.gist]))
    if isinstance(entry, Join):
        return f"join {entry.folder}"
    if isinstance(entry, Upgrade):
        return "an upgrade, which kept the days late that an earlier release had assumed"
    assert isinstance(entry, Decision)
    people = [person.id for person in term.people.named_by(entry)]
    if entry.action is Action.MERGE:  # Both are one student now, so give the names that they had.
        people = [_former_id(term, reference) for reference in entry.students]
    people = [] if entry.target else people
    words = (entry.action, entry.target, *dict.fromkeys(people), entry.lesson, entry.gist)
    return " ".join(str(word) for word in words if word) + (f" ({entry.note})" * bool(entry.note))


def _former_id(term: Term, reference: str) -> str:
    kind, _, rest = reference.partition(":")
    submission = term.record.get(int(rest)) if kind == "handin" else None
    return submission.sender.id if isinstance(submission, Submission) else rest
