"""Decide whose each file is, once for a whole download and from all of its files."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.errors import HalfMeasuresError

CANVAS, MOODLE, NBGRADER, FOLDERS, FILES = "canvas", "moodle", "nbgrader", "folders", "files"
GIVEN = "given"
DESCRIPTIONS = {
    GIVEN: "--student says",
    CANVAS: "a Canvas download",
    MOODLE: "a Moodle download",
    NBGRADER: "nbgrader's submitted folder",
    FOLDERS: "a folder for each student",
    FILES: "a file for each student",
}
Parts = tuple[str, ...]


@dataclass(frozen=True)
class Notebook:
    """A file that is meant as a notebook. With a `problem`, its `lesson` is at most a guess."""

    lesson: str | None
    sha256: str
    problem: str | None = None
    is_starter: bool = False


@dataclass(frozen=True)
class Placed:
    """A file with its sender. `name` is its path among that sender's own files."""

    source: Source
    sender: Sender
    name: Parts


@dataclass
class Group:
    """Files that share a layout. One from an LMS is one assignment."""

    layout: str
    root: Parts
    files: list[Placed] = field(default_factory=list)


@dataclass(frozen=True)
class Clues:
    """`chosen` is the instructor's `--layout`. `is_known` tells a student of the record."""

    notebooks: Mapping[Source, Notebook]
    chosen: str | None
    is_known: Callable[[Sender], bool]


def place(files: Sequence[Source], clues: Clues) -> list[Group]:
    """Every notebook is in a group. Any other file is in one only if it is clearly a student's."""
    groups: list[Group] = []
    for layout, find in ((MOODLE, _moodle), (CANVAS, _canvas), (NBGRADER, _nbgrader)):
        if clues.chosen in (None, layout):
            groups += (found := find(files, clues))
            taken = {each.source for group in found for each in group.files}
            files = [source for source in files if source not in taken]
    if clues.chosen in (MOODLE, CANVAS, NBGRADER) and not groups:
        raise HalfMeasuresError(f"No file is named as in {DESCRIPTIONS[clues.chosen]}.")
    return groups + _plain(files, clues)


def _by_lms_name(
    files: Sequence[Source], layout: str, parse: Callable[[str], tuple[Sender, str] | None]
) -> list[Group]:
    groups: dict[Parts, Group] = {}
    for source in files:
        for depth in range(source.given - 1, len(source.parts)):
            if found := parse(source.parts[depth]):
                root, name = source.parts[:depth], (found[1], *source.parts[depth + 1 :])
                group = groups.setdefault(root, Group(layout, root))
                group.files.append(Placed(source, found[0], tuple(filter(None, name))))
                break
    return list(groups.values())


def _moodle(files: Sequence[Source], clues: Clues) -> list[Group]:
    return _by_lms_name(files, MOODLE, naming.moodle_sender)


def _canvas(files: Sequence[Source], clues: Clues) -> list[Group]:
    """Any name with two numbers in it looks like Canvas's, so the whole download has to agree."""
    unplaced = Counter(source.parts[:-1] for source in files if source in clues.notebooks)
    return [
        group
        for group in _by_lms_name(files, CANVAS, naming.canvas_sender)
        if clues.chosen or _is_canvas(group, unplaced[group.root], clues)
    ]


def _is_canvas(group: Group, notebooks_there: int, clues: Clues) -> bool:
    by_file = {each.source.parts[len(group.root)]: each.sender for each in group.files}
    senders = [sender for sender in by_file.values() if sender.attachment]
    ids, names = ({getattr(each, part) for each in senders} for part in ("lms_id", "name"))
    if (
        len({sender.attachment for sender in senders}) < len(senders)
        or len({(sender.lms_id, sender.name) for sender in senders}) > len(ids)
        # More likely a date or a version, as in ada_2027_11_final.ipynb.
        or any(0 < each.sender.attachment < 100 and not each.source.zips for each in group.files)
        or not senders
    ):
        return False
    if any(map(clues.is_known, senders)):
        return True
    notebooks = [each for each in group.files if each.source in clues.notebooks]
    direct = sum(len(each.name) == 1 for each in notebooks)
    others = notebooks_there - direct
    if others > 3 * len(notebooks):
        return False
    works = {
        naming.without_copy_marks(naming.stem(each.name[0]))
        for each in notebooks
        if not clues.notebooks[each.source].is_starter and not naming.lesson_named(each.name[0])
    }
    one_name = len(names) == 1 and names != {naming.ANONYMOUS} and max(len(ids), len(works)) > 1
    if one_name or others >= max(1, len(notebooks)):
        raise HalfMeasuresError(
            f"{group.files[0].source.path} may be named by Canvas, or may not. Give --layout "
            f"canvas if {senders[0].lms_id} is a Canvas user, or --layout files if each file is "
            "named after a student."
        )
    return True


def _nbgrader(files: Sequence[Source], clues: Clues) -> list[Group]:
    """STUDENT/LESSON/FILE, under submitted/ or with the exchange's timestamp beside it."""
    homes = {
        source.parts[:-1]
        for source in files
        if len(source.parts) > 3
        and (
            source.parts[-4] == "submitted"
            or (source.parts[-1] in paths.EXCHANGE_FILES and naming.lesson_named(source.parts[-2]))
            or (clues.chosen and source in clues.notebooks)
        )
    }
    groups: dict[Parts, Group] = {}
    for source in files:
        above = (source.parts[:depth] for depth in range(len(source.parts)))
        if home := next((each for each in above if each in homes), None):
            group = groups.setdefault(
                (*home[:-2], home[-1]), Group(NBGRADER, (*home[:-2], home[-1]))
            )
            sender = naming.plain_sender(naming.NBGRADER, home[-2])
            group.files.append(Placed(source, sender, source.parts[len(home) :]))
    return list(groups.values())


