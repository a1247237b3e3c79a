"""Find the line, in the model's or the user's code, that an op was run for."""

import functools
import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

_OURS = Path(__file__).parents[1].as_posix()
_STANDARD_PLUMBING = ("/contextlib.py", "/functools.py", "/runpy.py", "/unittest/mock.py")
_CELL_FILES: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Sources:
    """Tells a framework's files from everyone else's, by parts of their paths."""

    framework: tuple[str, ...]
    stock: tuple[str, ...] = ()
    """The framework's own layers and losses, to name where no code of the user's is nearer."""
    loops: tuple[str, ...] = ()
    """Code such as `fit`, beyond which a line says little about one op."""

    def here(self) -> str:
        """The `file:line` for whatever is running now, or ""."""
        return self._first(_callers(sys._getframe(1)))

    def of(self, error: BaseException) -> str:
        """The `file:line` for where an error was raised, or ""."""
        return self._first(reversed(list(traceback.walk_tb(error.__traceback__))))

    def _first(self, frames: Iterable[tuple[FrameType, int | None]]) -> str:
        fallback = ""
        for frame, line in frames:
            file = frame.f_code.co_filename
            kind = _kind(self, file)
            if kind == "user":
                return f"{_shown(file)}:{line or frame.f_lineno}"
            if kind == "stock":
                fallback = fallback or f"{file}:{line or frame.f_lineno}"
            elif kind == "loop":
                break
        return fallback


def _callers(frame: FrameType | None) -> Iterator[tuple[FrameType, None]]:
    """Unlike `traceback.walk_stack`, it leaves out the lines, which are slow to work out."""
    while frame:
        yield frame, None
        frame = frame.f_back


def _shown(file: str) -> str:
    """A notebook's cell runs from a temporary file, and its reader knows it as `In[7]`."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    label = shell and getattr(shell.compile, "format_code_name", lambda _: None)(file)
    if label:
        _CELL_FILES[label[1]] = file
    return str(label[1]) if label else file


def text_in_a_cell(source: str) -> str:
    """The text of a line such as `In[7]:3`, since a notebook shows no line numbers, or ""."""
    cell, _, number = source.rpartition(":")
    return linecache.getline(_CELL_FILES[cell], int(number)).strip() if cell in _CELL_FILES else ""


@functools.lru_cache(maxsize=4096)
def _kind(sources: Sources, file: str) -> str:
    path = file.replace("\\", "/")
    for kind, parts in (("loop", sources.loops), ("stock", sources.stock)):
        if any(part in path for part in parts):
            return kind
    hidden = (_OURS, "<frozen ", *_STANDARD_PLUMBING, *sources.framework)
    return "hidden" if any(part in path for part in hidden) else "user"
