"""Write nbgrader's gradebook from the record, of which it is a view.

So marks follow a student whose id changes, and outlive the gradebook itself.
"""

import hashlib
import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sql

from halfmeasures.classroom.locking import sqlite_file
from halfmeasures.classroom.records import gradebook_tables as tables
from halfmeasures.classroom.records import sightings
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.records.gradebook_tables import Contents, LessonIds, SubmissionRows
from halfmeasures.classroom.records.people import Person
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import (
    MISSING,
    GradeStanding,
    OtherGrade,
    Term,
    points_of,
)


def read(url: str) -> Contents:
    if (file := sqlite_file(url)) and not file.exists():
        return Contents()
    with tables.transaction(url) as connection:
        return tables.read(connection)


def _signature(record: Record) -> str:
    return hashlib.sha256(record.secret.encode()).hexdigest()[:16]


def _migrated(record: Record) -> dict[tuple[str | None, str | None], Submission]:
    return {(h.sender.former_id, h.lesson): h for h in record.all(Submission) if h.migrated}


def sorted_by_writer(
    record: Record, book: Contents
) -> Iterator[tuple[tuple[str, str], SubmissionRows, dict[str, Any] | None]]:
    """Each submission, with what this record last wrote there. None if it wrote nothing."""
    signature, migrated = _signature(record), _migrated(record)
    for whose, rows in book.submissions.items():
        if rows.written.get("record") == signature:
            yield whose, rows, rows.written
        elif whose in migrated and not rows.written:
            yield whose, rows, {"handin": migrated[whose].number, "by_hand": {}}
        else:
            yield whose, rows, None


def other_grades(record: Record, book: Contents) -> Iterator[OtherGrade]:
    for (student, lesson), rows, written in sorted_by_writer(record, book):
        if not written:
            scores = {
                name: (g.auto_score if g.manual_score is None else g.manual_score)
                + (g.extra_credit or 0)
                for name, g in rows.grades.items()
                if g.auto_score is not None or g.manual_score is not None
            }
            comments = {n: c.manual_comment for n, c in rows.comments.items() if c.manual_comment}
            yield OtherGrade(student, lesson, scores, rows.penalty, comments)


def is_shown(term: Term, standing: GradeStanding) -> bool:
    """formgrader needs a notebook to show."""
    return bool(standing.submission and term.notebook_of(standing))


def by_hand(standing: GradeStanding) -> dict[str, Any]:
    """As `SubmissionRows.by_hand` should find it."""
    found = {f"{item} {name}": mark.value for (item, name), mark in standing.marks.items()}
    found["extension "] = standing.extension or None
    return {key: value for key, value in found.items() if value is not None}


def row_for(term: Term, standing: GradeStanding) -> dict[str, Any]:
    assert standing.submission
    most, penalty = sum(points_of(standing.lesson).values()), 0.0
    if standing.grade is not None and standing.out_of:
        # nbgrader has no grade of its own, so one that was set is a penalty, of either sign.
        penalty = sum(standing.scores.values()) - standing.grade * most / standing.out_of
    return {
        "file": sightings.fingerprint(standing.submission),
        "auto": {each["id"]: each["score"] for each in standing.exercises},
        "by_hand": by_hand(standing),
        "stale": sorted(standing.stale_marks),
        "penalty": round(penalty, 4) if standing.ruling or standing.penalty else 0,
        "handed_in": standing.submission.handed_in,
    }


def write(url: str, term: Term, book: Contents) -> None:
    """Change what differs from `book`, whose marks must be in the record, in one transaction."""
    changes, signature = _Changes(), _signature(term.record)
    changes.set_due_dates(term, book)
    kept = set()
    listed = {each.person.id: each.person for each in term.standings if each.status != MISSING}
    for person in listed.values():
        changes.name(person, book.students)
    for standing in (each for each in term.standings if is_shown(term, each)):
        kept.add(whose := (standing.person.id, standing.lesson))
        wanted, old = row_for(term, standing) | {"record": signature}, book.submissions.get(whose)
        if not (old and _is_up_to_date(old, wanted)):
            wanted["as_of"] = len(term.record.entries)
            changes.put(standing, wanted, old, book.lessons[standing.lesson])
    ours = sorted_by_writer(term.record, book)
    gone = {whose: rows for whose, rows, written in ours if written and whose not in kept}
    if changes.inserts or changes.updates or gone:
        with tables.transaction(url) as connection:
            changes.apply(connection)
            _remove(connection, gone, set(listed))


def write_due_dates(url: str, term: Term) -> None:
    changes = _Changes()
    with tables.transaction(url) as connection:
        changes.set_due_dates(term, tables.read(connection, submissions=False))
        changes.apply(connection)


def _is_up_to_date(old: SubmissionRows, wanted: dict[str, Any]) -> bool:
    automatic = {name: g.auto_score for name, g in old.grades.items() if g.auto_score is not None}
    return (
        wanted.items() <= old.written.items()
        and (automatic, old.by_hand()) == (wanted["auto"], wanted["by_hand"])
        and not old.reviewed(wanted["stale"])
    )