def owner_of(source: Source) -> Parts:
    """The nearest folder that is not named after a lesson."""
    folder = source.parts[:-1]
    while len(folder) > 1 and naming.lesson_named(folder[-1]) and not folder[-1].endswith(".zip"):
        folder = folder[:-1]
    return folder


def _by_folder(folder: Parts) -> Sender:
    return naming.plain_sender(naming.FOLDER, naming.stem(folder[-1]))


def _by_file(source: Source) -> Sender:
    return naming.plain_sender(naming.FILE, naming.stem(source.parts[-1]))


def _plain(files: Sequence[Source], clues: Clues) -> list[Group]:
    notebooks = [source for source in files if source in clues.notebooks]
    if not notebooks:
        return []
    root = Path(os.path.commonpath([Path(*each.parts[:-1]) for each in notebooks])).parts
    in_folders = _in_students_folders(notebooks, root, clues)
    origins = {s: owner_of(s) if s in in_folders else s.parts for s in notebooks}
    senders = {
        origins[s]: _by_folder(owner_of(s)) if s in in_folders else _by_file(s) for s in notebooks
    }
    _keep_apart(senders, {(origins[s], clues.notebooks[s].lesson) for s in notebooks})
    groups = {FOLDERS: Group(FOLDERS, root), FILES: Group(FILES, root)}
    for source in files:
        if source in origins and source not in in_folders:
            groups[FILES].files.append(Placed(source, senders[source.parts], source.parts[-1:]))
            continue
        above = (source.parts[:depth] for depth in range(len(source.parts) - 1, 0, -1))
        if home := origins.get(source) or next((each for each in above if each in senders), None):
            groups[FOLDERS].files.append(Placed(source, senders[home], source.parts[len(home) :]))
    return [group for group in groups.values() if group.files]


def _in_students_folders(notebooks: list[Source], root: Parts, clues: Clues) -> set[Source]:
    if clues.chosen in (FOLDERS, FILES):
        return set(notebooks) if clues.chosen == FOLDERS else set()
    named = {source for source in notebooks if naming.lesson_named(source.parts[-1])}
    below = {source for source in notebooks if len(owner_of(source)) > len(root)}
    if not below:  # One student's own folder, unless it holds several people's downloads.
        lessons = {clues.notebooks[source].lesson for source in named}
        return named if len(lessons) == len(notebooks) else set()
    unclear = sorted(below - named, key=lambda source: source.parts)
    if unclear and _are_students_folders(unclear, below & named, clues):
        return below
    return below & named


def _are_students_folders(unclear: list[Source], clear: set[Source], clues: Clues) -> bool:
    """Whether notebooks with names of their own, in folders, go by the folder's name."""
    known_folders = sum(clues.is_known(_by_folder(owner_of(source))) for source in unclear)
    known_files = sum(clues.is_known(_by_file(source)) for source in unclear)
    if known_folders != known_files:
        return known_folders > known_files
    names: dict[tuple[str | None, Parts], set[str]] = defaultdict(set)
    for source in (*unclear, *clear):
        name = naming.without_copy_marks(naming.stem(source.parts[-1])).casefold()
        names[clues.notebooks[source].lesson, owner_of(source)].add(name)
    folders = Counter(lesson for lesson, _ in names)
    uses = Counter((lesson, name) for (lesson, _), each in names.items() for name in each)
    name_recurs = max(uses.values()) > 1
    crowded = sum(len(each) > 1 for each in names.values())
    if max(folders.values()) == 1 or (crowded == len(names) and not name_recurs):
        return False  # A folder for each week, or for each section.
    all_zipped = all(
        source.zips and owner_of(source)[-1].lower().endswith(".zip") for source in unclear
    )
    if 2 * crowded < len(names) and (name_recurs or clear or all_zipped):
        return True
    if all(len(source.parts) == source.given for source in unclear):
        return False
    first = unclear[0]
    raise HalfMeasuresError(
        f"It is not clear whether {first.path} is {_by_folder(owner_of(first)).name}'s or "
        f"{_by_file(first).name}'s. Give --layout folders if each folder is a student's, or "
        "--layout files if each file is."
    )


def _keep_apart(senders: dict[Parts, Sender], sent: set[tuple[Parts, str | None]]) -> None:
    """One name and one lesson, but two places: nothing shows that they are one student."""
    claims = Counter((senders[origin].id.casefold(), lesson) for origin, lesson in sent)
    contested = {o for o, lesson in sent if claims[senders[o].id.casefold(), lesson] > 1}
    taken = {sender.id.casefold() for sender in senders.values()}
    for origin in sorted(contested):
        longer = next(n for n in _longer_ids(origin, senders[origin]) if n.casefold() not in taken)
        taken.add(longer.casefold())
        senders[origin] = replace(senders[origin], id=longer)


def _longer_ids(origin: Parts, sender: Sender) -> Iterator[str]:
    if len(origin) > 1:
        yield naming.safe_id(f"{naming.stem(origin[-2])}-{sender.id}")
    yield from (f"{sender.id[:20]}-{number}" for number in itertools.count(2))
