"""Check what the instructor asks for, and enter it in the record."""

import difflib
import math
import os
from dataclasses import replace

from halfmeasures.classroom.records.entries import (
    Action,
    Decision,
    Download,
    Entry,
    HandIn,
    Roster,
    Worksheet,
)
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import Term
from halfmeasures.errors import HalfMeasuresError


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


def about_handin(term: Term, action: Action, number: int) -> Decision:
    """To choose a hand-in, or to drop it."""
    if number not in term.handins:
        raise HalfMeasuresError(
            f"There is no hand-in {number} now. `halfmeasures show STUDENT` lists a student's."
        )
    handin, run = term.handins[number], term.runs.get(number)
    if action is Action.CHOOSE and (cause := handin.problem or (run and run.refusal)):
        raise HalfMeasuresError(f"Hand-in {number} has no score to count. {cause}")
    return Decision(action=action, target=number)


def about_grade(
    term: Term, action: Action, typed: str, lesson: str, grade: float | None = None
) -> Decision:
    """To set or excuse a grade, or to say that it has been reviewed."""
    person, out_of = student(term, typed), term.course.points(lesson)
    if grade is not None and not (math.isfinite(grade) and 0 <= grade <= 2 * out_of):
        raise HalfMeasuresError(f"{lesson} is graded out of {out_of:g}, so {grade:g} is no grade.")
    if action in (Action.CONFIRM, Action.CLEAR_MARKS) and not term.standing(person, lesson).handin:
        raise HalfMeasuresError(f"{person.label} has no hand-in for {lesson} to review.")
    own = (number for number, owners in term.people.owners.items() if owners == [person])
    return Decision(
        action=action,
        students=(person.reference,),
        sender_of=next(own, None),
        lesson=lesson,
        grade=grade,
        out_of=None if grade is None else out_of,
    )


def merge(term: Term, first: str, second: str) -> Decision | None:
    """None if the two are one student already."""
    one, other = student(term, first), student(term, second)
    references = (one.reference, other.reference)
    return None if one is other else Decision(action=Action.MERGE, students=references)


def undo(term: Term, number: int) -> Decision:
    entry = term.record.get(number)
    if isinstance(entry, HandIn):
        raise HalfMeasuresError(
            f"{number} is a hand-in. To take it out: drop {number}. "
            f"To take out all that came with it: undo {entry.download}"
        )
    if not isinstance(entry, Decision | Download | Roster | Worksheet):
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
        return replace(each, number=0, time="", note="", students=(), sender_of=None), people

    if decision.action is Action.CONFIRM:  # It changes no grade.
        return None
    earlier = reversed(term.record.all(Decision))
    return next((each for each in earlier if meaning(each) == meaning(decision)), None)


def describe(term: Term, entry: Entry) -> str:
    """One line about an entry that can be undone."""
    if isinstance(entry, Download):
        return f"grade {' '.join(entry.paths[:3])}{' ...' * (len(entry.paths) > 3)}"
    if isinstance(entry, Roster):
        path = os.path.relpath(term.record.out / entry.path)
        return f"a roster of {len(entry.students)}: {path}"
    if isinstance(entry, Worksheet):
        return f"Moodle's worksheet for {entry.lesson}: {entry.path}"
    assert isinstance(entry, Decision)
    people = [person.id for person in term.people.named_by(entry)]
    if entry.action is Action.MERGE:  # Both are one student now, so give the names that they had.
        people = [_former_id(term, reference) for reference in entry.students]
    grade = None if entry.grade is None else f"{entry.grade:g}"
    words = (entry.action, entry.target, *dict.fromkeys(people), entry.lesson, grade)
    return " ".join(str(word) for word in words if word) + (f" ({entry.note})" * bool(entry.note))


def _former_id(term: Term, reference: str) -> str:
    kind, _, rest = reference.partition(":")
    handin = term.record.get(int(rest)) if kind == "handin" else None
    return handin.sender.id if isinstance(handin, HandIn) else rest
