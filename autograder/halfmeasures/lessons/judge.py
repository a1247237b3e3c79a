"""Run a check on an answer, and return the verdict."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from halfmeasures.frameworks.devices import isolated
from halfmeasures.lessons.model import CONVERGES, Context, Lesson, NotYet, Training
from halfmeasures.lessons.probing import attempt
from halfmeasures.plotting import Picture
from halfmeasures.training import twins
from halfmeasures.training.convergence import Convergence, Run


@dataclass(frozen=True)
class Verdict:
    """How one check went. `turn` names the wrong turn of a failed one."""

    exercise: str
    passed: bool
    message: str = ""
    turn: str | None = None
    pictures: tuple[Picture, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)


def judge(lesson: Lesson, exercise_id: str, answer: Any, context: Context) -> Verdict:
    """Check one answer. For `converges`, `answer` maps every exercise's id to its answer."""
    context = replace(context, details={})
    try:
        if exercise_id == CONVERGES and lesson.training:
            return _converges(lesson, lesson.training, answer, context)
        exercise = lesson.exercise(exercise_id)
        if exercise.after_training and not judge(lesson, CONVERGES, answer, context).passed:
            raise NotYet("needs-answers", "It earns points only once converges passes.")
        with isolated(context.device, context.seed), attempt("While being checked,"):
            shown = exercise.check(answer, context)
    except NotYet as fault:
        pictures = (fault.picture,) if fault.picture else ()
        return Verdict(exercise_id, False, str(fault), fault.turn, pictures, context.details)
    if isinstance(shown, Picture):
        return Verdict(exercise_id, True, pictures=(shown,), details=context.details)
    return Verdict(exercise_id, True, shown or "", details=context.details)


def train_twin(training: Training, context: Context) -> Run:
    """The float32 run that a learner's is held against."""
    with isolated(context.device, context.seed):
        return training.twin(context)


def _converges(lesson: Lesson, training: Training, answers: Any, context: Context) -> Verdict:
    needed = [exercise.id for exercise in lesson.exercises if not exercise.after_training]
    if not isinstance(answers, Mapping) or not set(needed) <= set(answers):
        raise NotYet("needs-answers", f"It takes a dict of your answers to: {', '.join(needed)}.")
    unchecked = [] if context.answers_passed else needed
    failing = [name for name in unchecked if not judge(lesson, name, answers[name], context).passed]
    if failing:
        raise NotYet("needs-answers", waiting_for(failing))

    with isolated(context.device, context.seed), attempt("While training with your answers,"):
        half = training.half(answers, context)
    device = context.device.label
    stored = twins.find(lesson.id, context.seed, device) if training.shared_twin else None
    twin = stored or train_twin(training, context)
    result = Convergence(training.rule, half, twin, device)
    details = context.details | {"convergence": result.as_json()}
    pictures = [result.picture()]
    if result.converged:
        return Verdict(CONVERGES, True, result.summary(), None, tuple(pictures), details)
    if training.explain:
        # The verdict stands even where the learner's model is too broken to draw.
        with suppress(Exception), isolated(context.device, context.seed):
            pictures.append(training.explain(answers, context))
    message = "\n".join(result.problems)
    return Verdict(CONVERGES, False, message, "does-not-converge", tuple(pictures), details)


def waiting_for(exercises: list[str]) -> str:
    """Why `converges` did not train."""
    return f"It trains with your answers, so these must pass first: {', '.join(exercises)}."
