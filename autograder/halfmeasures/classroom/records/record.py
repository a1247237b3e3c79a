"""The term's record: numbered entries in SQLite, and files by their digest. It only grows."""

import hashlib
import hmac
import secrets
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from halfmeasures.classroom import paths
from halfmeasures.classroom.records import entries
from halfmeasures.classroom.records.entries import Action, Decision, RecordEntry
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

FORMAT = 2
AnEntry = TypeVar("AnEntry", bound=RecordEntry)

# What each kind of entry is called in record.db. These names are part of its format.
_STORED_AS = {kind: kind.__name__ for kind in RecordEntry.__subclasses__()} | {
    entries.Submission: "HandIn",
    entries.GradingRun: "Run",
    entries.ManualMark: "Mark",
}
_KINDS: dict[str, TypeAdapter[Any]] = {name: TypeAdapter(kind) for kind, name in _STORED_AS.items()}
_SCHEMA = f"""
BEGIN;
CREATE TABLE entries (number INTEGER PRIMARY KEY, kind TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE identity (secret TEXT NOT NULL);
INSERT INTO identity VALUES ('{{secret}}');
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Record:
    """Entries are saved together, at `save`. Without a `database` none is, as in a dry run.

    `secret` is random, and tells this record from any other. `format` is as it is stored.
    """

    def __init__(self, out: Path, files: Path, new_files: Path) -> None:
        self.out, self._files, self.new_files = out, files, new_files
        self.database: sqlite3.Connection | None = None
        self.secret = secrets.token_hex(16)
        self.entries: list[RecordEntry] = []
        self._by_kind: dict[type, list[Any]] = defaultdict(list)
        self._saved, self.format = 0, FORMAT

    def load(self, database: sqlite3.Connection) -> None:
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise HalfMeasuresError(f"A newer Half Measures wrote {self.out}. Upgrade to use it.")
        if version:
            self.secret = database.execute("SELECT secret FROM identity").fetchone()[0]
            for kind, body in database.execute("SELECT kind, body FROM entries ORDER BY number"):
                self._keep(_KINDS[kind].validate_json(body))
            self._saved, self.format = len(self.entries), version

    def secret_for(self, purpose: str) -> str:
        """One that may be handed on, since it gives away neither `secret` nor another purpose's."""
        return hmac.new(self.secret.encode(), purpose.encode(), "sha256").hexdigest()

    def _keep(self, entry: RecordEntry) -> None:
        self.entries.append(entry)
        self._by_kind[type(entry)].append(entry)

    def add(self, entry: AnEntry) -> AnEntry:
        """One that has its `time` already is an earlier release's, or another marker's."""
        if not entry.time:
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            entry = replace(entry, time=now, is_from_format_1=False)
        self._keep(entry := replace(entry, number=len(self.entries) + 1))
        return entry

    def save(self) -> None:
        if not self.database or (self._saved, self.format) == (len(self.entries), FORMAT):
            return
        if not self.database.execute("PRAGMA user_version").fetchone()[0]:
            self.database.executescript(_SCHEMA.format(secret=self.secret))
        new = ((e.number, _STORED_AS[type(e)], e) for e in self.entries[self._saved :])
        rows = [
            (number, kind, _KINDS[kind].dump_json(e, by_alias=True).decode())
            for number, kind, e in new
        ]
        with self.database:
            self.database.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
            self.database.execute(f"PRAGMA user_version = {FORMAT}")
        self._saved, self.format = len(self.entries), FORMAT

    def all(self, kind: type[AnEntry]) -> list[AnEntry]:
        """Every entry of a kind, oldest first, whether or not it was undone."""
        return self._by_kind[kind]

    def get(self, number: int | None) -> RecordEntry | None:
        return self.entries[number - 1] if number and 0 < number <= len(self.entries) else None

    def undone(self) -> dict[int, Decision]:
        """The entries that are undone, each with the decision that undid it."""
        found: dict[int, Decision] = {}
        for decision in reversed(self.all(Decision)):
            stands = decision.number not in found and decision.via not in found
            if decision.action is Action.UNDO and stands and decision.target:
                found[decision.target] = decision
        if any(isinstance(self.get(number), entries.Join | entries.Upgrade) for number in found):
            found |= {e.number: found[e.via] for e in self.entries if e.via and e.via in found}
        return found

    def in_force(self, kind: type[AnEntry]) -> list[AnEntry]:
        undone = self.undone()
        return [entry for entry in self.all(kind) if entry.number not in undone]

    def store(self, content: bytes) -> str:
        """Keep a file's bytes, and return their digest."""
        digest = hashlib.sha256(content).hexdigest()
        if not self.file(digest).exists():
            write_atomically(self.new_files / digest, content)
        return digest

    def file(self, digest: str) -> Path:
        new = self.new_files / digest
        return new if new.exists() else self._files / digest


@contextmanager
def opened(out: Path, *, dry_run: bool = False) -> Iterator[Record]:
    """The caller holds the folder's lock."""
    path = out / paths.RECORD
    if not dry_run:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.exists():
        path = out / paths.EARLIER_RECORD
    try:
        with ExitStack() as stack:
            new_files = files = path.with_name(Path(paths.FILES).name)
            if dry_run:
                new_files = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hm-")))
            record = Record(out, files, new_files)
            if path.exists() or not dry_run:
                database = stack.enter_context(closing(sqlite3.connect(path, timeout=60)))
                _load(record, database, path)
                record.database = None if dry_run else database
            yield record
    except sqlite3.Error as error:
        raise HalfMeasuresError(f"The record {path} cannot be used: {error}.") from None


def _load(record: Record, database: sqlite3.Connection, path: Path) -> None:
    try:
        record.load(database)
    except (ValidationError, KeyError):
        raise HalfMeasuresError(f"{path} is damaged. Put back a copy from a backup.") from None
