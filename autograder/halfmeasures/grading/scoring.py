"""Score an executed notebook with nbgrader, once its test cells show what the evidence says.

nbgrader gives full marks to a test cell with no error in it, even one that never ran, and none to
one that wrote to stderr. So a cell that the judge did not pass gets an error, and one that it
passed loses whatever nbgrader would misread.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.utils import determine_grade

from halfmeasures.grading import cells, hidden
from halfmeasures.grading.runs import CellRun, Execution, first_error


class Trouble(NamedTuple):
    """What went wrong in a cell that an answer depends on: an error, or the loss of the kernel."""

    message: str
    lost: bool


@dataclass(frozen=True)
class ExerciseScore:
    """One test cell's result. `turn` names the wrong turn, and is None for a pass."""

    id: str
    score: float
    max_score: float
    message: str
    turn: str | None = None
    details: dict[str, Any] = field(default_factory=dict)


def score(execution: Execution) -> list[ExerciseScore]:
    """Score each test cell of a notebook that was run from top to bottom."""
    every = execution.notebook.cells
    answers = {cells.exercise(c): execution.of(c) for c in every if cells.role(c) == cells.ANSWER}
    return [
        score_test(execution.of(test), trouble_in(answers.get(cells.exercise(test))))
        for test in every
        if cells.role(test) == cells.TEST
    ]


def score_test(test: CellRun, trouble: Trouble | None = None) -> ExerciseScore:
    """Score a test cell, and leave it so that stock nbgrader scores it the same."""
    cell = test.cell
    turn, message = None, test.verdict.message if test.verdict else ""
    if test.passed:
        cell.outputs = [output for output in cell.outputs if _is_harmless(output)]
    elif test.failed_hidden_tests:
        turn, message = "hidden-test", hidden.FAILED
        cell.outputs = [_error(message)]
    else:
        turn, message = _why_not(test, trouble)
        cell.outputs = [o for o in cell.outputs if o.output_type != "execute_result"]
        if not first_error(cell):
            cell.outputs.append(_error(message))
    earned, possible = determine_grade(cell)
    details = test.verdict.details if test.verdict else {}
    name = cells.exercise(cell)
    return ExerciseScore(name, earned, possible, message or "Passed.", turn, details)


def trouble_in(ran: CellRun | None, called: str = "The answer cell") -> Trouble | None:
    if ran and ran.lost:
        return Trouble(ran.lost.replace("This cell", called), lost=True)
    error = ran and first_error(ran.cell)
    return Trouble(f"{called} raised {error}", lost=False) if error else None


def device_used(tests: Iterable[CellRun]) -> str | None:
    """`cpu` or `gpu`: where the checks placed their tensors. None if no check ran."""
    devices = {test.told.device for test in tests if test.verdict and test.told.device}
    return "+".join(sorted({device.partition(":")[0] for device in devices})) or None


def _error(message: str) -> NotebookNode:
    return new_output("error", ename="CheckFailed", evalue=message, traceback=[message])


def _is_harmless(output: NotebookNode) -> bool:
    return bool(output.output_type == "display_data" or output.get("name") == "stdout")


def _why_not(test: CellRun, trouble: Trouble | None) -> tuple[str, str]:
    if test.lost and not test.lost.startswith("This cell"):
        return "needs-answers", test.lost
    if test.lost:
        return "lost-kernel", test.lost.replace("This cell", "The check")
    if trouble and trouble.lost:
        return "lost-kernel", trouble.message
    lines = [trouble.message] if trouble else []
    if test.verdict:
        return str(test.verdict.turn), "\n".join([*lines, test.verdict.message])
    cause = first_error(test.cell) or "it gave no verdict."
    return "not-checked", "\n".join([*lines, f"The check did not run: {cause}"])
