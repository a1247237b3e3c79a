"""Keep several readings of a learner's notebook apart in one kernel. Only the grader calls this.

Each reading runs in a namespace of its own, which begins as the lesson's set-up left it. So the
answers that passed can train together, even where one's helper has the same name as another's.
"""

import ast
import importlib
import itertools
import os
import site
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from halfmeasures.lab import carry_on, own_files
from halfmeasures.lab.carry_on import shell
from halfmeasures.lab.session import SESSION


@dataclass
class _Namespace:
    """`made_by` has, for each watched name, the step that last set it or changed its content."""

    module: ModuleType
    step: int = -1
    made_by: dict[str, int] = field(default_factory=dict)
    contents: dict[str, list[object]] = field(default_factory=dict)
    ends_at_a_check: bool = False
    at_check: tuple[dict[str, Any], object] | None = None
    """The names and the answer at the learner's own check, if the reading ends there."""

    def answer(self, expression: str) -> object:
        if self.at_check:
            return self.at_check[1]
        if self.ends_at_a_check:
            raise LookupError("The cell never made that check.")
        return eval(expression, vars(self.module))

    def note_changes(self) -> None:
        if self.at_check:
            vars(self.module).update(self.at_check[0])
        for name in _STATE.watched & vars(self.module).keys():
            before, now = self.contents.get(name, []), _content(vars(self.module)[name])
            if list(map(id, before)) != list(map(id, now)):
                self.made_by[name], self.contents[name] = self.step, now


def _content(value: object) -> list[object]:
    if isinstance(value, type):
        return [value, *filter(callable, vars(value).values())]
    return [value, *value] if isinstance(value, list) else [value]


@dataclass
class _State:
    """Also IPython's hook, through which a learner's cell goes on past a failing statement."""

    folder: Path = field(default_factory=Path)
    set_up: dict[str, Any] = field(default_factory=dict)
    modules: frozenset[str] = frozenset()
    watched: frozenset[str] = frozenset()
    namespaces: dict[int, _Namespace] = field(default_factory=dict)
    in_learners_cell: bool = False

    def visit(self, tree: ast.Module) -> ast.Module:
        return carry_on.past_errors(tree, is_cell=True) if self.in_learners_cell else tree


_STATE = _State()


def begin(watched: list[str]) -> None:
    """Call after set-up. `watched` are the names that answers go by."""
    _STATE.folder, _STATE.set_up = Path.cwd(), dict(shell().user_ns)
    _STATE.modules, _STATE.watched = frozenset(sys.modules), frozenset(watched)
    shell().ast_transformers.append(_STATE)
    own_files.install(_STATE.folder)
    sys.dont_write_bytecode = True  # A module may be written twice within a second.
    if "" not in sys.path:  # Where a learner's kernel has it.
        installed = [n for n, path in enumerate(sys.path) if path in site.getsitepackages()]
        sys.path.insert(min(installed, default=0), "")


def _enter(module: ModuleType) -> None:
    shell().user_module, shell().user_ns, sys.modules["__main__"] = module, vars(module), module
    importlib.invalidate_caches()


def _new_module(names: dict[str, Any]) -> ModuleType:
    module = ModuleType("__main__")
    vars(module).update(names)
    return module


def _namespace(number: int) -> _Namespace:
    if number not in _STATE.namespaces:
        os.chdir(_STATE.folder)
        for name in sys.modules.keys() - _STATE.modules:  # The learner's own are read afresh.
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and Path(file).is_relative_to(_STATE.folder):
                del sys.modules[name]
        _STATE.namespaces[number] = _Namespace(_new_module(_STATE.set_up))
    _STATE.namespaces[number].note_changes()
    return _STATE.namespaces[number]


def before_cell(
    number: int, step: int, stop_at: str | None, pause_at: tuple[str, int] | None
) -> None:
    """The next cell is step `step` of the reading in namespace `number`.

    `pause_at` is an exercise, and which of the cell's checks of it the reading ends at.
    """
    namespace = _namespace(number)
    namespace.step, namespace.ends_at_a_check = step, pause_at is not None
    _enter(namespace.module)
    _STATE.in_learners_cell, carry_on.STOP.error = True, stop_at
    calls = itertools.count(1)

    def on_check(exercise: str, answer: object) -> None:
        if pause_at and exercise == pause_at[0] and next(calls) == pause_at[1]:
            namespace.at_check = (dict(vars(namespace.module)), answer)

    SESSION.on_own_check = on_check
    if lesson := SESSION.lesson:  # The learner's own checks do not run, and must not block a cell.
        SESSION.passed |= {(lesson.id, exercise): True for exercise in lesson.points}


def before_check(answers: list[tuple[str, int, str, list[str]]]) -> None:
    """Give the lesson's test cell its answers, under the names that it expects.

    Each is (those names, its namespace, the learner's expression, the names in that expression).
    """
    _STATE.in_learners_cell, carry_on.STOP.error = False, None
    found: dict[str, Any] = {}
    for target, number, expression, used in answers:
        namespace = _namespace(number)
        _enter(namespace.module)
        given: dict[str, Any] = {}
        with suppress(Exception):  # The test cell will say that the name is not defined.
            exec(f"{target} = answer", {"answer": namespace.answer(expression)}, given)
        found |= given
        own = vars(namespace.module)
        has_lessons_name = bool(given) and all(own.get(n) is given[n] for n in given)
        used = list(given) if has_lessons_name else used
        made_by = max((namespace.made_by.get(name, -1) for name in used), default=-1)
        SESSION.origin = {"made_by": made_by, "has_lessons_name": has_lessons_name}
    # Hidden tests may use the learner's other names, but get the lesson's own imports.
    others = {k: v for k, v in vars(namespace.module).items() if k not in _STATE.watched}
    _enter(_new_module(others | _STATE.set_up | found))
