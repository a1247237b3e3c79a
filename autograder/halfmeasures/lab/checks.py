"""`lab.check`: judge an answer, tell the learner, and leave the evidence."""

import textwrap
from dataclasses import replace
from typing import Any

from halfmeasures.errors import HalfMeasuresError, wrapped
from halfmeasures.frameworks.devices import Device
from halfmeasures.lab import progress
from halfmeasures.lab.output import nothing_on_stderr, publish
from halfmeasures.lab.session import SESSION, require_fresh_kernel
from halfmeasures.lessons import CONVERGES, Lesson, lesson_of
from halfmeasures.lessons.judge import Verdict, judge

RECEIPT = "application/vnd.halfmeasures.check.v1+json"


class CheckFailed(HalfMeasuresError, AssertionError):
    """An answer does not meet its contract yet."""


def check(exercise_id: str, answer: Any) -> None:
    """Check an answer: return None if it is right, and raise `CheckFailed` if not."""
    if SESSION.proctored and SESSION.token is None:
        # A learner's own copy of a test cell: it earns nothing, so it need not run.
        if SESSION.on_own_check:
            SESSION.on_own_check(exercise_id, answer)
        return
    token, SESSION.token = SESSION.token, None
    lesson = _lesson_for(exercise_id, answer)
    require_fresh_kernel(lesson)
    with nothing_on_stderr():
        answers_passed = SESSION.proctored and exercise_id == CONVERGES
        context = replace(SESSION.context(lesson), answers_passed=answers_passed)
        verdict = judge(lesson, exercise_id, answer, context)
        for picture in verdict.pictures:
            picture.show()
    SESSION.passed[lesson.id, exercise_id] = verdict.passed
    SESSION.key = verdict.details.get("key", SESSION.key)
    if token:
        _publish_receipt(token, verdict, context.device)
    if not SESSION.grading:
        remember = progress.remember_pass if verdict.passed else progress.remember_failure
        remember(lesson.id, exercise_id)
    explanation = textwrap.indent(verdict.message, "  ")
    if not verdict.passed:
        raise CheckFailed(
            f'{exercise_id}: not yet\n{explanation}\n  For a hint: lab.hint("{exercise_id}")'
        )
    points = lesson.points[exercise_id]
    print(f"✓ {exercise_id}: passed ({points} point{'s' * (points != 1)})")
    if explanation:
        print(wrapped(explanation))


def passed(exercise_id: str) -> bool:
    """Whether an exercise's latest check passed. It gates a cell that uses the answer."""
    lesson = SESSION.lesson_with(exercise_id)
    if SESSION.passed.get((lesson.id, exercise_id)):
        return True
    print(f"Run this cell again once the check of {exercise_id} passes.")
    return False


def _lesson_for(exercise_id: str, answer: Any) -> Lesson:
    if exercise_id == CONVERGES and isinstance(answer, dict):
        for name in answer:
            if lesson := lesson_of(name):
                return lesson
    return SESSION.lesson_with(exercise_id)


def _publish_receipt(token: str, verdict: Verdict, device: Device) -> None:
    receipt = {
        "token": token,
        "exercise": verdict.exercise,
        "passed": verdict.passed,
        "message": verdict.message,
        "turn": verdict.turn,
        "device": device.label,
        "why_not_gpu": device.why_not_gpu,
        "details": verdict.details,
        "made_by": SESSION.made_by,
        "has_lessons_name": SESSION.has_lessons_name,
    }
    publish({RECEIPT: receipt})
