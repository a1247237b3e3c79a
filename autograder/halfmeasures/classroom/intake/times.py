"""A time as a source wrote it, and the moments that it can mean."""

import functools
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo, available_timezones

_ANY_OFFSET = (timedelta(hours=-12), timedelta(hours=14))


@dataclass(frozen=True)
class Stamp:
    """`clock` is ISO 8601, with an offset only if the source gave one.

    `zone` is an abbreviation that stood beside it, such as CEST. `within` is how many seconds later
    the true time may be, such as 59 where the source leaves the seconds out.
    """

    clock: str
    zone: str = ""
    within: float = 0

    def bounds(self, course_zone: str | None) -> tuple[datetime, datetime]:
        """The earliest and the latest that it can be. `course_zone` is like Europe/Berlin."""
        clock = datetime.fromisoformat(self.clock)
        known = clock.utcoffset()
        offsets = [known] if known is not None else self._offsets(clock, course_zone)
        as_utc = clock.replace(tzinfo=UTC)
        return as_utc - max(offsets), as_utc - min(offsets) + timedelta(seconds=self.within)

    def _offsets(self, clock: datetime, course_zone: str | None) -> list[timedelta]:
        # When clocks go back, one hour comes twice.
        local = (
            [clock.replace(tzinfo=ZoneInfo(course_zone), fold=n) for n in (0, 1)]
            if course_zone
            else []
        )
        own = [
            each.utcoffset() or timedelta()
            for each in local
            if self.zone.upper() in ("", (each.tzname() or "").upper())
        ]
        anywhere = self.zone and not own and _abbreviations(clock.year).get(self.zone.upper())
        return own or list(anywhere or _ANY_OFFSET)


@functools.cache
def _abbreviations(year: int) -> dict[str, set[timedelta]]:
    """Each offset that an abbreviation stood for in that year: CST is in Chicago and in China."""
    found: dict[str, set[timedelta]] = {}
    for zone in map(ZoneInfo, available_timezones()):
        for month in (1, 4, 7, 10):
            moment = datetime.combine(date(year, month, 15), time(), zone)
            name = (moment.tzname() or "").upper()
            found.setdefault(name, set()).add(moment.utcoffset() or timedelta())
    return found
