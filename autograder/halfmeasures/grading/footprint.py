"""How much memory a JSON document would take once parsed, told from its bytes.

`[],` is 3 bytes in a file and 70 in Python, so a limit on a file's size is none on memory.
"""

import re

# About the bytes that CPython takes for a list, a dict, a value in either, and a key.
_COSTS = {b"[": 70, b"{": 170, b",": 40, b":": 40}
_STRING = 30  # More than another value, beside its characters.
_BATCH = re.compile(rb'(?:"[^"]*"?|[^"]{1,1000}){1,2000}')  # Whole strings, and what is between.
# One such character widens all the others in its string.
_NEEDS_4_BYTES = re.compile(rb"[\xf0-\xf4]|\\u[dD][89abAB]")


def is_over(limit: int, utf8: bytes) -> bool:
    """Whether the decoded text and the objects made from it would take more than `limit` bytes."""
    if len(utf8) * max(_COSTS.values()) < limit:
        return False
    total = len(utf8) * (1 if utf8.isascii() else _width(utf8))
    if total > limit:
        return True
    for batch in _BATCH.finditer(utf8.replace(b"\\\\", b"_").replace(b'\\"', b"_")):
        parts = batch[0].split(b'"')
        between, strings = b"".join(parts[::2]), parts[1::2]
        total += sum(between.count(sign) * cost for sign, cost in _COSTS.items())
        total += len(strings) * _STRING + sum(map(len, strings))
        if (width := _width(batch[0])) > 1:
            total += sum(map(len, strings))
        if width == 4:
            total += 2 * sum(map(len, filter(_NEEDS_4_BYTES.search, strings)))
        if total > limit:
            return True
    return False


def _width(text: bytes) -> int:
    """The most bytes that each of its characters takes in a Python string."""
    if text.isascii() and b"\\u" not in text:
        return 1
    return 4 if _NEEDS_4_BYTES.search(text) else 2
