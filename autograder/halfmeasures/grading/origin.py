"""Where a checked answer came from: its cell, its definition, and whether that is the starter."""

import ast
from contextlib import suppress
from dataclasses import dataclass

from halfmeasures.grading import cells, names
from halfmeasures.grading.answers import Answer
from halfmeasures.grading.submission import Cell, lesson_cell, lessons_check
from halfmeasures.lessons import Lesson


@dataclass(frozen=True)
class Origin:
    """`code` is the answer's definition with its helpers in that `cell`, less comments."""

    cell: Cell | None
    code: str
    is_starter: bool


def origin_of(lesson: Lesson, answer: Answer, made_by: object = None) -> Origin:
    """`made_by` is the step in which the kernel saw the answer being made, if it said."""
    if isinstance(made_by, int) and 0 <= made_by < len(answer.cells):
        cell: Cell | None = answer.cells[made_by]
    else:
        binding = [each for each in answer.cells if each.names.binds & answer.names]
        unknown = [each for each in answer.cells if each.names.binds_anything]
        cell = next(reversed(binding or unknown), None)
    if not _is_only_names(answer.expression):  # As a lambda, written into the check itself.
        return Origin(answer.checked_in, answer.expression, is_starter=False)
    if cell is None:
        return Origin(None, "", is_starter=False)
    starter = lesson_cell(lesson, cells.ANSWER, answer.exercise).source
    expected = names.names_in(lessons_check(lesson, answer.exercise)[answer.exercise]).reads
    is_starter = _texts(_defining(cell.source, answer.names)) == _texts(
        _defining(starter, expected)
    )
    return Origin(cell, definition(cell.source, answer.names), is_starter)


def definition(source: str, wanted: frozenset[str]) -> str:
    """The statements of a cell that define these names and their helpers, in one layout."""
    body = names.statements(source)
    last = {name: statement for statement in body for name in names.bound_by(statement)}
    kept, waiting = set(), list(wanted)
    while waiting:
        if (statement := last.pop(waiting.pop(), None)) and statement not in kept:
            kept.add(statement)
            waiting += [node.id for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return "\n".join(_texts([statement for statement in body if statement in kept]))


def _defining(source: str, wanted: frozenset[str]) -> list[ast.stmt]:
    """The last statement that binds one of the names; failing that, the last that might."""
    body = names.statements(source)
    binding = [statement for statement in body if names.bound_by(statement) & wanted]
    return (binding or list(filter(names.binds_anything, body)))[-1:]


def _texts(statements: list[ast.stmt]) -> list[str]:
    with suppress(RecursionError):
        return list(map(ast.unparse, statements))
    return []


def _is_only_names(expression: str) -> bool:
    nodes = (node for statement in names.statements(expression) for node in ast.walk(statement))
    return all(isinstance(node, ast.Expr | ast.Name | ast.Tuple | ast.Load) for node in nodes)
