"""report.json: what became of each file of one `grade` command."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from halfmeasures.classroom import paths
from halfmeasures.classroom.records.entries import GradingRun, Submission
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import (
    GRADED,
    REFUSED,
    UNFINISHED,
    Term,
    points_of,
    wrong_lesson,
)
from halfmeasures.files import write_atomically

FORMAT = 1
_STORED_AS = {"submission": "handin"}


@dataclass
class ReportRow:
    """One entry of `submissions`.

    `path`, `sha256` and `submission` (stored as `handin`) are the file, its digest and its number
    in the record. `student` is the id in the gradebook. `lesson` and `device` are None if unknown,
    and `lesson` also for the wrong lesson's notebook. `status` is "graded", with any notes in
    `message`, or "refused", with the reason.

    `score` is the automatic one, in the lesson's own points. `grade` is after marks, the late
    penalty and scaling to `out_of`. Unless this submission counts, those two are None and
    `days_late` is 0. While it waits, `grade` is None and `days_late` is the least that it can be.

    `key` is the one used in lesson 07 or 13. `notes` are remarks on the submission, and `repairs`
    on its cells. `superseded_by` is the path of the one that counts instead. `came_from` is an LMS,
    "folder", "file", or "given" for --student. `lms_id`, `attachment` and `marked_late` are from
    the file's name. `handed_in` is ISO 8601, if the exact moment is known. `notebook` and
    `feedback` are paths in the results folder.

    In `exercises`, `turn` names the mistake that the check recognised, and `reading` is the one
    that was scored. `graded_cell` is the cell's number, if it is not the exercise's own.
    `untouched` says that the answer is still the starter, and `is_published` that it is the
    published solution. `saved_pass` is the likely reason why a saved pass could not be repeated.
    `fingerprint` is equal for equal unusual answers.
    """

    path: str
    student: str
    lesson: str | None
    device: str | None = None
    status: str = REFUSED
    message: str = UNFINISHED
    score: float | None = None
    max_score: float | None = None
    exercises: list[dict[str, Any]] = field(default_factory=list)
    name: str = ""
    notes: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    superseded_by: str | None = None
    key: str | None = None
    grade: float | None = None
    out_of: float | None = None
    days_late: int = 0
    handed_in: str | None = None
    came_from: str = ""
    lms_id: str | None = None
    attachment: int = 0
    marked_late: bool = False
    sha256: str = ""
    cached: bool = False
    notebook: str | None = None
    feedback: str | None = None
    submission: int | None = None


def result_of(
    term: Term, submission: Submission, person: Person, path: str, run: GradingRun | None
) -> ReportRow:
    """`path` is the file as this command was given it, and `run` what this command made of it."""
    sender = submission.sender
    result = ReportRow(
        path=path,
        student=person.id,
        lesson=submission.lesson,
        name=person.name,
        notes=[] if submission.migrated else list(submission.notes),
        handed_in=submission.handed_in,
        came_from=sender.kind,
        lms_id=sender.lms_id,
        attachment=sender.attachment,
        marked_late=sender.late,
        sha256=submission.sha256,
        submission=submission.number,
    )
    if term.people.has_roster and not person.listed:
        result.notes.append("No one student on the roster matches this submission.")
    if submission.is_stray and submission.number not in term.accepted:
        result.lesson, result.message = None, wrong_lesson(submission)
        return result
    if submission.lesson:
        _add_standing(result, term, submission, person, submission.lesson)
    if run and not run.refusal:
        result.status, result.device, result.score = GRADED, run.device, run.score
        result.exercises, result.repairs = run.exercises, run.notes
        result.key = next(filter(None, (each["key"] for each in run.exercises)), None)
        result.message = " ".join([*result.notes, *result.repairs])
    else:
        result.message = submission.problem or (run.refusal if run else None) or UNFINISHED
    return result


def _add_standing(
    result: ReportRow, term: Term, submission: Submission, person: Person, lesson: str
) -> None:
    standing = term.standing(person, lesson)
    result.max_score = sum(points_of(lesson).values())
    if standing.submission is submission:
        result.grade, result.out_of = standing.grade, standing.out_of
        result.days_late = standing.days_late
        result.feedback = paths.feedback(person.id, lesson).as_posix()
        if standing.run and standing.run.notebook:
            result.notebook = paths.autograded(person.id, lesson).as_posix()
        if standing.waits_for:
            result.notes.append(f"Its grade waits. {standing.waits_for}")
        if standing.stale_marks:
            result.notes.append("Manual marks given to an earlier file still count.")
        return
    if decision := term.dropped.get(submission.number):
        result.notes.append(f"It was dropped, by decision {decision.number}.")
    if standing.submission:
        result.superseded_by = standing.submission.path
        why = standing.passed_over.get(submission.number, "")
        result.notes.append(f"Superseded: {standing.submission.path} counts. {why}".strip())


def write_report(out: Path, results: Iterable[ReportRow], **more: Any) -> None:
    rows = [{_STORED_AS.get(k, k): v for k, v in vars(each).items()} for each in results]
    report = {"format": FORMAT, **more, "submissions": rows}
    write_atomically(out / paths.REPORT, json.dumps(report, indent=1) + "\n")
