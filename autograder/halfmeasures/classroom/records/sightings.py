"""Enter rules, rosters and submissions in the record. What was seen before is not entered again."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.classroom import paths, place
from halfmeasures.classroom.course import Course, read_course
from halfmeasures.classroom.intake import naming, sources
from halfmeasures.classroom.intake.rosters import read_roster
from halfmeasures.classroom.records.entries import Download, Roster, Rules, Submission
from halfmeasures.classroom.records.record import Record
from halfmeasures.errors import HalfMeasuresError

if TYPE_CHECKING:
    from halfmeasures.classroom.intake.downloads import Found

Say = Callable[[str], None]


def enter_rules(record: Record, course: Course, say: Say) -> None:
    """The course file, if it has changed since it was last read."""
    read, in_force = record.all(Rules), record.in_force(Rules)
    holding = in_force[-1].course if in_force else Course()
    if not course.path:
        here = Path(place.COURSE_FILE)
        with suppress(HalfMeasuresError):
            if record.entries and here.exists() and read_course(here).rules != holding:
                say(
                    f"{record.out} keeps its own rules, since it was not graded beside this "
                    f"{here}, or has been renamed. To apply that file to it: --course {here}"
                )
    elif not read or read[-1].course != course.rules:
        is_edit = bool(record.all(Submission))
        entry = record.add(Rules(path=sources.printable(course.path.name), course=course.rules))
        if is_edit:
            say(f"{entry.path} has changed. To go back to the earlier rules: undo {entry.number}")
    elif holding != course.rules:
        undo = record.undone()[read[-1].number]
        say(f"The last edit of {course.path.name} was undone. To apply it: undo {undo.number}")


def enter_roster(record: Record, remembered: list[Path], given: Path | None, say: Say) -> None:
    """Each of these, if it has changed since it was read."""
    for path in {each.resolve(): each for each in filter(None, (*remembered, given))}.values():
        name = os.path.relpath(path.resolve(), record.out.resolve())
        earlier = [each for each in record.all(Roster) if each.path == name]
        if earlier and not path.exists():
            continue  # The record has it.
        try:
            students, in_force = read_roster(path), record.in_force(Roster)
        except HalfMeasuresError as error:
            if not earlier:
                raise
            say(f"{error} Until then, the roster stays as it was last read.")
            continue
        is_in_use = bool(in_force) and students == in_force[-1].students
        seen = [each for each in earlier[-1:] or record.all(Roster) if each.students == students]
        if not seen or (is_in_use and not earlier):
            _say_if_teams_changed(in_force, record.add(Roster(path=name, students=students)), say)
        elif path is given and not is_in_use:
            later = record.undone().get(seen[-1].number) or in_force[-1]
            say(f"{path} is an earlier roster, and is not used. To go back: undo {later.number}")


def _say_if_teams_changed(earlier: list[Roster], roster: Roster, say: Say) -> None:
    before = {row.id: row.group for row in earlier[-1].students if row.group} if earlier else {}
    if any(before.get(row.id, row.group) != row.group for row in roster.students):
        say(
            "The roster's teams have changed. Work that was already handed in keeps its team. "
            f"If the earlier teams were a mistake: undo {earlier[-1].number}"
        )


def enter_submissions(
    record: Record, found: Sequence["Found"], given: Sequence[str], teams: bool, corrects: bool
) -> list[Submission]:
    """The submission for each file, new or seen before.

    With `corrects`, the instructor has said whose the files are, or for which lesson. A file that
    was taken otherwise before is then put right.
    """
    undone = record.undone()
    exact = {_identity(each): each for each in record.all(Submission)}
    by_content: dict[Hashable, list[Submission]] = defaultdict(list)
    corrected = {each.corrects for each in record.all(Submission) if each.download not in undone}
    for each in record.all(Submission):
        if each.download not in undone and each.number not in corrected:
            by_content[each.sha256].append(each)
    download, submissions = None, {}
    for index, file in sorted(enumerate(found), key=lambda pair: pair[1].age):
        new = _as_submission(record, file, teams)
        same_file = [each for each in by_content[new.sha256] if _is_same_file(each, new)]
        seen = exact.get(_identity(new))
        if seen and seen.number in corrected and new.stamp and new.sender.attachment:
            seen = None  # Canvas has gone back to what it said at first.
        seen = seen or next((each for each in same_file if _stands(each, new, corrects)), None)
        if not seen:
            download = download or record.add(Download(paths=tuple(map(sources.printable, given))))
            wrong = next((each for each in same_file if _is_corrected_by(each, new)), None)
            new = replace(new, download=download.number, corrects=wrong.number if wrong else None)
            seen = exact[_identity(new)] = record.add(new)
            by_content[new.sha256] = [each for each in by_content[new.sha256] if each is not wrong]
        submissions[index] = seen
    return [submissions[index] for index in range(len(found))]


def _as_submission(record: Record, file: "Found", teams: bool) -> Submission:
    if file.sha256 and record.store(file.source.read()) != file.sha256:
        raise HalfMeasuresError(f"{file.source.path} changed while it was read. Try again.")
    earliest, latest = file.stamp.bounds(None) if file.stamp else (None, None)
    return Submission(
        download=0,
        path=file.source.path,
        location="/".join(file.source.parts),
        sha256=file.sha256,
        sender=file.sender,
        lesson=file.lesson,
        assignment=file.assignment,
        problem=file.problem,
        files={name: record.store(source.read()) for name, source in file.files.items()},
        handed_in=earliest.isoformat() if earliest and earliest == latest else None,
        is_unrelated=file.is_unrelated,
        stamp=file.stamp,
        late_by=file.late_by,
        exchange=file.exchange,
        for_team=teams and file.sender.is_from_lms,
        notes=tuple(file.notes),
    )


def _identity(submission: Submission) -> Hashable:
    sender = submission.sender
    name = sender.name if sender.kind == naming.MOODLE else None  # So that a new one is learnt.
    when = sender.attachment, sender.late, _time_as_given(submission), submission.late_by
    return submission.content, sender.label, name, when, submission.assignment, submission.for_team


def _time_as_given(submission: Submission) -> Hashable:
    stamp = submission.stamp and (submission.stamp.clock, submission.stamp.zone)
    return submission.exchange.get(paths.TIMESTAMP, "").strip() or stamp or submission.handed_in


def fingerprint(submission: Submission) -> str:
    """The same for one submission in any copy of the record, whatever its number there."""
    return hashlib.sha256(ascii(_identity(submission)).encode()).hexdigest()[:24]


def _is_same_file(earlier: Submission, new: Submission) -> bool:
    """The very file, met again. Another download has Canvas's attachment under another path."""
    if earlier.migrated:
        return earlier.path == new.path or _is_same_attachment(earlier, new)
    is_same_time = _time_as_given(earlier) in (None, _time_as_given(new))
    is_same_place = earlier.location == new.location and is_same_time
    return earlier.files == new.files and (is_same_place or _is_same_attachment(earlier, new))


