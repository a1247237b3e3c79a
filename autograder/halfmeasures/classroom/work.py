"""A worker's job: one notebook's bytes in, its outcome out. Neither needs a shared disk."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.execute import Settings
from halfmeasures.grading.grade import Graded, grade_notebook
from halfmeasures.grading.scoring import ExerciseScore

KEYS_VARIABLE = "HALFMEASURES_KEYS"
WORKER_LOST = "The worker that ran it died, and so did the next. Run the command again."
_MAX_MESSAGE = 4000


@dataclass(frozen=True)
class Limits:
    memory_mb: int = 4096


@dataclass(frozen=True)
class Plan:
    """What all the jobs of a run have in common. No kernel may see the paths in `hidden`."""

    settings: Settings = field(default_factory=Settings)
    limits: Limits = field(default_factory=Limits)
    sandbox: bool = True
    hidden: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    key: str
    lesson: str
    content: bytes
    keys: list[str] | None = None


@dataclass(frozen=True)
class Outcome:
    """A scored run, with the executed notebook as JSON, or else a `refusal`."""

    refusal: str | None = None
    device: str | None = None
    exercises: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    notebook: str = ""


class Worker:
    def __init__(self, plan: Plan, folder: Path, gpu: str | None) -> None:
        self.plan = plan

    def grade(self, job: Job) -> Outcome:
        """Never raises: a failure of ours or of the machine is a refusal, and not a 0."""
        keys = {} if job.keys is None else {KEYS_VARIABLE: json.dumps(job.keys)}
        settings = replace(
            self.plan.settings, environment={**self.plan.settings.environment, **keys}
        )
        try:
            with tempfile.TemporaryDirectory() as folder:
                return _outcome(grade_notebook(job.content, settings, Path(folder)))
        except HalfMeasuresError as error:
            return Outcome(refusal=str(error))
        except Exception as error:
            return Outcome(refusal=f"The grader failed, not the notebook: {error!r}")

    def abandon(self) -> None:
        pass

    @staticmethod
    def remove(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)


def _outcome(graded: Graded) -> Outcome:
    exercises = [_exercise(each) for each in graded.exercises]
    return Outcome(None, graded.device, exercises, graded.notes, json.dumps(graded.notebook))


def _text(value: object, limit: int) -> str | None:
    """What a kernel said, cut to size and fit to be saved."""
    return None if value is None else str(value)[:limit].encode(errors="replace").decode()


def _exercise(score: ExerciseScore) -> dict[str, Any]:
    row = {
        "id": score.id,
        "score": float(score.score),
        "max_score": score.max_score,
        "message": _text(score.message, _MAX_MESSAGE),
        "turn": _text(score.turn, 100),
        "key": _text(score.details.get("key"), 200),
    }
    convergence = score.details.get("convergence")
    return row | ({"convergence": convergence} if isinstance(convergence, dict) else {})
