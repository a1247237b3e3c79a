"""A worksheet's Status, such as "Submitted for grading - 2 days 10 hours late - Graded"."""

import functools
import re
import unicodedata
from typing import Literal

from halfmeasures.classroom.intake.dates import LANGUAGES

_UNITS = {"year": 365 * 86400, "day": 86400, "hour": 3600, "minute": 60, "second": 1}
# Moodle's own short words, where they are not the usual ones.
_SHORT = {"mins": 60, "secs": 1, "seg": 1, "segs": 1, "sek": 1, "hrs": 3600}
_WIDTHS: tuple[Literal["long"], Literal["short"]] = ("long", "short")
_AMOUNT = re.compile(r"(\d{1,4}) ?([^\W\d_]+)")
_REOPENED = (
    *("reopened", "erneut geöffnet", "rouvert", "reabierto", "re-abierto", "reaberto", "riaperto"),
    *("heropend", "återöppnad", "возобновлено", "已开启重交", "已經重新開啟", "أُعيد فتحه"),
)


def _parts(status: str) -> list[str]:
    return re.split(r"\s+[-–—]\s+", unicodedata.normalize("NFKC", status).casefold())


def is_draft(status: str) -> bool:
    """Translations of "Draft (not submitted)" keep its brackets, which no other state has."""
    state = _parts(status)[0]
    return "(" in state or state.startswith(("draft", *_REOPENED))


def is_on_time(status: str, has_due_date: bool) -> bool:
    """Whether Moodle would have called it late, and has not. An extension implies a due date."""
    numbered = [part for part in _parts(status) if re.search(r"\d", part)]
    extensions = [part for part in numbered if re.search(r"20\d\d", part)]
    return bool(status) and numbered == extensions and (has_due_date or bool(extensions))


def late_by(status: str, is_english: bool) -> tuple[float, float] | None:
    """The least and the most seconds, for a student who has submitted something.

    Moodle puts lateness straight after the state. It writes the largest unit and the next, and
    drops the rest: "2 days" is less than 2 days and 1 hour.
    """
    _, said, *_ = *_parts(status), ""
    amounts = [(int(count), _seconds(word)) for count, word in _AMOUNT.findall(said)]
    if not 0 < len(amounts) == len(re.findall(r"\d+", said)) <= 2:
        return None  # Two numbers at most: an extension's date has more.
    if not all(unit for _, unit in amounts) or (is_english and not said.endswith("late")):
        return None
    least = sum(count * unit for count, unit in amounts)
    step = next((unit for unit in _UNITS.values() if unit < amounts[0][1]), 1)
    return least, least + step - 1


@functools.lru_cache(maxsize=1000)
def _seconds(word: str) -> int:
    """0 for a word that is no unit of time, or is different units in different languages."""
    if known := _SHORT.get(word) or _words("en").get(word):
        return known
    units = {_words(language).get(word) for language in LANGUAGES} - {None}
    if not units and unicodedata.east_asian_width(word[0]) == "W" and len(word) > 1:
        return _seconds(word[:-1])  # No space sets it apart from the next word.
    return (units.pop() or 0) if len(units) == 1 else 0


@functools.cache
def _words(language: str) -> dict[str, int]:
    from babel.units import format_unit

    return {
        word: seconds
        for unit, seconds in _UNITS.items()
        for width in _WIDTHS
        for count in (1, 2, 5)  # Each takes another plural in some language.
        for _, word in _AMOUNT.findall(
            _parts(format_unit(count, f"duration-{unit}", width, locale=language))[0]
        )
    }
