"""Score an executed notebook with nbgrader, once its test cells show what the evidence says.

nbgrader gives full marks to a test cell with no error in it, even one that never ran, and none to
one that wrote to stderr. So a cell without a passing receipt gets an error, and one with a passing
receipt loses whatever nbgrader would misread.
"""

from dataclasses import dataclass, field
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_output
from nbgrader.utils import determine_grade

from halfmeasures.grading import cells, hidden
from halfmeasures.grading.evidence import Execution, first_error
from halfmeasures.lessons import CONVERGES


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
    """Score each test cell, and leave the notebook so that stock nbgrader scores it the same."""
    every = execution.notebook.cells
    answers = {cells.exercise(c): c for c in every if cells.role(c) == cells.ANSWER}
    scores = []
    for cell in (cell for cell in every if cells.role(cell) == cells.TEST):
        name = cells.exercise(cell)
        receipt = execution.receipts.get(name, {})
        turn, message = None, str(receipt.get("message", ""))
        if _failed_a_hidden_test(execution, cell, receipt):
            turn, message = "hidden-test", hidden.FAILED
            cell.outputs = [_error(message)]  # The traceback would quote the test.
        elif receipt.get("passed") is True:
            cell.outputs = [output for output in cell.outputs if _is_harmless(output)]
        else:
            turn, message = _why_not(execution, cell, answers.get(name))
            cell.outputs = [o for o in cell.outputs if o.output_type != "execute_result"]
            if not first_error(cell):
                cell.outputs.append(_error(message))
        earned, possible = determine_grade(cell)
        details = receipt.get("details")
        details = details if isinstance(details, dict) else {}
        scores.append(ExerciseScore(name, earned, possible, message or "Passed.", turn, details))
    return scores


def device_used(execution: Execution) -> str | None:
    """`cpu` or `gpu`: where the checks placed their tensors. None if no check ran."""
    devices = {str(receipt.get("device")) for receipt in execution.receipts.values()}
    return "+".join(sorted({device.partition(":")[0] for device in devices})) or None


def _error(message: str) -> NotebookNode:
    return new_output("error", ename="CheckFailed", evalue=message, traceback=[message])


def _failed_a_hidden_test(
    execution: Execution, test: NotebookNode, receipt: dict[str, Any]
) -> bool:
    if test.id not in execution.raised or test.id in execution.lost:
        return False
    return hidden.has_hidden_tests(test) and receipt.get("passed") is not False


def _is_harmless(output: NotebookNode) -> bool:
    return bool(output.output_type == "display_data" or output.get("name") == "stdout")


def _why_not(
    execution: Execution, test: NotebookNode, answer: NotebookNode | None
) -> tuple[str, str]:
    name = cells.exercise(test)
    if test.id in execution.lost:
        cause = execution.lost[test.id]
        waiting = name == CONVERGES and not cause.startswith("This cell")
        return "needs-answers" if waiting else "lost-kernel", cause.replace(
            "This cell", "The check"
        )
    receipt = execution.receipts.get(name)
    broke = first_error(answer) if answer else None
    if answer and answer.id in execution.lost:
        return "lost-kernel", execution.lost[answer.id].replace("This cell", "The answer cell")
    lines = [f"The answer cell raised {broke}"] if broke else []
    if receipt:
        return str(receipt.get("turn")), "\n".join([*lines, str(receipt.get("message"))])
    cause = first_error(test) or "it gave no verdict."
    return "not-checked", "\n".join([*lines, f"The check did not run: {cause}"])
