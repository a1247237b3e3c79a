"""Grade one notebook, from its bytes to its scores."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from halfmeasures.grading import hidden, scoring
from halfmeasures.grading.execute import Settings, execute
from halfmeasures.grading.kernels import Host
from halfmeasures.grading.reading import Refused, read_cells
from halfmeasures.grading.rebuild import rebuild
from halfmeasures.grading.recognise import recognise
from halfmeasures.lessons import Lesson


@dataclass(frozen=True)
class Graded:
    """A scored submission. `notes` say what had to be repaired, and `notebook` is the one run."""

    lesson: Lesson
    device: str | None
    exercises: list[scoring.ExerciseScore]
    notes: list[str]
    notebook: NotebookNode

    @property
    def score(self) -> float:
        return sum(exercise.score for exercise in self.exercises)


def grade_notebook(
    content: bytes,
    settings: Settings,
    folder: Path,
    on_cell: Callable[[int, int], None] = lambda done, total: None,
    host: Host | None = None,
) -> Graded:
    """Run a submission in `folder` and score it. Raises `Refused` where no score would be fair."""
    submitted = read_cells(content)
    lesson = recognise(submitted)
    rebuilt = rebuild(submitted, lesson)
    hidden.restore(rebuilt.notebook, lesson.id)
    execution = execute(rebuilt.notebook, settings, folder, on_cell, host)
    if execution.setup_error:
        raise Refused(f"{lesson.id} could not be set up here: {execution.setup_error}")
    scores = scoring.score(execution)
    return Graded(lesson, scoring.device_used(execution), scores, rebuilt.notes, execution.notebook)
