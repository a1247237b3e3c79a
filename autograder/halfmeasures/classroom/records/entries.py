"""What the term's record is made of. An entry never changes once it has its number.

These fields are a stored format: add one with a default, and never remove one. A field that is
renamed keeps its stored key as an alias.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import Field

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.rosters import Student
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.intake.worksheets import Participant


@dataclass(frozen=True, kw_only=True)
class RecordEntry:
    """`time` is when it was entered, in UTC and ISO 8601.

    `via` is the join or the upgrade that brought it, with which it is undone. One that
    `is_from_format_1` is matched with students by that format's rules, so that its grades stand.
    """

    number: int = 0
    time: str = ""
    via: int | None = None
    is_from_format_1: bool = True

    def bare(self) -> Self:
        """Only what it says, and not when or how it was entered."""
        return replace(self, number=0, time="", via=None, is_from_format_1=False)


@dataclass(frozen=True, kw_only=True)
class Download(RecordEntry):
    """One `grade` command that brought new submissions."""

    paths: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Submission(RecordEntry):
    """One file, as it was first seen. The record keeps its bytes, and its `files`', by digest.

    `path` is as the instructor gave it, and `location` is absolute. `assignment` is the lesson that
    it was handed in for, and `lesson` the one that it is. With a `problem` it cannot be run.
    `stamp` and `late_by` are as in `Found`, and `handed_in` is the time where that is exact.
    `exchange` has the files of nbgrader's exchange. It `corrects` an earlier submission that was
    the same file, taken as another student's, for another assignment, or with less known of its
    time.
    """

    download: int
    path: str
    location: str
    sha256: str
    sender: Sender
    lesson: str | None
    assignment: str | None
    problem: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    handed_in: str | None = None
    exchange: dict[str, str] = field(default_factory=dict)
    for_team: bool = False
    notes: tuple[str, ...] = ()
    corrects: int | None = None
    migrated: bool = False
    stamp: Stamp | None = None
    late_by: tuple[float, float] | None = None
    is_unrelated: bool = False

    @property
    def is_stray(self) -> bool:
        return bool(self.lesson and self.assignment and self.lesson != self.assignment)

    @property
    def upload(self) -> object:
        """Equal for the members of a group, where an LMS lists one file under each of them."""
        return self.sender.attachment or (self.download, self.location or self.number)

    @property
    def content(self) -> tuple[object, ...]:
        """Equal for two submissions that are the same work, byte for byte."""
        return self.sha256 or self.problem, *sorted(self.files.items())


@dataclass(frozen=True, kw_only=True)
class GradingRun(RecordEntry):
    """What came of running a submission, under the settings that `key` stands for.

    `notebook` is the digest of the executed notebook. The rest is as in a `JobOutcome`.
    """

    submission: Annotated[int, Field(alias="handin")]
    key: str
    refusal: str | None = None
    device: str | None = None
    exercises: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    reaches_in: list[str] = field(default_factory=list)
    timed_out: bool = False
    notebook: str | None = None

    @property
    def score(self) -> float | None:
        return None if self.refusal else sum(each["score"] for each in self.exercises)

    @property
    def is_untouched(self) -> bool:
        return bool(self.exercises) and all(each.get("untouched") for each in self.exercises)


@dataclass(frozen=True, kw_only=True)
class Roster(RecordEntry):
    """`path` is from the results folder, so that the two can be moved together."""

    path: str
    students: tuple[Student, ...]


@dataclass(frozen=True, kw_only=True)
class Worksheet(RecordEntry):
    """Who is who in one Moodle assignment. `submissions` were given in the same command."""

    path: str
    lesson: str
    participants: tuple[Participant, ...]
    submissions: Annotated[tuple[int, ...], Field(alias="handins")] = ()


@dataclass(frozen=True, kw_only=True)
class Rules(RecordEntry):
    """The course file, as it was read from `path`."""

    path: str
    course: Course


@dataclass(frozen=True, kw_only=True)
class Due(RecordEntry):
    """A due date that was set in nbgrader's gradebook."""

    lesson: str
    due: datetime | None


@dataclass(frozen=True, kw_only=True)
class Join(RecordEntry):
    """Another marker's record was brought in from this folder."""

    folder: str


@dataclass(frozen=True, kw_only=True)
class Upgrade(RecordEntry):
    """It brings the decisions that keep an earlier release's late penalties as they stood."""


@dataclass(frozen=True, kw_only=True)
class Conflict(RecordEntry):
    """Two marks or decisions on one thing, each made without sight of the other."""

    first: int
    second: int


@dataclass(frozen=True, kw_only=True)
class ManualMark(RecordEntry):
    """Something set in nbgrader's gradebook while it showed `submission`. None takes it away.

    `item` is `score`, `extra` or `comment` of an `exercise`, or else `extension` or `flagged`.
    `member` is the one member of a team that it is for. If this record lacks the file that was
    marked, `submission` is 0, and `member` and `lesson` say whose it is.
    """

    submission: Annotated[int, Field(alias="handin")]
    item: str
    exercise: str = ""
    value: float | bool | str | None = None
    member: str | None = None
    for_an_earlier_file: bool = False
    lesson: str = ""

    @property
    def gist(self) -> str:
        if isinstance(self.value, bool | str | None):
            return repr(self.value)
        return f"{self.value / 86_400:g} days" if self.item == "extension" else f"{self.value:g}"


@dataclass(frozen=True, kw_only=True)
class Upload(RecordEntry):
    """What was sent, or written to be sent, to the LMS or format `to`, for one lesson.

    `sent` is by student's reference, and holds only what differs from the uploads before it.
    """

    to: str
    lesson: str
    sent: dict[str, str]


class Action(StrEnum):
    CHOOSE = "choose"
    DROP = "drop"
    MERGE = "merge"
    SET_GRADE = "set-grade"
    EXCUSE = "excuse"
    CONFIRM = "confirm"
    CLEAR_MARKS = "clear-marks"
    LATE = "late"
    EXTEND = "extend"
    UNDO = "undo"


@dataclass(frozen=True, kw_only=True)
class Decision(RecordEntry):
    """The instructor's word. `target` is an entry's number, and `students` are references.

    `sender_of` is a submission of the student's, by which they are found if their roster is undone.
    `late` and `extend` give `days` or a `stamp`. Only an upgrade's days hold `even_if_on_time`.
    """

    action: Action
    target: int | None = None
    students: tuple[str, ...] = ()
    lesson: str | None = None
    grade: float | None = None
    out_of: float | None = None
    note: str = ""
    sender_of: int | None = None
    days: float | None = None
    stamp: Stamp | None = None
    even_if_on_time: bool = False

    @property
    def gist(self) -> str:
        """The grade, the days or the time that it gives, as they are typed."""
        amount = self.grade if self.days is None else self.days
        return self.stamp.clock if self.stamp else "" if amount is None else f"{amount:g}"
