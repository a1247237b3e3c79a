"""Bring autograded/, feedback/ and the class page into line with the record.

Only what has changed is written, and only files that we wrote are ever removed.
"""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from halfmeasures.classroom import paths
from halfmeasures.classroom.pages import class_page, feedback, rendering
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.records.standings import MISSING, GradeStanding, Term
from halfmeasures.files import write_atomically

FORMAT = 1
_OUT_OF_DATE = {
    "id": "withdrawn",
    "cell_type": "markdown",
    "metadata": {},
    "source": "# Out of date\n\nThis is an earlier submission. The latest has no automatic score.",
}


class _File(NamedTuple):
    """`version` changes whenever `content` would give something else."""

    path: str
    version: str
    content: Callable[[], str | bytes]


def write_pages(term: Term) -> None:
    out, notes = term.record.out, term.record.out / paths.PUBLISHED
    by_exchange = {each.lesson for each in term.submissions.values() if each.exchange}
    wanted = [
        file
        for standing in term.standings
        if standing.status != MISSING
        for file in _files(term, standing, standing.lesson in by_exchange)
    ]
    own_checks = (
        f for name in ("autograded", "feedback") for f in out.glob(f"{name}/{paths.YOU}/*/*")
    )
    written = {each.relative_to(out).as_posix(): "" for each in own_checks} | _read_notes(
        term, notes
    )
    due = [file for file in wanted if written.get(file.path) != _stamp(out, file)]
    obsolete = written.keys() - {file.path for file in wanted}
    if due or obsolete:
        _write_notes(notes, written | {file.path: "" for file in due})  # In case we are killed.
        for path in obsolete:
            _remove(out, path)
            del written[path]
        for file in due:
            write_atomically(out / file.path, file.content(), durable=False)
            written[file.path] = _stamp(out, file)
        _write_notes(notes, written)
    write_atomically(out / paths.CLASS_PAGE, class_page.render(term))


def _files(term: Term, standing: GradeStanding, uses_exchange: bool) -> Iterator[_File]:
    student, lesson = standing.person.id, standing.lesson
    shown = feedback.feedback_of(term, standing)
    version = hashlib.sha256(ascii([rendering.edition(), *vars(shown).values()]).encode())
    pages, executed = f"feedback/{student}/{lesson}", f"autograded/{student}/{lesson}"
    page = functools.partial(feedback.render, term, shown)
    yield _File(f"{pages}/{lesson}.html", version.hexdigest()[:16], page)
    if digest := term.notebook_of(standing):
        is_current = digest == shown.notebook
        content = functools.partial(_notebook, term.record.file, digest, is_current)
        yield _File(f"{executed}/{lesson}.ipynb", f"{digest[:16]} {is_current}", content)
        for name, text in standing.submission.exchange.items() if standing.submission else ():
            yield _File(f"{executed}/{name}", text, text.encode)
    if uses_exchange:
        for name, text in _for_release_feedback(term, standing).items():
            yield _File(f"{pages}/{name}", text, text.encode)


def _notebook(file: Callable[[str], Path], digest: str, is_current: bool) -> str | bytes:
    if is_current:
        return file(digest).read_bytes()
    notebook = json.loads(file(digest).read_bytes())
    own = (cell for cell in notebook["cells"] if cell.get("id") != _OUT_OF_DATE["id"])
    return json.dumps(notebook | {"cells": [_OUT_OF_DATE, *own]})


def _for_release_feedback(term: Term, standing: GradeStanding) -> dict[str, str]:
    """nbgrader opens both files for every page, and stops at the first that lacks one.

    A student's last use of the exchange lets them fetch the page. With none, the secret is one
    that nobody has.
    """
    sent: list[Submission] = [
        *standing.strays,
        *standing.history,
        *filter(None, [standing.submission]),
    ]
    own = next((each.exchange for each in reversed(sent) if each.exchange), {})
    secret = term.record.secret_for(f"{standing.person.id} {standing.lesson}")
    return {paths.TIMESTAMP: "not handed in through the exchange", paths.SECRET: secret} | own


def _stamp(out: Path, file: _File) -> str:
    """It also changes if something else rewrites the file, such as formgrader."""
    try:
        status = os.stat(f"{out}/{file.path}")  # noqa: PTH116 (a Path is slower, and there are many)
    except OSError:
        return "missing"
    return f"{file.version} {status.st_size} {status.st_mtime_ns}"


def _read_notes(term: Term, notes: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError):
        return dict(json.loads(notes.read_bytes())["files"])
    migrated = (each for each in term.record.all(Submission) if each.migrated and each.lesson)
    return {
        place(each.sender.id, each.lesson or "").with_name(name).as_posix(): ""
        for each in migrated
        for place in (paths.autograded, paths.feedback)
        for name in (place(each.sender.id, each.lesson or "").name, *paths.EXCHANGE_FILES)
    }


def _write_notes(notes: Path, written: dict[str, str]) -> None:
    write_atomically(notes, json.dumps({"format": FORMAT, "files": written}))


def _remove(out: Path, path: str) -> None:
    (out / path).unlink(missing_ok=True)
    with suppress(OSError):  # Unless they hold something else.
        (out / path).parent.rmdir()
        (out / path).parents[1].rmdir()
