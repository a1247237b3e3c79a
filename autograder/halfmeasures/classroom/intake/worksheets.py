"""Moodle's offline grading worksheet, in whatever language it is headed."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from halfmeasures.classroom.intake.dates import read_stamp
from halfmeasures.classroom.intake.tables import Table, fold, read_table
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.lms.moodle import status

_PARTICIPANT = re.compile(r"([^\W\d_][^\d,;\t|]*?)([0-9]+)")
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+")
_STATUS = (
    "status",
    "statut",
    "estado",
    "estatus",
    "stato",
    "estat",
    "статус",
    "状态",
    "ステータス",
)
_NOT_ONE = (
    "is not a Moodle grading worksheet: it has no Identifier column of participants. "
    "In the assignment, choose Download grading worksheet."
)


@dataclass(frozen=True)
class Participant:
    """One row. Under blind marking the `name` is only Moodle's word for a participant.

    `stamp` is when their submission last changed. `late_by` is the least and the most seconds by
    which Moodle says that it was late, after Moodle's own extensions.
    """

    number: str
    name: str
    ids: tuple[str, ...] = ()
    group: str = ""
    stamp: Stamp | None = None
    late_by: tuple[float, float] | None = None
    is_draft: bool = False


def read_worksheet(path: Path) -> Table:
    """Without rows that are no student's, such as a total that was added in a spreadsheet."""
    table = read_table(path, _is_header, _NOT_ONE)
    identifier = table.column("identifier") or 0
    kept = [n for n, row in enumerate(table.rows) if _PARTICIPANT.fullmatch(row[identifier])]
    return table.only(kept)


def _is_header(row: list[str], following: list[str]) -> bool:
    if "identifier" in map(fold, row):
        return True
    return sum(map(bool, row)) > 5 and bool(following and _PARTICIPANT.fullmatch(following[0]))


def participants(table: Table, senders: Collection[str]) -> tuple[Participant, ...]:
    """One for each row. In another language, the names of the `senders` tell the groups' column."""
    identifier, id_number = table.column("identifier"), table.column("id number")
    name = table.column("full name") if identifier is not None else 1
    group = table.column("group")
    if identifier is None:
        folded = set(map(fold, senders)) - {""}
        others = range(2, len(table.header))
        group = next((n for n in others if any(fold(r[n]) in folded for r in table.rows)), group)
    found, (state, submitted) = [], _status_and_time(table)
    for row in table.rows:
        parts = _PARTICIPANT.fullmatch(row[identifier or 0])
        assert parts
        ids = [cell for cell in row if _ADDRESS.fullmatch(cell)][:1]
        ids += [row[id_number]] if id_number is not None and row[id_number] else []
        called = parts[1].strip() if name is None else " ".join(row[name].split())
        team, said, time = ("" if n is None else row[n] for n in (group, state, submitted))
        is_english, stamp = identifier is not None, read_stamp(time)
        # Of a student who has sent nothing, the Status says how long that has been overdue.
        late_by = status.late_by(said, is_english) if is_english or time.strip("-") else None
        found.append(
            Participant(parts[2], called, tuple(ids), team, stamp, late_by, status.is_draft(said))
        )
    has_due_date = any(each.late_by for each in found)
    for n, row in enumerate(table.rows if state is not None else ()):
        is_submitted = found[n].stamp and not found[n].is_draft
        if is_submitted and status.is_on_time(row[state or 0], has_due_date):
            found[n] = replace(found[n], late_by=(0, 0))
    return tuple(found)


def _status_and_time(table: Table) -> tuple[int | None, int | None]:
    """The columns of Status and "Last modified (submission)". In other languages, order tells."""
    state, time = table.column(*_STATUS), table.column("last modified (submission)")
    if time is not None:
        return state, time
    # The second of these is "Last modified (grade)".
    dated = [n for n, heading in enumerate(table.header) if re.search(r"[(（]", heading)]
    if state is None and table.column("identifier") is None and table.rows:
        addresses = [n for n, cell in enumerate(table.rows[0][:-1]) if _ADDRESS.fullmatch(cell)]
        state = addresses[0] + 1 if addresses else None
    return state, dated[-2] if len(dated) > 1 else None
