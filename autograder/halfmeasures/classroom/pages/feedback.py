"""A student's feedback page: their own cells and the checks' words, never a test or a solution."""

import json
import re
from dataclasses import dataclass
from typing import Any

from halfmeasures.classroom.pages.rendering import template
from halfmeasures.classroom.records.standings import GradeStanding, Term, points_of
from halfmeasures.lessons import find_lesson

_SHOWN_OUTPUT = 2000


@dataclass(frozen=True)
class Feedback:
    """All that a page shows. `notebook` is the digest of the executed notebook."""

    course: str
    lesson: str
    name: str
    file: str | None
    status: str
    grade: float | None
    out_of: float
    is_set: bool
    penalty: float
    days_late: int
    may_be_later: bool
    refusal: str | None
    notes: list[str]
    exercises: list[dict[str, Any]]
    scores: dict[str, float]
    by_hand: list[str]
    comments: dict[str, str]
    notebook: str | None


def feedback_of(term: Term, standing: GradeStanding) -> Feedback:
    submission, run = standing.submission or next(reversed(standing.strays), None), standing.run
    return Feedback(
        course=term.course.title,
        lesson=standing.lesson,
        name=standing.person.name or standing.person.id,
        file=re.split(r"[/\\]", submission.path)[-1] if submission else None,
        status=standing.status,
        grade=standing.grade,
        out_of=standing.out_of,
        is_set=bool(standing.ruling),
        penalty=standing.penalty,
        days_late=standing.days_late,
        may_be_later=bool(standing.penalty) and standing.most_days_late > standing.days_late,
        refusal=standing.refusal,
        notes=run.notes if run else [],
        exercises=standing.exercises,
        scores=standing.scores,
        by_hand=sorted(standing.by_hand),
        comments=standing.comments,
        notebook=run.notebook if run and not run.refusal else None,
    )


def render(term: Term, feedback: Feedback) -> str:
    path = term.record.file(feedback.notebook) if feedback.notebook else None
    every = json.loads(path.read_bytes())["cells"] if path else []
    code = {cell["id"]: cell for cell in every if cell["cell_type"] == "code"}
    added = {
        name.removeprefix("added-"): c for name, c in code.items() if name.startswith("added-")
    }
    checked = {each["id"]: each for each in feedback.exercises}
    exercises = []
    for name, most in points_of(feedback.lesson).items():
        if name in checked or name in feedback.scores or name in feedback.comments:
            check = checked.get(name, {})
            cell = added.get(str(check.get("graded_cell"))) or code.get(f"answer-{name}")
            shown = {"id": name, "most": most, "check": check, "source": cell and _source(cell)}
            exercises.append(shown | {"pictures": _pictures(code.get(f"test-{name}", {}))})
    return template("feedback.html").render(
        page=feedback,
        lesson=find_lesson(feedback.lesson),
        exercises=exercises,
        added=[(_source(cell), _printed(cell)) for cell in added.values()],
    )


def _source(cell: dict[str, Any]) -> str:
    return "".join(cell["source"])


def _pictures(cell: dict[str, Any]) -> list[str]:
    shown = (output.get("data", {}) for output in cell.get("outputs", []))
    return [data["image/png"] for data in shown if "image/png" in data]


def _printed(cell: dict[str, Any]) -> str:
    outputs = cell["outputs"]
    texts = [each.get("text") or each.get("data", {}).get("text/plain", "") for each in outputs]
    errors = [f"{each['ename']}: {each['evalue']}" for each in outputs if "ename" in each]
    return "\n".join(["".join(map("".join, texts))[:_SHOWN_OUTPUT], *errors[:1]]).strip()
