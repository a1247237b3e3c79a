"""Make formgrader list the record's submissions.

It counts the folders in submitted/, which only nbgrader's exchange fills. It has no setting for
that, so two of its methods are wrapped. They change nothing outside a results folder.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

from nbgrader.api import SubmittedAssignment
from nbgrader.apps.api import NbGraderAPI

from halfmeasures.classroom import paths, session
from halfmeasures.classroom.course import find_course

_stock_submitted = NbGraderAPI.get_submitted_students
_stock_autograded = NbGraderAPI.get_autograded_students


class _Recorded(NamedTuple):
    """`students` are (student, lesson), and `collected` (sender, lesson, the exchange's time)."""

    students: set[tuple[str, str]]
    collected: set[tuple[str, str | None, str]]


def install() -> None:
    NbGraderAPI.get_submitted_students = _submitted
    NbGraderAPI.get_autograded_students = _autograded


def _submitted(api: Any, assignment_id: str) -> set[str]:
    return _with_a_submission(api, assignment_id) | _not_in_the_record(api, assignment_id)


def _autograded(api: Any, assignment_id: str) -> set[str]:
    ours = _with_a_submission(api, assignment_id) - _not_in_the_record(api, assignment_id)
    with api.gradebook as book:
        rows = book.db.query(SubmittedAssignment.student_id).filter_by(name=assignment_id)
        ours &= {student for (student,) in rows}
    return ours.union(_stock_autograded(api, assignment_id))


def _with_a_submission(api: Any, assignment_id: str) -> set[str]:
    students = _recorded(api).students
    return {student for student, lesson in students if assignment_id in (lesson, "*")}


def _not_in_the_record(api: Any, assignment_id: str) -> set[str]:
    """Those whose folder in submitted/ has not been given to `grade` yet."""
    collected, course = _recorded(api).collected, api.coursedir

    def is_new(student: str) -> bool:
        folder = course.format_path(course.submitted_directory, student, assignment_id)
        stamp = Path(folder, paths.TIMESTAMP)
        time = stamp.read_text(errors="replace").strip() if stamp.exists() else ""
        return (student, assignment_id, time) not in collected

    found = set(_stock_submitted(api, assignment_id))
    if assignment_id == "*":
        return found - {sender for sender, _, _ in collected}
    return set(filter(is_new, found))


def _recorded(api: Any) -> _Recorded:
    root = Path(api.coursedir.root)
    if not (paths.holds_a_term(root) and (root / paths.CLASS_PAGE).exists()):
        return _Recorded(set(), set())
    return _read(root, (root / paths.CLASS_PAGE).stat().st_mtime_ns)


@functools.lru_cache(maxsize=1)
def _read(root: Path, published_at: int) -> _Recorded:
    """formgrader asks several times a page, so the answer is kept until a command publishes."""
    with session.opened(root, find_course(None, root), lambda _: None, dry_run=True) as held:
        return _Recorded(
            {(each.person.id, each.lesson) for each in held.term.standings if each.submission},
            {
                (each.sender.id, each.assignment, each.exchange.get(paths.TIMESTAMP, "").strip())
                for each in held.term.submissions.values()
            },
        )
