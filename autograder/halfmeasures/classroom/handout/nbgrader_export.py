"""`nbgrader export` in a results folder: its own columns, with the record's grades."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbgrader.plugins import ExportPlugin

from halfmeasures.classroom import paths, session
from halfmeasures.classroom.course import find_course
from halfmeasures.classroom.intake.tables import as_csv
from halfmeasures.classroom.records.standings import GradeStanding
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

_COLUMNS = (
    "assignment", "duedate", "timestamp", "student_id", "last_name", "first_name", "email",
    "raw_score", "late_submission_penalty", "score", "max_score",
)  # fmt: skip

Cells = tuple[str | float | None, ...]


class RecordExport(ExportPlugin):
    """An assignment that the record does not know gets the gradebook's scores, as usual."""

    def export(self, gradebook: Any) -> None:
        try:
            standings = self._standings(Path(self.parent.coursedir.root))
        except HalfMeasuresError as error:
            self.parent.fail("%s", error)
        students, assignments = set(map(str, self.student)), set(map(str, self.assignment))
        rows = [
            row
            for assignment in gradebook.assignments
            if assignment.name in assignments or not assignments
            for student, row in _rows(gradebook, assignment, standings)
            if student in students or not students
        ]
        self.log.info("Exporting grades to %s", path := Path(self.to or "grades.csv"))
        # Scripts read nbgrader's file as plain UTF-8, with no byte-order mark.
        write_atomically(path, as_csv([_COLUMNS, *rows]).decode("utf-8-sig"))

    def _standings(self, root: Path) -> list[GradeStanding]:
        if not paths.holds_a_term(root):
            return []
        with session.opened(root, find_course(None, root), self.log.info) as held:
            held.publish()
            return held.term.standings


def _rows(
    book: Any, assignment: Any, standings: list[GradeStanding]
) -> Iterator[tuple[str, Cells]]:
    ours = {each.person.id: each for each in standings if each.lesson == assignment.name}
    students = {each.id: each for each in book.students}
    submissions = {each.student_id: each for each in assignment.submissions}
    for id_ in ours or students:
        submission, student = submissions.get(id_), students.get(id_)
        times = assignment.duedate, submission.timestamp if submission else None
        if student:
            email = student.email or (ours[id_].person.email if ours else None)
            who = student.last_name, student.first_name, email
        else:
            who = ours[id_].person.name, None, ours[id_].person.email
        scores = _from_record(ours[id_]) if ours else _from_gradebook(assignment, submission)
        yield id_, (assignment.name, *(str(time or "") for time in times), id_, *who, *scores)


def _from_record(standing: GradeStanding) -> Cells:
    if standing.grade is None:
        return None, None, None, standing.out_of
    before_penalty = round(standing.grade + standing.penalty, 2)
    return before_penalty, standing.penalty, standing.grade, standing.out_of


def _from_gradebook(assignment: Any, submission: Any) -> Cells:
    raw, penalty = (submission.score, submission.late_submission_penalty) if submission else (0, 0)
    return raw, penalty, max(0, raw - penalty), assignment.max_score
