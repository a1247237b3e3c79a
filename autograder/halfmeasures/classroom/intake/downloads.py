"""Turn the paths that an instructor gives into hand-ins, each with its sender and its lesson."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from nbgrader.utils import parse_utc

from halfmeasures.classroom import paths as layout
from halfmeasures.classroom.intake import naming, sources
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.sources import Source
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.reading import Refused, read_cells
from halfmeasures.grading.recognise import recognise
from halfmeasures.lessons import all_lessons

_LITTER = {"__MACOSX", "__pycache__", ".ipynb_checkpoints", ".git", ".DS_Store", "Thumbs.db"}


@dataclass
class HandIn:
    """One file to grade. With a `problem` it is refused, and its `lesson` is at most a guess."""

    source: Source
    sender: Sender
    lesson: str | None = None
    digest: str = ""
    problem: str | None = None
    time: datetime | None = (
        None  # Only from nbgrader's timestamp: a file's own date proves nothing.
    )
    beside: dict[str, bytes] = field(default_factory=dict)
    student: str = ""
    name: str = ""
    keys: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    superseded_by: str | None = None

    @property
    def age(self) -> tuple[float, int, float]:
        """Larger for a newer hand-in."""
        copy = re.search(r"[(-](\d{1,3})\)?$", naming.stem(self.source.parts[-1]))
        official = self.time.timestamp() if self.time else 0
        modified = self.source.modified + (int(copy[1]) / 1e6 if copy else 0)
        return official, self.sender.attachment, modified


@dataclass
class Intake:
    """`ignored` are the files that are no notebook and no one's only hand-in."""

    handins: list[HandIn]
    ignored: list[str]


def collect(paths: Sequence[Path], out: Path, lessons: Collection[str] = ()) -> Intake:
    """Read every file once. With `lessons`, a notebook of any other is refused."""
    ignored: list[str] = []

    def skip(folder: Path) -> bool:
        is_environment = (folder / "pyvenv.cfg").is_file()
        skipped = folder.name in _LITTER or is_environment or layout.is_generated(folder, out)
        if skipped and folder.name not in _LITTER:
            ignored.append(sources.printable(f"{folder}/"))
        return skipped

    files: list[Source] = []
    seen: set[tuple[str, ...]] = set()
    for path in paths:
        if not path.exists():
            raise HalfMeasuresError(f"There is no file or folder {str(path)!r}.")
        layout.require_outside(path, out)
        found = [each for each in sources.walk(path, skip) if each.parts not in seen]
        seen |= {each.parts for each in found}
        files += [each for each in found if not _is_litter(each)]

    besides: dict[tuple[str, ...], dict[str, Source]] = defaultdict(dict)
    for source in filter(_is_from_exchange, files):
        besides[source.parts[:-1]][source.parts[-1]] = source
    handins, others = [], []
    for source in (each for each in files if not _is_from_exchange(each)):
        beside, sender = besides[source.parts[:-1]], naming.sender_of(source)
        if beside and not sender.lms_id:
            sender = naming.in_nbgrader_tree(source)
        if _is_meant_as_notebook(source):
            handins.append(_read(source, sender, beside, lessons))
        else:
            others.append((source, sender, beside))
    heard = {each.sender.origin for each in handins}
    for source, sender, beside in others:
        if (sender.lms_id or sender.kind == naming.NBGRADER) and sender.origin not in heard:
            handins.append(_read(source, sender, beside, lessons))  # Say why they have no score.
        else:
            ignored.append(source.path)
    if not handins:
        raise HalfMeasuresError(f"There is no notebook in {', '.join(map(str, paths))}.")
    return Intake(handins, ignored)


def _is_from_exchange(source: Source) -> bool:
    parts = source.parts
    if parts[-1] not in layout.EXCHANGE_FILES or len(parts) <= max(3, source.given):
        return False
    return parts[-4] == "submitted" or naming.lesson_named(parts[-2]) is not None


def _is_litter(source: Source) -> bool:
    found = source.parts[source.given :]
    return any(part in _LITTER or part.startswith("._") for part in found)


def _is_meant_as_notebook(source: Source) -> bool:
    name = source.parts[-1].lower()
    if len(source.parts) == source.given or ".ipynb" in name:
        return True
    if source.problem:  # It may be, or hold, someone's work.
        return name.endswith(".zip") or "." not in name
    try:
        start = source.read(4096).replace(b"\0", b"")
    except Refused:
        return False
    return bool(re.match(rb'\W{0,20}\{\s*"(cells|nbformat|nbformat_minor|metadata)"\s*:', start))


def _read(
    source: Source, sender: Sender, beside: dict[str, Source], lessons: Collection[str]
) -> HandIn:
    handin, content = HandIn(source, sender), b""
    try:
        content = source.read()
        handin.digest = hashlib.sha256(content).hexdigest()
        handin.lesson = recognise(read_cells(content)).id
    except Refused as refusal:
        handin.problem, handin.lesson = str(refusal), _guess_lesson(source, content)
    if lessons and handin.lesson and handin.lesson not in lessons:
        wanted = ", ".join(lessons)
        handin.problem = handin.problem or f"The notebook is {handin.lesson}, and not {wanted}."
        handin.lesson = None
    if beside and sender.kind == naming.NBGRADER:
        try:
            handin.beside = {name: each.read(200) for name, each in beside.items()}
            handin.time = _time(handin.beside[layout.TIMESTAMP].decode("utf-8-sig").strip())
        except (Refused, KeyError, ValueError, OverflowError):
            handin.notes.append(
                f"Its {layout.TIMESTAMP} cannot be read, so it is taken as on time."
            )
    return handin


def _time(text: str) -> datetime:
    """nbgrader's own parser knows zones by name, but reads the offset -0500 as 500 seconds."""
    parsed: datetime = parse_utc(re.sub(r" (?=[+-]\d\d:?\d\d$)", "", text))
    return parsed.replace(tzinfo=UTC)


def _guess_lesson(source: Source, content: bytes) -> str | None:
    """The lesson that a damaged file was meant for, so that an older score does not stand in."""
    if ".ipynb" not in source.parts[-1].lower():
        return None
    for text in (source.parts[-1].lower(), content[: 2**16].decode(errors="ignore")):
        named = [lesson.id for lesson in all_lessons() if lesson.id in text]
        if len(named) == 1:
            return named[0]
    return None
