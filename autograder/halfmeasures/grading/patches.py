"""Which lines of a learner's code assign into NumPy, a framework or this package.

It follows imports and plain aliases, and runs nothing. Code can hide from it.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from halfmeasures.grading import cells, names
from halfmeasures.grading.own_files import code_in
from halfmeasures.grading.parsed import Cell, ParsedNotebook
from halfmeasures.grading.recognise import released
from halfmeasures.lab import originals
from halfmeasures.lab.originals import PACKAGE, PART_OF_A_CHECK, is_guarded

_NAMES_OF = ("__dict__", "__globals__")
_SETTERS = ("setattr", "delattr", "__setattr__", "object", "dict", "multiple")  # `patch.object`.
_PYTHONS_OWN = ("bool", "int", "float", "complex", "object", "str")
_DEEPEST = 20
_SPELLED_OUT = re.compile(rf"{PART_OF_A_CHECK.pattern}|\blab\.(grader|checks|originals)\b")


class Use(NamedTuple):
    """A line, and the full name that it refers to. It `replaces` what that name held, or not."""

    line: str
    name: str
    replaces: bool


class Patches:
    """What the cells of one submission, and the files beside it, do to the guarded packages."""

    def __init__(self, parsed: ParsedNotebook, files: Mapping[str, bytes]) -> None:
        own = {cell: _code_of(cell) for cell in parsed.code if cell.is_learners}
        beside = [code for name, content in files.items() for code in code_in(name, content)]
        lessons = released(parsed.lesson.id).cells
        set_up = [cell.source for cell in lessons if cells.role(cell) == cells.SETUP]
        self._aliases: dict[str, str] = {}
        for source in (*set_up, *own.values(), *beside):
            self._note_aliases(source)
        self._in_cells = {cell: list(self._uses(source)) for cell, source in own.items()}
        self._in_files = [use for source in beside for use in self._uses(source)]

    @property
    def uses(self) -> list[Use]:
        return [use for uses in (*self._in_cells.values(), self._in_files) for use in uses]

    def part_replaced_by(self, ran: Iterable[Cell]) -> str | None:
        """A part of the checks that these cells replace. Any file counts as run."""
        uses = [use for cell in ran for use in self._in_cells.get(cell, ())] + self._in_files
        parts = (use.name for use in uses if use.replaces and PART_OF_A_CHECK.match(use.name))
        return min(parts, default=None)

    def _note_aliases(self, source: str) -> None:
        for node in _nodes(source):
            found = dict(_imported(node))
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                name = self._name_of(node.value)
                found = {target.id: name} if PART_OF_A_CHECK.match(name) else {}
            for alias, name in found.items():
                if is_guarded(name) and not PART_OF_A_CHECK.match(self._aliases.get(alias, "")):
                    self._aliases[alias] = name

    def _uses(self, source: str) -> Iterator[Use]:
        lines = source.split("\n")
        for line in map(str.strip, lines):  # Also in a string, and in a cell that cannot be parsed.
            if not line.startswith("#") and (named := _SPELLED_OUT.search(line)):
                yield Use(line, named[0], replaces=False)
        for node in _nodes(source):
            match node:
                case ast.Import(names=aliases):
                    found = [each.name for each in aliases]
                case ast.ImportFrom():
                    found = [name for _, name in _imported(node)]
                case ast.Attribute() | ast.Subscript() | ast.Call():
                    found = [self._name_of(node)]
                case _:
                    found = []
            # Merely to call the guard is enough to switch it off.
            uses = [
                (name, name.startswith(originals.__name__))
                for name in found
                if PART_OF_A_CHECK.match(name)
            ]
            uses += [(name, True) for name in self._replaced_by(node) if is_guarded(name)]
            for name, replaces in uses:
                number = min(getattr(node, "lineno", 1), len(lines))
                yield Use(lines[number - 1].strip(), name, replaces)

    def _replaced_by(self, node: ast.AST) -> list[str]:
        """A library's setting is no patch, and nor is `np.bool = bool`, which old code needs."""
        match node:
            case ast.Assign(targets=targets, value=value):
                is_setting = isinstance(value, ast.Constant) or _last_word(value) in _PYTHONS_OWN
                found = (name for target in targets for name in self._assigned(target))
                return [name for name in found if name.startswith(PACKAGE) or not is_setting]
            case ast.AugAssign(target=target) | ast.AnnAssign(target=target):
                return self._assigned(target)
            case ast.Delete(targets=targets):
                return [name for target in targets for name in self._assigned(target)]
            case ast.Call(func=ast.Attribute(value=owner, attr="update")) if _is_names(owner):
                return [self._name_of(owner)]
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                return [name] if _last_word(function) in ("patch", "setattr") else []
            case ast.Call(func=function, args=[owner, name, *_]):
                return [self._inside(owner, name, 0)] if _last_word(function) in _SETTERS else []
        return []

    def _assigned(self, target: ast.expr) -> list[str]:
        if isinstance(target, ast.Tuple | ast.List):
            return [name for each in target.elts for name in self._assigned(each)]
        return [] if isinstance(target, ast.Name) else [self._name_of(target)]

    def _name_of(self, node: ast.expr, depth: int = 0) -> str:
        """The full name of what an expression stands for, or else an empty one."""
        match node if depth < _DEEPEST else None:
            case ast.Name(id=alias):
                return self._aliases.get(alias, "")
            case ast.Attribute(value=owner, attr=name):
                found = self._name_of(owner, depth + 1)
                return found if name == "__dict__" or not found else f"{found}.{name}"
            case ast.Subscript(value=owner, slice=ast.Constant(value=str(name))) if (
                _last_word(owner) == "modules"
            ):
                return name
            case ast.Subscript(value=owner, slice=key) if _is_names(owner):
                return self._inside(owner, key, depth)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                imports = {"import_module": name, "__import__": name.partition(".")[0]}
                return imports.get(_last_word(function), "")
            case ast.Call(func=ast.Name(id="vars"), args=[owner]):
                return self._name_of(owner, depth + 1)
            case ast.Call(func=ast.Name(id="getattr"), args=[owner, key, *_]):
                return self._inside(owner, key, depth)
        return ""

    def _inside(self, owner: ast.expr, key: ast.expr, depth: int) -> str:
        found = self._name_of(owner, depth + 1)
        return f"{found}.{key.value!s}" if found and isinstance(key, ast.Constant) else found


def _code_of(cell: Cell) -> str:
    return cell.source.replace(cell.writes_a_file, "", 1)


def _nodes(source: str) -> Iterator[ast.AST]:
    return (node for statement in names.statements(source) for node in ast.walk(statement))


def _imported(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, and the full name of what it holds."""
    if isinstance(node, ast.Import):
        for each in node.names:
            root = each.name.partition(".")[0]
            yield (each.asname, each.name) if each.asname else (root, root)
    elif isinstance(node, ast.ImportFrom):
        yield from ((each.asname or each.name, f"{node.module}.{each.name}") for each in node.names)


def _last_word(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _is_names(node: ast.expr) -> bool:
    return _last_word(node) in _NAMES_OF or names.called(node) == "vars"
