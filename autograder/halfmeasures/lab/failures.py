"""Let a real failure happen in a notebook, show it, and go on."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from halfmeasures.errors import HalfMeasuresError, wrapped
from halfmeasures.frameworks.protocol import Adapter
from halfmeasures.lab.output import nothing_on_stderr
from halfmeasures.lab.session import SESSION
from halfmeasures.lessons.tracebacks import own_lines, plain

_BOLD, _RESET = "\x1b[1m", "\x1b[0m"  # No red is legible in both of Jupyter's themes.
# Frames inside the framework: the learner's own lines are listed instead.
_NATIVE_FRAME = re.compile(r"\s*(\[bt\] .*|Stack trace:|File \"\.\./(src|include)/.*)")
_NODE_NAME = re.compile(r"\{\{function_node \S+\}\} ?")  # TensorFlow's, and wider than a line.


class StaleLesson(HalfMeasuresError):
    """A failure that the lesson is about did not happen."""

    def __init__(self, expected: str) -> None:
        super().__init__(
            f"This cell should have shown {expected}, and it did not.\n"
            "If you changed the cell, you may have fixed it. If not, the lesson has gone stale on "
            "this version of the framework."
        )


@contextmanager
def failure(kind: type[Exception] | tuple[type[Exception], ...], match: str) -> Iterator[None]:
    """Expect the block to raise `kind` with the pattern `match` in its message, and print that.

    Any other error passes through, and no error at all is a `StaleLesson`.
    """
    adapter = SESSION.lesson.adapter if SESSION.lesson else Adapter()
    try:
        with nothing_on_stderr(), adapter.raising_in_time():
            yield
    except kind as error:
        if not re.search(match, plain(str(error))):
            raise
        _print_error(error)
    else:
        raise StaleLesson(f"an error that matches {match!r}")


def expect(happened: object, what: str) -> None:
    """For a failure with no error, such as a NaN: raise `StaleLesson` unless it happened."""
    if not happened:
        raise StaleLesson(what)


def _print_error(error: Exception) -> None:
    message = _NODE_NAME.sub("", plain(str(error)))
    lines = [x for x in message.splitlines() if x and not _NATIVE_FRAME.fullmatch(x)]
    print(f"{_BOLD}✗ It failed with {type(error).__name__}:{_RESET}")
    print(wrapped(textwrap.indent("\n".join(lines), "  ")))
    if calls := own_lines(error):
        print("\nThe lines of this notebook that led there:")
        print(wrapped(textwrap.indent("\n".join(dict.fromkeys(calls)), "  ")))
