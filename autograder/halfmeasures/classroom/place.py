"""Which course file and roster a results folder follows.

The record holds the rules, so the files are read only to find edits. A folder that was renamed, or
moved away from them, follows none: what lies there now may be another term's.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from halfmeasures.classroom import paths
from halfmeasures.files import write_atomically

FORMAT = 1
COURSE_FILE = "course.toml"


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _from(out: Path, relative: str) -> Path:
    return (out.resolve() / relative).resolve()


def course_file(out: Path) -> Path | None:
    """Where the folder's course file is, or would be if one were written. None if it has left."""
    with suppress(FileNotFoundError, ValueError, KeyError):
        note = json.loads((out / paths.PLACE).read_bytes())
        then, files = Path(note["folder"]), note["files"].items()
        course = _from(out, note["course"])
        came_along = any(_digest(_from(out, name)) == was for name, was in files)
        came_along = came_along if files else not course.exists()
        is_in_place = then == out.resolve() or (note["name"] == out.resolve().name and came_along)
        return course if is_in_place else None
    if noted := noted_by_a_release(out):
        return noted
    if not paths.holds_a_term(out):
        return Path(COURSE_FILE)
    return out.resolve().with_name(COURSE_FILE) if out.resolve().name == paths.GRADES else None


def noted_by_a_release(out: Path) -> Path | None:
    """The course file of a folder whose record does not hold its rules yet."""
    note = out / paths.EARLIER_PLACE
    return _from(out, json.loads(note.read_bytes())["course"]) if note.exists() else None


def leave(out: Path) -> None:
    """From now on it follows nothing, even if it comes back to where it was."""
    note: dict[str, object] = {"folder": "", "name": None, "course": "", "files": {}}
    write_atomically(out / paths.PLACE, json.dumps({"format": FORMAT, **note}))


def remember(out: Path, course: Path, rosters: Iterable[Path]) -> None:
    def relative(path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), out.resolve())).as_posix()

    files = {relative(path): digest for path in (course, *rosters) if (digest := _digest(path))}
    folder = out.resolve()
    note = {"folder": str(folder), "name": folder.name, "course": relative(course), "files": files}
    write_atomically(out / paths.PLACE, json.dumps({"format": FORMAT, **note}))
