"""Remember which files `export` wrote, and remove those that no longer agree with the record.

A file is ours only while it has the very bytes that we wrote.
"""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from halfmeasures.classroom import paths
from halfmeasures.classroom.records.standings import MISSING, Term
from halfmeasures.files import write_atomically

FORMAT = 1


@dataclass(frozen=True)
class Note:
    """`grades` has a digest for each lesson in the file. `main` is the file that it came with."""

    sha256: str
    grades: dict[str, str]
    main: str


class Notes:
    """The notes of one results folder. Paths are kept from that folder, so that it can move."""

    def __init__(self, out: Path) -> None:
        self.out = out.resolve()
        self._file = (out / paths.RECORD).parent / "exports.json"
        self.files: dict[Path, Note] = {}
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(self._file.read_bytes())["files"]
            self.files = {self.place(self.out / name): Note(**n) for name, n in stored.items()}

    @staticmethod
    def place(path: Path) -> Path:
        """A file's one name. A link stands for itself, and not for what it points to."""
        return path.parent.resolve() / path.name

    def is_ours(self, path: Path) -> bool:
        note = self.files.get(self.place(path))
        with suppress(OSError):
            return bool(note and note.sha256 == _digest(path.read_bytes()))
        return False

    def add(self, term: Term, lessons: Collection[str], files: Mapping[Path, bytes]) -> None:
        """The files of one export, with its main file first."""
        grades, main = _grades(term, lessons), next(iter(files)).name
        self.files = {path: note for path, note in self.files.items() if path.exists()}
        for path, content in files.items():
            self.files[self.place(path)] = Note(_digest(content), grades, main)
        self._save()

    def forget(self, *files: Path) -> None:
        if [path for path in files if self.files.pop(self.place(path), None)]:
            self._save()

    def _save(self) -> None:
        files = {self._name(path): asdict(note) for path, note in self.files.items()}
        write_atomically(self._file, json.dumps({"format": FORMAT, "files": files}))

    def _name(self, path: Path) -> str:
        is_on_this_drive = path.anchor == self.out.anchor
        return Path(os.path.relpath(path, self.out) if is_on_this_drive else path).as_posix()


def remove_stale(term: Term) -> list[Path]:
    """Remove our exports in the results folder whose grades have changed, and return them."""
    notes = Notes(term.record.out)
    inside = {path: note for path, note in notes.files.items() if path.is_relative_to(notes.out)}
    if not inside:
        return []
    now = _grades(term, {lesson for note in inside.values() for lesson in note.grades})
    removed = []
    for path, note in inside.items():
        if not note.grades.items() <= now.items() and notes.is_ours(path):
            with suppress(PermissionError):  # Open in Excel. A later command removes it.
                path.unlink()
                removed.append(path)
    notes.forget(*removed)
    return [term.record.out / path.relative_to(notes.out) for path in removed]


def _grades(term: Term, lessons: Collection[str]) -> dict[str, str]:
    """For each lesson, a digest of what an export can say of it."""
    said: dict[str, list[object]] = {lesson: [] for lesson in lessons}
    for each in term.standings:
        if each.lesson in said and (status := each.status) != MISSING:
            who = each.person.id, each.person.name, each.person.email, each.person.canvas_id
            facts = status, each.grade, each.share, each.out_of, each.days_late
            said[each.lesson].append((*who, *facts, each.scores, each.comments))
    return {lesson: _digest(json.dumps(facts).encode()) for lesson, facts in said.items()}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
