"""Carry out a plan, one student at a time, each against what Canvas holds at that moment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from halfmeasures.classroom.lms.canvas.api import ledger
from halfmeasures.classroom.lms.canvas.api.client import CanvasClient, Patience
from halfmeasures.classroom.lms.canvas.api.plan import (
    NO_GRADE,
    GradeChange,
    PostPlan,
    comment_for,
    grade_in,
)
from halfmeasures.classroom.lms.canvas.api.replies import Assignment, CanvasSubmission
from halfmeasures.classroom.lms.canvas.api.transport import CanvasError
from halfmeasures.classroom.pages.feedback import feedback_of, render
from halfmeasures.classroom.records.standings import EXCUSED, Term

_RESUBMITTED = "They have handed in again since their work was fetched."


@dataclass
class PostProgress:
    """What has come of the changes so far. `failed` has a line for each."""

    posted: list[GradeChange] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)


def post(
    client: CanvasClient,
    term: Term,
    assignment: Assignment,
    plan: PostPlan,
    progress: PostProgress,
    advance: Callable[[], None],
) -> None:
    """It stops early in an outage. `progress` is right even if it is interrupted."""
    record, address, lesson = term.record, client.address, plan.lesson
    ledger.enter(record, ledger.ABOUT_TO_POST, address, lesson, _grades(plan.changes))
    patience = Patience()
    try:
        for change in plan.changes:
            try:
                _post_one(client, term, assignment, change)
                progress.posted.append(change)
                patience.note(None)
            except CanvasError as error:
                progress.failed.append(f"{change.standing.person.label}: {error}")
                patience.note(error)
            if patience.has_run_out:
                break
            advance()
    finally:
        ledger.enter(record, ledger.POSTED, address, lesson, plan.agreed | _grades(progress.posted))


def _grades(changes: list[GradeChange]) -> dict[int, str]:
    return {each.seen.user_id: each.grade for each in changes if each.grade is not None}


def _post_one(
    client: CanvasClient, term: Term, assignment: Assignment, change: GradeChange
) -> None:
    """The grade and the comment go in one request."""
    user, lesson, seen = change.seen.user_id, change.standing.lesson, change.seen
    file = None
    if change.needs_page(seen):
        page = render(term, feedback_of(term, change.standing)).encode()
        file = client.upload_page(user, f"{lesson}-feedback.html", page)
    now = client.submission(user)
    _require_unchanged(change, now)
    edits: dict[str, dict[str, Any]] = {}
    if change.grade is not None and change.needs_grade(now):
        edits["submission"] = _as_posted(change.grade, assignment)
    if file and change.page and change.needs_page(now):
        text = comment_for(lesson, change.page)
        edits["comment"] = {"text_comment": text, "file_ids": [file], "group_comment": False}
        edits["comment"] |= {"attempt": now.attempt} if now.attempt else {}
    if not edits:
        return
    after = client.edit(user, **edits)
    if "submission" in edits and after.attempt != now.attempt:
        # Canvas cannot grade on a condition. The old grade must not pass for the new attempt's.
        client.edit(user, submission=_as_posted(NO_GRADE, assignment))
        raise CanvasError(_RESUBMITTED)
    if "submission" in edits and grade_in(after) != change.grade:
        raise CanvasError(f"Canvas holds {grade_in(after) or 'no grade'}, and not what was sent.")


def _require_unchanged(change: GradeChange, now: CanvasSubmission) -> None:
    """The yes was for what was shown."""
    if now.attempt != change.seen.attempt:
        raise CanvasError(_RESUBMITTED)
    if grade_in(now) not in (grade_in(change.seen), change.grade):
        raise CanvasError(f"Canvas has changed to {grade_in(now) or 'no grade'} meanwhile.")


def _as_posted(grade: str, assignment: Assignment) -> dict[str, Any]:
    if grade == EXCUSED:
        return {"excuse": True}
    if grade == NO_GRADE or assignment.grading_type == "points":
        return {"posted_grade": grade}
    # Where there is a grading scheme, Canvas would first try a bare 4 as the name of a grade.
    return {"posted_grade": f"{100 * float(grade) / (assignment.points_possible or 1):.8f}%"}
