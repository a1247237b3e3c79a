"""Brightspace's download: a folder, or a prefix to each file's name, for each submission."""

import re
from collections import Counter

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.dates import read_stamp
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName
from halfmeasures.classroom.intake.naming import Sender

DESCRIPTION = "a Brightspace download"
# 88231-40417 - Mary-Ann Smith - Mar 1, 2027 1102 PM - hw.ipynb
_NAME = re.compile(
    r"(?P<id>[0-9]{1,18})-[0-9]{1,18} - (?P<name>.+?) ?- "
    r"(?P<day>(?:(?! - ).){0,30}20\d\d(?:(?! - ).){0,12}?) (?P<hour>\d\d?)[:_h]?(?P<minute>\d\d)"
    r"(?P<half>\s?[^\d(-]{0,6}?)(?: ?\(\d+\))?(?: - (?P<file>.+))?",
    re.S,
)


def recognise(folder: Folder, clues: Clues) -> dict[str, ParsedName]:
    entries, matches = {}, list(filter(None, map(_NAME.fullmatch, folder.given())))
    names = Counter(number for number, _ in {(m["id"], m["name"].strip()) for m in matches})
    for found in matches:
        # A number that stands beside two names is not one student's.
        name, number = found["name"].strip(), found["id"] if names[found["id"]] == 1 else None
        sender = Sender(naming.BRIGHTSPACE, naming.safe_id(name), name, number)
        stamp = read_stamp(f"{found['day']} {found['hour']}:{found['minute']}{found['half']}")
        notes = () if stamp else ("The date in its name cannot be read.",)
        entries[found[0]] = ParsedName(sender, found["file"] or "", stamp, notes)
    return entries


def submissions(folder: Folder, entries: dict[str, ParsedName], clues: Clues) -> list[Group]:
    files = [each for name, entry in entries.items() for each in folder.place(name, entry)]
    return [Group(DESCRIPTION, folder.root, files, is_one_assignment=True)]
