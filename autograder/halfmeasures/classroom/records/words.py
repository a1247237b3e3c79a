"""Sort the marks and decisions by what each is about. On each subject, the last word holds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

from halfmeasures.classroom.records.entries import (
    Action,
    Conflict,
    Decision,
    ManualMark,
    Submission,
)
from halfmeasures.classroom.records.people import Person

if TYPE_CHECKING:
    from halfmeasures.classroom.records.standings import GradeStanding, Term

Word = Decision | ManualMark
Subject = tuple[str, str]  # What a word is about: a mark's item and exercise, or one of these.
_MARKED = ("score", "extra", "comment")
FOR_DOWNLOAD, KEPT = "late download", "kept"
RULING, CHOSEN, EXTENSION = ("ruling", ""), ("chosen", ""), ("extension", "")
_Places = list[tuple["GradeStanding", Subject]]


def said_by(word: Word) -> object:
    """Equal for two words on one subject that come to the same."""
    if isinstance(word, ManualMark):
        return word.value
    if word.action is Action.CLEAR_MARKS:
        return None
    share = word.grade and word.grade / (word.out_of or 1)
    return word.action, word.target, share, word.days, word.stamp


def read(term: "Term") -> None:
    """Put each in its standings' `words` and `conflicts`, and note what is dropped or accepted."""
    where: dict[int, _Places] = {}
    said: list[Word | Conflict] = [*term.decisions, *term.record.in_force(ManualMark)]
    said += term.record.in_force(Conflict)
    for entry in sorted(said, key=lambda entry: entry.number):
        if isinstance(entry, Conflict):
            _read_conflict(entry, where)
            continue
        word = entry
        if isinstance(entry, ManualMark):
            where[entry.number] = _subjects_of_mark(term, entry)
        elif entry.action is Action.CHOOSE and entry.target in where:  # One side of a conflict.
            word = cast(Word, term.record.get(entry.target))
            if isinstance(word, Decision) and word.action in (Action.CHOOSE, Action.DROP):
                _read_decision(term, word)
        else:
            where[entry.number] = _read_decision(term, entry)
        for standing, subject in where[word.number]:
            standing.words.setdefault(subject, []).append(word)
            standing.said_at[word.number] = entry.number
            standing.conflicts = [each for each in standing.conflicts if each[0] != subject]


def _read_conflict(conflict: Conflict, where: Mapping[int, _Places]) -> None:
    for standing, subject in where.get(conflict.first, ()):
        words = {each.number: each for each in standing.words[subject]}
        is_open = standing.words[subject][-1].number in (conflict.first, conflict.second)
        known = ({a.number, b.number} for s, a, b in standing.conflicts if s == subject)
        if is_open and conflict.second in words and {conflict.first, conflict.second} not in known:
            standing.conflicts.append((subject, words[conflict.first], words[conflict.second]))


def _subjects_of_mark(term: "Term", mark: ManualMark) -> _Places:
    submission = term.submissions.get(term.people.corrected(mark.submission))
    if not (lesson := submission.lesson if submission else mark.lesson):
        return []
    if submission:
        owners = term.people.owners[submission.number]
        people = term.people.resolve(mark.member, mark.number) if mark.member else owners
    else:
        people = _or_stranger(term, term.people.resolve(mark.member or ""), mark.member or "")
    return [(term.kept_standing(person, lesson), (mark.item, mark.exercise)) for person in people]


def _read_decision(term: "Term", decision: Decision) -> _Places:
    """Returns what it is a word on."""
    action = decision.action
    if submission := term.submissions.get(term.people.corrected(decision.target or 0)):
        if action is Action.DROP:
            term.dropped[submission.number] = decision
        elif action is Action.CHOOSE and submission.lesson:
            term.dropped.pop(submission.number, None)
            term.accepted.add(submission.number)
        subjects = {
            Action.DROP: [(KEPT, str(submission.number))],
            Action.CHOOSE: [(KEPT, str(submission.number)), CHOSEN],
            Action.LATE: [(Action.LATE.value, str(submission.number))],
        }.get(action, [])
        return [
            (each, subject)
            for each in _standings(term, decision, submission)
            for subject in subjects
        ]
    if action is Action.LATE:
        submissions = term.by_download.get(decision.target or 0, [])
        subjects_of = {h.number: (FOR_DOWNLOAD, str(h.number)) for h in submissions}
        return [
            (s, subjects_of[h.number]) for h in submissions for s in _standings(term, decision, h)
        ]
    if not decision.lesson:
        return []
    people = _or_stranger(term, term.people.named_by(decision), decision.students[0])
    standings = [term.kept_standing(person, decision.lesson) for person in people]
    if action in (Action.SET_GRADE, Action.EXCUSE, Action.EXTEND):
        return [(each, EXTENSION if action is Action.EXTEND else RULING) for each in standings]
    for standing in standings:
        standing.reviewed = decision.number
    cleared = standings if action is Action.CLEAR_MARKS else []
    return [(s, subject) for s in cleared for subject in s.words if subject[0] in _MARKED]


def _standings(term: "Term", decision: Decision, submission: Submission) -> list["GradeStanding"]:
    people = term.people.named_by(decision) or term.people.owners[submission.number]
    return [term.kept_standing(person, submission.lesson) for person in people if submission.lesson]


def _or_stranger(term: "Term", found: list[Person], reference: str) -> list[Person]:
    """A grade that was set outlives the roster that named its student."""
    kind, _, name = reference.partition(":")
    return found or ([term.people.stranger(name)] if kind == "id" else [])
