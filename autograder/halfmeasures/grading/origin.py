"""Where a checked answer came from: its cell, its definition, and whether that is the starter."""

import ast
from contextlib import suppress
from dataclasses import dataclass, replace

from halfmeasures.grading import cells, names
from halfmeasures.grading.answers import Answer
from halfmeasures.grading.parsed import Cell, lesson_cell, lessons_check
from halfmeasures.grading.runs import Told
from halfmeasures.lessons import Lesson


@dataclass(frozen=True)
class AnswerOrigin:
    """`code` is the answer's definition with its helpers in that `cell`, less comments."""

    cell: Cell | None
    code: str
    is_starter: bool


def origin_of(lesson: Lesson, answer: Answer, told: Told | None = None) -> AnswerOrigin:
    """Once it has been checked, the kernel has `told` which step made the answer, and its name."""
    told, expected = told or Told(), lessons_check(lesson, answer.exercise)[answer.exercise]
    if told.has_lessons_name:
        answer = replace(answer, expression=expected)
    if 0 <= told.made_by < len(answer.cells):
        cell: Cell | None = answer.cells[told.made_by]
    else:
        binding = [each for each in answer.cells if each.names.binds & answer.names]
        unknown = [each for each in answer.cells if each.names.binds_anything]
        cell = next(reversed(binding or unknown), None)
    if not _is_only_names(answer.expression):  # As a lambda, written into the check itself.
        return AnswerOrigin(answer.checked_in, answer.expression, is_starter=False)
    if cell is None:
        return AnswerOrigin(None, "", is_starter=False)
    starter = lesson_cell(lesson, cells.ANSWER, answer.exercise).source
    starters = _texts(_defining(starter, names.names_in(expected).reads)[-1:])
    definitions = _texts(_defining(cell.source, answer.names))
    # A check in the middle of the cell may have been given any of them, and not only the last.
    checked = definitions if answer.pauses_in(cell) else definitions[-1:]
    return AnswerOrigin(cell, definition(cell.source, answer.names), set(checked) == set(starters))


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
    """The statements that bind one of the names, or load a file; failing that, those that might."""
    body = names.statements(source)
    binding = [each for each in body if names.bound_by(each) & wanted or names.loads_a_file(each)]
    return binding or list(filter(names.binds_anything, body))


def _texts(statements: list[ast.stmt]) -> list[str]:
    with suppress(RecursionError):
        return list(map(ast.unparse, statements))
    return []


def _is_only_names(expression: str) -> bool:
    nodes = (node for statement in names.statements(expression) for node in ast.walk(statement))
    return all(isinstance(node, ast.Expr | ast.Name | ast.Tuple | ast.Load) for node in nodes)
