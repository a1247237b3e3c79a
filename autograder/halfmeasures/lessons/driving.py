"""The part of a check that runs beside the learner's code. It takes and gives `wire` text."""

from collections.abc import Callable
from functools import partial
from typing import Any

from halfmeasures.frameworks.devices import isolated
from halfmeasures.lessons import wire
from halfmeasures.lessons.model import CONVERGES, Context, Lesson
from halfmeasures.lessons.seen import call


def drive(lesson: Lesson, exercise_id: str, answer: Any, inputs: str, context: Context) -> str:
    """Run an answer on a judge's inputs. For `converges`, `answer` has every exercise's, by id."""
    if exercise_id == CONVERGES and lesson.training:
        return _run(partial(lesson.training.drive, answer), inputs, context)
    return _run(partial(lesson.exercise(exercise_id).drive, answer), inputs, context)


def train_twin(lesson: Lesson, inputs: str, context: Context) -> str:
    """The float32 run that a learner's is held against."""
    assert lesson.training
    return _run(lesson.training.twin, inputs, context)


def _run(function: Callable[[Any, Context], object], inputs: str, context: Context) -> str:
    with isolated(context.device, context.seed):
        outputs = call(function, wire.unpack(inputs), context)
    packed = call(wire.pack, outputs)  # An int may have more digits than Python will write.
    return wire.pack(packed) if packed.error else str(packed["result"])
