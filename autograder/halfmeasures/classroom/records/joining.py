"""Bring another marker's record into this one.

An entry's number holds in its own record only. So each of theirs is put into our numbers, and then
compared with ours by what it says: joining twice, or in both directions, adds nothing twice.
"""

import itertools
from collections import defaultdict
from collections.abc import Container, Hashable
from dataclasses import replace

from halfmeasures.classroom.records import sightings
from halfmeasures.classroom.records.entries import (
    Action,
    Conflict,
    Decision,
    Download,
    Due,
    GradingRun,
    Join,
    ManualMark,
    RecordEntry,
    Roster,
    Rules,
    Submission,
    Upgrade,
    Upload,
    Worksheet,
)
from halfmeasures.classroom.records.people import is_another_class
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import Term
from halfmeasures.classroom.records.words import said_by
from halfmeasures.errors import HalfMeasuresError


def join(ours: Term, theirs: Term, folder: str) -> Join | None:
    """None if they have nothing new. The rules and the roster stay ours."""
    rosters = [each.students for t in (ours, theirs) for each in t.record.in_force(Roster)[-1:]]
    if len(rosters) == 2 and is_another_class(*rosters):
        raise HalfMeasuresError(f"{folder} is another class's: nobody is on both rosters.")
    joining = _Joining(ours.record, theirs.record, folder)
    takes_roster = not ours.record.all(Roster)
    for entry in _standing_entries(theirs.record):
        is_theirs_alone = isinstance(entry, Rules | Due | Join | Upgrade)
        if not is_theirs_alone and (takes_roster or not isinstance(entry, Roster)):
            joining.bring(entry)
    if joining.entry:
        _enter_conflicts(ours, Term(ours.record), joining.entry, set(joining.numbers.values()))
    return joining.entry


def differences(ours: Term, theirs: Term) -> list[str]:
    """What they grade by, and we do not."""
    rosters = [[r.students for r in t.record.in_force(Roster)[-1:]] for t in (ours, theirs)]
    has_rules = bool(theirs.record.in_force(Rules))
    return ["course file"] * (has_rules and ours.course != theirs.course) + ["roster"] * (
        bool(rosters[1]) and rosters[0] != rosters[1]
    )


def _standing_entries(record: Record) -> list[RecordEntry]:
    """All but those of a join that was undone."""
    undone = record.undone()
    return [each for each in record.entries if each.via not in undone]


def _meaning(entry: RecordEntry) -> Hashable:
    if isinstance(entry, Submission):
        return sightings.fingerprint(entry)
    if isinstance(entry, GradingRun):
        return entry.submission, entry.key, entry.score, entry.refusal
    if isinstance(entry, Conflict):
        return frozenset((entry.first, entry.second))
    return repr(entry.bare())


def _is_undone(entry: RecordEntry, undone: Container[int]) -> bool:
    return entry.number in undone or (isinstance(entry, Submission) and entry.download in undone)


