"""Files that no LMS has named: each goes by its own name, or by its folder's."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.groups import Clues, Group, Parts, Placed
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.errors import HalfMeasuresError

FOLDERS, FILES = "folders", "files"
_DESCRIPTIONS = {FOLDERS: "a folder for each student", FILES: "a file for each student"}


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


def homes_of(files: Sequence[Source], clues: Clues) -> dict[Source, Parts]:
    """For each notebook, the folder that names its sender, or else its own path.

    An unrelated notebook in a student's folder has no say in the layout, and is left out.
    """
    notebooks = [source for source in files if source in clues.notebooks]
    lessons = [source for source in notebooks if not clues.notebooks[source].is_unrelated]
    if 0 < len(lessons) < len(notebooks):
        with suppress(HalfMeasuresError):
            folders = set(_homes(lessons, clues).values())
            strays = (s for s in notebooks if clues.notebooks[s].is_unrelated)
            lessons += [s for s in strays if not any(each in folders for each in _above(s))]
            return _homes(lessons, clues)
    return _homes(notebooks, clues)


def _homes(notebooks: list[Source], clues: Clues) -> dict[Source, Parts]:
    if not notebooks:
        return {}
    in_folders = _in_students_folders(notebooks, _root(notebooks), clues)
    homes = {s: owner_of(s) if s in in_folders else s.parts for s in notebooks}
    if clues.chosen == FILES:
        return homes
    levels = class_levels(homes, clues)
    return {s: students_folder(s, home[:-1], levels, clues) or home for s, home in homes.items()}


def class_levels(homes: Mapping[Source, Parts], clues: Clues) -> set[Parts]:
    """The folders in which known students' files or folders lie."""
    return {home[:-1] for home in set(homes.values()) if is_named_after_student(home, clues)}


def students_folder(source: Source, path: Parts, levels: set[Parts], clues: Clues) -> Parts | None:
    """The outermost folder on `path` that is a known student's, beside other students' work.

    They chose every name inside it, so none of those can make a file someone else's.
    """
    folders = (path[:depth] for depth in range(source.given, len(path) + 1))
    return next((f for f in folders if f[:-1] in levels and is_named_after_student(f, clues)), None)


def is_named_after_student(path: Parts, clues: Clues) -> bool:
    """A short number is as likely to be a week's."""
    sender = _by_folder(path)
    return not (sender.id.isdigit() and len(sender.id) < 3) and clues.is_known(sender)


def _root(notebooks: Sequence[Source]) -> Parts:
    return Path(os.path.commonpath([Path(*each.parts[:-1]) for each in notebooks])).parts


def _above(source: Source) -> Iterator[Parts]:
    return (source.parts[:depth] for depth in range(len(source.parts) - 1, 0, -1))


def place(files: Sequence[Source], origins: Mapping[Source, Parts], clues: Clues) -> list[Group]:
    """`origins` are from `homes_of`."""
    if not origins:
        return []
    notebooks, root = list(origins), _root(list(origins))
    in_folders = {source for source, home in origins.items() if home != source.parts}
    senders = {
        home: _by_folder(home) if s in in_folders else _by_file(s) for s, home in origins.items()
    }
    _keep_apart(senders, {(origins[s], clues.notebooks[s].lesson) for s in notebooks})
    groups = {layout: Group(text, root) for layout, text in _DESCRIPTIONS.items()}
    for source in files:
        if source in origins and source not in in_folders:
            groups[FILES].files.append(Placed(source, senders[source.parts], source.parts[-1:]))
            continue
        above = (each for each in _above(source) if each in senders)
        if home := origins.get(source) or next(above, None):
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
