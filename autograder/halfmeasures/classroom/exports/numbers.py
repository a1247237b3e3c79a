"""Numbers as gradebooks write them, in any country. One that can be read two ways is not read."""

import math
import re
from pathlib import Path

from halfmeasures.errors import HalfMeasuresError

_PLAIN = re.compile(r"-?[0-9]+([.,][0-9]+)?([Ee]\+[0-9]{1,2})?")
_GROUPED = re.compile(
    r"-?[1-9][0-9]{0,2}(?P<between>[.,'’\s])[0-9]{3}((?P=between)[0-9]{3})*"
    r"((?!(?P=between))[.,][0-9]+)?"
)
_IN_DOUBT = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")


def read(text: str, below: float = math.inf) -> float | None:
    """None for no number, and for one like 1,000, unless knowing it is `below` a limit tells."""
    if _IN_DOUBT.fullmatch(text) and abs(int(re.sub("[.,]", "", text))) < below:
        return None
    if not _PLAIN.fullmatch(text):
        if not (grouped := _GROUPED.fullmatch(text)):
            return None
        text = text.replace(grouped["between"], "")
    return float(text.replace(",", "."))


def is_number(text: str) -> bool:
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def read_points(text: str, heading: str, path: Path | None, below: float = math.inf) -> float:
    """The points that the column `heading` is out of."""
    points = read(text, below)
    if points is not None and points >= 0:
        return points
    if _IN_DOUBT.fullmatch(text):
        whole, decimal = re.sub("[.,]", "", text), float(text.replace(",", "."))
        raise HalfMeasuresError(
            f"{path}: {heading} is out of {text}, which could be {whole} or {decimal:g}. "
            "Write it there as one of those."
        )
    raise HalfMeasuresError(f"{path}: {heading} is out of {text!r}, which is no number of points.")


def has_decimal_comma(text: str) -> bool:
    return bool(re.search(",[0-9]+$", text)) and text.count(",") == 1 and read(text) is not None


def written(number: float) -> str:
    return f"{round(number, 2) + 0:.10g}"


def same(one: str, other: str) -> bool:
    """Whether two cells hold one grade, as 45 and 45.00000 do."""
    # A grade has two decimal places at most, so 4.500 is no four thousand.
    first, second = read(one, below=0), read(other, below=0)
    if first is None or second is None:
        return one.casefold() == other.casefold()
    return round(first, 2) == round(second, 2)
