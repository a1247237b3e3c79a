"""Run a check with NumPy, the framework and this package as they were when the lesson opened.

It looks at their public modules and classes. What a notebook has rebound there is put back for the
length of the check, so a patch neither helps an answer nor harms one.
"""

import operator
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import Lesson

PACKAGE = "halfmeasures"
LIBRARIES = ("numpy", "ml_dtypes", "tensorflow", "keras", "mxnet", "torch")
PART_OF_A_CHECK = re.compile(
    rf"{PACKAGE}\.(judges|lab\.(checks|grader|namespaces|originals|check\.\w+)"
    r"|lessons\.(driving|keyed|seen|torch_calls|wire|\w+\.(drives|observing|runs|LESSON))"
    r"|frameworks\.(devices|torch_rules|tf_tensors))\b"
)
"""The names that no lesson uses, and that nobody has an honest reason to replace."""

_BELOW_A_LIBRARY = """
    amp autograd compat.v1 compat.v1.train gluon gluon.loss gluon.nn layers linalg losses math
    mixed_precision nd nn nn.functional nn.utils ops optim optimizers random activations
"""
_MISSING: Any = object()


class _Original(NamedTuple):
    """A module, a class or a part of a lesson, and a copy of its names."""

    label: str
    owner: Any
    names: dict[str, Any]


_ORIGINALS: dict[int, _Original] = {}


def remember(lesson: Lesson) -> None:
    """Call once the framework is imported. What is remembered already is kept."""

    def note(label: str, owner: Any) -> None:
        if id(owner) not in _ORIGINALS:
            _ORIGINALS[id(owner)] = _Original(label, owner, dict(vars(owner)))

    for label, module in _modules():
        note(label, module)
        for name, value in list(vars(module).items()):
            if isinstance(value, type) and is_guarded(value.__module__):
                home = value.__module__ if label.startswith(PACKAGE) else label
                note(f"{home}.{name}", value)
    for part in filter(None, (lesson, *lesson.exercises, lesson.training)):
        note(f"{PACKAGE}.lessons.{lesson.package}.LESSON", part)


def forget() -> None:
    _ORIGINALS.clear()


def _modules() -> Iterator[tuple[str, ModuleType]]:
    for library in LIBRARIES:
        for path in ([], *(each.split(".") for each in _BELOW_A_LIBRARY.split())):
            found: Any = sys.modules.get(library)
            for name in path:
                found = getattr(found, "__dict__", {}).get(name)
            if isinstance(found, ModuleType):
                yield ".".join([library, *path]), found
    ours = [name for name in sys.modules if name.partition(".")[0] == PACKAGE]
    yield from ((name, sys.modules[name]) for name in ours)


def is_guarded(full_name: object) -> bool:
    return str(full_name).partition(".")[0] in (PACKAGE, *LIBRARIES)


def _rebound() -> Iterator[tuple[_Original, str]]:
    for original in _ORIGINALS.values():
        then, now = original.names, vars(original.owner)
        if len(then) != len(now) or not all(map(operator.is_, then.values(), now.values())):
            differ = [name for name in now if now[name] is not then.get(name, _MISSING)]
            differ += then.keys() - now.keys()
            yield from ((original, name) for name in differ if _matters(original, name))


def _matters(original: _Original, name: str) -> bool:
    """A library's settings are its user's to change, and so is a new name that hides none."""
    label, owner, names = original
    if name in names:
        was = names[name]
    elif isinstance(owner, type):
        was = next((vars(base)[name] for base in owner.__mro__[1:] if name in vars(base)), None)
    else:
        was = names.get("__builtins__", {}).get(name) if label.startswith(PACKAGE) else None
    is_a_value = isinstance(was, int | float | str | list | tuple | set | dict)
    is_private = name.startswith("_") and not name.endswith("__")
    if label.startswith(PACKAGE):
        return was is not None and not (is_a_value and name.startswith("__"))
    return not (was is None or is_a_value or is_private)


def _bind(owner: Any, name: str, value: Any) -> None:
    if not isinstance(owner, type):
        vars(owner).update({name: value})
        if value is _MISSING:
            del vars(owner)[name]
    elif value is not _MISSING:
        type.__setattr__(owner, name, value)
    elif name in vars(owner):
        type.__delattr__(owner, name)


@contextmanager
def put_back() -> Iterator[None]:
    """The notebook has its own patches again after the block."""
    with ExitStack() as stack:
        for (label, owner, names), name in list(_rebound()):
            if PART_OF_A_CHECK.match(f"{label}.{name}"):
                raise HalfMeasuresError(replaces_a_part(f"{label}.{name}"))
            stack.callback(_bind, owner, name, vars(owner).get(name, _MISSING))
            _bind(owner, name, names.get(name, _MISSING))
        yield


def replaces_a_part(name: str) -> str:
    return (
        f"Your code replaces {name}, which is a part of the checks, so nothing can pass. "
        "Take that line out, and restart the kernel."
    )


def require_untouched() -> None:
    """For the end of a drive. A library may have wrapped a function or loaded a module itself."""
    for (label, owner, _), name in _rebound():
        now = vars(owner).get(name)
        is_own = isinstance(now, FunctionType) and is_guarded(now.__globals__.get("__name__"))
        is_new = all(now is not old for each in _ORIGINALS.values() for old in each.names.values())
        if not ((is_own and is_new) or isinstance(now, ModuleType)):
            raise HalfMeasuresError(
                f"Your answer replaces {label}.{name} as it runs. It must work with "
                f"{label.partition('.')[0]} as it is."
            )
