"""Who sent a file, and what its name says: a lesson, or a student's id."""

import re
import unicodedata
from dataclasses import dataclass

from halfmeasures.lessons import all_lessons

# Where a submission's student comes from. GIVEN is the instructor's own word.
CANVAS, MOODLE, NBGRADER, FOLDER, FILE = "canvas", "moodle", "nbgrader", "folder", "file"
BLACKBOARD, BRIGHTSPACE, GRADESCOPE = "blackboard", "brightspace", "gradescope"
GIVEN = "given"
ANONYMOUS = "anon"
MAX_ID_BYTES = 100

_COPY_MARK = re.compile(r"^copy of |(?: ?\(\d+\)|-\d{1,2}|[ _-]{1,3}copy ?\d*){1,3}$", re.I)
_EXTENSIONS = re.compile(r"(\.(ipynb|json|txt|zip)){1,4}$", re.I)


@dataclass(frozen=True)
class Sender:
    """Who a submission says that it is from. `id` is the student's id where no roster gives one.

    `known_as` refers to the student of the record whom the instructor named. `former_id` is the id
    under which the first release kept the submission. `lms_id` is the LMS's own number for the
    sender, and `ids` are whole fields that a roster may have too: a username, a student id or an
    address.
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
