"""Enter rosters and hand-ins in the record. What was seen before is not entered again."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from halfmeasures.classroom.intake import naming, sources
from halfmeasures.classroom.intake.rosters import read_roster
from halfmeasures.classroom.records.entries import Download, HandIn, Roster
from halfmeasures.classroom.records.record import Record
from halfmeasures.errors import HalfMeasuresError

if TYPE_CHECKING:
    from halfmeasures.classroom.intake.downloads import Found

Say = Callable[[str], None]


def enter_roster(record: Record, given: Path | None, say: Say) -> None:
    """The one given, and the one that is remembered, each if it has changed since it was read."""
    in_force = record.in_force(Roster)
    remembered = record.out / in_force[-1].path if in_force else None
    for path in filter(None, (remembered, given)):
        name = os.path.relpath(path.resolve(), record.out.resolve())
        earlier = [each for each in record.all(Roster) if each.path == name]
        if earlier and not path.exists():
            continue  # The record has it.
        students, in_force = read_roster(path), record.in_force(Roster)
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


def enter_handins(
    record: Record, found: Sequence["Found"], given: Sequence[Path], teams: bool, corrects: bool
) -> list[HandIn]:
    """The hand-in for each file, new or seen before.

    With `corrects`, the instructor has said whose the files are, or for which lesson. A file that
    was taken otherwise before is then put right.
    """
    undone = record.undone()
    exact = {_identity(each): each for each in record.all(HandIn)}
    by_content: dict[Hashable, list[HandIn]] = defaultdict(list)
    corrected = {each.corrects for each in record.all(HandIn) if each.download not in undone}
    for each in record.all(HandIn):
        if each.download not in undone and each.number not in corrected:
            by_content[each.sha256].append(each)
    download, handins = None, {}
    for index, file in sorted(enumerate(found), key=lambda pair: pair[1].age):
        new = _as_handin(record, file, teams)
        same_file = [each for each in by_content[new.sha256] if _is_same_file(each, new)]
        seen = exact.get(_identity(new))
        seen = seen or next((each for each in same_file if _stands(each, new, corrects)), None)
        if not seen:
            download = download or record.add(Download(paths=tuple(map(_shown, given))))
            wrong = next((each for each in same_file if _is_corrected_by(each, new)), None)
            new = replace(new, download=download.number, corrects=wrong.number if wrong else None)
            seen = exact[_identity(new)] = record.add(new)
            by_content[new.sha256] = [each for each in by_content[new.sha256] if each is not wrong]
        handins[index] = seen
    return [handins[index] for index in range(len(found))]


def _shown(path: Path) -> str:
    return sources.printable(str(path))


def _as_handin(record: Record, file: "Found", teams: bool) -> HandIn:
    if file.sha256 and record.store(file.source.read()) != file.sha256:
        raise HalfMeasuresError(f"{file.source.path} changed while it was read. Try again.")
    return HandIn(
        download=0,
        path=file.source.path,
        location="/".join(file.source.parts),
        sha256=file.sha256,
        sender=file.sender,
        lesson=file.lesson,
        assignment=file.assignment,
        problem=file.problem,
        files={name: record.store(source.read()) for name, source in file.files.items()},
        handed_in=file.stamp.bounds(None)[0].isoformat() if file.stamp else None,
        stamp=file.stamp,
        late_by=file.late_by,
        exchange=file.exchange,
        for_team=teams and file.sender.is_from_lms,
        notes=tuple(file.notes),
    )


def _identity(handin: HandIn) -> Hashable:
    sender = handin.sender
    name = sender.name if sender.kind == naming.MOODLE else None  # So that a new one is learnt.
    when = sender.attachment, sender.late, handin.handed_in
    return handin.content, sender.label, name, when, handin.assignment, handin.for_team


def _is_same_file(earlier: HandIn, new: HandIn) -> bool:
    """The very file, met again. Another download has Canvas's attachment under another path."""
    if earlier.migrated:
        return earlier.path == new.path or _is_same_attachment(earlier, new)
    is_same_place = earlier.location == new.location and earlier.handed_in == new.handed_in
    return earlier.files == new.files and (is_same_place or _is_same_attachment(earlier, new))


def _is_same_attachment(one: HandIn, other: HandIn) -> bool:
    first, second = ((h.sender.lms_id, h.sender.attachment, h.sender.late) for h in (one, other))
    return one.sender.attachment > 0 and first == second


def _is_corrected_by(earlier: HandIn, new: HandIn) -> bool:
    """One file may be given to two students, and then neither loses it."""
    return earlier.sender.kind != naming.GIVEN or earlier.sender.label == new.sender.label


def _stands(earlier: HandIn, new: HandIn, corrects: bool) -> bool:
    """Whether a file is to stay as it was taken before, although it is now read otherwise."""
    if not earlier.lesson and new.lesson:
        return False
    if not earlier.migrated:
        return not corrects
    # The first release knew of no files beside a notebook, and took some plain names for Canvas's.
    is_read_alike = earlier.sender.lms_id == new.sender.lms_id and not new.files
    return is_read_alike and not new.for_team and new.sender.kind != naming.GIVEN