class _Changes:
    def __init__(self) -> None:
        self.inserts: dict[sql.TableClause, list[dict[str, Any]]] = defaultdict(list)
        self.updates: dict[sql.TableClause, list[dict[str, Any]]] = defaultdict(list)

    def _row(self, table: sql.TableClause, old_id: str | None, **values: Any) -> str:
        if old_id:
            self.updates[table].append({"old_id": old_id, **values})
            return old_id
        self.inserts[table].append(row := {"id": uuid.uuid4().hex, **values})
        return str(row["id"])

    def set_due_dates(self, term: Term, book: Contents) -> None:
        for lesson, ids in book.lessons.items():
            due = term.due(lesson)
            if not (ids.has_written_due and ids.due == ids.written_due == due):
                self._row(tables.ASSIGNMENT, ids.assignment, duedate=due and tables.naive(due))
                body = json.dumps({"due": due and due.isoformat()})
                self.inserts[tables.WRITTEN].append({"id": ids.assignment, "body": body})

    def name(self, person: Person, students: dict[str, str | None]) -> None:
        """formgrader shows "last, first", and escapes neither. A first name that it has is kept."""
        if students.get(person.id) is not None:
            return
        name = re.sub(r"[<>]", "", person.name or person.id)[:128]
        last, comma, first = name.partition(",")
        if not comma:
            first, _, last = name.rpartition(" ")
        names = {"first_name": first.strip(), "last_name": last.strip()}
        if person.id in students:
            self._row(tables.STUDENT, person.id, **names)
        else:
            self.inserts[tables.STUDENT].append({"id": person.id, **names})
        students[person.id] = first

    def put(
        self,
        standing: GradeStanding,
        wanted: dict[str, Any],
        old: SubmissionRows | None,
        ids: LessonIds,
    ) -> None:
        person, by_hand = standing.person, wanted["by_hand"]
        time, extension = wanted["handed_in"], by_hand.get("extension ")
        submission = self._row(
            tables.SUBMISSION,
            old.id if old else None,
            assignment_id=ids.assignment,
            student_id=person.id,
            timestamp=tables.naive(datetime.fromisoformat(time)) if time else None,
            extension=timedelta(seconds=extension) if extension else None,
        )
        notebook = self._row(
            tables.SUBMITTED,
            old.notebook if old else None,
            assignment_id=submission,
            notebook_id=ids.notebook,
            flagged=bool(by_hand.get("flagged ")),
            late_submission_penalty=wanted["penalty"],
        )
        for name, cell in ids.tests.items():
            automatic, manual = wanted["auto"].get(name), by_hand.get(f"score {name}")
            self._row(
                tables.GRADE,
                old.grades[name].id if old and name in old.grades else None,
                notebook_id=notebook,
                cell_id=cell,
                auto_score=automatic,
                manual_score=manual,
                extra_credit=by_hand.get(f"extra {name}"),
                needs_manual_grade=name in wanted["stale"]
                or (automatic is None and manual is None),
            )
        for name, cell in ids.answers.items():
            self._row(
                tables.COMMENT,
                old.comments[name].id if old and name in old.comments else None,
                notebook_id=notebook,
                cell_id=cell,
                manual_comment=by_hand.get(f"comment {name}"),
            )
        self.inserts[tables.WRITTEN].append({"id": notebook, "body": json.dumps(wanted)})

    def apply(self, connection: sql.Connection) -> None:
        tables.WRITTEN.create(connection, checkfirst=True)
        _delete(connection, tables.WRITTEN, "id", [r["id"] for r in self.inserts[tables.WRITTEN]])
        order = (tables.STUDENT, tables.SUBMISSION, tables.SUBMITTED, tables.GRADE, tables.COMMENT)
        for table in (tables.ASSIGNMENT, *order, tables.WRITTEN):
            if rows := self.inserts[table]:
                connection.execute(table.insert(), rows)
            if rows := self.updates[table]:
                connection.execute(
                    table.update().where(table.c.id == sql.bindparam("old_id")), rows
                )


def _remove(
    connection: sql.Connection, gone: dict[tuple[str, str], SubmissionRows], listed: set[str]
) -> None:
    """Rows of ours that no longer stand, and a student who has no others and is not `listed`."""
    notebooks = [each.notebook for each in gone.values()]
    for table in (tables.GRADE, tables.COMMENT):
        _delete(connection, table, "notebook_id", notebooks)
    for table in (tables.WRITTEN, tables.SUBMITTED):
        _delete(connection, table, "id", notebooks)
    _delete(connection, tables.SUBMISSION, "id", [each.id for each in gone.values()])
    if gone:
        left = listed.union(connection.scalars(sql.select(tables.SUBMISSION.c.student_id)))
        _delete(connection, tables.STUDENT, "id", list({student for student, _ in gone} - left))


def _delete(
    connection: sql.Connection, table: sql.TableClause, column: str, ids: list[str]
) -> None:
    if ids:
        statement = table.delete().where(table.c[column] == sql.bindparam("gone"))
        connection.execute(statement, [{"gone": each} for each in ids])
