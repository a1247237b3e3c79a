"""Open a results folder that an earlier release made, with every grade as it stood.

Release dc9a8bd kept, for each student and lesson, only the outcome of the submission that counted.
Its manual marks are in the gradebook, from which they reach the record as any others do. Release
b667722 kept a record in format 1: hidden, and without the course's rules.
"""

import json
import math
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from halfmeasures import resources
from halfmeasures.classroom import paths, place
from halfmeasures.classroom.course import Course, read_course
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.records.entries import (
    Action,
    Decision,
    Download,
    GradingRun,
    Rules,
    Submission,
    Upgrade,
)
from halfmeasures.classroom.records.lateness import DAY
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import GRADED, GradeStanding, Term
from halfmeasures.errors import HalfMeasuresError

_GRADE_CELL = re.compile(
    r'<td data-n="([0-9.]+)">.{0,40}<a class="page" href="feedback/(.*?)/(.*?)/'
)


def move_into_view(out: Path) -> None:
    """The database goes last, so that the next command finishes a move that was cut short."""
    earlier = out / paths.EARLIER_RECORD
    if not earlier.exists() or (out / paths.RECORD).exists():
        return
    with suppress(sqlite3.Error), closing(sqlite3.connect(earlier)) as database:
        database.execute("PRAGMA user_version")  # Rolls back what a killed command left.
    (out / paths.KEPT).mkdir(exist_ok=True)
    for new in (out / name for name in (paths.FILES, paths.PUBLISHED, paths.RECORD)):
        if (old := earlier.with_name(new.name)).exists():
            old.rename(new)


def begin(record: Record, given: Course) -> bool:
    """Whether the folder is an earlier release's. If so, enter the rules that it was graded by."""
    files = sorted((record.out / paths.FIRST_RELEASE).glob("*/*.json")) * (not record.entries)
    if not files and record.format > 1:
        return False
    if noted := place.noted_by_a_release(record.out):
        if not (noted.exists() or given.path):
            raise HalfMeasuresError(
                f"{record.out} was graded with {noted}, which is gone. Give --course."
            )
        is_replaced = given.is_given and given.path and _may_be_renamed(record)
        course = read_course(noted) if noted.exists() and not is_replaced else given
        record.add(Rules(path=noted.name, course=course.rules))
    if files:
        _enter_first_release(record, files)
    return True


def _may_be_renamed(record: Record) -> bool:
    return record.out.resolve().name != paths.GRADES


def compare_with_its_pages(term: Term, given: Course, say: Callable[[str], None]) -> None:
    """The class page shows the grades as they last stood, and so whether the rules are its own."""
    page = term.record.out / paths.CLASS_PAGE
    cells = _GRADE_CELL.findall(page.read_text("utf-8")) if page.exists() else []
    shown = {(unquote(student), lesson): float(grade) for grade, student, lesson in cells}
    changed = [
        f"{each.person.id} in {each.lesson}, {was:g} -> {each.summary}"
        for each in term.standings
        if (was := shown.get((each.person.id, each.lesson), each.grade)) not in (each.grade, None)
        if all(mark.is_from_format_1 for mark in each.marks.values())
    ]
    if not changed:
        return
    what = f"The course file changes {len(changed)} of its grades, such as {changed[0]}."
    if _may_be_renamed(term.record) and not given.is_given:
        raise HalfMeasuresError(
            f"{term.record.out} was made by an earlier release, which kept no copy of its rules. "
            f"{what} Give --course with the file that this term was graded by."
        )
    say(f"{term.record.out} was last published under other rules. {what}")


def keep_penalties(term: Term) -> None:
    """Where a grade rests on days late that were assumed, enter those days as a decision."""
    upgrade = None
    for standing in term.standings:
        submission, is_scored = (
            standing.submission,
            standing.grade is not None or standing.waits_for,
        )
        if not (submission and is_scored):
            continue
        days = _days_as_released(term, standing, submission)
        if days != standing.days_late or standing.waits_for:
            upgrade = upgrade or term.record.add(Upgrade())
            kept = Decision(
                via=upgrade.number,
                action=Action.LATE,
                target=submission.number,
                students=(standing.person.reference,),
                days=days,
                even_if_on_time=True,
                note="as it stood before the upgrade",
            )
            term.record.add(kept)


def _days_as_released(term: Term, standing: GradeStanding, submission: Submission) -> int:
    typed, _ = term.lateness.typed.get((standing.person, standing.lesson), (None, 0))
    if typed is not None:
        return typed
    if not (submission.handed_in and (due := term.due(standing.lesson))):
        return int(submission.sender.late and not submission.is_stray)
    past = (datetime.fromisoformat(submission.handed_in) - due).total_seconds() - standing.extension
    return 0 if past <= 60 * term.course.late.grace_minutes else math.ceil(past / DAY)


def _enter_first_release(record: Record, files: list[Path]) -> None:
    """The old files are left as they are."""
    download = record.add(Download(paths=("the results of the first release",)))
    for path in files:
        try:
            _enter(record, download, json.loads(path.read_bytes()), path)
        except (ValueError, TypeError, KeyError):
            raise HalfMeasuresError(
                f"{path} is damaged. Delete it, and grade that student again."
            ) from None


def _enter(record: Record, download: Download, old: dict[str, Any], path: Path) -> None:
    student, lesson = old["student"], old["lesson"]
    sender = Sender(
        kind=old["came_from"] or naming.FILE,
        id=student,
        name=old["name"],
        lms_id=old["lms_id"],
        late=old["marked_late"],
        attachment=old["attachment"],
        former_id=student,
    )
    notebook = record.out / paths.autograded(student, lesson or "")
    beside = (notebook.with_name(name) for name in paths.EXCHANGE_FILES)
    time = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds")
    submission = record.add(
        Submission(
            time=time,
            download=download.number,
            path=old["path"],
            location="",
            sha256=old["sha256"],
            sender=sender,
            lesson=lesson,
            assignment=lesson,
            handed_in=old["handed_in"],
            exchange={each.name: each.read_text("utf-8-sig") for each in beside if each.exists()},
            notes=tuple(old["notes"]),
            problem=None if lesson else old["message"],
            migrated=True,
        )
    )
    if not lesson:
        return
    content = notebook.read_bytes() if notebook.exists() else None
    untouched = _untouched(content, lesson)
    is_graded = old["status"] == GRADED
    record.add(
        GradingRun(
            time=time,
            submission=submission.number,
            key="",
            refusal=None if is_graded else old["message"],
            device=old["device"],
            exercises=[e | {"untouched": e["id"] in untouched} for e in old["exercises"]],
            notes=old["repairs"],
            notebook=record.store(content) if content else None,
        )
    )


def _untouched(executed: bytes | None, lesson: str) -> set[str]:
    """The exercises that hold the starter, in a notebook with no cells of the student's own."""

    def answers(content: bytes) -> dict[str, str]:
        cells = json.loads(content)["cells"]
        code = {
            each["id"]: "".join(each["source"]) for each in cells if each["cell_type"] == "code"
        }
        return {name: text for name, text in code.items() if name.startswith(("answer-", "added-"))}

    with suppress(ValueError, KeyError):
        own, starter = (
            answers(executed or b""),
            answers(resources.starter_notebook(lesson).read_bytes()),
        )
        added = "\n".join(text for name, text in own.items() if name.startswith("added-"))
        if "def " not in added and "class " not in added:
            same = {
                name.removeprefix("answer-") for name in starter if own.get(name) == starter[name]
            }
            return same | {"converges"} if len(same) == len(starter) else same
    return set()
