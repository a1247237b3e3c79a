"""The class list: a plain CSV, Canvas's gradebook export, or Moodle's list of participants."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.intake.tables import Table, fold, read_table
from halfmeasures.errors import HalfMeasuresError

# The first of these that a row has is the student's id. All of them are the student's keys.
_IDS = (
    "id", "student id", "id number", "student number", "sis user id", "sis login id", "username",
    "login", "user id", "email", "email address",
)  # fmt: skip
_CANVAS_IDS = ("canvas id", "lms user id")
_NO_HEADER = "has no column of ids. Head one of them id, student id, username or email."


@dataclass(frozen=True)
class Student:
    id: str
    name: str
    ids: tuple[str, ...]
    canvas_id: str = ""
    email: str = ""
    sis_user_id: str = ""
    sis_login_id: str = ""
    section: str = ""


@dataclass(frozen=True)
class Roster:
    students: tuple[Student, ...]

    @cached_property
    def _index(self) -> dict[tuple[str, str], list[Student]]:
        index: dict[tuple[str, str], list[Student]] = {}
        for student in self.students:
            labels = {("id", naming.safe_id(each).casefold()) for each in student.ids}
            labels |= {("canvas", student.canvas_id), ("name", _words(student.name))}
            for label in labels:
                index.setdefault(label, []).append(student)
        return index

    def find(self, sender: Sender) -> Student | None:
        """The one student that a hand-in can be from. Two who fit are no match."""
        if sender.kind == naming.CANVAS:
            labels = [("canvas", sender.lms_id or "")]
            if not any(student.canvas_id for student in self.students):
                labels = [("id", sender.lms_id or "")]
        else:
            labels = [("id", sender.id.casefold()), ("name", _words(sender.name))]
        for label in labels:
            if label[1] and (found := self._index.get(label)):
                return found[0] if len(found) == 1 else None
        return None


def _words(name: str) -> str:
    """A name in any order and case, so that "Lovelace, Ada" is "Ada Lovelace"."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(sorted(words))


def read_roster(path: Path) -> Roster:
    headings = set(map(fold, _IDS))
    table = read_table(path, lambda row, _: bool(headings & set(map(fold, row))), _NO_HEADER)
    students: dict[str, Student] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        if student := _student(table, row, line):
            other = students.setdefault(student.id.casefold(), student)
            if other != student:
                raise HalfMeasuresError(f"{path}, line {line}: the id {student.id} is used twice.")
    if not students:
        raise HalfMeasuresError(f"{path} lists no students.")
    return Roster(tuple(students.values()))


def _student(table: Table, row: list[str], line: int) -> Student | None:
    def cell(*names: str) -> str:
        column = table.column(*names)
        text = "" if column is None else " ".join(row[column].split())
        return re.sub(r"^(\d+)[.,]0+$", r"\1", text)  # A whole number that was saved as a float.

    parts = cell("first name", "given name"), cell("last name", "surname", "family name")
    name = cell("name", "full name", "student name", "student") or " ".join(parts).strip()
    ids = tuple(dict.fromkeys(filter(None, map(cell, _IDS))))
    from_canvas = table.column("sis login id", "sis user id") is not None
    if not ids:
        if not name or fold(name) == "pointspossible":  # Canvas's rows about its assignments.
            return None
        raise HalfMeasuresError(f"{table.path}, line {line}: {name} has no id.")
    for each in ids:
        if re.fullmatch(r"\d[.,]\d+E\+\d+", each):
            raise HalfMeasuresError(
                f"{table.path}, line {line}: a spreadsheet has rounded the id to {each}. "
                "Download the roster again, or format that column as text."
            )
    return Student(
        naming.safe_id(ids[0]), name, ids,
        canvas_id=cell(*_CANVAS_IDS) or (cell("id") if from_canvas else ""),
        email=cell("email", "email address"), sis_user_id=cell("sis user id"),
        sis_login_id=cell("sis login id"), section=cell("section"),
    )  # fmt: skip
