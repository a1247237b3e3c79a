"""Make sure that each test runs after the cells that define what it needs.

Learners run cells out of order, and use what a demonstration defined. Neither should cost points.
"""

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from halfmeasures.grading import cells
from halfmeasures.grading.names import Names, names_in


def _names(cell: NotebookNode) -> Names:
    return names_in(cell.source) if cell.cell_type == "code" else Names()


def answer_names(content: list[NotebookNode]) -> dict[str, frozenset[str]]:
    """For each exercise, the names that its test takes from the answer."""
    given = {name for c in content if cells.role(c) == cells.SETUP for name in _names(c).binds}
    tests = (cell for cell in content if cells.role(cell) == cells.TEST)
    return {cells.exercise(test): _names(test).reads - given for test in tests}


def arrange(
    content: list[NotebookNode], untouched: set[str], *, keep_demonstrations: bool
) -> list[NotebookNode]:
    """The cells to run, in order. `untouched` are the exercises that still hold the starter."""
    binders: dict[str, list[int]] = {}
    for index, cell in enumerate(content):
        for name in _names(cell).binds:
            binders.setdefault(name, []).append(index)
    position = {(cells.role(c), cells.exercise(c)): i for i, c in enumerate(content)}
    starters = {position[cells.ANSWER, exercise] for exercise in untouched}
    needed: set[int] = set()
    early: dict[int, set[int]] = {}  # Cells to run an extra time, by the cell that they go before.

    for exercise, wanted in answer_names(content).items():
        if (cells.ANSWER, exercise) not in position:
            continue
        answer, test = position[cells.ANSWER, exercise], position[cells.TEST, exercise]
        waiting = [test]
        for name in wanted:
            own = [i for i in binders.get(name, []) if i not in starters and _is_own(content[i])]
            if own and not any(answer <= i < test for i in own):
                early.setdefault(test, set()).add(own[-1])
                waiting.append(own[-1])
        seen = set(waiting)
        while waiting:
            reader = waiting.pop()
            for name in _names(content[reader]).reads & binders.keys():
                # A function reads a global when the test calls it; other code, when it runs.
                found = {i for end in (reader, test) for i in _last_before(binders[name], end)}
                if not any(i < test for i in found):
                    found = found or {binders[name][-1]}
                    early.setdefault(answer, set()).update(found)
                waiting += found - seen
                seen |= found
        needed |= seen

    arranged = []
    for index, cell in enumerate(content):
        arranged += [new_code_cell(content[i].source) for i in sorted(early.get(index, ()))]
        if keep_demonstrations or cells.role(cell) != cells.DEMO or index in needed:
            arranged.append(cell)
    return arranged


def _is_own(cell: NotebookNode) -> bool:
    return cells.role(cell) in (cells.ANSWER, cells.ADDED)


def _last_before(indices: list[int], end: int) -> list[int]:
    return [index for index in indices if index < end][-1:]
