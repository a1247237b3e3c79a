"""Every right answer that a training run uses converges, and a run that should not, does not."""

import functools

import pytest

from halfmeasures.frameworks import devices
from halfmeasures.grading import cells
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.judge import train_twin
from halfmeasures.lessons.model import Context
from halfmeasures.training.convergence import Convergence
from known_answers import after_setup, cell_of, known_answers, notebook, run
from sweeps import first_of_each, sweep_all_but

# The exercises that each run trains with, and the name that each defines.
USED = {
    "01-custom-activation": {"arelu": "arelu", "classifier": "build_classifier"},
    "02-gluon-cast": {
        "evaluate": "evaluate_accuracy",
        "trainer": "make_trainer",
        "train-epoch": "train_epoch",
    },
    "03-sampled-softmax": {"sampled-loss": "sampled_loss", "word-vectors": "build_tables"},
    "04-adam-nan": {"master-weights": "build_model"},
    "05-amp-optimizer": {"train-op": "make_train_op"},
}
RIGHT = [
    known
    for lesson, used in USED.items()
    for known in known_answers(lesson)
    if known.turn is None and known.exercise in used
]
ONE_FOR_EACH_LESSON = first_of_each(lambda known: known.lesson, RIGHT)


def context_of(lesson):
    return Context(2, devices.Device(find_lesson(lesson).framework))


@functools.cache
def twin_of(lesson):
    return train_twin(find_lesson(lesson).training, context_of(lesson))


def convergence(lesson, exercise, source):
    """Train with one answer of our choosing, and the solution's for the rest."""
    answers, training = {}, find_lesson(lesson).training
    for each, name in USED[lesson].items():
        solution = cell_of(notebook(lesson, "solution"), cells.ANSWER, each).source
        answers[each] = run(source if each == exercise else solution, after_setup(lesson))[name]
    context = context_of(lesson)
    with devices.isolated(context.device, context.seed):
        half = training.half(answers, context)
    return Convergence(training.rule, half, twin_of(lesson), "cpu:0")


@pytest.mark.parametrize("known", sweep_all_but(ONE_FOR_EACH_LESSON, RIGHT), ids=str)
def test_a_right_answer_converges(known):
    assert convergence(known.lesson, known.exercise, known.source).problems == []


@pytest.mark.parametrize(
    ("lesson", "exercise"),
    [("03-sampled-softmax", "sampled-loss"), ("04-adam-nan", "master-weights")],
)
def test_the_broken_code_trains_to_a_nan_loss(lesson, exercise):
    starter = cell_of(notebook(lesson), cells.ANSWER, exercise).source
    problems = convergence(lesson, exercise, starter).problems
    assert any("nan at step" in each or "inf or NaN" in each for each in problems), problems


def test_unscaled_gradients_do_not_converge_under_the_rewrite():
    lesson = "05-amp-optimizer"
    known = next(each for each in known_answers(lesson) if each.turn == "gradients-vanish")
    result = convergence(lesson, known.exercise, known.source)
    assert result.half.metric < 0.3
    assert {dtype for dtype, _ in result.half.tensors.values()} == {"float16"}
    assert "emulates" in result.half.emulated
    assert {dtype for dtype, _ in result.twin.tensors.values()} == {"float32"}
