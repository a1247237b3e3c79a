"""Tell whose file it is from its path: Canvas, Moodle, nbgrader's tree or a plain folder."""

import re
import unicodedata
from dataclasses import dataclass

from halfmeasures.classroom.intake.sources import Source
from halfmeasures.lessons import all_lessons

CANVAS, MOODLE, NBGRADER, FOLDER, FILE = "canvas", "moodle", "nbgrader", "folder", "file"
MAX_ID_BYTES = 100

_MOODLE = re.compile(r"(?P<name>.*?)_(?P<id>[0-9]{1,18})_assignsubmission_[a-z]+(?:_.*)?", re.S)
_CANVAS = re.compile(
    r"(?P<early>LATE_)?(?P<name>.*?)(?P<late>_(?:LATE|late))?"
    r"_(?P<id>[0-9]{1,18})_(?P<attachment>[0-9]{1,18})_.+",
    re.S,
)
_ANONYMOUS = re.compile(
    r"(?P<early>LATE_)?(?P<name>anon)(?P<late>)_(?P<id>[A-Za-z0-9]+)_(?P<attachment>[0-9]{1,18})_.+",
    re.S,
)
_COPY_MARKS = re.compile(r"^copy of |(?: ?\(\d+\)|-\d+|[ _-]+copy ?\d*)+$", re.I)
_EXTENSIONS = re.compile(r"(\.(ipynb|json|txt|zip))+$", re.I)


@dataclass(frozen=True)
class Sender:
    """Who a path says that a file is from. Files with one `origin` are surely one student's."""

    kind: str
    id: str
    name: str
    origin: str
    lms_id: str | None = None
    late: bool = False
    attachment: int = 0


def stem(name: str) -> str:
    return _EXTENSIONS.sub("", name)


def safe_id(text: str) -> str:
    """A student's id, which is also a folder's name."""
    text = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", unicodedata.normalize("NFC", text))
    return text.encode()[:MAX_ID_BYTES].decode(errors="ignore").strip(". ") or "unnamed"


def lesson_named(name: str) -> str | None:
    """The lesson that a file or folder is named after, whatever marks a copy left on it."""
    ids = {lesson.id for lesson in all_lessons()}
    for form in (stem(name), _COPY_MARKS.sub("", stem(name))):
        if (found := re.sub(r"[_ ]", "-", form.lower())) in ids:
            return found
    return None


def sender_of(source: Source) -> Sender:
    parts = source.parts
    for part in parts[source.given - 1 :]:
        if sender := _moodle(part) or _canvas(part, zipped=source.zips > 0):
            return sender
    if len(parts) > 3 and parts[-4] == "submitted":
        return in_nbgrader_tree(source)
    if lesson_named(parts[-1]):
        above = [n for n in range(1, len(parts) - 1) if not lesson_named(parts[n])]
        if above:
            name = stem(parts[above[-1]])
            return Sender(FOLDER, safe_id(name), name, "/".join(parts[: above[-1] + 1]))
    return by_file_name(source)


def in_nbgrader_tree(source: Source) -> Sender:
    name = source.parts[-3]
    return Sender(NBGRADER, safe_id(name), name, f"{NBGRADER}:{name}")


def by_file_name(source: Source) -> Sender:
    name = stem(source.parts[-1])
    return Sender(FILE, safe_id(name), name, "/".join(source.parts))


def _moodle(part: str) -> Sender | None:
    if not (found := _MOODLE.fullmatch(part)):
        return None
    # The number is the student's in this assignment alone, so it cannot be their id in the course.
    name, number = found["name"], found["id"]
    return Sender(MOODLE, safe_id(name or number), name, f"{MOODLE}:{number}", number)


def _canvas(part: str, zipped: bool) -> Sender | None:
    found = _ANONYMOUS.fullmatch(part) or _CANVAS.fullmatch(part)
    if not found or "." not in part:
        return None
    name, number, attachment = found["name"], found["id"], found["attachment"]
    if attachment.startswith("0") or (not zipped and len(attachment) < 3):
        return None  # More likely a date or a version, as in ada_2027_01_final.ipynb.
    student = safe_id(f"{name[:20] if len(name.encode()) > 80 else name}_{number}")
    late = bool(found["early"] or found["late"])
    return Sender(CANVAS, student, name, f"{CANVAS}:{student}", number, late, int(attachment))
