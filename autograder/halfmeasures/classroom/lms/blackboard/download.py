"""Blackboard Original's "Assignment File Download": each attempt's files, and a receipt for it."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.dates import read_stamp
from halfmeasures.classroom.intake.groups import Clues, Folder, Group, ParsedName, Placed
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.grading.reading import Refused

DESCRIPTION = "a Blackboard download"
# The head is the assignment's title and the username. Either may have underscores in it.
_NAME = re.compile(
    r"(?P<stem>(?P<head>.+?_.+?)_attempt_(?P<day>\d{4}-\d\d-\d\d)-(?P<time>\d\d-\d\d-\d\d))"
    r"(?:_(?P<file>.+)|\.txt)",
    re.S,
)
_FILE_LINES = re.compile(r"\t[^:\n]+: (?P<own>[^/\\\n]*\w)\n\t[^:\n]+: (?P<saved>.+)")
_MAX_RECEIPT = 2**20
_NO_FILE = "No file was attached to this attempt."


@dataclass
class _Receipt:
    """`files` has the student's own name for each file of the download."""

    name: str = ""
    username: str = ""
    date: str = ""
    files: dict[str, str] = field(default_factory=dict)


def recognise(folder: Folder, clues: Clues) -> dict[str, ParsedName]:
    """Until the receipts are read, a sender is known only by the whole head."""
    entries = {}
    for found in filter(None, map(_NAME.fullmatch, folder.given())):
        sender = Sender(naming.BLACKBOARD, naming.safe_id(found["head"]), found["head"])
        stamp = read_stamp(f"{found['day']} {found['time'].replace('-', ':')}")
        entries[found[0]] = ParsedName(sender, found["file"] or "", stamp)
    return entries


def submissions(folder: Folder, entries: dict[str, ParsedName], clues: Clues) -> list[Group]:
    attempts: dict[str, dict[str, ParsedName]] = defaultdict(dict)
    for found in filter(None, map(_NAME.fullmatch, entries)):
        attempts[found["stem"]][found[0]] = entries[found[0]]
    firsts = {stem: next(iter(each.values())) for stem, each in attempts.items()}
    receipts = {stem: _read_receipt(folder.file(f"{stem}.txt")) for stem in attempts}
    senders = _senders([(firsts[stem].sender.name, receipts[stem]) for stem in attempts], clues)
    groups: dict[str, Group] = {}
    for stem, receipt in receipts.items():
        title, sender = senders[firsts[stem].sender.name]
        stamp = _with_zone(firsts[stem].stamp, receipt.date)
        own = {name: entry.file for name, entry in attempts[stem].items() if entry.file}
        # Some files keep no trace of the head, and only the receipt says whose they are.
        own |= {
            saved: name
            for saved, name in receipt.files.items()
            if saved in own or (saved in folder.entries and saved not in entries)
        }
        files = [
            placed
            for saved, name in own.items()
            for placed in folder.place(saved, ParsedName(sender, name, stamp))
        ]
        if source := folder.file(f"{stem}.txt"):
            attempt = stamp.clock if stamp else ""
            files.append(Placed(source, sender, (), stamp, attempt, problem=_NO_FILE))
        group = Group(DESCRIPTION, folder.root, is_one_assignment=True)
        groups.setdefault(title, group).files += files
    return list(groups.values())


def _read_receipt(source: Source | None) -> _Receipt:
    """By its lines' places, since its labels are translated. The student writes its middle."""
    text = ""
    with suppress(Refused):
        text = source.read(_MAX_RECEIPT).decode("utf-8-sig", errors="replace") if source else ""
    text = "".join(f"{line.rstrip()}\n" for line in re.split(r"\r*\n|\r", text))
    who, _, date = (line.partition(":")[2].strip() for line in f"{text}\n\n".split("\n")[:3])
    name, _, username = who[:-1].rpartition("(") if who.endswith(")") else (who, "", "")
    last_section = re.split(r"\n(?=\S)", text)[-1]
    files = {found["saved"]: found["own"] for found in _FILE_LINES.finditer(last_section)}
    return _Receipt(name.strip(), username, date, files)


def _senders(attempts: list[tuple[str, _Receipt]], clues: Clues) -> dict[str, tuple[str, Sender]]:
    """The title and the sender in each head. A group's receipt has a name, and no username."""
    found = {}
    for head, receipt in attempts:
        who = receipt.username or receipt.name
        if who and head.casefold().endswith(f"_{who}".casefold()):
            found[head] = head[: -len(who) - 1], _sender(receipt.username, receipt.name)
    titles = {title for title, _ in found.values()} or _shared_title(
        {h for h, _ in attempts}, clues
    )
    for head, receipt in attempts:
        fitting = [title for title in titles if head.startswith(f"{title}_")]
        if head.count("_") == 1:
            fitting = [head.partition("_")[0]]
        title = max(fitting, key=len, default="")
        username = receipt.username or (head[len(title) + 1 :] if title else "")
        found.setdefault(head, (title, _sender(username, receipt.name or username or head)))
    return found


def _shared_title(heads: set[str], clues: Clues) -> set[str]:
    """With no receipt: what all heads start with, less a start that known usernames share."""
    shared = os.path.commonprefix(sorted(heads)) if len(heads) > 1 else ""  # noqa: RUF071
    titles = [shared[:end] for end in reversed(range(len(shared))) if shared[end] == "_"]

    def known(title: str) -> int:
        return sum(clues.is_known(_sender(head[len(title) + 1 :], "")) for head in heads)

    return {max(titles, key=known)} if titles else set()


def _sender(username: str, name: str) -> Sender:
    ids = (username,) if username else ()
    student = naming.safe_id(username or name)
    return Sender(naming.BLACKBOARD, student, name or username, username or None, ids=ids)


def _with_zone(named: Stamp | None, date: str) -> Stamp | None:
    """The name's time, in the receipt's zone. A receipt may give that moment on another clock."""
    written = read_stamp(date)
    if not named:
        return written
    if written and not written.within:
        clock = datetime.fromisoformat(written.clock).replace(tzinfo=None)
        apart = abs(clock - datetime.fromisoformat(named.clock)).total_seconds()
        if apart <= 26 * 3600 and apart % 900 == 0:
            return written
    zone = re.search(r" ([A-Z]{3,5})$", date)
    return replace(named, zone=zone[1]) if zone else named
