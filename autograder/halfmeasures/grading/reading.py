"""Read a learner's notebook from its bytes, however it was saved, or refuse it with the cause."""

import json
import re
from dataclasses import dataclass
from typing import Any

from halfmeasures.errors import HalfMeasuresError

MAX_BYTES = 50 * 2**20
MAX_DEPTH = 100
MAX_CELLS = 2000
MAX_SOURCE = 2 * 2**20

_SURROGATE = re.compile("[\ud800-\udfff]")
_PASSED = re.compile(r"✓ ([\w-]+): passed")
_OTHER_KINDS = {
    b"%PDF": "a PDF",
    b"PK\x03\x04": "a zip or an Office file",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"{\\rtf": "rich text",
    b"<": "a web page",
}


class Refused(HalfMeasuresError):
    """A submission that cannot be graded. It gets no score, which is not a 0."""


@dataclass(frozen=True)
class Submitted:
    """One cell of a submission. `ids` are nbgrader's id, its own `id` and Colab's, where present.

    The rest is what the learner's kernel left: the execution `count`, the exercises that it
    showed as `passed`, and the class of the `error` that it stopped at. None of it earns points.
    """

    source: str
    is_code: bool
    ids: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    id: str | None = None
    count: int | None = None
    passed: tuple[str, ...] = ()
    error: str | None = None


def read_cells(content: bytes) -> list[Submitted]:
    """A notebook's cells. Raises `Refused` if it is no notebook, or is past a limit."""
    if len(content) > MAX_BYTES:
        raise Refused(
            f"The file is larger than the limit of {MAX_BYTES >> 20} MB. Clear its outputs."
        )
    document = _parse(content)
    found = _field(document, "cells")
    if found is None and isinstance(sheets := _field(document, "worksheets"), list) and sheets:
        found = _field(sheets[0], "cells")  # nbformat 3
    if not isinstance(found, list):
        raise Refused("The file is JSON, but not a notebook: it has no list of cells.")
    if len(found) > MAX_CELLS:
        raise Refused(f"The notebook has {len(found):,} cells, and the limit is {MAX_CELLS:,}.")
    cells = [_cell(cell, number) for number, cell in enumerate(found, 1)]
    if sum(len(cell.source) for cell in cells if cell.is_code) > MAX_SOURCE:
        raise Refused(f"The notebook has more than the limit of {MAX_SOURCE >> 20} MB of code.")
    return cells


def _field(node: Any, *path: str) -> Any:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _parse(content: bytes) -> Any:
    # Bytes of another encoding are nearly always in prose, so they need not cost a grade.
    text = content.decode(json.detect_encoding(content), errors="replace")
    text = text.lstrip("\ufeff").strip("\0\x1a \t\r\n")
    if not text:
        raise Refused("The file is empty.")
    too_deep = Refused(f"The notebook is nested deeper than the limit of {MAX_DEPTH} levels.")
    try:
        document = json.loads(text, strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refused(_why_not_json(content, text, error)) from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in _children(node)]
        if not level:
            return document
    raise too_deep


def _children(node: Any) -> list[Any]:
    inside = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [child for child in inside if isinstance(child, dict | list)]


def _why_not_json(content: bytes, text: str, error: ValueError) -> str:
    for start, kind in _OTHER_KINDS.items():
        if content.lstrip().startswith(start):
            return f"The file is not a notebook: it is {kind}. Hand in the .ipynb file."
    if not text.startswith("{"):
        return "The file is not a notebook: it is not JSON. Hand in the .ipynb file."
    if re.search(r"^<{7} ", text, re.M):
        return "The notebook is damaged: it holds an unresolved git merge conflict."
    return f"The notebook is truncated or damaged: its JSON does not parse ({error})."


def _cell(cell: Any, number: int) -> Submitted:
    source = _field(cell, "source") or _field(cell, "input") or ""
    lines = source if isinstance(source, list) else [source]
    if not isinstance(cell, dict) or not all(isinstance(line, str) for line in lines):
        raise Refused(f"The notebook is damaged: cell {number} has no readable source.")
    text = _SURROGATE.sub("\ufffd", re.sub(r"\r\n?", "\n", "".join(lines)))
    ids = (
        _field(cell, "metadata", "nbgrader", "grade_id"),
        cell.get("id"),
        _field(cell, "metadata", "id"),
    )
    tags = _field(cell, "metadata", "tags")
    count = cell.get("execution_count") or cell.get("prompt_number")
    outputs = outputs if isinstance(outputs := cell.get("outputs"), list) else []
    printed = (_field(output, "text") for output in outputs)
    shown = "".join(
        "".join(map(str, each)) if isinstance(each, list) else str(each) for each in printed if each
    )
    errors = (name for output in outputs if isinstance(name := _field(output, "ename"), str))
    return Submitted(
        text.lstrip("\ufeff"),
        cell.get("cell_type") == "code",
        tuple(each for each in ids if isinstance(each, str)),
        tuple(map(str, tags)) if isinstance(tags, list) else (),
        str(cell.get("id")),
        count if isinstance(count, int) and count > 0 else None,
        tuple(dict.fromkeys(_PASSED.findall(shown))),
        next(errors, None),
    )
