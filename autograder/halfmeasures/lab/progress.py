"""The progress file: which checks have passed, and how many hints were taken.

Trouble with this file is reported in one line, and never stops a lesson.
"""

import json
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from halfmeasures.files import unused_path, write_atomically
from halfmeasures.lab.output import in_kernel

FILE_NAME = "halfmeasures-progress.json"
FORMAT = 1
_LOCK_SECONDS = 5


class _NewerFormat(OSError):
    """A later release wrote the file, so this one must leave it alone."""


@dataclass
class Progress:
    """The file's content: `lessons[lesson][exercise]` may hold `passed` (a time), `hints`, and the
    `keys` of the cases that passed.

    `resets[lesson]` counts how often the lesson was reset, and `track` is the one chosen.
    """

    stored: dict[str, Any] = field(default_factory=lambda: {"format": FORMAT, "lessons": {}})

    @property
    def track(self) -> str:
        return str(self.stored.get("track", ""))

    def entry(self, lesson: str, exercise: str) -> dict[str, Any]:
        found: dict[str, Any] = (
            self.stored["lessons"].setdefault(lesson, {}).setdefault(exercise, {})
        )
        return found

    def has_passed(self, lesson: str, exercise: str) -> bool:
        return bool(self.entry(lesson, exercise).get("passed"))

    def forget(self, lesson: str) -> None:
        self.stored["lessons"].pop(lesson, None)
        self.stored.setdefault("resets", {})[lesson] = self.resets(lesson) + 1

    def resets(self, lesson: str) -> int:
        return int(self.stored.get("resets", {}).get(lesson, 0))

    def hints_taken(self, lesson: str, exercise: str) -> int:
        return int(self.entry(lesson, exercise).get("hints", 0))


def folder_above(start: Path) -> Path | None:
    """The nearest folder, from `start` up, that has a progress file."""
    return next((f for f in (start, *start.parents) if (f / FILE_NAME).is_file()), None)


def current_folder() -> Path | None:
    """Where this process keeps progress. Outside a course folder only a notebook keeps any."""
    here = Path.cwd()
    if (found := folder_above(here)) or not in_kernel():
        return found
    return here.parent if re.fullmatch(r"\d\d-[a-z0-9-]+", here.name) else here


def read(folder: Path | None) -> Progress:
    """The progress kept in a folder, or none."""
    return update(folder, None)


def current() -> Progress:
    return read(current_folder())


def update(folder: Path | None, change: Callable[[Progress], object] | None) -> Progress:
    """Read, change and write the file under a lock, since several lessons may be open."""
    if folder is None or (change is None and not (folder / FILE_NAME).exists()):
        return Progress()
    path = folder / FILE_NAME
    try:
        if change is None and (intact := _parse(path.read_bytes())):
            return intact
        with _lock(folder):
            progress = _load_or_set_aside(path)
            if change:
                change(progress)
            write_atomically(path, json.dumps(progress.stored, indent=1) + "\n")
            return progress
    except OSError as error:
        print(f"Progress is not being kept in {path}: {error}")
        return Progress()


def _lock(folder: Path) -> AbstractContextManager[object]:
    if sys.platform == "emscripten":  # A browser has one lesson, and a lock there is never freed.
        return nullcontext()
    from filelock import FileLock

    return FileLock(folder / f".{FILE_NAME}.lock", timeout=_LOCK_SECONDS)


def remember_pass(lesson: str, exercise: str, key: str | None = None) -> None:
    """`key` is the case's, in a lesson where each learner draws their own."""

    def note(kept: Progress) -> None:
        entry = kept.entry(lesson, exercise)
        entry["passed"] = datetime.now(UTC).isoformat(timespec="seconds")
        if key:
            entry["keys"] = sorted({*entry.get("keys", []), key})

    update(current_folder(), note)


def remember_failure(lesson: str, exercise: str, key: str | None = None) -> None:
    """A pass on another case stands."""

    def note(kept: Progress) -> None:
        entry = kept.entry(lesson, exercise)
        if others := [each for each in entry.pop("keys", []) if each != key]:
            entry["keys"] = others
        else:
            entry.pop("passed", None)

    if current().has_passed(lesson, exercise):
        update(current_folder(), note)


def remember_hints(lesson: str, exercise: str, taken: int) -> None:
    update(current_folder(), lambda kept: kept.entry(lesson, exercise).update(hints=taken))


def _load_or_set_aside(path: Path) -> Progress:
    if not path.exists():
        return Progress()
    if progress := _parse(path.read_bytes()):
        return progress
    aside = unused_path(path.with_suffix(".damaged.json"))
    write_atomically(aside, path.read_bytes())
    print(f"The progress file was damaged, and is kept as {aside.name}. Run your checks again.")
    return Progress()


def _parse(content: bytes) -> Progress | None:
    try:
        stored = json.loads(content)
        if stored["format"] > FORMAT:
            raise _NewerFormat("a newer Half Measures wrote it. Upgrade to use it.")
        entries = [entry for lesson in stored["lessons"].values() for entry in lesson.values()]
        counts = [entry.get("hints", 0) for entry in entries]
        sound = all(isinstance(n, int) for n in (*counts, *stored.get("resets", {}).values()))
        sound &= all(isinstance(key, str) for entry in entries for key in entry.get("keys", []))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    return Progress(stored) if sound else None