def _is_same_attachment(one: Submission, other: Submission) -> bool:
    first, second = ((h.sender.lms_id, h.sender.attachment) for h in (one, other))
    is_as_late = one.sender.late == other.sender.late or bool(one.stamp or other.stamp)
    return one.sender.attachment > 0 and first == second and is_as_late


def _is_corrected_by(earlier: Submission, new: Submission) -> bool:
    """One file may be given to two students, or be a group's, and then neither loses it."""
    is_shared = earlier.sender.kind == naming.GIVEN or _is_teammates(earlier, new)
    return not is_shared or earlier.sender.label == new.sender.label


def _is_teammates(one: Submission, other: Submission) -> bool:
    """An LMS may list one file under each member of a group."""
    is_same_lms = one.sender.is_from_lms and one.sender.kind == other.sender.kind
    return is_same_lms and one.location == other.location and one.sender.label != other.sender.label


def _stands(earlier: Submission, new: Submission, corrects: bool) -> bool:
    """Whether a file is to stay as it was taken before, although it is now read otherwise."""
    if (not earlier.lesson and new.lesson) or _is_teammates(earlier, new):
        return False
    if _is_same_attachment(earlier, new) and earlier.assignment == new.assignment:
        if new.stamp:  # Canvas's API knows more than its zip.
            return False
        if earlier.stamp and earlier.for_team == new.for_team:
            return True
    if not earlier.migrated:
        return not corrects
    # The first release knew of no files beside a notebook, and took some plain names for Canvas's.
    is_read_alike = earlier.sender.lms_id == new.sender.lms_id and not new.files
    return is_read_alike and not new.for_team and new.sender.kind != naming.GIVEN
