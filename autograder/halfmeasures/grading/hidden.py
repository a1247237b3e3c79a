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
    path = resources.solution_notebook(lesson_id)
    if not path.exists():  # A handout's wheel has no solutions, and so no hidden tests.
        return {}
    master = nbformat.read(path, as_version=4)
    return {cell.id: cell.source for cell in master.cells if has_hidden_tests(cell)}


def any_in(lesson_id: str) -> bool:
    return bool(_whole_tests(lesson_id))


def whole_test(lesson_id: str, cell_id: str) -> str | None:
    """The master's source of a test cell that has hidden tests."""
    return _whole_tests(lesson_id).get(cell_id)
