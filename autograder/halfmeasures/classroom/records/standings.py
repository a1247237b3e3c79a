"""Each student's standing in each lesson. It follows from the record and the course file alone."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.records import precedence
from halfmeasures.classroom.records.entries import (
    Action,
    Decision,
    GradingRun,
    HandIn,
    Mark,
    Roster,
    Worksheet,
)
from halfmeasures.classroom.records.people import People, Person
from halfmeasures.classroom.records.record import Record
from halfmeasures.lessons import find_lesson

GRADED, REFUSED, MISSING, EXCUSED = "graded", "refused", "missing", "excused"
WAITING = "waiting"
UNFINISHED = "Not graded yet: the run has not reached it, or was stopped. Run the command again."


@functools.cache
def points_of(lesson: str) -> dict[str, int]:
    return find_lesson(lesson).points


class OtherGrade(NamedTuple):
    """A score that stock nbgrader, or another results folder, put in the gradebook."""

    student: str
    lesson: str
    scores: dict[str, float]
    penalty: float
    comments: dict[str, str]


class _Arrival(NamedTuple):
    student: str
    lesson: str
    handed_in: str | None
    marked_late: bool


@dataclass(eq=False)
class Standing:
    """`grade` and `penalty` are on the course's scale, and `scores` in the lesson's own points.

    `history` is every hand-in for the lesson that is not dropped, `passed_over` says why some
    never counted, and `strays` were handed in for this lesson but are another. `marks` are by item
    and exercise. `reviewed` is the number of the instructor's latest decision here.
    """

    person: Person
    lesson: str
    out_of: float
    history: list[HandIn] = field(default_factory=list)
    strays: list[HandIn] = field(default_factory=list)
    passed_over: dict[int, str] = field(default_factory=dict)
    handin: HandIn | None = None
    run: GradingRun | None = None
    chosen: Decision | None = None
    ruling: Decision | None = None  # A grade that was set, or excused.
    marks: dict[tuple[str, str], Mark] = field(default_factory=dict)
    stale_marks: set[str] = field(default_factory=set)
    reviewed: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    days_late: int = 0
    penalty: float = 0
    grade: float | None = None
    share: float | None = None  # The grade as a part of full marks, even where `out_of` is 0.
    waits_for: str | None = None  # What the instructor must settle before there is a grade.

    @property
    def status(self) -> str:
        if self.grade is not None:
            return GRADED
        if self.waits_for:
            return WAITING
        return EXCUSED if self.ruling else REFUSED if self.handin or self.strays else MISSING

    @property
    def exercises(self) -> list[dict[str, Any]]:
        return self.run.exercises if self.run else []

    @property
    def by_hand(self) -> set[str]:
        return {exercise for item, exercise in self.marks if item in ("score", "extra")}

    @property
    def is_unfinished(self) -> bool:
        return bool(self.handin and not self.handin.problem and not self.run)

    @property
    def refusal(self) -> str | None:
        """Why what was handed in has no automatic score."""
        if self.handin:
            return self.handin.problem or (self.run.refusal if self.run else UNFINISHED)
        return wrong_lesson(self.strays[-1]) if self.strays else None

    @property
    def summary(self) -> str:
        if self.grade is not None:
            return f"{self.grade:g}/{self.out_of:g}"
        return {EXCUSED: "excused", REFUSED: "no score", MISSING: "nothing"}.get(
            self.status, WAITING
        )


def wrong_lesson(handin: HandIn) -> str:
    return f"The notebook is {handin.lesson}, and not {handin.assignment}."


class Term:
    """`handins` are those that stand in the record: not undone, and not corrected since.

    `dues` are the gradebook's due dates, which hold where the course file gives none.
    """

    def __init__(
        self, record: Record, course: Course, dues: Mapping[str, datetime] | None = None
    ) -> None:
        self.record, self.course, self._dues = record, course, dues or {}
        undone, self.decisions = record.undone(), record.in_force(Decision)
        handins = [each for each in record.all(HandIn) if each.download not in undone]
        rosters, worksheets = record.in_force(Roster), record.in_force(Worksheet)
        self.people = People(rosters, worksheets, handins, self.decisions)
        self.handins = {h.number: h for h in handins if h.number in self.people.owners}
        runs = defaultdict(list)
        for run in record.all(GradingRun):
            runs[run.handin].append(run)
        self.runs = {number: precedence.latest_run(each) for number, each in runs.items()}
        self.dropped: dict[int, Decision] = {}
        self.accepted: set[int] = set()
        self._standings: dict[tuple[Person, str], Standing] = {}
        self._late_ids = {
            (person, lesson): typed
            for lesson, terms in course.lessons.items()
            for typed in terms.days_late
            for person in self.people.find(typed)[:1]
        }
        self._read_decisions()
        self._sort_handins()
        self._read_marks()
        for standing in self._standings.values():
            self._settle(standing)

    def standing(self, person: Person, lesson: str) -> Standing:
        return self._standings.get((person, lesson)) or self._blank(person, lesson)

    def _blank(self, person: Person, lesson: str) -> Standing:
        return Standing(person, lesson, self.course.points(lesson))

    def _open(self, person: Person, lesson: str) -> Standing:
        return self._standings.setdefault((person, lesson), self.standing(person, lesson))

    @functools.cached_property
    def lessons(self) -> list[str]:
        return sorted({each.lesson for each in self._standings.values() if each.status != MISSING})

    @functools.cached_property
    def students(self) -> list[Person]:
        """Those on the roster or a worksheet, and anyone else with a hand-in or a grade."""
        active = {each.person for each in self._standings.values() if each.status != MISSING}
        active |= {person for h in self.unplaced for person in self.people.owners[h.number]}
        listed = (p for p in self.people.everyone if p.is_expected and (p.listed or not p.senders))
        return sorted(active.union(listed), key=lambda person: person.id.casefold())

    @functools.cached_property
    def standings(self) -> list[Standing]:
        """By student and lesson. Only someone who is expected can be missing."""
        every = (
            self.standing(person, lesson) for person in self.students for lesson in self.lessons
        )
        return [each for each in every if each.status != MISSING or each.person.is_expected]

    @functools.cached_property
    def unplaced(self) -> list[HandIn]:
        """Damaged files of no known lesson."""
        return [h for h in self.handins.values() if not h.lesson and h.number not in self.dropped]

    def notebook_of(self, standing: Standing) -> str | None:
        """The digest of the executed notebook to show: the one that counts, or an earlier."""
        runs = (self.runs.get(each.number) for each in reversed(standing.history))
        return next((run.notebook for run in (standing.run, *runs) if run and run.notebook), None)

    def unknown_late_ids(self) -> list[tuple[str, str]]:
        """Each id in a lesson's `days_late` that names nobody who handed that lesson in."""
        return [
            (typed, lesson)
            for lesson in self.lessons
            for typed in self.course.terms(lesson).days_late
            if len(found := self.people.find(typed)) != 1
            or not self.standing(found[0], lesson).handin
        ]

    def add_other_grade(self, other: OtherGrade) -> None:
        """Call before the standings are first listed."""
        found = self.people.find(other.student)
        person = found[0] if len(found) == 1 else self.people.stranger(other.student)
        standing = self._open(person, other.lesson)
        if standing.status == MISSING:
            standing.scores, standing.comments = other.scores, other.comments
            self._total(standing, other.penalty)

    def _read_decisions(self) -> None:
        for decision in self.decisions:
            handin = self.handins.get(self.people.corrected(decision.target or 0))
            if decision.action is Action.DROP and handin:
                self.dropped[handin.number] = decision
            elif decision.action is Action.CHOOSE and handin and handin.lesson:
                self.dropped.pop(handin.number, None)
                self.accepted.add(handin.number)
                for person in self.people.owners[handin.number]:
                    self._open(person, handin.lesson).chosen = decision
            elif decision.lesson:
                for person in self._students_of(decision):
                    standing = self._open(person, decision.lesson)
                    if decision.action in (Action.SET_GRADE, Action.EXCUSE):
                        standing.ruling = decision
                    else:
                        standing.reviewed = decision.number

    def _students_of(self, decision: Decision) -> list[Person]:
        """A grade that was set outlives the roster that named its student."""
        found, (kind, _, name) = self.people.named_by(decision), decision.students[0].partition(":")
        return found or ([self.people.stranger(name)] if kind == "id" else [])

    def _sort_handins(self) -> None:
        def first_seen(handin: HandIn) -> int:
            while handin.corrects and isinstance(
                earlier := self.record.get(handin.corrects), HandIn
            ):
                handin = earlier
            return handin.number

        for handin in sorted(self.handins.values(), key=first_seen):
            if handin.lesson and handin.number not in self.dropped:
                for person in self.people.owners[handin.number]:
                    if handin.is_stray and handin.assignment:
                        self._open(person, handin.assignment).strays.append(handin)
                    if not handin.is_stray or handin.number in self.accepted:
                        self._open(person, handin.lesson).history.append(handin)

    def _read_marks(self) -> None:
        cleared = {
            (person, decision.lesson): decision.number
            for decision in self.decisions
            if decision.action is Action.CLEAR_MARKS
            for person in self.people.named_by(decision)
        }
        for mark in self.record.all(Mark):
            handin = self.handins.get(self.people.corrected(mark.handin))
            if not (handin and handin.lesson):
                continue
            owners = self.people.owners[handin.number]
            for person in self.people.resolve(mark.member) if mark.member else owners:
                marks = self._open(person, handin.lesson).marks
                marks[mark.item, mark.exercise] = mark
                is_cleared = mark.exercise and mark.number < cleared.get((person, handin.lesson), 0)
                if mark.value is None or is_cleared:
                    del marks[mark.item, mark.exercise]

    def _settle(self, standing: Standing) -> None:
        counting, standing.passed_over = precedence.counting(standing.history, self.runs)
        wanted = standing.chosen and self.people.corrected(standing.chosen.target or 0)
        chosen = next((each for each in standing.history if each.number == wanted), None)
        standing.chosen = standing.chosen if chosen else None
        standing.handin = handin = chosen or counting
        if handin:
            standing.run = self.runs.get(handin.number)
            self._apply_marks(standing, handin)
            standing.days_late = self._days_late(standing, handin)
            most = sum(points_of(standing.lesson).values())
            self._total(standing, most * self.course.penalty(standing.days_late))
        if ruling := standing.ruling:
            scale = standing.out_of / ruling.out_of if ruling.out_of else 1
            standing.grade = None if ruling.grade is None else round(ruling.grade * scale, 2)
            standing.share = None if ruling.grade is None else ruling.grade / (ruling.out_of or 1)
            standing.penalty = 0

    def _apply_marks(self, standing: Standing, handin: HandIn) -> None:
        scores = (
            {each["id"]: each["score"] for each in standing.run.exercises} if standing.run else {}
        )
        for (item, exercise), mark in sorted(standing.marks.items(), reverse=True):
            if item == "score":
                scores[exercise] = mark.value
            elif item == "extra" and exercise in scores:
                scores[exercise] += mark.value
            elif item == "comment":
                standing.comments[exercise] = str(mark.value)
            marked = self.record.get(mark.handin)
            is_other = mark.for_an_earlier_file or getattr(marked, "sha256", "") != handin.sha256
            if exercise and is_other and standing.reviewed < max(mark.number, handin.number):
                standing.stale_marks.add(exercise)
        standing.scores = {
            name: scores[name] for name in points_of(standing.lesson) if name in scores
        }

    def _days_late(self, standing: Standing, handin: HandIn) -> int:
        lesson = standing.lesson
        due = self.course.terms(lesson).due or self._dues.get(lesson)
        if due and (extension := standing.marks.get(("extension", ""))):
            due += timedelta(seconds=float(extension.value or 0))
        typed = self._late_ids.get((standing.person, lesson), "")
        # Canvas's LATE on a stray notebook is about the other assignment.
        is_late = handin.sender.late and not handin.is_stray
        return self.course.days_late(_Arrival(typed, lesson, handin.handed_in, is_late), due)

    @staticmethod
    def _total(standing: Standing, penalty: float) -> None:
        """There is a grade only once every exercise has a score."""
        points = points_of(standing.lesson)
        if standing.scores.keys() == points.keys():
            total, scale = sum(standing.scores.values()), standing.out_of / sum(points.values())
            penalty = max(0, min(total, penalty))
            standing.grade = round((total - penalty) * scale, 2)
            standing.share = (total - penalty) / sum(points.values())
            standing.penalty = round(penalty * scale, 2)
