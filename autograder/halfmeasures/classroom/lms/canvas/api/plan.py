"""What has to change in Canvas for it to agree with the record. Nothing here sends anything."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.lms.canvas.api import ledger
from halfmeasures.classroom.lms.canvas.api.replies import CanvasSubmission
from halfmeasures.classroom.lms.canvas.api.snapshot import CanvasSnapshot
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.standings import EXCUSED, GRADED, MISSING, GradeStanding, Term
from halfmeasures.errors import HalfMeasuresError

NO_GRADE = ""  # A grade is this, EXCUSED, or a number of points as `_points` writes it.
_NUMERIC = ("points", "percent", "letter_grade", "gpa_scale")
_PAGE_MARK = re.compile(r"\(Half Measures ([0-9a-f]{10})\)")


@dataclass
class GradeChange:
    """`grade` is what Canvas should hold, and `page` the mark of the page that it should have.

    Each is None where Canvas is to be left alone. `seen` is the submission as it was fetched.
    """

    standing: GradeStanding
    seen: CanvasSubmission
    grade: str | None
    page: str | None
    replaces_anothers: bool

    def needs_grade(self, now: CanvasSubmission) -> bool:
        # Canvas lists a new attempt as ungraded until it is given a grade, even the same one.
        is_for_older = now.grade_matches_current_submission is False
        is_due_again = is_for_older and self.grade not in (NO_GRADE, EXCUSED)
        return self.grade is not None and (self.grade != grade_in(now) or is_due_again)

    def needs_page(self, now: CanvasSubmission) -> bool:
        return self.page is not None and self.page != _page_in(now)

    def __str__(self) -> str:
        before, parts = grade_in(self.seen), []
        if self.needs_grade(self.seen):
            parts.append(f"{before or 'no grade'} -> {self.grade or 'no grade'}")
            parts += ["replacing a grade that was not posted from here"] * self.replaces_anothers
        parts += ["feedback page"] * self.needs_page(self.seen)
        return f"{self.standing.person.label}: {', '.join(parts)}"


@dataclass
class PostPlan:
    """`left_out` needs the instructor, and `notes` do not.

    `agreed` are grades that Canvas holds already, and that the record does not list as posted.
    """

    lesson: str
    changes: list[GradeChange] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    agreed: dict[int, str] = field(default_factory=dict)


def grade_in(submission: CanvasSubmission) -> str:
    if submission.excused:
        return EXCUSED
    return NO_GRADE if submission.entered_score is None else _points(submission.entered_score)


def _points(score: float) -> str:
    return f"{score:.2f}".rstrip("0").rstrip(".")


def comment_for(lesson: str, page: str) -> str:
    return (
        f"Your feedback on {lesson} is attached. Download it, and open it in a browser. "
        f"(Half Measures {page})"
    )


def _page_in(submission: CanvasSubmission) -> str | None:
    """The mark of the latest page. Anyone's counts but the student's own."""
    comments = sorted(submission.submission_comments, key=lambda each: each.id)
    texts = (each.comment or "" for each in comments if each.author_id != submission.user_id)
    marks: list[str] = _PAGE_MARK.findall(" ".join(texts))
    return marks[-1] if marks else None


def _page_of(standing: GradeStanding, submission: CanvasSubmission) -> str:
    """The same in every marker's folder, so it leaves out what differs from one run to the next."""
    numbers = standing.scores | {"=": standing.grade, "/": standing.out_of, "-": standing.penalty}
    said = [
        standing.lesson,
        submission.attempt,
        standing.submission and standing.submission.sha256,
        {name: _points(number or 0) for name, number in numbers.items()},
        standing.comments,
    ]
    return hashlib.sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()[:10]


def make_plan(
    term: Term, lesson: str, snapshot: CanvasSnapshot, failures: Mapping[int, str]
) -> PostPlan:
    """`failures` says, by Canvas's number for a student, why their attempt was not fetched."""
    if snapshot.deducts_for_lateness and term.course.late.percent_per_day:
        raise HalfMeasuresError(
            "Canvas has a late policy and so has the course file, so late work would lose points "
            "twice. Nothing was posted. Turn off one: Late Policies in the settings of Canvas's "
            "gradebook, or [late] in the course file."
        )
    return _Planner(term, lesson, snapshot, failures).plan()


