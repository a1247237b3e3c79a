"""Three hints an exercise, one at a time, and then the worked solution."""

import os
import re
import sys

from halfmeasures.lab import progress, run_all
from halfmeasures.lab.capstone import key_in
from halfmeasures.lab.output import show
from halfmeasures.lab.session import SESSION
from halfmeasures.lessons import CONVERGES, Lesson
from halfmeasures.resources import course_root

SOLUTIONS_VARIABLE = "HALFMEASURES_SOLUTIONS"


def hint(exercise_id: str) -> None:
    """Show the next hint, under those already taken: where to look, why, and nearly how.

    Run All shows only those already taken, or else the first.
    """
    lesson = SESSION.lesson_with(exercise_id)
    hints = lesson.hints(exercise_id)
    taken = _taken(lesson.id, exercise_id)
    taken = min(taken + (not taken or not run_all.is_under_way()), len(hints))
    SESSION.hints_taken[lesson.id, exercise_id] = taken
    if not SESSION.grading:
        progress.remember_hints(lesson.id, exercise_id, taken)
    lines = [f"**Hint {n} of {len(hints)}.** {text}" for n, text in enumerate(hints[:taken], 1)]
    if taken < len(hints):
        lines.append("Run this again for the next hint.")
    elif not _refusal(lesson, exercise_id):
        lines.append(f'Still stuck? `lab.solution("{exercise_id}")` shows a worked solution.')
    text = "\n\n".join(lines)
    show(re.sub(r"\*\*(Hint .*?)\*\*", r"\1", text), markdown=text)


def solution(exercise_id: str) -> None:
    """Show the worked solution, once every hint has been taken or the check has passed.

    A refusal is shown and not raised, so that Run All goes on.
    """
    lesson = SESSION.lesson_with(exercise_id)
    if refusal := _refusal(lesson, exercise_id):
        return show(refusal)
    if lesson.keyed:
        from halfmeasures import judges

        # The script that ran last is the one in hand, whatever was drawn or checked before it.
        if not (key := key_in(sys._getframe(1).f_globals) or SESSION.key):
            return show("Run your script first: the solution depends on its key.")
        code = f"# For the key {key!r}.\n{judges.module_of(lesson, exercise_id).worked(key)}"
    else:
        code = _worked_solution(lesson, exercise_id)
    show(code, markdown=f"One way to solve `{exercise_id}`:\n\n```python\n{code}\n```")


def _worked_solution(lesson: Lesson, exercise_id: str) -> str:
    source = (course_root() / "solutions" / lesson.id / "lesson.py").read_text(encoding="utf-8")
    cell = source.partition(f"# exercise: {exercise_id}\n")[2]
    return cell.partition("BEGIN SOLUTION\n")[2].partition("END SOLUTION")[0].rstrip("# \n").strip()


def _taken(lesson: str, exercise_id: str) -> int:
    stored = 0 if SESSION.grading else progress.current().hints_taken(lesson, exercise_id)
    return max(stored, SESSION.hints_taken.get((lesson, exercise_id), 0))


def _refusal(lesson: Lesson, exercise_id: str) -> str | None:
    """Why the worked solution cannot be shown now."""
    turned_off = os.environ.get(SOLUTIONS_VARIABLE, "").lower() in ("off", "0", "false", "no")
    if turned_off or SESSION.grading or not SESSION.solutions:
        return "Worked solutions are turned off here. The hints still work."
    if not (course_root() / "solutions").is_dir():  # As in a browser, or a handout's wheel.
        return "This copy of the course comes without worked solutions. The hints still work."
    if exercise_id == CONVERGES:
        return "converges has no answer of its own: it uses your others."
    left = len(lesson.hints(exercise_id)) - _taken(lesson.id, exercise_id)
    if left > 0 and not SESSION.passed.get((lesson.id, exercise_id)):
        return f'Try the hints first ({left} left): lab.hint("{exercise_id}")'
    return None
