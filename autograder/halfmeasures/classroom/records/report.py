"""What became of each hand-in: a row of report.json, and a student's standing in a lesson."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from halfmeasures.classroom import paths
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.files import write_atomically

FORMAT = 1
GRADED, REFUSED = "graded", "refused"
UNFINISHED = "Not graded yet: the run has not reached it, or was stopped. Run the command again."


@dataclass
class Result:
    """docs/grading.md describes each field."""

    path: str
    student: str
    lesson: str | None
    device: str | None = None
    status: str = REFUSED
    message: str = UNFINISHED
    score: float | None = None
    max_score: float | None = None
    exercises: list[dict[str, Any]] = field(default_factory=list)
    name: str = ""
    notes: list[str] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    superseded_by: str | None = None
    key: str | None = None
    grade: float | None = None
    out_of: float | None = None
    days_late: int = 0
    handed_in: str | None = None
    came_from: str = ""
    lms_id: str | None = None
    attachment: int = 0
    marked_late: bool = False
    sha256: str = ""
    cached: bool = False
    notebook: str | None = None
    feedback: str | None = None


def write_report(out: Path, results: Iterable[Result], **more: Any) -> None:
    report = {"format": FORMAT, **more, "submissions": [vars(each) for each in results]}
    write_atomically(out / paths.REPORT, json.dumps(report, indent=1) + "\n")


def shared_keys(results: Iterable[Result]) -> dict[str, list[str]]:
    """The keys that more than one student used, each with those students."""
    users: dict[str, set[str]] = {}
    for result in results:
        for exercise in result.exercises:
            if exercise.get("key") is not None:
                users.setdefault(exercise["key"], set()).add(result.student)
    return {key: sorted(students) for key, students in sorted(users.items()) if len(students) > 1}


class Standings:
    """The hand-in that counts for each student and lesson, over every run into one folder."""

    def __init__(self, out: Path) -> None:
        self.folder = out / paths.STATE / "standings"

    def _path(self, student: str, lesson: str | None) -> Path:
        return self.folder / (lesson or "unknown") / f"{student}.json"

    def put(self, result: Result) -> None:
        stored = json.dumps({"format": FORMAT, **asdict(result)})
        write_atomically(self._path(result.student, result.lesson), stored)

    def forget_unknown(self, student: str) -> None:
        """Drop the record of a file of no known lesson, once the student has sent a better one."""
        self._path(student, None).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[Result]:
        known = {each.name for each in fields(Result)}
        for path in sorted(self.folder.glob("*/*.json")):
            try:
                stored = json.loads(path.read_bytes())
                if stored["format"] > FORMAT:
                    raise HalfMeasuresError(f"A newer Half Measures wrote {path}. Upgrade.")
                yield Result(**{key: value for key, value in stored.items() if key in known})
            except (ValueError, TypeError, KeyError):
                raise HalfMeasuresError(
                    f"{path} is damaged. Delete it, and grade that student again."
                ) from None
