"""What lessons 08 to 10 say of PyTorch holds, and each of their fixes is needed."""

import functools

import pytest
import torch
import torch.nn.functional as F
from halfmeasures.lessons.judge import train_twin
from torch._subclasses.fake_tensor import FakeTensorMode

from halfmeasures.frameworks import devices
from halfmeasures.grading import cells
from halfmeasures.grading.submission import lessons_check
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.tracks import TRACKS
from halfmeasures.training.convergence import Convergence
from known_answers import after_setup, cell_of, known_answers, notebook, run
from sweeps import sweep_all_but

LESSONS = TRACKS["torch"].lessons
CONTEXT = Context(2, devices.Device("torch"))


@functools.cache
def twin_of(lesson):
    return train_twin(lesson.training, CONTEXT)


def problems(lesson, sources):
    """Train with these answers, and the solution's for the rest."""
    answers = {}
    for name in (each.id for each in lesson.exercises):
        solution = cell_of(notebook(lesson.id, "solution"), cells.ANSWER, name).source
        names = run(sources.get(name, solution), after_setup(lesson.id))
        answers[name] = names[lessons_check(lesson, name)[name]]
    with devices.isolated(CONTEXT.device, CONTEXT.seed):
        half = lesson.training.half(answers, CONTEXT)
    return Convergence(lesson.training.rule, half, twin_of(lesson), "cpu:0").problems


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.id)
def test_the_solution_converges(lesson):
    assert problems(lesson, {}) == []


@pytest.mark.sweep
@pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.id)
def test_every_right_answer_converges(lesson):
    right = [each for each in known_answers(lesson.id) if each.turn is None]
    while right:
        taken = {each.exercise: each for each in right}
        right = [each for each in right if each not in taken.values()]
        assert problems(lesson, {name: each.source for name, each in taken.items()}) == []


REFUSED = {"trainable-weights": "unscale FP16 gradients", "accumulation": "already been called"}
LESSON_OF = {each.id: lesson.id for lesson in LESSONS for each in lesson.exercises}
QUICK = [*REFUSED, "cosine", "stochastic-rounding", "tensor-scale"]


@pytest.mark.parametrize("exercise", sweep_all_but(QUICK, LESSON_OF))
def test_one_starter_among_the_solutions_does_not_converge(exercise):
    lesson = LESSON_OF[exercise]
    starter = {exercise: cell_of(notebook(lesson), cells.ANSWER, exercise).source}
    if exercise in REFUSED:
        with pytest.raises((ValueError, RuntimeError), match=REFUSED[exercise]):
            problems(find_lesson(lesson), starter)
    else:
        assert any("accuracy ended at" in each for each in problems(find_lesson(lesson), starter))


def test_deleting_the_unscale_does_not_converge():
    [popular] = (k for k in known_answers("08-autocast") if k.turn == "clips-scaled-gradients")
    assert "accuracy ended at" in problems(LESSONS[0], {"accumulation": popular.source})[0]


def dtype_under_autocast(device, op, dtype):
    """Fake tensors have a device and no values, so CUDA's rules apply to them without a card."""
    before = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    with FakeTensorMode():
        x = torch.ones(4, 4, dtype=dtype, device=device)
        torch.set_autocast_enabled(device, True)
        torch.set_autocast_dtype(device, torch.float16)
        try:
            return op(x).dtype
        finally:
            torch.set_autocast_enabled(device, before[0])
            torch.set_autocast_dtype(device, before[1])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_failures_rest_on_what_cpu_and_cuda_autocast_do_alike(device):
    for product in (lambda x: x @ x, lambda x: F.linear(x, x)):
        assert dtype_under_autocast(device, product, torch.float32) is torch.float16
    assert dtype_under_autocast(device, lambda x: x + x, torch.float16) is torch.float16
    loss = dtype_under_autocast(device, lambda x: F.cross_entropy(x, x.argmax(1)), torch.float16)
    assert loss is torch.float32


def test_only_cuda_autocast_widens_the_ops_that_lesson_08_lists():
    listed = [torch.exp, torch.log, torch.sum, lambda x: x.pow(2), lambda x: x.softmax(0)]
    for op in (*listed, lambda x: F.layer_norm(x, (4,))):
        got = [dtype_under_autocast(device, op, torch.float16) for device in ("cpu", "cuda")]
        assert got == [torch.float16, torch.float32]
