"""What a drive saw of an answer, as plain data that a judge can read with no framework."""

import functools
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, Self

import numpy as np

from halfmeasures.frameworks.registry import ADAPTERS
from halfmeasures.lessons.tracebacks import brief, own_lines


class Tensor(np.ndarray[Any, Any]):
    """A framework's tensor, with its values and its dtype. A NumPy array stays a plain one."""


class Opaque:
    """Any other object. Only the name of its class is kept."""

    def __repr__(self) -> str:
        return f"a {type(self).__name__}"


@functools.lru_cache(maxsize=256)
def named(kind: type, name: str) -> type:
    """A subclass with the original's name, so that a message can quote `type(value).__name__`."""
    return type(name[:60], (kind,), {})


class Raised(Exception):
    """An error as a judge gets it: its `gist`, and the learner's `line` that it came from."""

    def __init__(self, gist: str, line: str = "") -> None:
        super().__init__(gist, line)
        self.gist, self.line = gist, line

    @classmethod
    def of(cls, error: BaseException) -> "Raised":
        if isinstance(error, Raised):
            return error
        return cls(brief(error), "".join(own_lines(error)[-1:]))


class Seen(dict[Any, Any]):
    """A drive's notes. Each is copied as it is made, so a later change to a tensor leaves it alone.

    As a `with` block it keeps the `error` that ends the block. The judge meets that error when it
    reads the first note that is missing, so make a note after every call that may fail.
    """

    error: Raised | None = None

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, as_data(value))

    def __missing__(self, key: Any) -> Any:
        raise self.error or KeyError(key)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> bool:
        if not isinstance(error, Exception | SystemExit):
            return False
        self.error = Raised.of(error)
        return True


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Seen:
    """One call's "result", or its error."""
    with Seen() as seen:
        seen["result"] = function(*args, **kwargs)
    return seen


def as_data(value: Any) -> Any:
    """A copy made only of numbers, text, arrays, containers of those, and `Opaque` for the rest."""
    if value is None or isinstance(value, Seen | Opaque):
        return value
    if isinstance(value, np.ndarray | np.generic) and is_numeric(value.dtype):
        return value.copy() if isinstance(value, Tensor | np.generic) else np.array(value)
    for plain in (bool, int, float, str):
        if isinstance(value, plain):
            return plain(value)
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(map(as_data, value))
    if isinstance(value, Mapping):
        return {as_data(key): as_data(each) for key, each in value.items()}
    for adapter in ADAPTERS.values():
        array = adapter.to_numpy(value)
        if array is not value and is_numeric((array := np.array(array)).dtype):
            return array.view(named(Tensor, type(value).__name__))
    return named(Opaque, type(value).__name__)()


def is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype.name.startswith(("bfloat", "float"))
