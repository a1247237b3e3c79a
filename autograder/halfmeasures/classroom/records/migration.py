"""Begin the record of a results folder that the first release made.

That release kept, for each student and lesson, only the outcome of the hand-in that counted. Its
manual marks are in the gradebook, from which they reach the record as any others do.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from halfmeasures import resources
from halfmeasures.classroom import paths
from halfmeasures.classroom.intake import naming
from halfmeasures.classroom.intake.naming import Sender
from halfmeasures.classroom.records.entries import Download, GradingRun, HandIn
from halfmeasures.classroom.records.record import Record
from halfmeasures.classroom.records.standings import GRADED
from halfmeasures.errors import HalfMeasuresError


def migrate(record: Record) -> None:
    """The old files are left as they are."""
    files = sorted((record.out / paths.FIRST_RELEASE).glob("*/*.json"))
    if record.entries or not files:
        return
    download = record.add(Download(paths=("the results of the first release",)))
    for path in files:
        try:
            _enter(record, download, json.loads(path.read_bytes()), path)
        except (ValueError, TypeError, KeyError):
            raise HalfMeasuresError(
                f"{path} is damaged. Delete it, and grade that student again."
            ) from None


def _enter(record: Record, download: Download, old: dict[str, Any], path: Path) -> None:
    student, lesson = old["student"], old["lesson"]
    sender = Sender(
        kind=old["came_from"] or naming.FILE,
        id=student,
        name=old["name"],
        lms_id=old["lms_id"],
        late=old["marked_late"],
        attachment=old["attachment"],
        former_id=student,
    )
    notebook = record.out / paths.autograded(student, lesson or "")
    beside = (notebook.with_name(name) for name in paths.EXCHANGE_FILES)
    time = datetime.fromtimestamp(path.stat().st_mtime, UTC).isoformat(timespec="seconds")
    handin = record.add(
        HandIn(
            time=time,
            download=download.number,
            path=old["path"],
            location="",
            sha256=old["sha256"],
            sender=sender,
            lesson=lesson,
            assignment=lesson,
            handed_in=old["handed_in"],
            exchange={each.name: each.read_text("utf-8-sig") for each in beside if each.exists()},
            notes=tuple(old["notes"]),
            problem=None if lesson else old["message"],
            migrated=True,
        )
    )
    if not lesson:
        return
    content = notebook.read_bytes() if notebook.exists() else None
    untouched = _untouched(content, lesson)
    is_graded = old["status"] == GRADED
    record.add(
        GradingRun(
            time=time,
            handin=handin.number,
            key="",
            refusal=None if is_graded else old["message"],
            device=old["device"],
            exercises=[e | {"untouched": e["id"] in untouched} for e in old["exercises"]],
            notes=old["repairs"],
            notebook=record.store(content) if content else None,
        )
    )


def _untouched(executed: bytes | None, lesson: str) -> set[str]:
    """The exercises that hold the starter, in a notebook with no cells of the student's own."""

    def answers(content: bytes) -> dict[str, str]:
        cells = json.loads(content)["cells"]
        code = {
            each["id"]: "".join(each["source"]) for each in cells if each["cell_type"] == "code"
        }
        return {name: text for name, text in code.items() if name.startswith(("answer-", "added-"))}

    with suppress(ValueError, KeyError):
        own, starter = (
            answers(executed or b""),
            answers(resources.starter_notebook(lesson).read_bytes()),
        )
        added = "\n".join(text for name, text in own.items() if name.startswith("added-"))
        if "def " not in added and "class " not in added:
            same = {
                name.removeprefix("answer-") for name in starter if own.get(name) == starter[name]
            }
            return same | {"converges"} if len(same) == len(starter) else same
    return set()
