"""What a lesson is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from halfmeasures.frameworks import devices
from halfmeasures.frameworks.devices import Device
from halfmeasures.frameworks.protocol import Adapter, Framework
from halfmeasures.frameworks.registry import ADAPTERS
from halfmeasures.plotting import Picture
from halfmeasures.training.convergence import Rule, Run

CONVERGES = "converges"


@dataclass(frozen=True)
class Context:
    """What a check is given. What it puts in `details` (JSON values) reaches report.json.

    `keys` are the learner's ids on the class roster, where the grader has one. With
    `answers_passed`, the grader has just checked each answer, so `converges` need not.
    """

    seed: int
    device: Device
    details: dict[str, Any] = field(default_factory=dict)
    keys: tuple[str, ...] | None = None
    answers_passed: bool = False

    def rng(self, stream: int = 0) -> np.random.Generator:
        """A fresh generator that depends on the notebook's seed alone."""
        return np.random.default_rng([self.seed, stream])


class NotYet(Exception):
    """A check's verdict on a wrong answer: what it saw, what it expected, and why that matters.

    `turn` is a short, stable name for the wrong turn. The class page counts them.
    """

    def __init__(self, turn: str, *lines: str, picture: Picture | None = None) -> None:
        super().__init__("\n".join(lines))
        self.turn = turn
        self.picture = picture


@dataclass(frozen=True)
class Exercise:
    """One answer cell. Its check raises `NotYet`, or returns a line or picture for a pass.

    `worked` makes the worked solution from the learner's key, where each learner has their own.
    An exercise `after_training` follows `converges`, needs it to pass, and is given every answer.
    """

    id: str
    points: int
    check: Callable[[Any, Context], str | Picture | None]
    hints: tuple[str, str, str]
    worked: Callable[[str], str] | None = None
    after_training: bool = False


CONVERGES_HINTS = (
    "This cell has no answer of its own. Its message names the exercise or the condition at fault.",
    "It uses the functions now in the kernel. After editing an answer, run that cell again.",
    "If every exercise passes, look for what you changed beyond the fix: a learning rate, a layer "
    "or a size. The float32 twin keeps the starter's.",
)


@dataclass(frozen=True)
class Training:
    """The `converges` cell: `half` trains with the learner's answers, `twin` in float32.

    `explain` may draw why a run failed. `shared_twin` is False where learners' twins differ.
    """

    points: int
    rule: Rule
    half: Callable[[Mapping[str, Any], Context], Run]
    twin: Callable[[Context], Run]
    explain: Callable[[Mapping[str, Any], Context], Picture] | None = None
    shared_twin: bool = True
    hints: tuple[str, str, str] = CONVERGES_HINTS


@dataclass(frozen=True)
class Lesson:
    """One notebook: its exercises, and the training run that ends it, if it has one.

    `why_gpu_fails` tries on the GPU whatever this lesson needs beyond its framework's plain ops.
    """

    id: str
    title: str
    summary: str
    minutes: int
    framework: Framework
    exercises: tuple[Exercise, ...]
    training: Training | None = None
    why_gpu_fails: Callable[[], str | None] | None = None

    def device(self, request: str) -> Device:
        """What `auto`, `cpu` or `gpu` comes to for this lesson, in this process."""
        return devices.select(self.framework, request, self.why_gpu_fails)

    @property
    def adapter(self) -> Adapter:
        """How to import, place and seed the lesson's framework."""
        return ADAPTERS[self.framework]

    @property
    def points(self) -> dict[str, int]:
        """The points of each graded cell, in order."""
        points = {each.id: each.points for each in self.exercises if not each.after_training}
        points |= {CONVERGES: self.training.points} if self.training else {}
        return points | {each.id: each.points for each in self.exercises}

    @property
    def max_score(self) -> int:
        return sum(self.points.values())

    def exercise(self, exercise_id: str) -> Exercise:
        return next(exercise for exercise in self.exercises if exercise.id == exercise_id)

    def hints(self, exercise_id: str) -> tuple[str, str, str]:
        if exercise_id == CONVERGES and self.training:
            return self.training.hints
        return self.exercise(exercise_id).hints
