"""Give each hand-in its student, keep two students apart, and pick the hand-in that counts."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.downloads import HandIn
from halfmeasures.classroom.intake.rosters import Roster
from halfmeasures.classroom.records.report import Result


def assign(handins: Sequence[HandIn], roster: Roster | None, earlier: Sequence[Result]) -> None:
    """Fill in each hand-in's student, name, keys and `superseded_by`."""
    _split_loose_copies(handins)
    for handin in handins:
        sender = handin.sender
        listed = roster.find(sender) if roster else None
        handin.student = listed.id if listed else sender.id
        handin.name = (listed.name if listed else "") or sender.name
        if roster:
            handin.keys = list(listed.ids) if listed else [sender.id]
            if not listed:
                # Canvas's hand-in gives a number as the id, and a name beside it.
                handin.keys += [sender.lms_id or ""] if sender.kind == naming.CANVAS else []
                handin.notes.append("No one student on the roster matches this hand-in.")
            elif sender.kind == naming.CANVAS or sender.id in listed.ids:
                # An id, unlike a name, proves that files from two places are one student's.
                handin.sender = replace(sender, origin=f"roster:{listed.id}")
    _keep_apart(handins, earlier)
    _supersede(handins, earlier)


def _split_loose_copies(handins: Sequence[HandIn]) -> None:
    """`lesson.ipynb` and `lesson (1).ipynb` loose in the given folder may be anyone's downloads."""
    loose: dict[tuple[str, str | None], list[HandIn]] = defaultdict(list)
    for handin in handins:
        sender, source = handin.sender, handin.source
        own_folder = sender.origin.count("/") > "/".join(source.parts[: source.given]).count("/")
        if sender.kind == naming.FOLDER and not own_folder:
            loose[sender.origin, handin.lesson].append(handin)
    for group in loose.values():
        for handin in group if len(group) > 1 else ():
            handin.sender = naming.by_file_name(handin.source)


def _keep_apart(handins: Sequence[HandIn], earlier: Sequence[Result]) -> None:
    """One id and one lesson, but two origins: nothing proves that they are one student."""
    claims: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for handin in handins:
        claims[handin.student.casefold(), handin.lesson].add(handin.sender.origin)
    # Moodle's names are not unique, so a namesake from an earlier download has a claim too.
    given = {}
    for result in (each for each in earlier if each.came_from == naming.MOODLE):
        origin = f"{naming.MOODLE}:{result.lms_id}"
        given[origin, result.lesson] = result.student
        rivals = claims[result.student.casefold(), result.lesson]
        if any(rival.startswith(f"{naming.MOODLE}:") for rival in rivals):
            rivals.add(origin)
    taken = {student for student, _ in claims}
    spelling = {each.student.casefold(): each.student for each in earlier}
    for handin in handins:
        wanted, owner = handin.student, (handin.sender.origin, handin.lesson)
        contested = len(claims[wanted.casefold(), handin.lesson]) > 1
        if contested and owner not in given:
            given[owner] = next(n for n in _longer_ids(handin) if n.casefold() not in taken)
            taken.add(given[owner].casefold())
        if owner in given and (contested or given[owner].startswith(f"{wanted}_")):
            handin.student = given[owner]
        if handin.student != wanted:
            handin.notes.append(
                f"Another hand-in is also named {wanted}, so this one is kept as {handin.student}."
            )
        # Some disks do not tell Ada from ada.
        handin.student = spelling.setdefault(handin.student.casefold(), handin.student)


def _longer_ids(handin: HandIn) -> Iterator[str]:
    sender, short = handin.sender, handin.student[:20]
    if sender.lms_id:
        yield naming.safe_id(f"{handin.student}_{sender.lms_id}")
    elif len(parts := sender.origin.split("/")) > 1:
        yield naming.safe_id(f"{naming.stem(parts[-2])}-{handin.student}")
    yield from (f"{short}-{number}" for number in itertools.count(2))


def _supersede(handins: Sequence[HandIn], earlier: Sequence[Result]) -> None:
    standing = {(each.student, each.lesson): each for each in earlier}
    groups: dict[tuple[str, str | None], list[HandIn]] = defaultdict(list)
    for handin in handins:
        if handin.lesson:
            groups[handin.student, handin.lesson].append(handin)
    for whose, group in groups.items():
        *older, newest = sorted(group, key=lambda handin: handin.age)
        winner, before = newest.source.path, standing.get(whose)
        if before and _is_newer(before, newest):
            older, winner = group, before.path
        elif before and before.path != winner and before.sha256 != newest.digest:
            newest.notes.append(f"It replaces {before.path}, from an earlier run.")
        for handin in older:
            handin.superseded_by = winner
            handin.notes.append(f"Superseded: the newer {winner} counts.")
        if len(group) > 1 and not newest.superseded_by:
            newest.notes.append(f"This is the newest of {len(group)} hand-ins, and it counts.")
    unreadable = {each.student: each for each in handins if not each.lesson}
    for handin in handins:
        if handin.lesson and (other := unreadable.get(handin.student)):
            handin.notes.append(f"This student also sent {other.source.path}, which was refused.")


def _is_newer(result: Result, handin: HandIn) -> bool:
    """Whether Canvas or nbgrader vouches that an earlier run saw a later hand-in."""
    if result.handed_in and handin.time:
        return datetime.fromisoformat(result.handed_in) > handin.time
    return result.attachment > handin.sender.attachment > 0
