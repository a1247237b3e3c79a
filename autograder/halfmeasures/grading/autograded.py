"""The notebook that an instructor opens: the lesson's cells, the learner's, and what each did."""

import copy
from collections import defaultdict
from collections.abc import Mapping

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from halfmeasures.grading import cells, hidden
from halfmeasures.grading.parsed import Cell, ParsedNotebook
from halfmeasures.grading.recognise import released
from halfmeasures.grading.runs import CellRun


def compose(
    parsed: ParsedNotebook, runs: Mapping[Cell, CellRun], tests: Mapping[str, CellRun]
) -> NotebookNode:
    """In the lesson's order, with each of nbgrader's cells once, and no unused demonstration.

    With hidden tests, whatever a learner's code printed is dropped, since it can print them.
    """
    notebook = copy.deepcopy(released(parsed.lesson.id))
    is_secret = hidden.any_in(parsed.lesson.id)
    own = {parsed.own_cell(name) for name in parsed.answers}
    demonstrations = {cell.follows: cell for cell in runs if cell.role == cells.DEMO}
    added = defaultdict(list)
    for cell in sorted([*parsed.code, *parsed.texts], key=lambda cell: cell.number):
        if cell.is_learners and cell not in own:
            added[cell.follows].append(cell)

    def with_outputs(shown: NotebookNode, ran: CellRun | None) -> NotebookNode:
        if ran:
            shown.outputs, shown.execution_count = ran.cell.outputs, ran.cell.execution_count
        if is_secret and cells.role(shown) != cells.TEST:
            shown.outputs = []
        elif is_secret:
            shown.outputs = [o for o in shown.outputs if o.output_type != "stream"]
        return shown

    texts, content = set(parsed.texts), []
    for index, shown in enumerate(notebook.cells):
        role, name = cells.role(shown), cells.exercise(shown)
        if role == cells.ANSWER:
            shown.source = parsed.own_cell(name).source
            content.append(with_outputs(shown, runs.get(parsed.own_cell(name))))
        elif role == cells.TEST:
            content.append(with_outputs(shown, tests[name]))
        elif role != cells.DEMO:
            content.append(shown)
        elif index in demonstrations:
            content.append(with_outputs(shown, runs[demonstrations[index]]))
        for cell in added[index]:
            given = {"id": f"added-{cell.number}", "metadata": {cells.KEY: {"number": cell.number}}}
            if cell in texts:
                content.append(new_markdown_cell(cell.source, **given))
            else:
                content.append(with_outputs(new_code_cell(cell.source, **given), runs.get(cell)))
    notebook.cells = content
    return notebook
