"""Run a lesson for its page, and choose the outputs that give no answer away.

A cell shows what it gives in the starter. Only a cell that waits for a passing answer shows what it
gives in the solution, and a capstone's solution is never run.
"""

import copy
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat import NotebookNode

from halfmeasures import resources
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import cells
from halfmeasures.grading.execute import execute
from halfmeasures.grading.runs import Settings, first_error
from halfmeasures.lessons import CONVERGES, Lesson

EXAMPLE_KEY = "example-2"
"""A capstone's page shows this key's script. Not every key will do: a sound part of one script can
be the repair in the worked solution."""

_DIAGNOSIS = re.compile(r"\bhalfmeasures\.(watch|diagnose)\(")
_ADDRESS_OF_A_CELL = re.compile(r"[^\s\"'(]*ipykernel_\d+[/\\]\d+\.py")


@dataclass(frozen=True)
class Shown:
    """One cell's outputs. `is_solved` means that they come from the solution's run."""

    outputs: list[NotebookNode]
    is_solved: bool = False


def starter(lesson: Lesson) -> NotebookNode:
    notebook = nbformat.read(resources.starter_notebook(lesson.id), as_version=4)
    for cell in notebook.cells:
        if cells.role(cell) == cells.ANSWER:
            cell.source = cell.source.replace('lab.mystery("")', f'lab.mystery("{EXAMPLE_KEY}")')
    return notebook


def points_at_a_fault(lesson: Lesson, cell: NotebookNode) -> bool:
    """Whether this is a capstone's check or diagnosis."""
    is_diagnosis = cell.cell_type == "code" and bool(_DIAGNOSIS.search(cell.source))
    return lesson.keyed and (is_diagnosis or cells.role(cell) == cells.TEST)


def run(lesson: Lesson, on_progress: Callable[[float], None]) -> dict[str, Shown]:
    """The outputs for a lesson's page, by the id of their cell."""
    notebook = starter(lesson)
    notebook.cells = [cell for cell in notebook.cells if not points_at_a_fault(lesson, cell)]
    waiting = [cell.id for cell in notebook.cells if _waits_for_an_answer(cell)]
    ran = _run(lesson, notebook, lambda share: on_progress(share / 2), checks_pass=False)
    shown = {name: Shown(outputs) for name, outputs in ran.items()}
    if waiting:
        solution = nbformat.read(resources.solution_notebook(lesson.id), as_version=4)
        ran = _run(lesson, solution, lambda share: on_progress(0.5 + share / 2), checks_pass=True)
        shown |= {name: Shown(ran[name], is_solved=True) for name in waiting}
    return shown


def _waits_for_an_answer(cell: NotebookNode) -> bool:
    is_gated = cells.role(cell) == cells.DEMO and "lab.passed(" in cell.source
    return is_gated or cells.exercise(cell) == CONVERGES


def _run(
    lesson: Lesson, notebook: NotebookNode, on_progress: Callable[[float], None], checks_pass: bool
) -> dict[str, list[NotebookNode]]:
    with tempfile.TemporaryDirectory() as folder:
        execution = execute(
            copy.deepcopy(notebook),
            Settings(device="cpu"),
            Path(folder),
            lambda done, total: on_progress(done / total),
        )
    code = [cell for cell in execution.notebook.cells if cell.cell_type == "code"]
    errors = (first_error(c) for c in code if checks_pass or cells.role(c) != cells.TEST)
    if error := execution.setup_error or next(filter(None, errors), None):
        raise HalfMeasuresError(
            f"{lesson.id} does not run on this machine, so the site was not built: {error}\n"
            "To build it without this lesson's outputs, name the other lessons."
        )
    for output in (output for cell in code for output in cell.outputs):
        for field in {"text", "evalue"} & output.keys():
            output[field] = without_paths(output[field])
    return {cell.id: cell.outputs for cell in code}


def without_paths(text: str) -> str:
    """A message may name a file of a framework's, or the kernel's name for a cell."""
    for folder in sorted(filter(None, sys.path), key=len, reverse=True):
        text = text.replace(f"{folder}/", ".../")
    return _ADDRESS_OF_A_CELL.sub("<cell>", text)
