"""nbgrader's STUDENT/LESSON/FILE, under submitted/ or with the exchange's timestamps."""

from dataclasses import replace
from datetime import datetime

from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.dates import read_stamp
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName, Placed
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.grading.reading import Refused

DESCRIPTION = "nbgrader's submitted folder"


def recognise(folder: Folder, clues: Clues) -> dict[str, ParsedName]:
    students = [name for name in folder.entries if _homes(folder, name, clues)]
    # Anyone can put a timestamp.txt in their own folder. The exchange puts one in everyone's.
    if not clues.chosen and folder.root[-1:] != ("submitted",) and students:
        with_work = sum(any(s in clues.notebooks for s in fs) for fs in folder.entries.values())
        students = students if 2 * len(students) > with_work else []
    return {name: ParsedName(naming.plain_sender(naming.NBGRADER, name)) for name in students}


def _homes(folder: Folder, student: str, clues: Clues) -> list[Folder]:
    """The student's folder for each assignment."""
    is_submitted, homes = folder.root[-1:] == ("submitted",), []
    own = folder.inside(student)
    for name in own.entries if folder.root else ():
        home = own.inside(name)
        is_stamped = any(map(home.file, paths.EXCHANGE_FILES))
        if clues.chosen:
            is_home = is_stamped or any(home.file(each) in clues.notebooks for each in home.entries)
        else:
            is_home = is_stamped and bool(naming.lesson_named(name))
        if is_submitted and home.entries and not is_home:
            # An instructor may keep other downloads in a folder of this name.
            is_home = bool(is_stamped or naming.lesson_named(name)) or (
                any(map(home.file, home.entries)) and not clues.count_senders(own)
            )
        homes += [home] * is_home
    return homes


def submissions(folder: Folder, entries: dict[str, ParsedName], clues: Clues) -> list[Group]:
    groups: dict[str, Group] = {}
    for student, entry in entries.items():
        for home in _homes(folder, student, clues):
            texts, stamp, notes = _read_exchange_files(home)
            group = Group(DESCRIPTION, folder.root, lesson=naming.lesson_named(home.root[-1]))
            groups.setdefault(home.root[-1], group).files += [
                Placed(s, entry.sender, s.parts[len(home.root) :], stamp, "", notes, texts)
                for files in home.entries.values()
                for s in files
            ]
    return list(groups.values())


def _read_exchange_files(
    home: Folder,
) -> tuple[tuple[tuple[str, str], ...], Stamp | None, tuple[str, ...]]:
    """Only those that the exchange wrote: any that lie deeper are the student's own."""
    texts, unread = {}, (f"Its {paths.TIMESTAMP} cannot be read, so its time is not known.",)
    try:
        for name in paths.EXCHANGE_FILES:
            if source := home.file(name):
                texts[name] = source.read(200).decode("utf-8-sig")
    except (Refused, ValueError):
        return (), None, unread
    stamp = read_stamp(texts.get(paths.TIMESTAMP, ""))
    if stamp and not stamp.zone and not datetime.fromisoformat(stamp.clock).tzinfo:
        stamp = replace(stamp, clock=f"{stamp.clock}+00:00")  # nbgrader's own times are in UTC.
    return tuple(texts.items()), stamp, () if stamp or paths.TIMESTAMP not in texts else unread
