"""Read a date and time as an LMS spells it. What could mean two moments is not read."""

import functools
import re
import unicodedata
from datetime import datetime

from halfmeasures.classroom.intake.times import Stamp

# Croatian is here because some of its months have the names of other months in Polish and Czech.
LANGUAGES = (
    *("en", "es", "de", "fr", "pt", "it", "nl", "ca", "pl", "cs", "sk", "hr", "sl", "hu", "ro"),
    *("sv", "da", "nb", "fi", "el", "tr", "ru", "uk", "id", "ja", "ko", "zh", "zh_Hant"),
)
_MOMENT = re.compile(
    r"(?P<day>.*?)(?P<early>上午|下午|午前|午後|오전|오후)? ?"
    r"(?<![\d:])(?P<hour>\d\d?)(?:[:h]|[時时시] ?|\.(?=\d\d$))(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:\.(?P<part>\d+))?)? ?"
    r"(?P<half>(?i:[ap]\.? ?m\b\.?))?(?: ?(?:Uhr|uur|h|o'clock|[分분]))? ?"
    r"(?:(?P<utc>Z|UTC|GMT)|(?:(?:UTC|GMT)(?=...:))?(?P<hours>[+-]\d\d):?(?P<minutes>\d\d)?"
    r"|(?P<zone>[A-Z][A-Za-z]{2,4}))?"
)
_YEAR_FIRST = re.compile(r"(\d{4}) ?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)\D*")
_YEAR_LAST = re.compile(r"\D*(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})\D*")
_AFTERNOON = ("p", "P", "下午", "午後", "오후")


def read_stamp(text: str) -> Stamp | None:
    """Such as "Sunday, 1 March 2026, 10:00 PM" or "2026-03-01 22:00:05.25 CET"."""
    text = " ".join(unicodedata.normalize("NFKC", text[:200]).split())
    if not (found := _MOMENT.fullmatch(text)) or not (day := _day(found["day"])):
        return None
    hour = int(found["hour"])
    if half := found["half"] or found["early"]:
        is_afternoon = half.startswith(_AFTERNOON)
        hour = hour if hour > 12 and is_afternoon else hour % 12 + 12 * is_afternoon
    micro = int((found["part"] or "").ljust(6, "0")[:6])
    offset = f"{found['hours']}:{found['minutes'] or '00'}" if found["hours"] else ""
    try:
        clock = datetime(*day, hour, int(found["minute"]), int(found["second"] or 0), micro)
        clock = datetime.fromisoformat(clock.isoformat() + ("+00:00" if found["utc"] else offset))
    except ValueError:
        return None
    if not 1970 < clock.year < 2200 or int(found["hour"]) > 23:
        return None
    return Stamp(clock.isoformat(), found["zone"] or "", 0 if found["second"] else 59)


def _day(text: str) -> tuple[int, int, int] | None:
    if found := _YEAR_FIRST.fullmatch(text):
        return int(found[1]), int(found[2]), int(found[3])
    if found := _YEAR_LAST.fullmatch(text):
        day, month, year = int(found[1]), int(found[3]), int(found[4])
        if found[2] == "." or day > 12 or day == month:
            return year, month, day
        return (year, day, month) if month > 12 else None  # 03/04 is in March or in April.
    numbers = sorted(map(int, re.findall(r"\d+", text)))
    named = _month(frozenset(re.findall(r"[^\W\d_]+", text.casefold())))
    return (numbers[1], named, numbers[0]) if named and len(numbers) == 2 else None


@functools.lru_cache(maxsize=1000)
def _month(words: frozenset[str]) -> int | None:
    """Where languages disagree on it, the weekday tells the language."""
    for width in ("wide", "abbreviated"):
        for languages in (LANGUAGES[:1], LANGUAGES[1:]):
            named = [_names(language, width) for language in languages]
            spoken = [each for each in named if words & each[1]]
            for choice in (spoken, named):
                if months := {months[w] for months, _ in choice for w in words & months.keys()}:
                    return months.pop() if len(months) == 1 else None
    return None


@functools.cache
def _names(language: str, width: str) -> tuple[dict[str, int], set[str]]:
    """The months' numbers, and the weekdays."""
    from babel import Locale

    locale = Locale.parse(language)
    months = {
        name.casefold().split()[-1].rpartition("’")[2].rstrip("."): number
        for context in ("format", "stand-alone")
        for number, name in locale.months[context][width].items()
    }
    return months, {name.casefold() for name in locale.days["format"]["wide"].values()}
