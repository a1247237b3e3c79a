"""Lesson 06's training run needs each of its three fixes, and `diagnose` finds each fault."""

import itertools
import os

import numpy as np
import pytest

import halfmeasures
from halfmeasures import lab
from halfmeasures.frameworks.devices import Device, isolated
from halfmeasures.grading import cells
from halfmeasures.lessons import judge
from halfmeasures.lessons.l06_overflow import LESSON, run, task
from halfmeasures.lessons.model import Context
from halfmeasures.training.convergence import Convergence
from known_answers import after_setup, cell_of, known_answers, notebook
from known_answers import run as execute
from sweeps import sweep_all_but

SEED = int(os.environ.get("HALFMEASURES_TEST_SEED", "1"))
NAMES = {
    "attention-mask": "masked_softmax",
    "layer-norm": "layer_norm",
    "token-ids": "build_embedder",
}
RIGHT = [
    [known.source for known in known_answers(LESSON.id) if (known.exercise, known.turn) == key]
    for key in ((exercise, None) for exercise in NAMES)
]


def answers_with(sources):
    """The solutions, but for the exercises whose source is given."""
    names, solution = after_setup(LESSON.id, SEED), notebook(LESSON.id, "solution")
    for exercise in NAMES:
        execute(sources.get(exercise) or cell_of(solution, cells.ANSWER, exercise).source, names)
    return {exercise: names[name] for exercise, name in NAMES.items()}


def one_starter(exercise):
    return answers_with({exercise: cell_of(notebook(LESSON.id), cells.ANSWER, exercise).source})


@pytest.fixture(scope="module")
def context():
    return Context(SEED, Device("tensorflow"))


@pytest.fixture(scope="module")
def beside_twin(context):
    twin = judge.train_twin(LESSON.training, context)

    def beside_twin(answers):
        with isolated(context.device, SEED):
            half = LESSON.training.half(answers, context)
        return Convergence(LESSON.training.rule, half, twin, context.device.label)

    return beside_twin


def test_each_phrase_holds_one_rare_word_whose_first_letter_is_its_label():
    phrases = task.phrases(lab.words())
    x = np.concatenate([phrases.x_train, phrases.x_test])
    y = np.concatenate([phrases.y_train, phrases.y_test])
    is_rare = np.isin(x, task.RARE)
    assert (is_rare.sum(axis=1) == 1).all()
    assert [phrases.vocabulary[i][0] for i in x[is_rare]] == [chr(ord("a") + i) for i in y]
    is_padding = x == task.PADDING
    assert is_padding.any()
    assert (np.sort(is_padding, axis=1) == is_padding).all()


@pytest.mark.parametrize("exercise", sweep_all_but(["attention-mask"], NAMES))
def test_one_starter_alone_stops_convergence(exercise, beside_twin):
    result = beside_twin(one_starter(exercise))
    assert not result.converged
    assert result.half.metric < 0.5 < 0.95 < result.twin.metric
    assert np.isnan(result.half.losses).any() == (exercise == "attention-mask")


@pytest.mark.parametrize("index", sweep_all_but([0], range(max(map(len, RIGHT)))))
def test_every_right_answer_converges(index, beside_twin):
    sources = list(itertools.zip_longest(*RIGHT))[index]
    result = beside_twin(answers_with(dict(zip(NAMES, sources, strict=True))))
    assert result.problems == []
    assert set(result.half.tensors) == set(run.WATCHED)


@pytest.mark.parametrize(
    ("exercise", "cause", "place"),
    [
        ("attention-mask", "forward-overflow", "attention"),
        ("layer-norm", "forward-overflow", "norm"),
        ("token-ids", "precision-loss", "embedding"),
    ],
)
def test_diagnose_names_the_cause_and_the_place(exercise, cause, place):
    phrases = task.phrases(lab.words())
    model = run.build_model(one_starter(exercise), len(phrases.vocabulary), "mixed_float16")
    finding = halfmeasures.diagnose(model, phrases.x_train, phrases.y_train, steps=2).findings[0]
    assert (finding.cause, finding.where.partition("_")[0]) == (cause, place)
    assert finding.lesson == LESSON.id


def test_diagnose_finds_the_mended_model_healthy():
    phrases = task.phrases(lab.words())
    model = run.build_model(answers_with({}), len(phrases.vocabulary), "mixed_float16")
    report = halfmeasures.diagnose(model, phrases.x_train, phrases.y_train, steps=20)
    assert report.status == "healthy"
