"""Find the files under the paths given, and tell which are notebooks, and of which lesson."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import sources
from halfmeasures.classroom.intake.groups import Notebook
from halfmeasures.classroom.intake.sources import Damaged, Source
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.parsed import gist
from halfmeasures.grading.reading import MAX_BYTES, Refused, Submitted, read_cells
from halfmeasures.grading.recognise import recognise, released, traces_of_lessons
from halfmeasures.lab import progress, workspace
from halfmeasures.lessons import all_lessons

_JSON_START = re.compile(rb'\W{0,20}\{\s*"(cells|nbformat|nbformat_minor|metadata)"\s*:')


@dataclass
class Listing:
    """`notebooks` are those of the `files` that are meant as one. `skipped` were not looked at.

    `damaged` has each zip on the disk that cannot be read whole, with the cause.
    """

    files: list[Source] = field(default_factory=list)
    notebooks: dict[Source, Notebook] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    damaged: dict[Source, str] = field(default_factory=dict)


def list_files(given: Sequence[Path], out: Path) -> Listing:
    listing = Listing()

    def skip(folder: Path) -> bool:
        is_environment = (folder / "pyvenv.cfg").is_file()
        skipped = is_environment or paths.is_generated(folder, out)
        if skipped:
            listing.skipped.append(sources.printable(f"{folder}/"))
        return skipped or folder.name in sources.LITTER

    seen: set[tuple[str, ...]] = set()
    for path in given:
        if not path.exists():
            raise HalfMeasuresError(f"There is no file or folder {str(path)!r}.")
        paths.require_outside(path, out)
        found = [
            each for each in sources.walk(path, skip, listing.skipped) if each.parts not in seen
        ]
        if path.is_dir() and progress.folder_above(path.resolve()):  # A learner's own course.
            discarded = [each for each in found if workspace.is_discarded(Path(*each.parts))]
            listing.skipped += [each.path for each in discarded]
            found = [each for each in found if each not in discarded]
        seen |= {each.parts for each in found}
        listing.files += [each for each in found if not sources.is_litter(each.parts[each.given :])]
    for source in listing.files:
        if _is_meant_as_one(source):
            listing.notebooks[source] = examine(source)
        if source.zips <= 1 and (damage := _damage(source, listing.notebooks.get(source))):
            listing.damaged.setdefault(source.archive or source, damage)
    return listing


def _damage(source: Source, notebook: Notebook | None) -> str | None:
    """What this file shows to be wrong with the zip on the disk that it is, or is in."""
    if not source.zips:
        return source.problem if source.parts[-1].lower().endswith(".zip") else None
    if notebook and notebook.sha256:
        return None
    try:
        source.read()
    except Damaged as damage:
        return f"{source.parts[-1]}: {damage}"
    except Refused:
        pass
    return None


def examine(source: Source) -> Notebook:
    """A file that was not read whole has no digest, so that no part of it is kept as the whole."""
    content, digest, cells = b"", "", None
    try:
        content = source.read()
        digest = hashlib.sha256(content).hexdigest() if len(content) <= MAX_BYTES else ""
        cells = read_cells(content)
        lesson = recognise(cells).id
    except Refused as refusal:
        is_unrelated = cells is not None and not any(traces_of_lessons(cells).values())
        return Notebook(_guess_lesson(source, content), digest, str(refusal), False, is_unrelated)
    return Notebook(lesson, digest, is_starter=_is_starter(cells, lesson))


def _is_starter(cells: list[Submitted], lesson: str) -> bool:
    own = {gist(cell.source) for cell in released(lesson).cells}
    return all(gist(c.source) in own or "lab.setup(" in c.source for c in cells if c.is_code)


def _is_meant_as_one(source: Source) -> bool:
    name = source.parts[-1].lower()
    if ".ipynb" in name:
        return True
    if len(source.parts) == source.given:  # Named on the command line.
        return not name.endswith(".py")
    if source.problem:  # It may be, or hold, someone's work.
        return name.endswith(".zip") or "." not in name
    try:
        return bool(_JSON_START.match(source.read(4096).replace(b"\0", b"")))
    except Refused:
        return False


def _guess_lesson(source: Source, content: bytes) -> str | None:
    for text in (source.parts[-1].lower(), content[: 2**16].decode(errors="ignore")):
        named = [lesson.id for lesson in all_lessons() if lesson.id in text]
        if len(named) == 1:
            return named[0]
    return None
