"""An instructor's hidden tests: nbgrader strips them from the release, and the grader runs them."""

import functools

import nbformat
from nbformat import NotebookNode

from halfmeasures import resources
from halfmeasures.grading import cells

FAILED = "The answer does not pass one of the instructor's hidden tests."
_BEGIN = "BEGIN HIDDEN TESTS"


def has_hidden_tests(cell: NotebookNode) -> bool:
    return cells.role(cell) == cells.TEST and _BEGIN in cell.source


@functools.cache
def _whole_tests(lesson_id: str) -> dict[str, str]:
    master = nbformat.read(resources.solution_notebook(lesson_id), as_version=4)
    return {cell.id: cell.source for cell in master.cells if has_hidden_tests(cell)}


def restore(notebook: NotebookNode, lesson_id: str) -> None:
    """Put the master's hidden tests back into a rebuilt submission."""
    for cell in notebook.cells:
        cell.source = _whole_tests(lesson_id).get(cell.id, cell.source)
