"""A worker's job: one notebook's bytes in, its outcome out."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from halfmeasures.classroom.workers.defuse import defuse
from halfmeasures.classroom.workers.isolation.host import ConfinedHost
from halfmeasures.classroom.workers.jobs import MAX_OUTCOME, Job, JobOutcome, WorkerPlan
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.grading.grade import grade_notebook
from halfmeasures.grading.results import ExerciseResult
from halfmeasures.grading.review import Likeness
from halfmeasures.lessons import find_lesson

_MAX_MESSAGE = 4000
_MAX_SCORES = 2**18  # Bytes of JSON. The whole class's scores are in memory at once.


class Worker:
    """Runs one job at a time, with its kernels' folders inside `folder`.

    `gpu` is the card that its kernels see. With none, they run on the CPU.
    """

    def __init__(self, plan: WorkerPlan, folder: Path, gpu: str | None) -> None:
        if gpu is None:
            plan = replace(plan, settings=replace(plan.settings, device="cpu"))
        self.plan, self.folder = plan, folder
        self.host = ConfinedHost(plan, folder, gpu)

    def grade(self, job: Job) -> JobOutcome:
        """Never raises: a failure of ours or of the machine is a refusal, and not a 0."""
        settings = replace(self.plan.settings, keys=job.mystery_keys)
        try:
            self.host.framework = find_lesson(job.lesson).framework
            graded = grade_notebook(job.content, settings, self.folder, self.host, job.files)
            defuse(graded.notebook)
            outcome = JobOutcome(
                device=_text(graded.device, 20),
                exercises=[_exercise(e, graded.likenesses.get(e.id)) for e in graded.exercises],
                notes=graded.notes,
                notebook=json.dumps(graded.notebook),
                reaches_in=graded.reaches_in,
                timed_out=graded.timed_out and graded.score < graded.lesson.max_score,
            )
            _require_small(outcome)
            return outcome
        except HalfMeasuresError as error:
            return JobOutcome(refusal=_text(error, _MAX_MESSAGE))
        except Exception as error:
            return JobOutcome(refusal=_text(f"The grader failed: {error!r}", _MAX_MESSAGE))


def _require_small(outcome: JobOutcome) -> None:
    scores = vars(replace(outcome, notebook=""))
    for part, limit in ((scores, _MAX_SCORES), (vars(outcome), MAX_OUTCOME)):
        if len(json.dumps(part)) >= limit:
            raise HalfMeasuresError(f"What its run left is over the limit of {limit >> 10:,} kB.")


def _text(value: object, limit: int) -> str | None:
    """What a kernel said, cut to size and fit to be saved."""
    if value is None:
        return None
    return str(value)[:limit].replace("\0", "").encode(errors="replace").decode()


def _exercise(score: ExerciseResult, likeness: Likeness | None) -> dict[str, Any]:
    row = {
        "id": score.id,
        "score": float(score.score),
        "max_score": score.max_score,
        "message": _text(score.message, _MAX_MESSAGE),
        "turn": _text(score.turn, 100),
        "key": _text(score.details.get("key"), 200),
        "reading": score.reading and str(score.reading),
        "graded_cell": score.other_cell and score.other_cell.number,
        "untouched": score.untouched,
        "saved_pass": _text(score.saved_pass, _MAX_MESSAGE),
        **asdict(likeness or Likeness()),
    }
    convergence = score.details.get("convergence")
    return row | ({"convergence": convergence} if isinstance(convergence, dict) else {})
