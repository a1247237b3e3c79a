"""Moodle's "Download all submissions". Its times are in the worksheet, and not in the names."""

import re

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName
from halfmeasures.classroom.intake.naming import Sender

DESCRIPTION = "a Moodle download"
# The number holds for one assignment only. A team with no group has none.
_NAME = re.compile(
    r"(?P<name>.*?)(?:_(?P<id>[0-9]{1,18}))?_assignsubmission_[a-z]+(?:_(?P<file>.*))?", re.S
)


def recognise(folder: Folder, clues: Clues) -> dict[str, ParsedName]:
    entries = {}
    for found in filter(None, map(_NAME.fullmatch, folder.given())):
        name, number = found["name"], found["id"]
        sender = Sender(naming.MOODLE, naming.safe_id(name or number or ""), name, number)
        entries[found[0]] = ParsedName(sender, found["file"] or "")
    return entries


def submissions(folder: Folder, entries: dict[str, ParsedName], clues: Clues) -> list[Group]:
    files = [each for name, entry in entries.items() for each in folder.place(name, entry)]
    return [Group(DESCRIPTION, folder.root, files, is_one_assignment=True)]
