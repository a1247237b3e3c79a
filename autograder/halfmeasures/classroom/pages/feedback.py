"""Each student's feedback page, and the class page. All that a learner wrote is escaped."""

import functools
import json
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import nbformat
from nbformat import NotebookNode

from halfmeasures.classroom import paths
from halfmeasures.classroom.course import Course
from halfmeasures.classroom.records.gradebook import Marks
from halfmeasures.classroom.records.report import GRADED, Result, shared_keys
from halfmeasures.files import write_atomically
from halfmeasures.grading import cells, hidden
from halfmeasures.grading.evidence import first_error
from halfmeasures.lessons import Lesson, all_lessons, find_lesson

_SHOWN_OUTPUT = 2000


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True
    )
    environment.filters["number"] = lambda value: f"{round(value, 2):g}"
    return environment


def write_feedback(out: Path, course: Course, result: Result, marks: Marks | None) -> None:
    """It shows the learner's own cells and the checks' words: never a test cell or a solution."""
    assert result.lesson
    content: list[NotebookNode] = []
    if result.notebook:
        content = nbformat.from_dict(json.loads((out / result.notebook).read_bytes())).cells

    def of_role(role: str) -> list[NotebookNode]:
        return [cell for cell in content if cells.role(cell) == role and cell.cell_type == "code"]

    secret = any(map(hidden.has_hidden_tests, content))  # A cell can print the tests that have run.
    added = [c for c in of_role(cells.ADDED) if not c.metadata.get("tags")]
    page = _templates().get_template("feedback.html").render(
        course=course, lesson=find_lesson(result.lesson), result=result, marks=marks,
        notes=result.repairs,
        answers={cells.exercise(cell): cell.source for cell in of_role(cells.ANSWER)},
        pictures={cells.exercise(cell): _pictures(cell) for cell in of_role(cells.TEST)},
        added=[(cell.source, "" if secret else _printed(cell)) for cell in added],
    )  # fmt: skip
    write_atomically(out / paths.feedback(result.student, result.lesson), page)


def _pictures(cell: NotebookNode) -> list[str]:
    return [o.data["image/png"] for o in cell.outputs if "image/png" in o.get("data", {})]


def _printed(cell: NotebookNode) -> str:
    texts = [o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs]
    printed = "".join(map("".join, texts))[:_SHOWN_OUTPUT]
    return f"{printed}\n{first_error(cell) or ''}".strip()


def write_class_page(out: Path, course: Course, standings: Sequence[Result]) -> None:
    graded = [each for each in standings if each.status == GRADED and each.grade is not None]
    groups = [(lesson, [r for r in graded if r.lesson == lesson.id]) for lesson in all_lessons()]
    page = _templates().get_template("class.html").render(
        course=course, shared=shared_keys(standings),
        refused=[each for each in standings if each.status != GRADED],
        lessons=[_summary(lesson, group) for lesson, group in groups if group],
    )  # fmt: skip
    write_atomically(out / paths.CLASS_PAGE, page)


def _summary(lesson: Lesson, graded: list[Result]) -> dict[str, Any]:
    exercises = []
    for name in lesson.points:
        rows = [row for result in graded for row in result.exercises if row["id"] == name]
        failed = [row for row in rows if row["score"] < row["max_score"]]
        examples = {row["turn"]: row["message"] for row in failed}
        counts = Counter(row["turn"] for row in failed).most_common()
        turns = [(turn, count, examples[turn][:400]) for turn, count in counts]
        exercises.append({"id": name, "passed": len(rows) - len(failed), "turns": turns})
    median = statistics.median(result.grade or 0 for result in graded)
    return {"lesson": lesson, "graded": graded, "median": median, "exercises": exercises}
