"""Read a learner's notebook from its bytes, however it was saved, or refuse it with the cause."""

import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import footprint

MAX_BYTES = 50 * 2**20
MAX_MEMORY = 350 * 2**20
MAX_DEPTH = 100
MAX_CELLS = 2000
MAX_SOURCE = 2 * 2**20
MAX_PROSE = 10 * 2**20  # Each Markdown cell is cut to its share of this. It may hold pictures.
NOT_UTF8 = "The file is not in UTF-8, but in another encoding, such as Windows' cp1252 or cp1251."

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_PASSED = re.compile(r"✓ ([\w-]+): passed")
_MOST_PASSES = 200  # In one cell's output.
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
    cells, code = [], 0
    for number, cell in enumerate(found, 1):
        cells.append(read := _cell(cell, number, MAX_PROSE // len(found)))
        if (code := code + len(read.source) * read.is_code) > MAX_SOURCE:
            raise Refused(f"The notebook has more than the limit of {MAX_SOURCE >> 20} MB of code.")
    return cells


def is_in_a_code_page(content: bytes) -> bool:
    """Whether some editor saved it in an encoding that JSON does not allow."""
    try:
        content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        return error.encoding == "utf-8" and error.end < len(content)  # Or it is cut short.
    return False


def _field(node: Any, *path: str) -> Any:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _as_utf8(content: bytes) -> bytes:
    """Code pages cannot be told apart by a few words, so the most common one is assumed."""
    encoding: str = json.detect_encoding(content)
    first = None if content.isascii() else _NOT_ASCII.search(content)
    if encoding == "utf-8" and first and is_in_a_code_page(b"{ %b }" % first[0]):
        encoding = "cp1252"
    return content.decode(encoding, errors="replace").lstrip("\ufeff").encode()


def _parse(content: bytes) -> Any:
    utf8 = _as_utf8(content).strip(b"\0\x1a \t\r\n")
    if not utf8:
        raise Refused("The file is empty.")
    if utf8.startswith((b"{", b"[")) and footprint.is_over(MAX_MEMORY, utf8):
        raise Refused(
            f"Reading the notebook would take more than the limit of {MAX_MEMORY >> 20} MB of "
            "memory. Clear its outputs."
        )
    text = utf8.decode()
    del utf8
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
    damaged = f"The notebook is truncated or damaged: its JSON does not parse ({error})."
    return f"{damaged} {NOT_UTF8}" if is_in_a_code_page(content) else damaged


def _cell(cell: Any, number: int, room_for_prose: int) -> Submitted:
    source = _field(cell, "source") or _field(cell, "input") or ""
    lines = source if isinstance(source, list) else [source]
    if not isinstance(cell, dict) or not all(isinstance(line, str) for line in lines):
        raise Refused(f"The notebook is damaged: cell {number} has no readable source.")
    is_code = cell.get("cell_type") == "code"
    text = "".join(lines).replace("\r\n", "\n")[: MAX_SOURCE + 1 if is_code else room_for_prose]
    text = _SURROGATE.sub("\ufffd", text.replace("\r", "\n"))
    ids = (
        _field(cell, "metadata", "nbgrader", "grade_id"),
        cell.get("id"),
        _field(cell, "metadata", "id"),
    )
    tags = _field(cell, "metadata", "tags")
    count = cell.get("execution_count") or cell.get("prompt_number")
    outputs = outputs if isinstance(outputs := cell.get("outputs"), list) else []
    printed = (line for output in outputs for line in _strings(_field(output, "text")))
    passed = (found[1] for line in printed if "✓" in line for found in _PASSED.finditer(line))
    errors = (name for output in outputs if isinstance(name := _field(output, "ename"), str))
    return Submitted(
        text.lstrip("\ufeff"),
        is_code,
        tuple(each for each in ids if isinstance(each, str)),
        tuple(_strings(tags)),
        own_id if isinstance(own_id := cell.get("id"), str) else None,
        count if isinstance(count, int) and count > 0 else None,
        tuple(dict.fromkeys(itertools.islice(passed, _MOST_PASSES))),
        next(map(_class_name, errors), None),
    )


def _class_name(ename: str) -> str:
    """JupyterLite saves "<class 'package.Error'>" where other kernels save "Error"."""
    return ename.removeprefix("<class '").removesuffix("'>").rpartition(".")[2]


def _strings(value: Any) -> list[str]:
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
    ]
