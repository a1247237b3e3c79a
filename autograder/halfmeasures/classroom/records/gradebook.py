"""Keep nbgrader's gradebook and the record in step.

Marks made in formgrader go into the record. The gradebook is then written from the record, so the
marks follow a student whose id changes, and outlive the gradebook itself.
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
from halfmeasures.classroom.records.entries import HandIn, Mark
from halfmeasures.classroom.records.gradebook_tables import Contents, LessonIds, Submission
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import OtherGrade, Standing, Term, points_of


def read(url: str) -> Contents:
    if (file := sqlite_file(url)) and not file.exists():
        return Contents()
    with tables.transaction(url) as connection:
        return tables.read(connection)


def _signature(record: Record) -> str:
    return hashlib.sha256(record.secret.encode()).hexdigest()[:16]


def _migrated(record: Record) -> dict[tuple[str | None, str | None], HandIn]:
    return {(h.sender.former_id, h.lesson): h for h in record.all(HandIn) if h.migrated}


def _sorted_by_writer(
    record: Record, book: Contents
) -> Iterator[tuple[tuple[str, str], Submission, dict[str, Any] | None]]:
    """Each submission, with what this record last wrote there. None if it wrote nothing."""
    signature, migrated = _signature(record), _migrated(record)
    for whose, submission in book.submissions.items():
        if submission.written.get("record") == signature:
            yield whose, submission, submission.written
        elif whose in migrated and not submission.written:
            yield whose, submission, {"handin": migrated[whose].number, "by_hand": {}}
        else:
            yield whose, submission, None


def take_marks(term: Term, book: Contents) -> None:
    """Enter in the record whatever was set by hand since the last write."""
    record = term.record
    latest = {(m.handin, m.member, m.item, m.exercise): m for m in record.all(Mark)}
    shown = {
        (each.person.id, each.lesson): each for each in term.standings if _is_shown(term, each)
    }
    for whose, submission, written in _sorted_by_writer(record, book):
        if not written and whose in shown:  # It is about to be taken over.
            written = _wanted(term, shown[whose]) | {"by_hand": {}, "stale": []}
        if not written:
            continue
        now, flagged = submission.by_hand(), _flagged(submission)
        reviewed = _reviewed(submission, written.get("stale", []))
        for key in sorted(now.keys() | written["by_hand"].keys()):
            item, _, exercise = key.partition(" ")
            is_new = now.get(key) != written["by_hand"].get(key)
            mark = Mark(
                handin=written["handin"],
                member=written.get("member"),
                item=item,
                exercise=exercise,
                value=now.get(key),
                for_an_earlier_file="stale" not in written and exercise in flagged,
            )
            # A run that was killed may have entered it already.
            known = latest.get((mark.handin, mark.member, item, exercise))
            is_known = (
                known and known.value == mark.value and known.number > written.get("as_of", 0)
            )
            if (is_new or exercise in reviewed) and not is_known:
                record.add(mark)


def _flagged(submission: Submission) -> set[str]:
    grades = submission.grades.items()
    return {name for name, g in grades if g.needs_manual_grade and g.auto_score is not None}


def _reviewed(submission: Submission, stale: list[str]) -> set[str]:
    """formgrader takes the flag off a grade when it is saved."""
    grades = submission.grades
    return {name for name in stale if name in grades and not grades[name].needs_manual_grade}


def other_grades(record: Record, book: Contents) -> Iterator[OtherGrade]:
    for (student, lesson), submission, written in _sorted_by_writer(record, book):
        if not written:
            scores = {
                name: (g.auto_score if g.manual_score is None else g.manual_score)
                + (g.extra_credit or 0)
                for name, g in submission.grades.items()
                if g.auto_score is not None or g.manual_score is not None
            }
            comments = {
                n: c.manual_comment for n, c in submission.comments.items() if c.manual_comment
            }
            yield OtherGrade(student, lesson, scores, submission.penalty, comments)


def _is_shown(term: Term, standing: Standing) -> bool:
    """formgrader needs a notebook to show."""
    return bool(standing.handin and term.notebook_of(standing))


def _wanted(term: Term, standing: Standing) -> dict[str, Any]:
    assert standing.handin
    most, penalty = sum(points_of(standing.lesson).values()), 0.0
    if standing.grade is not None and standing.out_of:
        # nbgrader has no grade of its own, so one that was set is a penalty, of either sign.
        penalty = sum(standing.scores.values()) - standing.grade * most / standing.out_of
    is_team = len(term.people.owners[standing.handin.number]) > 1
    return {
        "handin": standing.handin.number,
        "member": standing.person.reference if is_team else None,
        "auto": {each["id"]: each["score"] for each in standing.exercises},
        "by_hand": {f"{item} {name}": mark.value for (item, name), mark in standing.marks.items()},
        "stale": sorted(standing.stale_marks),
        "penalty": round(penalty, 4) if standing.ruling or standing.penalty else 0,
        "handed_in": standing.handin.handed_in,
    }


def write(url: str, term: Term, book: Contents) -> None:
    """Change what differs from `book`, whose marks must be in the record, in one transaction."""
    changes, signature = _Changes(), _signature(term.record)
    kept = set()
    for standing in (each for each in term.standings if _is_shown(term, each)):
        kept.add(whose := (standing.person.id, standing.lesson))
        wanted, old = _wanted(term, standing) | {"record": signature}, book.submissions.get(whose)
        if not (old and _is_up_to_date(old, wanted)):
            wanted["as_of"] = len(term.record.entries)
            changes.put(standing, wanted, old, book.lessons[standing.lesson], book.students)
    ours = _sorted_by_writer(term.record, book)
    gone = {
        whose: submission for whose, submission, written in ours if written and whose not in kept
    }
    if not (changes.inserts or gone):
        return
    with tables.transaction(url) as connection:
        tables.WRITTEN.create(connection, checkfirst=True)
        changes.apply(connection)
        _remove(connection, gone)


def _is_up_to_date(old: Submission, wanted: dict[str, Any]) -> bool:
    automatic = {name: g.auto_score for name, g in old.grades.items() if g.auto_score is not None}
    return (
        wanted.items() <= old.written.items()
        and (automatic, old.by_hand()) == (wanted["auto"], wanted["by_hand"])
        and not _reviewed(old, wanted["stale"])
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

    def put(
        self,
        standing: Standing,
        wanted: dict[str, Any],
        old: Submission | None,
        ids: LessonIds,
        students: set[str],
    ) -> None:
        person, by_hand = standing.person, wanted["by_hand"]
        if person.id not in students:
            students.add(person.id)
            name = re.sub(r"[<>]", "", person.name)[:128]  # formgrader does not escape it.
            self.inserts[tables.STUDENT].append({"id": person.id, "last_name": name})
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
        _delete(connection, tables.WRITTEN, "id", [r["id"] for r in self.inserts[tables.WRITTEN]])
        order = (tables.STUDENT, tables.SUBMISSION, tables.SUBMITTED, tables.GRADE, tables.COMMENT)
        for table in (*order, tables.WRITTEN):
            if rows := self.inserts[table]:
                connection.execute(table.insert(), rows)
            if rows := self.updates[table]:
                connection.execute(
                    table.update().where(table.c.id == sql.bindparam("old_id")), rows
                )


def _remove(connection: sql.Connection, gone: dict[tuple[str, str], Submission]) -> None:
    """Rows of ours that no longer stand, and a student who has no others."""
    notebooks = [each.notebook for each in gone.values()]
    for table in (tables.GRADE, tables.COMMENT):
        _delete(connection, table, "notebook_id", notebooks)
    for table in (tables.WRITTEN, tables.SUBMITTED):
        _delete(connection, table, "id", notebooks)
    _delete(connection, tables.SUBMISSION, "id", [each.id for each in gone.values()])
    if gone:
        left = set(connection.scalars(sql.select(tables.SUBMISSION.c.student_id)))
        _delete(connection, tables.STUDENT, "id", list({student for student, _ in gone} - left))


def _delete(
    connection: sql.Connection, table: sql.TableClause, column: str, ids: list[str]
) -> None:
    if ids:
        statement = table.delete().where(table.c[column] == sql.bindparam("gone"))
        connection.execute(statement, [{"gone": each} for each in ids])
