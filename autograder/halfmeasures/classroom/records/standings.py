"""Each student's standing in each lesson. It follows from the record alone."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from halfmeasures.classroom.course import Course
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.intake.worksheets import Participant
from halfmeasures.classroom.records import moodle_rows, precedence, waiting, words
from halfmeasures.classroom.records.entries import (
    Action,
    Decision,
    Due,
    GradingRun,
    Join,
    ManualMark,
    RecordEntry,
    Roster,
    Rules,
    Submission,
    Worksheet,
)
from halfmeasures.classroom.records.lateness import Lateness
from halfmeasures.classroom.records.people import People, Person
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.words import CHOSEN, FOR_DOWNLOAD, RULING, Subject, Word
from halfmeasures.lessons import find_lesson

GRADED, REFUSED, MISSING, EXCUSED, WAITING = "graded", "refused", "missing", "excused", "waiting"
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


@dataclass(eq=False)
class GradeStanding:
    """`grade` and `penalty` are on the course's scale, and `scores` in the lesson's own points.

    `history` is every submission for the lesson that is not dropped, `passed_over` says why some
    never counted, and `strays` were handed in for this lesson but are another. `marks` are by item
    and exercise. `reviewed` is the number of the instructor's latest `confirm` here.

    `words` are all the marks and decisions on each subject, and the last one holds. `said_at`
    has the entry that last said each: itself, or a `choose`. `rows` are
    those of Moodle's worksheets, by submission. `extension` is in seconds. `days_late` is the least
    that it can be, and `most_days_late` the most.
    """

    person: Person
    lesson: str
    out_of: float
    history: list[Submission] = field(default_factory=list)
    strays: list[Submission] = field(default_factory=list)
    passed_over: dict[int, str] = field(default_factory=dict)
    submission: Submission | None = None
    run: GradingRun | None = None
    chosen: Decision | None = None
    ruling: Decision | None = None  # A grade that was set, or excused.
    marks: dict[tuple[str, str], ManualMark] = field(default_factory=dict)
    stale_marks: set[str] = field(default_factory=set)
    reviewed: int = 0
    scores: dict[str, float] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    words: dict[Subject, list[Word]] = field(default_factory=dict)
    said_at: dict[int, int] = field(default_factory=dict)
    conflicts: list[tuple[Subject, Word, Word]] = field(default_factory=list)
    rows: Mapping[int, Participant] = field(default_factory=dict)
    extension: float = 0
    days_late: int = 0
    most_days_late: float = 0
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
        return EXCUSED if self.ruling else REFUSED if self.submission or self.strays else MISSING

    def latest(self, subject: Subject) -> Word | None:
        return self.words[subject][-1] if subject in self.words else None

    def stamp_of(self, submission: Submission) -> Stamp | None:
        row = self.rows.get(submission.number)
        stamp = submission.stamp or (row.stamp if row else None)
        return stamp or (Stamp(submission.handed_in) if submission.handed_in else None)

    @property
    def drafts(self) -> set[int]:
        return {number for number, row in self.rows.items() if row.is_draft}

    @property
    def exercises(self) -> list[dict[str, Any]]:
        return self.run.exercises if self.run else []

    @property
    def by_hand(self) -> set[str]:
        return {exercise for item, exercise in self.marks if item in ("score", "extra")}

    @property
    def is_unfinished(self) -> bool:
        return bool(self.submission and not self.submission.problem and not self.run)

    @property
    def refusal(self) -> str | None:
        """Why what was handed in has no automatic score."""
        if self.submission:
            return self.submission.problem or (self.run.refusal if self.run else UNFINISHED)
        return wrong_lesson(self.strays[-1]) if self.strays else None

    @property
    def summary(self) -> str:
        if self.grade is not None:
            return f"{self.grade:g}/{self.out_of:g}"
        return {REFUSED: "no score", MISSING: "nothing"}.get(self.status, self.status)


def wrong_lesson(submission: Submission) -> str:
    return f"The notebook is {submission.lesson}, and not {submission.assignment}."


class Term:
    """`submissions` are those that stand in the record: not undone, and not corrected since.

    `course` has the rules in force.
    """

    def __init__(self, record: Record) -> None:
        self.record, undone, self.decisions = record, record.undone(), record.in_force(Decision)
        self.course = next((each.course for each in reversed(record.in_force(Rules))), Course())
        self._dues = {each.lesson: each.due for each in record.in_force(Due)}
        submissions = [each for each in record.in_force(Submission) if each.download not in undone]
        rosters, worksheets = record.in_force(Roster), record.in_force(Worksheet)
        self.people = People(rosters, worksheets, submissions, self.decisions)
        self.submissions = {h.number: h for h in submissions if h.number in self.people.owners}
        self.by_download: dict[int, list[Submission]] = defaultdict(list)
        for each in submissions:  # One that was corrected since is still of its first download too.
            if now := self.submissions.get(self.people.corrected(each.number)):
                self.by_download[each.download].append(now)
        runs = defaultdict(list)
        for run in sorted(record.in_force(GradingRun), key=self._when):
            runs[run.submission].append(run)
        self.runs = {number: precedence.latest_run(each) for number, each in runs.items()}
        self.dropped: dict[int, Decision] = {}
        self.accepted: set[int] = set()
        self._standings: dict[tuple[Person, str], GradeStanding] = {}
        self._rows = moodle_rows.rows_by_submission(self)
        self.lateness = Lateness(self)
        words.read(self)
        self._sort_submissions()
        for standing in self._standings.values():
            self._settle(standing)

    def _when(self, entry: RecordEntry) -> tuple[str, int]:
        """Numbers give the order, until another record's entries are among them."""
        return entry.time if self.record.all(Join) else "", entry.number

    def _first_entry(self, submission: Submission) -> Submission:
        while submission.corrects and isinstance(
            earlier := self.record.get(submission.corrects), Submission
        ):
            submission = earlier
        return submission

    def first_seen(self, submission: Submission) -> datetime:
        return datetime.fromisoformat(self._first_entry(submission).time)

    def due(self, lesson: str) -> datetime | None:
        return self.course.terms(lesson).due or self._dues.get(lesson)

    def standing(self, person: Person, lesson: str) -> GradeStanding:
        return self._standings.get((person, lesson)) or self._blank(person, lesson)

    def _blank(self, person: Person, lesson: str) -> GradeStanding:
        return GradeStanding(person, lesson, self.course.points(lesson))

    def kept_standing(self, person: Person, lesson: str) -> GradeStanding:
        """One that is kept from now on, to be filled in while the term is worked out."""
        return self._standings.setdefault((person, lesson), self.standing(person, lesson))

    @functools.cached_property
    def lessons(self) -> list[str]:
        return sorted({each.lesson for each in self._standings.values() if each.status != MISSING})

    @functools.cached_property
    def students(self) -> list[Person]:
        """Those on the roster or a worksheet, and anyone else with a submission or a grade."""
        active = {each.person for each in self._standings.values() if each.status != MISSING}
        active |= {person for h in self.unplaced for person in self.people.owners[h.number]}
        listed = (p for p in self.people.everyone if p.is_expected and (p.listed or not p.senders))
        return sorted(active.union(listed), key=lambda person: person.id.casefold())

    @functools.cached_property
    def standings(self) -> list[GradeStanding]:
        """By student and lesson. Only someone who is expected can be missing."""
        every = (
            self.standing(person, lesson) for person in self.students for lesson in self.lessons
        )
        return [each for each in every if each.status != MISSING or each.person.is_expected]

    @property
    def with_words(self) -> list[GradeStanding]:
        """Those with a mark or a decision, even if nothing was handed in."""
        return [each for each in self._standings.values() if each.words]

    @functools.cached_property
    def unplaced(self) -> list[Submission]:
        """Damaged files of no known lesson."""
        return [
            h for h in self.submissions.values() if not h.lesson and h.number not in self.dropped
        ]

    def notebook_of(self, standing: GradeStanding) -> str | None:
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
            or not self.standing(found[0], lesson).submission
        ]

    def add_other_grade(self, other: OtherGrade) -> None:
        """Call before the standings are first listed."""
        found = self.people.find(other.student)
        person = found[0] if len(found) == 1 else self.people.stranger(other.student)
        standing = self.kept_standing(person, other.lesson)
        if standing.status == MISSING:
            standing.scores, standing.comments = other.scores, other.comments
            self._total(standing, other.penalty)

    def _sort_submissions(self) -> None:
        for submission in sorted(
            self.submissions.values(), key=lambda h: self._when(self._first_entry(h))
        ):
            if submission.lesson and submission.number not in self.dropped:
                for person in self.people.owners[submission.number]:
                    if submission.is_stray and submission.assignment:
                        self.kept_standing(person, submission.assignment).strays.append(submission)
                    if not submission.is_stray or submission.number in self.accepted:
                        self.kept_standing(person, submission.lesson).history.append(submission)

    def _settle(self, standing: GradeStanding) -> None:
        for subject, (*_, word) in standing.words.items():
            if isinstance(word, ManualMark):
                standing.marks |= {subject: word} if word.value is not None else {}
            elif subject == RULING:
                standing.ruling = word
            elif subject == CHOSEN:
                standing.chosen = word
        standing.rows = self._rows.get(standing.person, standing.rows)
        standing.extension = self.lateness.extension(standing)
        if submission := self._pick(standing):
            standing.run = self.runs.get(submission.number)
            self._apply_marks(standing, submission)
            least, standing.most_days_late = self.lateness.days(standing, submission)
            standing.days_late = int(least)
            self._total(
                standing, sum(points_of(standing.lesson).values()) * self.course.penalty(least)
            )
        if ruling := standing.ruling:
            scale = standing.out_of / ruling.out_of if ruling.out_of else 1
            standing.grade = None if ruling.grade is None else round(ruling.grade * scale, 2)
            standing.share = None if ruling.grade is None else ruling.grade / (ruling.out_of or 1)
            standing.penalty = 0
        if standing.conflicts:
            standing.conflicts = [c for c in standing.conflicts if self._matters(standing, c[0])]
        if reason := waiting.reason(self, standing):
            standing.waits_for, standing.grade, standing.share = reason, None, None
            standing.penalty = 0

    def _matters(self, standing: GradeStanding, subject: Subject) -> bool:
        """Days for a whole download touch only a file whose own time is in doubt."""
        if subject[0] != FOR_DOWNLOAD:
            return True
        submission = self.submissions[int(subject[1])]
        return submission is standing.submission and self.lateness.needs_a_word(
            standing, submission
        )

    def _pick(self, standing: GradeStanding) -> Submission | None:
        """A draft is picked only where there is nothing else, and its grade then waits."""
        drafts = standing.drafts
        submitted = [each for each in standing.history if each.number not in drafts]
        dated = [self._dated(standing, each) for each in submitted or standing.history]
        counting, standing.passed_over = precedence.counting(dated, self.runs, self.course.timezone)
        standing.passed_over |= dict.fromkeys(drafts, precedence.DRAFT)
        wanted = standing.chosen and self.people.corrected(standing.chosen.target or 0)
        chosen = next((each for each in standing.history if each.number == wanted), None)
        standing.chosen = standing.chosen if chosen else None
        standing.submission = chosen or (counting and self.submissions[counting.number])
        return standing.submission

    @staticmethod
    def _dated(standing: GradeStanding, submission: Submission) -> Submission:
        """With the time that the instructor or a worksheet has given it."""
        said = standing.latest((Action.LATE, str(submission.number)))
        row = standing.rows.get(submission.number)
        stamp = said.stamp if isinstance(said, Decision) and said.stamp else row and row.stamp
        return replace(submission, stamp=stamp) if stamp else submission

    def _apply_marks(self, standing: GradeStanding, submission: Submission) -> None:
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
            marked = self.record.get(mark.submission)
            is_other = (
                mark.for_an_earlier_file or getattr(marked, "sha256", "") != submission.sha256
            )
            if exercise and is_other and standing.reviewed < max(mark.number, submission.number):
                standing.stale_marks.add(exercise)
        standing.scores = {
            name: scores[name] for name in points_of(standing.lesson) if name in scores
        }

    @staticmethod
    def _total(standing: GradeStanding, penalty: float) -> None:
        """There is a grade only once every exercise has a score."""
        points = points_of(standing.lesson)
        if standing.scores.keys() == points.keys():
            total, scale = sum(standing.scores.values()), standing.out_of / sum(points.values())
            penalty = max(0, min(total, penalty))
            standing.grade = round((total - penalty) * scale, 2)
            standing.share = (total - penalty) / sum(points.values())
            standing.penalty = round(penalty * scale, 2)
