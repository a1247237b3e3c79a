"""Canvas's "Download Submissions". A name says whether its file was late, but not when it came."""

import re

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName, Placed
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.errors import HalfMeasuresError

DESCRIPTION = "a Canvas download"
_NAME = re.compile(
    r"(?P<early>LATE_)?(?P<name>.*?)(?P<late>_(?:LATE|late))?_(?P<id>[1-9][0-9]{0,17})"
    r"_(?:(?P<attachment>[1-9][0-9]{0,17})_(?P<file>.+)|(?:text|link)\.html)",
    re.S,
)
_ANONYMOUS = re.compile(
    r"(?P<early>LATE_)?(?P<name>anon)(?P<late>)_(?P<id>[A-Za-z0-9]+)"
    r"_(?P<attachment>[0-9]{1,18})_(?P<file>.+)",
    re.S,
)
_YEARS = range(2020, 2050)


def recognise(folder: Folder, clues: Clues) -> dict[str, ParsedName]:
    entries = {name: entry for name in folder.given() if (entry := _entry(name, clues))}
    is_sure = any(each.is_sure for each in entries.values())
    return {} if not is_sure and _hold_downloads(folder, entries, clues, 1) else entries


def _hold_downloads(
    folder: Folder, entries: dict[str, ParsedName], clues: Clues, senders: int
) -> bool:
    """Whether these are all downloads that the instructor has named, as cs_101_4711_week1.zip."""
    if any(part.lower().endswith(".zip") for part in folder.root):
        return False
    if clues.chosen and any(folder.entries[name][0].given <= len(folder.root) for name in entries):
        return False
    return all(clues.count_senders(folder.inside(name)) >= senders for name in entries)


def _entry(part: str, clues: Clues) -> ParsedName | None:
    found = _ANONYMOUS.fullmatch(part) or _NAME.fullmatch(part)
    # Canvas keeps numbers out of the student's name, since it finds the ids by them.
    if not found or "." not in part or any(map(str.isdigit, found["name"].split("_")[1:])):
        return None
    name, number = found["name"], found["id"]
    student = naming.safe_id(f"{name[:20] if len(name.encode()) > 80 else name}_{number}")
    late, attachment = bool(found["early"] or found["late"]), int(found["attachment"] or 0)
    sender = Sender(naming.CANVAS, student, name, number, late, attachment)
    return ParsedName(sender, found["file"] or part, is_sure=clues.is_known(sender))


def submissions(folder: Folder, entries: dict[str, ParsedName], clues: Clues) -> list[Group]:
    files = [each for name, entry in entries.items() for each in folder.place(name, entry)]
    if not clues.chosen and not (_could_be(entries, files) and _is(folder, entries, files, clues)):
        return []
    if _hold_downloads(folder, entries, clues, 2):
        raise HalfMeasuresError(
            f"{min(entries)} is named as one student's file from Canvas, but holds several "
            "students' files. Rename it if it is a whole download, or else give --student."
        )
    return [Group(DESCRIPTION, folder.root, files, is_one_assignment=True, renames_copies=True)]


def _could_be(entries: dict[str, ParsedName], files: list[Placed]) -> bool:
    """Any name with two numbers in it looks like Canvas's, so the whole download has to agree."""
    senders = [each.sender for each in entries.values() if each.sender.attachment]
    return not (
        len({each.attachment for each in senders}) < len(senders)
        or len({(each.lms_id, each.name) for each in senders}) > len({s.lms_id for s in senders})
        # More likely a date or a version, as in ada_2027_11_final.ipynb.
        or any(0 < each.sender.attachment < 100 and not each.source.zips for each in files)
        or all(each.attachment in _YEARS for each in senders)
    )


def _is(folder: Folder, entries: dict[str, ParsedName], files: list[Placed], clues: Clues) -> bool:
    """Whether the notebooks beside these, and their own names, leave no doubt. Raises in doubt."""
    notebooks = [each for each in files if each.source in clues.notebooks]
    beside = (folder.file(name) for name in folder.entries if name not in entries)
    others = sum(source in clues.notebooks for source in beside)
    if others > 3 * len(notebooks):
        return False
    senders = [each.sender for each in entries.values() if each.sender.attachment]
    ids, names = {each.lms_id for each in senders}, {each.name for each in senders}
    works = {
        naming.without_copy_marks(naming.stem(each.name[0]))
        for each in notebooks
        if not clues.notebooks[each.source].is_starter
        and not clues.notebooks[each.source].is_unrelated
        and not naming.lesson_named(each.name[0])
    }
    one_name = len(names) == 1 and names != {naming.ANONYMOUS} and max(len(ids), len(works)) > 1
    is_known = any(each.is_sure for each in entries.values())
    if (one_name and not is_known) or others >= max(1, len(notebooks)):
        raise HalfMeasuresError(
            f"{files[0].source.path} may be named by Canvas, or may not. Give --layout "
            f"canvas if {senders[0].lms_id} is a Canvas user, or --layout files if each file is "
            "named after a student."
        )
    return True
