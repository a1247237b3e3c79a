import json
from dataclasses import replace

import numpy as np
import pytest

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks.devices import Device
from halfmeasures.judges.convergence import Convergence, Run
from halfmeasures.lab.checks import judged
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.model import Context, Rule
from halfmeasures.training import data, speed

NAN = float("nan")
RULE = Rule("accuracy", margin=0.05, floor=0.8)
GOOD = Run(0.9, [2.0, 1.0], True, {"hidden": ("float16", "gpu:0")})
TWIN = Run(0.9, [2.0, 1.001], True, {})


def problems(half, twin=TWIN, rule=RULE):
    return " ".join(Convergence(rule, half, twin, "gpu:0").problems)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"tensors": {"hidden": ("float32", "gpu:0")}}, "should have been float16: hidden"),
        ({"tensors": {"hidden": ("float16", "cpu:0")}}, "should have been on gpu:0: hidden"),
        ({"tensors": {}}, "No float16 tensor"),
        ({"losses": [2.0, NAN, 1.0]}, "nan at step 2"),
        ({"losses": TWIN.losses}, "did not compute in float16"),
        ({"weights_finite": False}, "weights ended as inf or NaN"),
        ({"metric": 0.84}, "more than 0.05 behind"),
        ({"metric": NAN}, "ended at nan"),
    ],
)
def test_each_condition_alone_fails_a_run(change, words):
    result = Convergence(RULE, replace(GOOD, **change), TWIN, "gpu:0")
    assert words in " ".join(result.problems)
    assert json.loads(json.dumps(result.as_json(), allow_nan=False))["converged"] is False
    assert result.picture().png.startswith(b"\x89PNG")


def test_the_picture_draws_the_pass_mark_and_says_when_a_run_is_nan():
    drawn = Convergence(RULE, replace(GOOD, losses=[2.0, NAN, NAN]), TWIN, "gpu:0").picture()
    assert "NaN or inf in 2 of 3 steps, first at step 2" in drawn.figure.get_suptitle()
    [mark] = drawn.figure.axes[1].lines
    assert mark.get_ydata()[0] == pytest.approx(0.85)


def test_matching_a_bad_twin_is_not_enough_and_beating_a_good_one_is_fine():
    poor = replace(GOOD, metric=0.1)
    assert "must reach 0.8" in problems(poor, twin=replace(TWIN, metric=0.1))
    assert problems(replace(GOOD, metric=0.99)) == problems(replace(GOOD, metric=0.86)) == ""


def test_a_loss_must_be_low():
    rule, twin = Rule("loss", 0.1, 6.6, higher_is_better=False), replace(TWIN, metric=6.2)
    assert problems(replace(GOOD, metric=6.0), twin, rule) == ""
    assert "behind" in problems(replace(GOOD, metric=6.4), twin, rule)


def test_converges_checks_the_answers_again_first():
    lesson = find_lesson("02")
    answers = dict.fromkeys(lesson.points, print)
    verdict = judged(lesson, "converges", answers, Context(0, Device("mxnet")))
    assert (verdict.passed, verdict.turn) == (False, "needs-answers")
    assert "evaluate, trainer, train-epoch, timing" in verdict.message


def test_the_data_is_real_and_split():
    digits, words = data.digits(), data.words()
    assert (digits.x_train.shape, digits.x_test.shape) == ((4000, 28, 28, 1), (1000, 28, 28, 1))
    assert set(digits.y_test) == set(range(10))
    assert not {x.tobytes() for x in digits.x_train} & {x.tobytes() for x in digits.x_test}
    assert (len(words.vocabulary), words.vocabulary[1], words.tokens.max()) == (10_000, "the", 9999)


def test_a_batch_larger_than_the_data_is_a_clear_error():
    with pytest.raises(HalfMeasuresError, match="from 1 to 3, not 4"):
        next(data.batches(np.ones(3), np.ones(3), 4, steps=1, seed=0))


def test_the_speed_comparison_runs_each_dtype():
    result = speed.compare("cpu", speed.Workload(layers=2, width=16, batch_size=8, steps=2))
    for dtype in ("float16", "float32"):
        assert (result[dtype]["dtype"], result[dtype]["device"]) == (dtype, "cpu:0")
        assert result[dtype]["step_ms"] > 0
