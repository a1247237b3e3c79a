"""The record in words, for `show`. Each line starts with the number that other commands take."""

import re
from collections.abc import Iterator
from pathlib import Path

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.records import attention
from halfmeasures.classroom.records.decisions import CAN_BE_UNDONE, describe
from halfmeasures.classroom.records.entries import (
    Decision,
    ManualMark,
    RecordEntry,
    Submission,
    Upgrade,
)
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import GradeStanding, Term
from halfmeasures.files import unused_path, write_atomically

_HEADING = "Number  Entered (UTC)     What"
_INDENT = " " * 26


def _line(entry: RecordEntry, text: str) -> str:
    return f"{entry.number:>6}  {entry.time[:16].replace('T', ' ')}  {text}"


def _about(term: Term, entry: RecordEntry, undone: dict[int, Decision]) -> str:
    undo = undone.get(entry.number)
    return _line(entry, describe(term, entry) + (f"  [undone by {undo.number}]" if undo else ""))


def of_term(term: Term) -> Iterator[str]:
    yield _HEADING
    undone = term.record.undone()
    for entry in term.record.entries:
        is_kept_penalty = isinstance(term.record.get(entry.via), Upgrade)
        if isinstance(entry, CAN_BE_UNDONE) and not (
            isinstance(entry, ManualMark) or is_kept_penalty
        ):
            yield _about(term, entry, undone)


def _submissions(term: Term, person: Person) -> list[Submission]:
    return [each for each in term.submissions.values() if person in term.people.owners[each.number]]


def of_student(term: Term, person: Person) -> Iterator[str]:
    canvas = [f"Canvas {person.canvas_id}"] * bool(person.canvas_id)
    others = dict.fromkeys([*person.ids, *(each.id for each in person.senders), *canvas])
    also = ", ".join(each for each in others if each not in (person.id, person.name))
    yield person.label + (f", also {also}" if also else "")
    yield _HEADING
    submissions, undone = _submissions(term, person), term.record.undone()
    decided = (each.lesson for each in term.with_words if each.person is person)
    for lesson in sorted(
        {*term.lessons, *decided, *(each.assignment or "" for each in submissions)}
    ):
        standing = term.standing(person, lesson) if lesson else None
        yield f"\n{lesson}: {_summary(standing)}" if standing else "\nOf no known lesson"
        own = [each for each in submissions if lesson in (each.lesson or "", each.assignment)]
        numbers = {number for each in own for number in (each.number, each.download)}
        for submission in own:
            yield _line(submission, f"{submission.path}: {_outcome(term, submission)}")
            fate = _fate(term, standing, submission)
            yield f"{_INDENT}{_arrival(standing, submission)} {fate}".rstrip()
        for decision in term.record.all(Decision):
            named = term.people.named_by(decision)
            if decision.target in numbers or (decision.lesson == lesson and person in named):
                yield _about(term, decision, undone)
        if standing:
            yield from (_about(term, mark, undone) for mark in standing.marks.values())
            doubts = filter(None, [standing.waits_for, *attention.doubts_about(term, standing)])
            yield from (f"        ! {text}" for text in doubts)


def _summary(standing: GradeStanding) -> str:
    if not standing.days_late or standing.waits_for:
        return standing.summary
    more = " or more" * (standing.most_days_late > standing.days_late)
    return f"{standing.summary}, days late: {standing.days_late}{more}"


def _outcome(term: Term, submission: Submission) -> str:
    run, team = term.runs.get(submission.number), term.people.teams.get(submission.number)
    cause = submission.problem or (run.refusal if run else "Not graded yet.")
    outcome = f"no score. {cause}"
    if run and not cause:
        most = sum(each["max_score"] for each in run.exercises)
        outcome = f"scored {run.score:g}/{most:g}, before any scaling, mark or penalty."
    return outcome + (f" For the team {team}." if team else "")


def _arrival(standing: GradeStanding | None, submission: Submission) -> str:
    if stamp := standing.stamp_of(submission) if standing else submission.stamp:
        return f"Handed in {' '.join([stamp.clock.replace('T', ' '), stamp.zone]).strip()}."
    if submission.sender.kind == naming.CANVAS:
        return f"Canvas gives no time, and says {'late' if submission.sender.late else 'on time'}."
    return "Its source gives no time."


def _fate(term: Term, standing: GradeStanding | None, submission: Submission) -> str:
    if submission.number in term.dropped:
        return "Dropped."
    if standing and standing.submission is submission:
        if standing.chosen:
            return f"THIS ONE COUNTS, by decision {standing.chosen.number}."
        if len(standing.history) == 1:
            return "THIS ONE COUNTS, as the only one."
        is_last = standing.history[-1] is submission
        return f"THIS ONE COUNTS, as the latest{'' if is_last else ' that can'}."
    if submission.is_stray and not (standing and submission in standing.history):
        return f"It is {submission.lesson}, handed in for {submission.assignment}."
    return standing.passed_over.get(submission.number, "Another counts.") if standing else ""


def save_files(term: Term, person: Person, folder: Path) -> Iterator[Path]:
    """Each submission as it came, in a folder named by its number. One too large has no copy."""
    for submission in _submissions(term, person):
        own = naming.safe_id(re.split(r"[/\\]", submission.path)[-1])
        for name, digest in ({own: submission.sha256} | submission.files).items():
            if digest and (kept := term.record.file(digest)).exists():
                write_atomically(
                    path := unused_path(folder / str(submission.number) / name), kept.read_bytes()
                )
                yield path
