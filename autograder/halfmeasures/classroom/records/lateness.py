"""How many days late a submission is, as a least and a most, from all that is known of its time.

Nothing is assumed: where the two give different grades, the grade waits for the instructor.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.records.entries import (
    Action,
    Decision,
    Due,
    ManualMark,
    Rules,
    Submission,
)
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.words import EXTENSION, FOR_DOWNLOAD

if TYPE_CHECKING:
    from halfmeasures.classroom.records.standings import GradeStanding, Term

DAY, _INSTANT = 86_400, 1e-3


class Span(NamedTuple):
    """Seconds past the due date, or days late."""

    least: float
    most: float

    def less(self, amount: float) -> "Span":
        return Span(self.least - amount, self.most - amount)


ON_TIME = Span(0, 0)


def _earliest(spans: Sequence[Span]) -> Span:
    return Span(min(each.least for each in spans), min(each.most for each in spans))


class Lateness:
    def __init__(self, term: "Term") -> None:
        self.term, self.course = term, term.course
        self._dues: dict[str, list[datetime]] = defaultdict(list)  # Each that a lesson has had.
        # What the course file's days_late has for a student, and the entry that last changed it.
        self.typed: dict[tuple[Person, str], tuple[int | None, int]] = {}
        for entry in term.record.in_force(Due):
            self._dues[entry.lesson] += filter(None, [entry.due])
        for rules in term.record.in_force(Rules):
            self._read(rules)

    @functools.cached_property
    def _late_in_an_lms(self) -> set[str | None]:
        """Lessons that have a due date in an LMS, since it has called some file late."""
        return {each.assignment for each in self.term.submissions.values() if each.sender.late}

    def _read(self, rules: Rules) -> None:
        now: dict[tuple[Person, str], int] = {}
        for lesson, settings in rules.course.lessons.items():
            self._dues[lesson] += filter(None, [settings.due])
            for typed, days in settings.days_late.items():
                if len(found := self.term.people.find(typed)) == 1:
                    now[found[0], lesson] = days
        for key in now.keys() | self.typed.keys():
            if now.get(key) != self.typed.get(key, (None, 0))[0]:
                self.typed[key] = now.get(key), rules.number

    def days(self, standing: "GradeStanding", submission: Submission) -> Span:
        """The very same file may have come more than once, and then the first time counts."""
        word = self._word_on(standing, submission)
        if word and word.even_if_on_time:
            return self._as_said(standing, word)
        if len(standing.history) == 1:
            return self._days_of(standing, submission)
        attachment = submission.sender.attachment
        copies = (
            each
            for each in standing.history
            if each is not submission
            and each.content == submission.content
            and not (attachment and each.sender.attachment == attachment)
            and each.number not in standing.drafts
        )
        return _earliest([self._days_of(standing, each) for each in (submission, *copies)])

    def _word_on(self, standing: "GradeStanding", submission: Submission) -> Decision | None:
        """What the instructor last said of this file, by a command or in the course file."""
        said = standing.latest((Action.LATE, str(submission.number)))
        days, since = self.typed.get((standing.person, standing.lesson), (None, 0))
        if isinstance(said, Decision) and (
            said.number > since or (days is None and not said.even_if_on_time)
        ):
            return said
        return None if days is None else Decision(number=since, action=Action.LATE, days=days)

    def needs_a_word(self, standing: "GradeStanding", submission: Submission) -> bool:
        """Whether its penalty is in doubt, with nothing said of this very file."""
        known, penalty = self.known_days(standing, submission), self.course.penalty
        is_in_doubt = known and penalty(known.least) != penalty(known.most)
        return bool(is_in_doubt) and not self._word_on(standing, submission)

    def _days_of(self, standing: "GradeStanding", submission: Submission) -> Span:
        known, word = self.known_days(standing, submission), self._word_on(standing, submission)
        for_download = standing.latest((FOR_DOWNLOAD, str(submission.number)))
        if isinstance(for_download, Decision) and self.needs_a_word(standing, submission):
            word = for_download
        if not word or (known == ON_TIME and not word.stamp):
            return known or ON_TIME
        return self._as_said(standing, word)

    def _as_said(self, standing: "GradeStanding", word: Decision) -> Span:
        if word.stamp:
            due = self.term.due(standing.lesson)
            past = self._past(word.stamp, due) if due else ON_TIME
            return self._in_days(past.less(standing.extension))
        # An upgrade's days already allow for the extension of that time.
        allowed = self.extension(standing, before=word.number) if word.even_if_on_time else 0
        excused = (standing.extension - allowed) / DAY
        if abs(excused - round(excused)) * DAY <= 3600:  # The clocks may have changed.
            excused = round(excused)
        days = word.days or 0
        left = (days - math.ceil(excused), days - math.floor(excused))
        return Span(*(max(0, each) for each in left)) if days else ON_TIME

    def known_days(self, standing: "GradeStanding", submission: Submission) -> Span | None:
        """From the submission's source alone. None if there is no due date to count from.

        Where an LMS has a later due date than the course, the LMS's holds.
        """
        due, by_lms = self.term.due(standing.lesson), self._by_lms(standing, submission)
        if by_lms and by_lms.most <= 0:
            return ON_TIME
        if not (by_lms or due or standing.lesson in self._late_in_an_lms):
            return None
        by_clock = self._by_clock(standing, submission, due) if due else Span(-math.inf, math.inf)
        if by_lms and due:  # The due date may have been put back since the LMS was told it.
            moved = (due - min(self._dues[standing.lesson])).total_seconds()
            by_lms = Span(by_lms.least - moved, by_lms.most)
        if not by_lms:
            return self._in_days(by_clock.less(standing.extension))
        both = Span(max(by_lms.least, by_clock.least), min(by_lms.most, by_clock.most))
        if both.least <= both.most:
            return self._in_days(both.less(standing.extension))
        return self._in_days(_earliest([by_lms, by_clock.less(standing.extension)]))

    def _by_lms(self, standing: "GradeStanding", submission: Submission) -> Span | None:
        if submission.is_stray:  # What the LMS says is about the other assignment's due date.
            own, other = self.term.due(standing.lesson), self.term.due(submission.assignment or "")
            if own and other and other >= own and submission.sender.late and not submission.stamp:
                return Span((other - own).total_seconds() + _INSTANT, math.inf)
            return None
        row = standing.rows.get(submission.number)
        if counted := submission.late_by or (row and row.late_by):
            return Span(max(counted[0], _INSTANT), counted[1])
        if submission.sender.kind != naming.CANVAS or submission.stamp:
            return None
        return Span(_INSTANT, math.inf) if submission.sender.late else ON_TIME

    def _by_clock(self, standing: "GradeStanding", submission: Submission, due: datetime) -> Span:
        seen = (self.term.first_seen(submission) - due).total_seconds()
        if not (stamp := standing.stamp_of(submission)):
            return Span(-math.inf, seen)
        past = self._past(stamp, due)
        return Span(past.least, min(past.most, seen)) if past.least <= seen else past

    def _past(self, stamp: Stamp, due: datetime) -> Span:
        return Span(*((each - due).total_seconds() for each in stamp.bounds(self.course.timezone)))

    def _in_days(self, past: Span) -> Span:
        grace = 60 * self.course.late.grace_minutes
        return Span(
            *(0 if s <= grace else s if math.isinf(s) else math.ceil(s / DAY) for s in past)
        )

    def extension(self, standing: "GradeStanding", before: float = math.inf) -> float:
        """In seconds, as it was before the entry of that number."""
        words = [each for each in standing.words.get(EXTENSION, ()) if each.number < before]
        if not words:
            return 0
        word, due = words[-1], self.term.due(standing.lesson)
        if isinstance(word, ManualMark):
            return float(word.value or 0)
        if not due:
            return round((word.days or 0) * DAY)
        if word.stamp:
            return max(0, round(self._past(word.stamp, due).most))
        # By the clock on the wall, which may change in between.
        local = due.astimezone(ZoneInfo(self.course.timezone or "UTC"))
        until = (local + timedelta(days=word.days or 0)).astimezone(UTC)
        return round((until - due).total_seconds())
