"""The record in words, for `show`. Each line starts with the number that other commands take."""

import re
from collections.abc import Iterator
from pathlib import Path

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.records import attention
from halfmeasures.classroom.records.decisions import describe
from halfmeasures.classroom.records.entries import (
    Decision,
    Download,
    Entry,
    HandIn,
    Roster,
    Worksheet,
)
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import Term
from halfmeasures.files import unused_path, write_atomically


def _line(entry: Entry, text: str) -> str:
    return f"{entry.number:>6}  {entry.time[:16].replace('T', ' ')}  {text}"


def _about(term: Term, entry: Entry, undone: dict[int, Decision]) -> str:
    undo = undone.get(entry.number)
    return _line(entry, describe(term, entry) + (f"  [undone by {undo.number}]" if undo else ""))


def of_term(term: Term) -> Iterator[str]:
    yield "Number  When (UTC)        What"
    undone = term.record.undone()
    for entry in term.record.entries:
        if isinstance(entry, Download | Roster | Worksheet | Decision):
            yield _about(term, entry, undone)


def _handins(term: Term, person: Person) -> list[HandIn]:
    return [each for each in term.handins.values() if person in term.people.owners[each.number]]


def of_student(term: Term, person: Person) -> Iterator[str]:
    canvas = [f"Canvas {person.canvas_id}"] * bool(person.canvas_id)
    others = dict.fromkeys([*person.ids, *(each.id for each in person.senders), *canvas])
    also = ", ".join(each for each in others if each not in (person.id, person.name))
    yield person.label + (f", also {also}" if also else "")
    handins, undone = _handins(term, person), term.record.undone()
    for lesson in sorted({*term.lessons, *(each.assignment or "" for each in handins)}):
        standing = term.standing(person, lesson) if lesson else None
        late = f", days late: {standing.days_late}" if standing and standing.days_late else ""
        yield f"\n{lesson}: {standing.summary}{late}" if standing else "\nOf no known lesson"
        own = [each for each in handins if lesson in (each.lesson or "", each.assignment)]
        numbers = {each.number for each in own}
        for handin in own:
            yield _line(handin, f"{handin.path}: {_fate(term, person, handin, lesson)}")
        for decision in term.record.all(Decision):
            named = term.people.named_by(decision)
            if decision.target in numbers or (decision.lesson == lesson and person in named):
                yield _about(term, decision, undone)
        if standing:
            for (item, exercise), mark in standing.marks.items():
                yield _line(mark, f"formgrader: {exercise} {item} {mark.value!r}")
            yield from (f"        ! {text}" for text in attention.doubts_about(term, standing))


def _fate(term: Term, person: Person, handin: HandIn, lesson: str) -> str:
    run, standing = term.runs.get(handin.number), term.standing(person, lesson) if lesson else None
    cause = handin.problem or (run.refusal if run else "Not graded yet.")
    outcome = f"no score. {cause}" if cause or not run else f"{run.score:g} points."
    if team := term.people.teams.get(handin.number):
        outcome += f" For the team {team}."
    if handin.number in term.dropped:
        return f"{outcome} Dropped."
    if standing and standing.handin is handin:
        return f"{outcome} THIS ONE COUNTS."
    if handin.is_stray:
        return f"{outcome} It is {handin.lesson}, handed in for {handin.assignment}."
    return f"{outcome} {standing.passed_over.get(handin.number, '') if standing else ''}".strip()


def save_files(term: Term, person: Person, folder: Path) -> Iterator[Path]:
    """Each hand-in as it came, in a folder named by its number. The first release kept none."""
    for handin in _handins(term, person):
        own = naming.safe_id(re.split(r"[/\\]", handin.path)[-1])
        for name, digest in ({own: handin.sha256} | handin.files).items():
            if digest and (kept := term.record.file(digest)).exists():
                write_atomically(
                    path := unused_path(folder / str(handin.number) / name), kept.read_bytes()
                )
                yield path
