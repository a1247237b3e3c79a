"""The class list: a plain table, or an LMS's own export of its gradebook or participants."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.tables import Table, as_id, fold, read_table
from halfmeasures.errors import HalfMeasuresError

# The first of these that a row has is the student's id. All of them are the student's keys.
_IDS = (
    "id",
    "student id",
    "id number",
    "student number",
    "sis user id",
    "sis login id",
    "username",
    "login",
    "user id",
    "email",
    "email address",
    "sid",  # Gradescope's.
    "org defined id",  # Brightspace's.
)
_CANVAS_IDS = ("canvas id", "canvas user id", "lms user id")
_SUMMARY = re.compile(
    r"(\d+ )?(grand |sub-?|class |(number|no\.) of )?"
    r"(totals?|count|average|students|participants|rows|records|gesamt|summe|anzahl|totale)\b"
    r"( (of |number of )?(students|participants|enrolled|rows))?[\W\d]*(students)?\W*",
    re.I,
)
_NO_HEADER = "has no column of ids. Head one of them id, student id, username or email."


@dataclass(frozen=True)
class Student:
    """One row. `ids` are all the ids and addresses that it has, and `id` is the first of them."""

    id: str
    name: str
    ids: tuple[str, ...]
    canvas_id: str = ""
    email: str = ""
    sis_user_id: str = ""
    sis_login_id: str = ""
    section: str = ""
    group: str = ""
    # Not compared, so that a roster stored without it is not taken for a changed one.
    username: str = field(default="", compare=False)


def read_roster(path: Path) -> tuple[Student, ...]:
    headings = set(map(fold, _IDS))
    table = read_table(path, lambda row, _: bool(headings & set(map(fold, row))), _NO_HEADER)
    students: dict[str, Student] = {}
    canvas_ids: dict[str, Student] = {}
    for line, row in zip(table.lines, table.rows, strict=True):
        if student := _student(table, row, line):
            other = students.setdefault(student.id.casefold(), student)
            if other != student:
                raise HalfMeasuresError(f"{path}, line {line}: the id {student.id} is used twice.")
            if student.canvas_id and canvas_ids.setdefault(student.canvas_id, student) != student:
                raise HalfMeasuresError(
                    f"{path}, line {line}: the Canvas id {student.canvas_id} is used twice."
                )
    if not students:
        raise HalfMeasuresError(f"{path} lists no students.")
    return tuple(students.values())


def _is_summary(row: list[str]) -> bool:
    """A label with nothing but numbers after it, such as "Total: 4", or a note under the table."""
    label, *others = filter(None, row)
    is_label = _SUMMARY.fullmatch(label) or (len(row) > 1 and re.search(r"[:：]( |$)", label))
    return bool(is_label) and not any(re.search(r"[^\W\d]", _SUMMARY.sub("", c)) for c in others)


def _student(table: Table, row: list[str], line: int) -> Student | None:
    def cell(*names: str) -> str:
        column = table.column(*names)
        text = "" if column is None else " ".join(row[column].split())
        return as_id(text)

    if _is_summary(row):
        return None
    parts = cell("first name", "given name"), cell("last name", "surname", "family name")
    name = cell("name", "full name", "student name", "student") or " ".join(parts).strip()
    ids = tuple(dict.fromkeys(filter(None, map(cell, _IDS))))
    if table.column("org defined id", "end-of-line indicator") is not None:
        # Brightspace puts # before each id. A stored term may know the student with it.
        bare = [each.removeprefix("#") for each in ids if each != "#"]
        ids = tuple(dict.fromkeys([*bare, *(each for each in ids if each != "#")]))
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
        id=naming.safe_id(ids[0]),
        name=name,
        ids=ids,
        canvas_id=cell(*_CANVAS_IDS) or (cell("id") if from_canvas else ""),
        email=cell("email", "email address"),
        sis_user_id=cell("sis user id"),
        sis_login_id=cell("sis login id"),
        section=cell("section", "sections"),
        group=cell("group", "team", "group name", "team name", "groups"),
        username=cell("username").removeprefix("#"),
    )
