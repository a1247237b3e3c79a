"""Where an export's files go, what they must never replace, and which earlier files they end."""

import re
from pathlib import Path

from halfmeasures.classroom import paths
from halfmeasures.classroom.exports.sheet import Export, Request
from halfmeasures.classroom.exports.stale import Notes
from halfmeasures.classroom.records.entries import Download, Roster, Submission, Worksheet
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lessons import all_lessons

# A release that kept no notes wrote further files for Canvas alone, and all in this shape.
_UNNOTED = re.compile(
    r"\ufeff?Student,ID,SIS User ID,SIS Login ID,Section,[^\r\n]+\r\n"
    r"Points Possible,,,,,[0-9.]+\r\n([^\r\n]*,(EX|-?[0-9]+(\.[0-9]?[1-9])?)\r\n)+"
)


def files_of(export: Export, target: Path) -> dict[Path, bytes]:
    """The main file comes first."""
    further = {_further(target, lesson): content for lesson, content in export.more.items()}
    return {target: export.content} | further


def require_replaceable(request: Request, files: list[Path], notes: Notes) -> None:
    for path in files:
        paths.require_outside(path, notes.out)
        if path.is_file() and (_is_database(path) or _is_input(request, path, notes.out)):
            raise HalfMeasuresError(f"{path} is an input, and is not written over. Give --out.")
    for path in files[1:]:
        if path.exists() and notes.place(path) not in notes.files and not _has_our_shape(path):
            raise HalfMeasuresError(
                f"This export needs the name {path}, and the file there is not ours. Give --out."
            )


def remove_earlier(request: Request, files: list[Path], notes: Notes) -> list[str]:
    """Remove the further files of earlier exports to this name, and say so."""
    lines = []
    for path in (_further(files[0], lesson.id) for lesson in all_lessons()):
        if path in files or not path.is_file() or _is_input(request, path, notes.out):
            continue
        note = notes.files.get(notes.place(path))
        if note and note.main != files[0].name:
            continue
        if notes.is_ours(path) if note else _has_our_shape(path):
            path.unlink()
            notes.forget(path)
            lines.append(f"Removed {path}, which an earlier export left.")
        elif note:
            lines.append(f"{path} is out of date, but was edited, so it stays. Do not upload it.")
    return lines


def _further(target: Path, lesson: str) -> Path:
    return target.with_stem(f"{target.stem}-{lesson}")


def _has_our_shape(path: Path) -> bool:
    return bool(_UNNOTED.fullmatch(path.read_bytes().decode(errors="replace")))


def _is_database(path: Path) -> bool:
    """A record or a gradebook, of this term or of any other."""
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


def _is_input(request: Request, path: Path, out: Path) -> bool:
    inputs = [request.worksheet, request.course.roster, request.course.path]
    if request.held:
        record = request.held.record
        inputs += [out / each.path for each in record.all(Roster)]
        inputs += [Path(each.path) for each in record.all(Worksheet)]
        inside = f"{path.resolve()}/"  # A submission in a zip is located by the zip's path.
        if any(f"{each.location}/".startswith(inside) for each in record.all(Submission)):
            return True
        given = (name for each in record.all(Download) for name in each.paths)
        if any(Path(name).name == path.name for name in given):  # The folder may have moved.
            return True
    return any(each and each.exists() and each.samefile(path) for each in inputs)
