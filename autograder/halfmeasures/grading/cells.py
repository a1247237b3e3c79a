"""The roles of a lesson's cells, and how each is told."""

import re
from typing import Any

from nbformat import NotebookNode

# A master's cells carry one of these in their metadata. `added` is a learner's own cell.
INSTALL, PARAMETERS, SETUP = "install", "parameters", "setup"
TEXT, DEMO, ANSWER, TEST, ADDED = "text", "demo", "answer", "test", "added"
OPENING = (INSTALL, PARAMETERS, SETUP)  # What runs before any of a learner's code.
KEY = "halfmeasures"
FORMAT = 1

_MARKER = re.compile(r"^[ \t]*#[ \t]*exercise[ \t]*:[ \t]*([\w-]+)[ \t]*$", re.M | re.I)
_CHECK = re.compile(r"^lab\.check\(\s*[\"']([\w-]+)[\"']", re.M)


def markers(source: str) -> list[str]:
    """The ids on a cell's `# exercise:` lines."""
    return [found.lower() for found in _MARKER.findall(source)]


def checked_exercise(source: str) -> str | None:
    """The id in a cell's `lab.check` call."""
    found = _CHECK.search(source)
    return found[1] if found else None


def ours(node: NotebookNode) -> dict[str, Any]:
    """Our metadata on a cell or a notebook."""
    found = node.metadata.get(KEY)
    return found if isinstance(found, dict) else {}


def role(cell: NotebookNode) -> str:
    return str(ours(cell).get("role", ADDED))


def exercise(cell: NotebookNode) -> str:
    """The exercise that an answer or test cell belongs to."""
    return str(ours(cell).get("exercise", ""))
