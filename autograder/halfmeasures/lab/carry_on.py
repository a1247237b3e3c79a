"""Rewrite a learner's code so that it goes on past a failing line. Only the grader uses this.

The learner's machine may have packages that the grader's lacks, so an import line that fails here
still binds every name that it can.
"""

import ast
import copy
import itertools
import sys
from dataclasses import dataclass
from typing import Any

_SHOW_AND_GO_ON = f'try: pass\nexcept: __import__("{__name__}").lab.carry_on.show_error()'
_GO_ON = "try: pass\nexcept ImportError: pass"
_RAISE_AGAIN = "try: pass\nexcept ImportError: raise"


@dataclass
class _Stop:
    """`error` is the class of the error at which the learner's own run of this cell ended."""

    error: str | None = None


STOP = _Stop()


def shell() -> Any:
    return sys.modules["IPython"].get_ipython()


def show_error() -> None:
    """Show the error being handled, unless the learner's own run of the cell ended with it."""
    if type(sys.exception()).__name__ == STOP.error:
        raise
    shell().showtraceback(running_compiled_code=True)


def past_errors(tree: ast.Module, *, is_cell: bool) -> ast.Module:
    """A cell's last statement is left bare, so that its value is shown."""
    body = [part for statement in tree.body for part in _one_name_each(statement)]
    for statement in body:
        _mend_imports_below(statement, is_handled=False)
    bare = body[-1:] if is_cell else []
    tree.body = [_guarded(each, _SHOW_AND_GO_ON) for each in body[: len(body) - len(bare)]] + bare
    return tree


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return [statement]
    parts: list[ast.stmt] = []
    for name in statement.names:
        parts.append(part := copy.copy(statement))
        part.names = [name]
    return parts


def _mend_imports_below(node: ast.AST, is_handled: bool) -> None:
    """`is_handled` means that the learner's own `except` is waiting for the error."""
    for field, block in ast.iter_fields(node):
        if field not in ("body", "orelse", "finalbody", "handlers") or not isinstance(block, list):
            continue
        handled = is_handled or (isinstance(node, ast.Try) and field == "body")
        for statement in block:
            _mend_imports_below(statement, handled)
        runs = [(is_import, list(run)) for is_import, run in itertools.groupby(block, _is_import)]
        block[:] = [
            e for is_import, run in runs for e in (_mended(run, handled) if is_import else run)
        ]


def _mended(imports: list[ast.stmt], is_handled: bool) -> list[ast.stmt]:
    parts = [_guarded(part, _GO_ON) for each in imports for part in _one_name_each(each)]
    if len(parts) == 1:  # It may be a test for the package, which a caller waits to see fail.
        return imports
    if not is_handled:
        return parts
    whole = _guarded(imports[0], _RAISE_AGAIN)
    assert isinstance(whole, ast.Try)
    whole.body, whole.handlers[0].body[:0] = imports, parts
    return [whole]


def _guarded(statement: ast.stmt, template: str) -> ast.stmt:
    match statement:
        case ast.ImportFrom(module="__future__") | ast.Expr(value=ast.Constant()):
            return statement  # These must come first, and cannot fail.
    guard = ast.parse(template).body[0]
    assert isinstance(guard, ast.Try)
    for node in ast.walk(guard):
        ast.copy_location(node, statement)
    guard.body = [statement]
    return guard
