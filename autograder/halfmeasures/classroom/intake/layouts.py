"""Decide whose each file is, once for a whole download and from all of its files.

A student chooses the names inside their upload, and the end of its own name. So folders are read
from the outside in, and nothing inside a submission is ever read as a download.
"""

import importlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from halfmeasures.classroom import lms
from halfmeasures.classroom.intake import naming, plain
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName, Parts, Reader
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.notebooks import Listing
from halfmeasures.classroom.intake.plain import owner_of as owner_of
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.errors import HalfMeasuresError

READERS = {
    name: cast(Reader, importlib.import_module(f"{lms.__name__}.{name}.download"))
    for name in lms.DOWNLOADS
}


def place(listing: Listing, chosen: str | None, is_known: Callable[[Sender], bool]) -> list[Group]:
    """Every lesson's notebook is in a group. Any other file only if it is clearly a student's."""
    clues = _clues(listing, chosen, is_known)
    groups, rest = _downloads(listing.files, clues)
    if chosen in READERS and not groups:
        raise HalfMeasuresError(f"No file is named as in {READERS[chosen].DESCRIPTION}.")
    homes = plain.homes_of(rest, clues)
    levels, neighbours = plain.class_levels(homes, clues), set(homes.values())
    downloads = []
    for group in groups:
        if not chosen and (home := _students_folder(group, levels, neighbours, clues)):
            rest += (files := list(dict.fromkeys(each.source for each in group.files)))
            homes |= {source: home for source in files if source in clues.notebooks}
        else:
            downloads.append(group)
    return downloads + plain.place(rest, homes, clues)


def senders_in(listing: Listing) -> set[tuple[str, str]]:
    """The label of each sender whom an LMS names, and who has a notebook in the listing."""
    return {
        entry.sender.label
        for folder, name, entry in _named(Folder.of((), listing.files), _clues(listing))
        if any(source in listing.notebooks for source in folder.entries[name])
    }


def named_entries(listing: Listing) -> Iterator[tuple[Folder, str, ParsedName]]:
    """Each file or folder that is named as an LMS would, going by the names alone."""
    return _named(Folder.of((), listing.files), _clues(listing))


def _clues(
    listing: Listing,
    chosen: str | None = None,
    is_known: Callable[[Sender], bool] = lambda sender: False,
) -> Clues:
    def count_senders(folder: Folder) -> int:
        by_names = Clues(listing.notebooks, None, is_known, lambda _: 0)
        return len({entry.sender.label for _, _, entry in _named(folder, by_names)})

    return Clues(listing.notebooks, chosen, is_known, count_senders)


def _readings(folder: Folder, clues: Clues) -> list[tuple[Reader, dict[str, ParsedName]]]:
    """The likeliest first. A download's own LMS has named all of it, and each name's start."""
    readers = (reader for name, reader in READERS.items() if clues.chosen in (None, name))
    readings = [(each, entries) for each in readers if (entries := each.recognise(folder, clues))]

    def fit(reading: tuple[Reader, dict[str, ParsedName]]) -> tuple[int, bool, bool, int]:
        entries = reading[1].values()
        is_sure = any(each.is_sure for each in entries)
        has_fields = any(each.sender.is_from_lms for each in entries)
        return len(entries), has_fields, is_sure, sum(len(each.file) for each in entries)

    return sorted(readings, key=fit, reverse=True)


def _named(top: Folder, clues: Clues) -> Iterator[tuple[Folder, str, ParsedName]]:
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        named: dict[str, ParsedName] = {}
        for _, entries in reversed(_readings(folder, clues)):
            named |= entries
        yield from ((folder, name, entry) for name, entry in named.items())
        inner = (folder.inside(name) for name in folder.entries if name not in named)
        waiting += [each for each in inner if each.entries]


def _downloads(files: Sequence[Source], clues: Clues) -> tuple[list[Group], list[Source]]:
    """The downloads, and the files that are in none."""
    groups: list[Group] = []
    taken: set[Source] = set()
    waiting = [Folder.of((), files)]
    while waiting:
        folder = waiting.pop()
        for reader, entries in _readings(folder, clues):
            if left := {name: entry for name, entry in entries.items() if name in folder.entries}:
                groups += (found := reader.submissions(folder, left, clues))
                taken |= {each.source for group in found for each in group.files}
                rest = (s for each in folder.entries.values() for s in each if s not in taken)
                folder = Folder.of(folder.root, rest)
        waiting += [
            each for name in reversed(list(folder.entries)) if (each := folder.inside(name)).entries
        ]
    return groups, [source for source in files if source not in taken]


def _students_folder(
    group: Group, levels: set[Parts], homes: set[Parts], clues: Clues
) -> Parts | None:
    """The student's own folder or zip, if what looked like a download lies inside one."""
    first = group.files[0]
    if home := plain.students_folder(first.source, group.root, levels, clues):
        return home
    is_one_sender = len({each.sender.label for each in group.files}) == 1
    folders = [group.root[:depth] for depth in range(first.source.given, len(group.root) + 1)]
    side_by_side = Counter(home[:-1] for home in homes)
    for folder in folders:
        if is_one_sender and folder in homes and side_by_side[folder[:-1]] > 1:
            return folder
        if plain.is_named_after_student(folder, clues):
            raise HalfMeasuresError(
                f"{first.source.path} is named as in {group.description}, but {folder[-1]} is "
                f"named after a student. Give --student {naming.stem(folder[-1])} if all in it is "
                f"theirs, or --layout {first.sender.kind} if it is a download."
            )
    return None
