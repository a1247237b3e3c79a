"""The errors whose message is written for the user."""

import os
import shlex
import sys
import textwrap
from pathlib import Path


def to_type(command: str) -> str:
    """A `halfmeasures` or `pip` command, in a form that works in the user's own terminal."""
    is_active = sys.prefix in (sys.base_prefix, os.environ.get("VIRTUAL_ENV"))
    python = shlex.quote(sys.executable) if os.name == "posix" else sys.executable
    return command if is_active else f"{python} -m {command}"


def how_to_install(extras: str, with_run_py: str) -> str:
    """What to run for these extras. run.py looks after its own environment, and stamps it."""
    if wheel := next(Path().glob("halfmeasures-*.whl"), None):  # A handout has no checkout.
        return "In this folder, run: " + to_type(f'pip install "./{wheel}[{extras}]"')
    is_run_pys = Path(sys.prefix, "installed.txt").exists()
    command = with_run_py if is_run_pys else to_type(f'pip install ".[{extras}]"')
    return f"In the Half Measures checkout, run: {command}"


def wrapped(text: str) -> str:
    """Long lines broken between words, since a notebook would break them within one."""
    wrapper = textwrap.TextWrapper(78, break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in text.splitlines():
        wrapper.subsequent_indent = "  " * line.startswith(" ")
        lines.append(wrapper.fill(line))
    return "\n".join(lines)


class HalfMeasuresError(Exception):
    """A problem that the message fully explains, so it is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return wrapped(str(self)).splitlines()
