"""What a file's name says: an LMS's sender, a lesson, or a student's id."""

import re
import unicodedata
from dataclasses import dataclass

from halfmeasures.lessons import all_lessons

# Where a hand-in's student comes from. GIVEN is the instructor's own word.
CANVAS, MOODLE, NBGRADER, FOLDER, FILE = "canvas", "moodle", "nbgrader", "folder", "file"
BLACKBOARD, BRIGHTSPACE, GRADESCOPE = "blackboard", "brightspace", "gradescope"
GIVEN = "given"
ANONYMOUS = "anon"
MAX_ID_BYTES = 100

# A team with no group has no number.
_MOODLE = re.compile(
    r"(?P<name>.*?)(?:_(?P<id>[0-9]{1,18}))?_assignsubmission_[a-z]+(?:_(?P<file>.*))?", re.S
)
_CANVAS = re.compile(
    r"(?P<early>LATE_)?(?P<name>.*?)(?P<late>_(?:LATE|late))?_(?P<id>[1-9][0-9]{0,17})"
    r"_(?:(?P<attachment>[1-9][0-9]{0,17})_(?P<file>.+)|(?:text|link)\.html)",
    re.S,
)
_ANONYMOUS = re.compile(
    r"(?P<early>LATE_)?(?P<name>anon)(?P<late>)_(?P<id>[A-Za-z0-9]+)"
    r"_(?P<attachment>[0-9]{1,18})_(?P<file>.+)",
    re.S,
)
_COPY_MARK = re.compile(r"^copy of |(?: ?\(\d+\)|-\d{1,2}|[ _-]{1,3}copy ?\d*){1,3}$", re.I)
_EXTENSIONS = re.compile(r"(\.(ipynb|json|txt|zip)){1,4}$", re.I)


@dataclass(frozen=True)
class Sender:
    """Who a hand-in says that it is from. `id` is the student's id where no roster gives one.

    `known_as` refers to the student of the record whom the instructor named. `former_id` is the id
    under which the first release kept the hand-in. `lms_id` is the LMS's own number for the sender,
    and `ids` are whole fields that a roster may have too: a username, a student id or an address.
    """

    kind: str
    id: str
    name: str
    lms_id: str | None = None
    late: bool = False
    attachment: int = 0
    known_as: str | None = None
    former_id: str | None = None
    ids: tuple[str, ...] = ()

    @property
    def is_from_lms(self) -> bool:
        return self.kind in (CANVAS, MOODLE, BLACKBOARD, BRIGHTSPACE, GRADESCOPE)

    @property
    def label(self) -> tuple[str, str]:
        """The same for all of one sender's files in one download."""
        return self.kind if self.is_from_lms else FILE, self.lms_id or self.id.casefold()


def stem(name: str) -> str:
    return _EXTENSIONS.sub("", name)


def without_copy_marks(name: str) -> str:
    return _COPY_MARK.sub("", name)


def safe_id(text: str) -> str:
    """A student's id, which is also a folder's name."""
    text = re.sub(r'[\x00-\x1f\x7f<>:"/\\|?*]', "_", unicodedata.normalize("NFC", text))
    return text.encode()[:MAX_ID_BYTES].decode(errors="ignore").strip(". ") or "unnamed"


def words(name: str) -> list[str]:
    """A name's words, without case, accents or apostrophes."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return re.findall(r"[^\W_]+", re.sub(r"[\u0300-\u036f'’]", "", letters))


def lesson_named(name: str) -> str | None:
    """The lesson that a file or folder is named after, whatever marks a copy left on it."""
    ids = {lesson.id for lesson in all_lessons()}
    for form in (stem(name), without_copy_marks(stem(name))):
        if (found := re.sub(r"[_ ]", "-", form.lower())) in ids:
            return found
    return None


def plain_sender(kind: str, name: str) -> Sender:
    return Sender(kind, safe_id(name), name)


def moodle_sender(part: str) -> tuple[Sender, str] | None:
    """The sender, and what is left of the name. The number holds for one assignment only."""
    if not (found := _MOODLE.fullmatch(part)):
        return None
    name, number = found["name"], found["id"]
    return Sender(MOODLE, safe_id(name or number or ""), name, number), found["file"] or ""


def canvas_sender(part: str) -> tuple[Sender, str] | None:
    """The sender, and the file's own name, if this could be Canvas's name for a file."""
    found = _ANONYMOUS.fullmatch(part) or _CANVAS.fullmatch(part)
    # Canvas keeps numbers out of the student's name, since it finds the ids by them.
    if not found or "." not in part or any(map(str.isdigit, found["name"].split("_")[1:])):
        return None
    name, number = found["name"], found["id"]
    student = safe_id(f"{name[:20] if len(name.encode()) > 80 else name}_{number}")
    late, attachment = bool(found["early"] or found["late"]), int(found["attachment"] or 0)
    return Sender(CANVAS, student, name, number, late, attachment), found["file"] or part
