"""What a cell's code defines and uses, as far as can be told without running it.

This only chooses what to run. It never decides a score, so a miss costs time or one reading.
No time limit covers it, so it is linear in the length of the code. `symtable` and IPython's
translation of magics are not, which is why neither is used.
"""

import ast
import functools
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

_CELL_MAGIC = re.compile(r"\s*%%(\w+).*\n?")
_TIMED = re.compile(r"^([ \t]*)%time(?:it)?[ \t]+(?=[^-\s])", re.M)
_MAGIC = re.compile(r"^([ \t]*(?:\w+[ \t]*=[ \t]*)?)(?:%(?=[a-z])(run\b)?|!(?!=)).*", re.M)
_WRAPS_PYTHON = ("time", "timeit", "capture", "prun")
_DEFINES_ANYTHING = ("exec", "globals", "vars", "get_ipython", "lab.mystery")
_HARMLESS_CALLS = ("lab.hint", "lab.solution", "lab.check")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.NamedExpr)
LONGEST_CELL = 100_000  # A longer one is pasted data. It is run like any other, but not read.
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class Names(NamedTuple):
    """`binds` are the globals that the code sets or changes, and `reads` those that it needs.

    Code that `binds_anything` has a star import, `%run` or the like, or could not be read.
    Code that `only_defines` has no effect beyond the names that it binds. Code that
    `loads_a_file` has a star import or `%run`. `uses` adds to `reads` the cell's own names that its
    functions look up when they are called, since a later cell can change those.
    """

    binds: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()
    binds_anything: bool = False
    only_defines: bool = False
    loads_a_file: bool = False
    uses: frozenset[str] = frozenset()


@functools.lru_cache(maxsize=64)
def _parse(source: str) -> ast.Module | None:
    if len(source) > LONGEST_CELL:
        return None
    if magic := _CELL_MAGIC.match(source):
        body = source[magic.end() :] if magic[1] in _WRAPS_PYTHON else "magic()"
        source = "\n" * magic[0].count("\n") + body
    source = textwrap.dedent(source)
    without_magics = _MAGIC.sub(
        lambda line: line[1] + ("exec()" if line[2] else "magic()"), _TIMED.sub(r"\1", source)
    )
    for python in dict.fromkeys((source, without_magics)):
        with suppress(*UNREADABLE), warnings.catch_warnings(action="ignore"):
            return ast.parse(python)
    return None


def statements(source: str) -> list[ast.stmt]:
    """A cell's statements, on their own lines. A cell that is not valid Python has none."""
    tree = _parse(source)
    return tree.body if tree else []


def names_in(source: str) -> Names:
    if tree := _parse(source):
        with suppress(RecursionError):
            binds = {name for statement in tree.body for name in bound_by(statement)}
            inner = {name for node in _in_scope(tree.body) for name in _free_in(node)}
            reads = _used_before_bound(tree) | (inner - binds)
            return Names(
                frozenset(binds),
                frozenset(reads),
                any(map(binds_anything, tree.body)),
                all(map(_only_defines, tree.body)),
                any(map(loads_a_file, tree.body)),
                frozenset(reads | inner),
            )
    return Names(binds_anything=True)


def bound_by(statement: ast.stmt) -> set[str]:
    """The names that one statement of a cell sets or changes."""
    found = {name for n in _in_scope([statement]) if (name := _bound_by(n) or _changed_by(n))}
    return found.union(*(n.names for n in ast.walk(statement) if isinstance(n, ast.Global)))


def binds_anything(statement: ast.stmt) -> bool:
    return any(
        _bound_by(node) == "*" or called(node) in _DEFINES_ANYTHING
        for node in _in_scope([statement])
    )


def loads_a_file(statement: ast.stmt) -> bool:
    return any(_bound_by(node) == "*" or called(node) == "exec" for node in _in_scope([statement]))


def called(node: ast.AST) -> str | None:
    """`f` for the call `f()`, and `a.f` for `a.f()`."""
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name
        case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr=name)):
            return f"{owner}.{name}"
    return None


def _in_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, except for what belongs to an inner scope."""
    waiting = list(roots)
    while waiting:
        yield (node := waiting.pop())
        inner = set(map(id, _body_of(node)))
        waiting += [child for child in ast.iter_child_nodes(node) if id(child) not in inner]


def _body_of(node: ast.AST) -> Sequence[ast.AST]:
    if isinstance(node, _DEFINITIONS):
        return node.body
    if isinstance(node, ast.Lambda):
        return [node.body]
    return list(ast.iter_child_nodes(node)) if isinstance(node, _COMPREHENSIONS) else []


def _free_in(scope: ast.AST) -> set[str]:
    """The names that a function, class or comprehension takes from outside. Else none."""
    used, local, shared = set(), set(), set()
    if isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        local = {node.arg for node in ast.walk(scope.args) if isinstance(node, ast.arg)}
    for node in _in_scope(_body_of(scope)):
        if name := _bound_by(node):
            local.add(name)
        elif isinstance(node, ast.Name):
            used.add(node.id)
        elif isinstance(node, ast.Global):
            shared.update(node.names)
        used |= _free_in(node)
    return used if isinstance(scope, ast.ClassDef) else (used - local) | shared


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, _DEFINITIONS):
        return node.name
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.id if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load) else None


def _changed_by(node: ast.AST) -> str | None:
    """The `x` of `x.a = 1`, `x[0] = 1` or `x.append(1)`."""
    match node:
        case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name)))):
            return None if name == "lab" else name
        case (
            ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del())
        ):
            while isinstance(node, ast.Attribute | ast.Subscript):
                node = node.value
            return node.id if isinstance(node, ast.Name) else None
    return None


def _used_before_bound(tree: ast.Module) -> set[str]:
    """What the cell needs as it runs. That includes the `x` of `x = f(x)`, which it also binds."""
    bound: dict[str, tuple[int, int]] = {}
    used: dict[str, tuple[int, int]] = {}
    takes_effect: dict[int, ast.AST] = {}  # An assignment's targets are set at its end.
    for node in _in_scope(tree.body):
        if isinstance(node, _ASSIGNMENTS):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            for target in (part for each in targets for part in getattr(each, "elts", [each])):
                takes_effect[id(target)] = node
        last = takes_effect.get(id(node), node)
        if name := _bound_by(node):
            end = getattr(last, "end_lineno", 0), getattr(last, "end_col_offset", 0)
            bound[name] = min(end, bound.get(name, end))
        reads = _free_in(node) if isinstance(node, _COMPREHENSIONS) else set()
        if isinstance(node, ast.Name) and (not name or isinstance(last, ast.AugAssign)):
            reads = {node.id}
        start = getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
        used |= {each: min(start, used.get(each, start)) for each in reads}
    return {name for name, start in used.items() if name not in bound or start < bound[name]}


def _only_defines(statement: ast.stmt) -> bool:
    if isinstance(statement, _DEFINITIONS):
        return True
    if isinstance(statement, ast.Expr) and called(statement.value) in _HARMLESS_CALLS:
        return True
    return not any(
        isinstance(node, ast.Call) or _changed_by(node) or _bound_by(node) == "*"
        for node in ast.walk(statement)
    )
