"""Turn a lesson's source into its master notebook, and the master into the learner's copy."""

import copy
import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import jupytext
from nbformat import NotebookNode, from_dict
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from nbgrader import preprocessors
from nbgrader.converters import GenerateAssignment
from traitlets.config import Config

from halfmeasures.authoring import launch, signposts
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.lab import overview
from halfmeasures.lab.progress import Progress
from halfmeasures.lessons import CONVERGES, Lesson, tracks

_KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
_PARAMETERS = 'device = "auto"  # or "cpu", or "gpu"\nseed = 0'
_GUARD = "# @title Run this too. It is silent unless the lesson is out of date."
_OPEN = 'from halfmeasures import lab\n\nlab.setup("{}", device, seed)'


def _code(source: str, role: str, **metadata: Any) -> NotebookNode:
    return new_code_cell(source, metadata={cells.KEY: {"role": role}, **metadata})


def _text(source: str) -> NotebookNode:
    source = source.replace("<details>", '<details style="margin: 1em 0">')  # It has none itself.
    return new_markdown_cell(source, metadata={cells.KEY: {"role": cells.TEXT}})


def _folded(source: str, role: str) -> NotebookNode:
    """A cell of which JupyterLab and Colab show only the first line."""
    return _code(source, role, jupyter={"source_hidden": True}, cellView="form")


def _install(repository: str, for_the_framework: str = "") -> NotebookNode:
    return _folded(launch.install_cell(repository, for_the_framework), cells.INSTALL)


def _read(source: Path) -> list[NotebookNode]:
    return [_from_source(cell) for cell in jupytext.read(source, fmt="py:percent").cells]


def _from_source(cell: NotebookNode) -> NotebookNode:
    """A source cell with its role, which follows from its tag or its content."""
    if cell.cell_type != "code":
        return _text(cell.source)
    if "setup" in cell.metadata.get("tags", []):
        return _code(cell.source, cells.SETUP)
    if "guard" in cell.metadata.get("tags", []):
        return _folded(f"{_GUARD}\n{cell.source}", cells.DEMO)
    answers, tests = cells.markers(cell.source.split("\n")[0]), cells.checked_exercise(cell.source)
    made = _code(cell.source, cells.ANSWER if answers else cells.TEST if tests else cells.DEMO)
    if answers or tests:
        made.metadata[cells.KEY]["exercise"] = answers[0] if answers else tests
    return made


def _finish(content: list[NotebookNode], metadata: dict[str, Any]) -> NotebookNode:
    """Give each cell an id that stays the same for as long as the cell does."""
    seen: Counter[str] = Counter()
    for cell in content:
        role = cells.role(cell)
        name = cells.exercise(cell) or hashlib.sha256(cell.source.encode()).hexdigest()[:8]
        base = role if role in (cells.INSTALL, cells.PARAMETERS) else f"{role}-{name}"
        seen[base] += 1
        cell.id = cell.metadata.id = base if seen[base] == 1 else f"{base}-{seen[base]}"
    return new_notebook(
        cells=content,
        metadata=from_dict(
            {
                "kernelspec": _KERNEL,
                "language_info": {"name": "python"},
                cells.KEY: {"format": cells.FORMAT, **metadata},
            }
        ),
    )


def master_notebook(lesson: Lesson, source: Path, repository: str) -> NotebookNode:
    """The solution: the source's cells, with the common opening and nbgrader's metadata."""
    title, *rest = _read(source)
    path = f"{lesson.id}/{lesson.id}.ipynb"
    if links := launch.badges(repository, f"notebooks/{path}", f"course/{path}"):
        title.source += f"\n\n{links}"
    content = [
        _install(repository, lesson.adapter.first_cell),
        title,
        _code(_PARAMETERS, cells.PARAMETERS, tags=["parameters"]),
        _code(_OPEN.format(lesson.id), cells.SETUP),
        *rest,
        _text(signposts.where_next(lesson)),
    ]
    _require_exercises(lesson, content, source)
    edition = hashlib.sha256(source.read_text(encoding="utf-8").encode()).hexdigest()[:12]
    extras = tracks.extras_for([lesson])  # run.py reads them before anything is installed.
    notebook = _finish(content, {"lesson": lesson.id, "edition": edition, "extras": extras})
    for cell in notebook.cells:
        role, exercise = cells.role(cell), cells.exercise(cell)
        if role in (cells.SETUP, cells.ANSWER, cells.TEST):
            cell.metadata.nbgrader = {
                "schema_version": 3,
                "grade_id": exercise if role == cells.ANSWER else cell.id,
                "solution": role == cells.ANSWER,
                "grade": role == cells.TEST,
                "locked": role != cells.ANSWER,
                "task": False,
            } | ({"points": lesson.points[exercise]} if role == cells.TEST else {})
    return from_dict(notebook)


def _require_exercises(lesson: Lesson, content: list[NotebookNode], source: Path) -> None:
    found = [f"{cells.role(c)} {cells.exercise(c)}" for c in content if cells.exercise(c)]
    expected = [f"{role} {name}" for name in lesson.points for role in (cells.ANSWER, cells.TEST)]
    expected = [cell for cell in expected if cell != f"{cells.ANSWER} {CONVERGES}"]
    if found != expected:
        raise HalfMeasuresError(
            f"{source} does not match its module in lessons/.\n"
            f"  Its graded cells: {', '.join(found)}\n  Expected: {', '.join(expected)}"
        )
    for cell in content:
        if cells.role(cell) == cells.ANSWER and "BEGIN SOLUTION" not in cell.source:
            raise HalfMeasuresError(f"{source}: {cells.exercise(cell)} has no BEGIN SOLUTION line.")


def learner_notebook(master: NotebookNode) -> NotebookNode:
    """What `nbgrader generate_assignment` makes of a master, without touching a gradebook."""
    config = Config({"ClearSolutions": {"code_stub": {"python": ""}}})
    notebook = copy.deepcopy(master)
    for step in GenerateAssignment.preprocessors.default():
        if step is not preprocessors.SaveCells:
            notebook, _ = step(config=config).preprocess(notebook, {"nbgrader": {}})
    return notebook


def proof_notebook(source: Path, repository: str) -> NotebookNode:
    """`halfmeasures prove`, for Colab. It asks for a GPU runtime."""
    title, *rest = _read(source)
    notebook = _finish([title, _install(repository), *rest], {})
    notebook.metadata.accelerator = "GPU"
    return notebook


def welcome_notebook(source: Path) -> NotebookNode:
    """The course map's notebook, which has nothing to grade."""
    title, *rest = _read(source)
    notebook = _finish([title, _text(overview.in_markdown(Progress())), *rest], {})
    course_map = notebook.cells[1]
    course_map.id = course_map.metadata.id = overview.MAP_CELL
    return notebook
