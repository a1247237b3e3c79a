"""Gradescope takes a programming assignment's grades from an autograder alone, so both are one."""

import json
import secrets
from collections import defaultdict
from importlib import resources

from halfmeasures.classroom.exports import comments, gradebooks, numbers
from halfmeasures.classroom.exports.gradebooks import Column, Gradebook, Lms, LmsRow
from halfmeasures.classroom.exports.sheet import Export, Request, label
from halfmeasures.classroom.handout.wheel import zipped
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.records.people import Person, id_key
from halfmeasures.classroom.records.standings import GRADED, GradeStanding, Term, points_of
from halfmeasures.errors import HalfMeasuresError

_GRADESCOPE = Lms("Gradescope", "It is reported as it is.", replaces_all=True)
_SETUP = (
    b"#!/usr/bin/env bash\ncommand -v python3 || (apt-get update && apt-get install -y python3)\n"
)


def autograder(request: Request) -> Export:
    """It grades each submission as it comes in."""
    from halfmeasures.classroom.lms.gradescope import autograder  # It brings the whole grader.

    request.lessons = request.lessons or list(request.course.lessons)
    if len(request.lessons) != 1:
        raise HalfMeasuresError("A Gradescope autograder grades one lesson. Give --lesson.")
    secret = request.held.record.secret_for("inputs") if request.held else secrets.token_hex(32)
    return autograder.autograder(request.lessons[0], request.course, secret)


def grades(request: Request) -> Export:
    """It reports the record's grades, with marks, penalties and set grades, and runs nothing."""
    term, lesson, export = request.term, request.one_lesson(), Export()
    request.worksheet = None  # Gradescope has none.
    owners: dict[str, list[Person]] = defaultdict(list)
    for person in term.students:
        for address in _addresses(person):
            owners[address].append(person)
    rows = [LmsRow([id_key(address)], address, people, [""]) for address, people in owners.items()]
    column = Column(lesson, 0, term.course.points(lesson) or sum(points_of(lesson).values()))
    no_address = "has no e-mail address. Add the one in Gradescope to the roster."
    gradebooks.fill(request, Gradebook(_GRADESCOPE, [], rows, [column], no_row=no_address), export)
    results = {
        row.name: _results(term.standing(row.person, lesson), row.cells[0])
        for row in rows
        if row.person
    }
    export.left_out += _out_of_reach(term, lesson, request.standings())
    runner = resources.files(__package__).joinpath("report_grades.py").read_bytes()
    stored = json.dumps({address: each for address, each in results.items() if each}, indent=1)
    files = {"setup.sh": _SETUP, "run_autograder": runner, "grades.json": stored.encode()}
    export.content = zipped(files)
    export.notices.append(
        f"In Gradescope, set the autograder's points to {column.points:g}, upload this zip as the "
        "autograder, and choose Regrade All Submissions."
    )
    return export


def _addresses(person: Person) -> list[str]:
    """Gradescope's own for the student, or else the roster's."""
    senders = [each for each in person.senders if each.kind == naming.GRADESCOPE]
    own = [text for each in reversed(senders) for text in each.ids if "@" in text]
    return [text.casefold() for text in (*own, person.email) if text][:1]


def _results(standing: GradeStanding, grade: str) -> dict[str, object]:
    """Without a `score`, Gradescope shows an error, and not a grade."""
    score = {"score": numbers.read(grade)} if grade else {}
    lines = comments.lines_for(standing)
    return {**score, "output": "\n".join(lines)} if lines else {}


def _out_of_reach(term: Term, lesson: str, standings: list[GradeStanding]) -> list[str]:
    """Gradescope has one score for each submission, and none for a student without one."""
    groups: dict[object, list[Person]] = defaultdict(list)
    for submission in term.submissions.values():
        if submission.sender.kind == naming.GRADESCOPE and submission.assignment == lesson:
            groups[submission.upload] += term.people.owners[submission.number]
    latest = {person: members for members in groups.values() for person in members}
    lines = []
    for each in (each for each in standings if each.status == GRADED and latest):
        if each.person not in latest:
            lines.append(f"{label(each)} has no submission in Gradescope's export to take a grade.")
        elif any(term.standing(other, lesson).grade != each.grade for other in latest[each.person]):
            lines.append(f"{label(each)} is in a group whose grades differ. Enter them by hand.")
    return lines
