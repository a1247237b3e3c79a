"""What every format is given, and what it gives back: `Request` in, `Export` out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.intake.tables import Table
from halfmeasures.classroom.records.entries import Decision, Submission, Upload
from halfmeasures.classroom.records.standings import WAITING, GradeStanding, Term
from halfmeasures.errors import HalfMeasuresError

if TYPE_CHECKING:
    from halfmeasures.classroom.session import TermSession


@dataclass
class Export:
    """`left_out` is what the file cannot put right in the LMS, and `notices` what else to know.

    `more` are further files to write beside it, by the lesson that is added to its name.
    `uploads` go into the record once the files are written.
    """

    content: bytes = b""
    left_out: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    more: dict[str, bytes] = field(default_factory=dict)
    uploads: list[Upload] = field(default_factory=list)


@dataclass
class Request:
    """`lessons` are those that were asked for, and none means all. A format may narrow them.

    `held` is None only for a format that needs no grades, before anything has been graded.
    """

    held: "TermSession | None"
    course: Course
    lessons: list[str]
    worksheet: Path | None

    @property
    def term(self) -> Term:
        assert self.held
        return self.held.refresh()

    def known_lessons(self) -> list[str]:
        """Those that were asked for. A lesson whose grades were all withdrawn is still known."""
        term, record = self.term, self.term.record
        named = {each.lesson for each in record.all(Decision)}
        named |= {each.lesson for each in record.all(Upload)}
        named |= {each.lesson for each in record.all(Submission) if not each.is_stray}
        known = {*term.lessons, *filter(None, named)}
        for lesson in self.lessons:
            if lesson not in known:
                raise HalfMeasuresError(f"Nothing in {record.out} was handed in for {lesson}.")
        return sorted(self.lessons or known)

    def one_lesson(self) -> str:
        known = self.known_lessons()
        self.lessons = self.lessons or list(self.term.lessons) or known
        if len(self.lessons) != 1:
            raise HalfMeasuresError("This export is for one assignment. Choose it with --lesson.")
        return self.lessons[0]

    def standings(self) -> list[GradeStanding]:
        lessons = set(self.known_lessons())
        chosen = [each for each in self.term.standings if each.lesson in lessons]
        if any(each.is_unfinished for each in chosen):
            raise HalfMeasuresError(
                f"The last run in {self.term.record.out} did not finish. Run it again first."
            )
        return chosen


class ExportFormat(Protocol):
    """One value of `--format`. It writes no file, and raises if it cannot be made."""

    def __call__(self, request: Request) -> Export: ...


def label(standing: GradeStanding) -> str:
    return f"{standing.person.id} ({standing.lesson})"


def waiting(standings: Sequence[GradeStanding]) -> list[str]:
    """A line for each grade that cannot be sent yet."""
    return [
        f"{label(each)} waits: {each.waits_for}" for each in standings if each.status == WAITING
    ]


def as_text(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{cell}" if re.match(r"\s*[=+@-].", cell, re.S) else cell


def verbatim_csv(header: list[str], rows: list[list[str]]) -> bytes:
    """Every cell just as it is given. Commas part them, which every LMS reads."""
    return Table(Path(), header, rows, [], header, rows).filled({})
