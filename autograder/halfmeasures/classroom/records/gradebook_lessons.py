"""Make nbgrader's gradebook, and enter lessons in it. Only this needs nbgrader, a slow import."""

import copy
import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy
from alembic.script import ScriptDirectory
from nbgrader import api, dbutil, utils

from halfmeasures.classroom.records.gradebook_tables import explained
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading import hidden
from halfmeasures.grading.recognise import released

COURSE_ID = "halfmeasures"


def add_lessons(url: str, lessons: Iterable[str]) -> None:
    with explained(url, api.InvalidEntry):
        _stamp(url)
        with api.Gradebook(url, COURSE_ID) as book:
            for lesson in lessons:
                _add_lesson(book, lesson)


def _stamp(url: str) -> None:
    """Give a new gradebook its schema's version. nbgrader would need `alembic` on the PATH."""
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        if not set(sqlalchemy.inspect(connection).get_table_names()) - {"alembic_version"}:
            column = sqlalchemy.Column("version_num", sqlalchemy.String(32), nullable=False)
            table = sqlalchemy.Table("alembic_version", sqlalchemy.MetaData(), column)
            table.create(connection, checkfirst=True)
            head = ScriptDirectory(dbutil.ALEMBIC_DIR).get_current_head()
            connection.execute(table.delete())
            connection.execute(table.insert().values(version_num=head))


def _add_lesson(book: Any, lesson: str) -> None:
    """Enter a lesson's cells as `generate_assignment` would, even once it has submissions."""
    master = copy.deepcopy(released(lesson))
    for cell in master.cells:
        cell.source = hidden.whole_test(lesson, cell.id) or cell.source
    book.update_or_create_assignment(lesson)
    kernel = json.dumps(master.metadata.kernelspec)
    notebook = book.update_or_create_notebook(lesson, lesson, kernelspec=kernel)
    known = {c.metadata.nbgrader.grade_id: c for c in master.cells if "nbgrader" in c.metadata}
    for name, cell in known.items():
        where = (name, lesson, lesson)
        book.update_or_create_source_cell(
            *where,
            cell_type=cell.cell_type,
            locked=utils.is_locked(cell),
            source=cell.source,
            checksum=utils.compute_checksum(cell),
        )
        if utils.is_grade(cell):
            points = float(cell.metadata.nbgrader.points)
            book.update_or_create_grade_cell(*where, max_score=points, cell_type="code")
        if utils.is_solution(cell):
            book.update_or_create_solution_cell(*where)
    for cell in (*notebook.source_cells, *notebook.grade_cells, *notebook.solution_cells):
        if cell.name not in known:
            _drop(book, cell, lesson)
    book.db.commit()


def _drop(book: Any, cell: Any, lesson: str) -> None:
    grades, comments = getattr(cell, "grades", []), getattr(cell, "comments", [])
    if any(g.manual_score is not None for g in grades) or any(
        comment.manual_comment for comment in comments
    ):
        raise HalfMeasuresError(
            f"{lesson} no longer has the cell {cell.name}, which has manual marks or comments. "
            "Clear them in formgrader, or grade into a new gradebook."
        )
    for row in (*grades, *comments, cell):
        book.db.delete(row)