class _Planner:
    def __init__(
        self, term: Term, lesson: str, snapshot: CanvasSnapshot, failures: Mapping[int, str]
    ) -> None:
        self.term, self.lesson, self.snapshot, self.failures = term, lesson, snapshot, failures
        self.made, self.posted = (
            PostPlan(lesson),
            ledger.posted_before(term.record, snapshot.address),
        )
        is_numeric = snapshot.assignment.grading_type in _NUMERIC
        self.points = (snapshot.assignment.points_possible or 0) if is_numeric else 0

    def plan(self) -> PostPlan:
        made, people, wanted = self.made, self._people(), {}
        if not self.points:
            made.left_out.append(
                f"Every score, since {self.snapshot.assignment.name} takes no points in Canvas. "
                "Give it points, and display its grade as points, a percentage or a letter."
            )
        if others := self.snapshot.others:
            made.notes.append(f"Not a current student, so not graded: {', '.join(others)}.")
        accounts = Counter(people.values())
        for number, submission in self.snapshot.submissions.items():
            # Someone whom the record does not know has no grade in it.
            person = people.get(number) or Person("", self.snapshot.students[number].name)
            if accounts[person] > 1:
                self._leave_out(person, f"They have more than one account, and {number} is one.")
            elif change := self._change(self.term.standing(person, self.lesson), submission):
                wanted[number] = change
        self._keep_groups_whole(wanted)
        for change in wanted.values():
            self._add(change)
        return made

    def _people(self) -> dict[int, Person]:
        """By Canvas's number. One who never handed in through Canvas is found by a whole id."""
        people, senders = self.term.people, defaultdict(set)
        for person in people.everyone:
            numbers = {each.lms_id for each in person.senders if each.kind == naming.CANVAS}
            for written in filter(None, {*numbers, person.canvas_id}):
                senders[written].add(person)
        found = {}
        for number in self.snapshot.submissions:
            named = map(people.with_id, self.snapshot.students[number].ids)
            fits = senders[str(number)] or {each for each in named if each and not each.canvas_id}
            if len(fits) == 1:
                [found[number]] = fits
        return found

    def _leave_out(self, person: Person, why: str) -> None:
        self.made.left_out.append(f"{person.label}: {why}")

    def _change(self, standing: GradeStanding, seen: CanvasSubmission) -> GradeChange | None:
        person, there = standing.person, grade_in(seen)
        is_ours = there in self.posted[seen.user_id]
        if there == EXCUSED and not is_ours:
            if standing.status not in (EXCUSED, MISSING):
                self.made.notes.append(f"{person.label} is excused in Canvas, and stays so.")
            return None
        if why := self._reason_to_wait(standing, seen):
            self._leave_out(person, why)
            return None
        grade = page = None
        if standing.status == GRADED:
            grade = _points((standing.share or 0) * self.points) if self.points else None
            page = _page_of(standing, seen)
        elif standing.status == EXCUSED:
            grade = EXCUSED
        else:
            grade = NO_GRADE if is_ours or there == NO_GRADE else None
            stays = f" Canvas's {there} was not posted from here, and stays." * (grade is None)
            if standing.status != MISSING or seen.submitted_at:
                why = standing.waits_for or standing.refusal or "No submission counts as theirs."
                self._leave_out(person, why + stays)
        return GradeChange(
            standing, seen, grade, page, not is_ours and there not in (NO_GRADE, grade)
        )

    def _reason_to_wait(self, standing: GradeStanding, seen: CanvasSubmission) -> str | None:
        """The instructor's own ruling holds whichever file there is."""
        if standing.ruling:
            return None
        if failure := self.failures.get(seen.user_id):
            return f"Their attempt could not be fetched. {failure} Run the command again."
        submission = standing.submission
        is_from_canvas = (
            submission and submission.sender.kind == naming.CANVAS and not submission.is_stray
        )
        if is_from_canvas and not seen.submitted_at and not standing.chosen:
            return f"Their {self.lesson} was not handed in to this assignment."
        return None

    def _keep_groups_whole(self, wanted: dict[int, GradeChange]) -> None:
        """Canvas gives one member's grade to all who are not excused, so they have to agree."""
        submissions = self.snapshot.submissions
        for group in self.snapshot.groups:
            grades = {}
            for number in group & submissions.keys():
                grade = wanted[number].grade if number in wanted else None
                if (grade_in(submissions[number]) if grade is None else grade) != EXCUSED:
                    grades[number] = grade
            if len(set(grades.values())) > 1:
                for number in sorted(grades.keys() & wanted.keys()):
                    self._leave_out(
                        wanted.pop(number).standing.person,
                        "Their group's grades differ, and Canvas would give one to all. "
                        'Tick "Assign grades to each student individually" in the assignment.',
                    )

    def _add(self, change: GradeChange) -> None:
        made, number, grade = self.made, change.seen.user_id, change.grade
        if change.needs_grade(change.seen) or change.needs_page(change.seen):
            made.changes.append(change)
            made.notes += self._notes_on(change)
        is_unrecorded = {grade} != (self.posted[number] or {NO_GRADE})
        if grade is not None and is_unrecorded and not change.needs_grade(change.seen):
            made.agreed[number] = grade

    def _notes_on(self, change: GradeChange) -> list[str]:
        standing, notes = change.standing, []
        if change.grade and (standing.share or 0) > 1:
            notes.append(f"gets {change.grade}, above the maximum of {self.points:g}")
        if change.page and not standing.ruling and not _is_latest(standing.submission, change.seen):
            notes.append("is graded on a file that is not their latest in Canvas")
        if change.page and change.seen.late and self.snapshot.deducts_for_lateness:
            notes.append("was late, and Canvas will apply its own late policy")
        return [f"{standing.person.label} {note}." for note in notes]


def _is_latest(submission: Submission | None, seen: CanvasSubmission) -> bool:
    return bool(
        submission and submission.sender.attachment in {each.id for each in seen.attachments}
    )