class _Joining:
    """`numbers` has our number for each of theirs. `entry` is made with the first that is new."""

    def __init__(self, ours: Record, theirs: Record, folder: str) -> None:
        self.ours, self.theirs, self.folder = ours, theirs, folder
        self.entry: Join | None = None
        self.numbers: dict[int, int] = {}
        self.also_ours: set[int] = set()  # Our entries that they made too, independently.
        self.our_undone, self.their_undone = ours.undone(), theirs.undone()
        self.unmatched: dict[Hashable, list[int]] = defaultdict(list)
        for entry in _standing_entries(ours):
            self.unmatched[_meaning(entry)].append(entry.number)
        self.our_files, self.their_files = _files_by_download(ours), _files_by_download(theirs)

    def bring(self, entry: RecordEntry) -> None:
        stands = not _is_undone(entry, self.their_undone)
        try:
            entry = self._in_our_numbers(entry)
        except KeyError:  # It is about their rules or their roster.
            return
        is_undo = isinstance(entry, Decision) and entry.action is Action.UNDO
        if isinstance(entry, Decision) and is_undo and entry.target in self.also_ours:
            return  # They can take back their own, but not ours.
        if isinstance(entry, Download):
            files = self.their_files[entry.number]
            same = [number for number, own in self.our_files.items() if own == files]
            if not same and all(self._match(entry, stands, self.unmatched[f]) for f in files):
                self.numbers[entry.number] = 0  # Its submissions came to us in other downloads.
                self.also_ours.add(0)
                return
        else:
            same = self.unmatched[_meaning(entry)]
        if not (match := self._match(entry, stands, same)):
            self.numbers[entry.number] = self._add(entry)
            return
        same.remove(match.number)
        self.numbers[entry.number] = match.number
        if match.time != entry.time and not match.via:
            self.also_ours.add(match.number)

    def _match(self, entry: RecordEntry, stands: bool, numbers: list[int]) -> RecordEntry | None:
        """The very entry, or else one that says the same. Our undo of our own is not of theirs."""
        alike = [self.ours.entries[number - 1] for number in numbers]
        very = (each for each in alike if each.time == entry.time)
        others = (e for e in alike if e.via or not (stands and _is_undone(e, self.our_undone)))
        return next(itertools.chain(very, others), None)

    def _add(self, entry: RecordEntry) -> int:
        self.entry = self.entry or self.ours.add(Join(folder=self.folder))
        digests = [entry.sha256, *entry.files.values()] if isinstance(entry, Submission) else []
        digests += [entry.notebook or ""] if isinstance(entry, GradingRun) else []
        for path in (self.theirs.file(digest) for digest in digests if digest):
            if path.exists():  # The first release kept no submission's bytes.
                self.ours.store(path.read_bytes())
        return self.ours.add(replace(entry, via=self.entry.number)).number

    def _number(self, theirs: int | None) -> int | None:
        return theirs and self.numbers[theirs]

    def _student(self, reference: str) -> str:
        kind, _, rest = reference.partition(":")
        return f"handin:{self.numbers[int(rest)]}" if kind == "handin" else reference

    def _in_our_numbers(self, entry: RecordEntry) -> RecordEntry:
        numbers = self.numbers
        match entry:
            case Submission(sender=sender):
                sender = replace(
                    sender, known_as=sender.known_as and self._student(sender.known_as)
                )
                download, corrects = numbers[entry.download], self._number(entry.corrects)
                return replace(entry, sender=sender, download=download, corrects=corrects)
            case GradingRun():
                return replace(entry, submission=numbers[entry.submission])
            case ManualMark(member=member):
                submission = self._number(entry.submission) or 0
                return replace(
                    entry, submission=submission, member=member and self._student(member)
                )
            case Decision():
                target, sender_of = self._number(entry.target), self._number(entry.sender_of)
                students = tuple(map(self._student, entry.students))
                return replace(entry, target=target, sender_of=sender_of, students=students)
            case Worksheet():
                return replace(
                    entry, submissions=tuple(numbers[each] for each in entry.submissions)
                )
            case Conflict():
                return replace(entry, first=numbers[entry.first], second=numbers[entry.second])
            case Upload():
                return replace(entry, sent={self._student(r): v for r, v in entry.sent.items()})
        return entry


def _files_by_download(record: Record) -> dict[int, set[str]]:
    found: dict[int, set[str]] = defaultdict(set)
    for submission in _standing_entries(record):
        if isinstance(submission, Submission):
            found[submission.download].add(sightings.fingerprint(submission))
    return found


def _enter_conflicts(before: Term, term: Term, joined: Join, seen_by_them: set[int]) -> None:
    """Their last word on a subject, against each of ours that stood and that they had not seen."""
    contested = {
        w.number for each in before.with_words for _, *sides in each.conflicts for w in sides
    }
    said_at = {word: at for each in before.with_words for word, at in each.said_at.items()}
    found = set()
    for standing in term.with_words:
        for words in standing.words.values():
            theirs = words[-1]
            if standing.said_at[theirs.number] < joined.number:
                continue
            own = [each for each in words if each.number in said_at]
            last = max(own, key=lambda each: said_at[each.number], default=None)
            for word in (each for each in own if each is last or each.number in contested):
                if said_at[word.number] not in seen_by_them and said_by(word) != said_by(theirs):
                    found.add((word.number, theirs.number))
    for first, second in sorted(found):
        term.record.add(Conflict(first=first, second=second, via=joined.number))
