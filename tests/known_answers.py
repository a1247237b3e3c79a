"""Reads tests/answers/LESSON.py, and runs an answer as a notebook would.

Each answer there starts with one of these lines:

    # %% EXERCISE right: how it differs
    # %% EXERCISE wrong TURN: words that its message must hold
"""

import functools
import itertools
import linecache
import re
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import nbformat

from halfmeasures import resources
from halfmeasures.frameworks.devices import Device
from halfmeasures.grading import cells
from halfmeasures.judges.examiner import Examiner, conclude
from halfmeasures.lab.checks import judged
from halfmeasures.lessons import CONVERGES, driving, find_lesson
from halfmeasures.lessons.model import Context

FOLDER = Path(__file__).parent / "answers"
_HEADING = re.compile(r"^# %% (\S+) (right|wrong \S+): (.+)\n", re.M)
_COUNTER = itertools.count()
_TWINS = {}


@dataclass(frozen=True)
class Known:
    lesson: str
    exercise: str
    turn: str | None
    words: str
    source: str

    def __str__(self):
        return f"{self.lesson[:2]}-{self.exercise}-{self.turn or 'right'}"


def known_answers(lesson):
    path = FOLDER / f"{lesson}.py"
    text = path.read_text() if path.exists() else ""
    _, *parts = _HEADING.split(text)
    assert text.count("# %%") * 4 == len(parts), f"{path} has a malformed heading"
    return [
        Known(lesson, exercise, kind.partition(" ")[2] or None, words, source.strip())
        for exercise, kind, words, source in zip(*[iter(parts)] * 4, strict=True)
    ]


def notebook(lesson, copy="starter"):
    find = resources.starter_notebook if copy == "starter" else resources.solution_notebook
    return nbformat.read(find(lesson), as_version=4)


def cell_of(nb, role, exercise=""):
    return next(c for c in nb.cells if (cells.role(c), cells.exercise(c)) == (role, exercise))


def run(source, names):
    """Execute code with its source on record, as IPython does: TensorFlow reads it to trace."""
    name = f"<cell {next(_COUNTER)}>"
    linecache.cache[name] = (len(source), None, (source + "\n").splitlines(True), name)
    exec(compile(source, name, "exec"), names)
    return names


def after_setup(lesson, seed=0):
    """A notebook's names once its set-up cells have run."""
    names = {"__name__": "__main__"}
    for cell in notebook(lesson).cells:
        if cells.role(cell) == cells.PARAMETERS:
            run(cell.source, names).update(device="cpu", seed=seed)
        elif cells.role(cell) == cells.SETUP:
            run(cell.source, names)
    return names


def source_of(lesson, exercise, copy="solution"):
    return cell_of(notebook(lesson, copy), cells.ANSWER, exercise).source


def answer_from(lesson, exercise, sources, seed=0):
    """What the test cell gives `lab.check`, after these answer cells. Others are the solution's."""
    names, found = after_setup(lesson, seed), find_lesson(lesson)
    others = found.needs(CONVERGES) if found.needs(exercise) else []
    for name in [*others, *[exercise] * (exercise != CONVERGES)]:
        run(sources[name] if name in sources else source_of(lesson, name), names)
    given = []
    checker = SimpleNamespace(check=lambda _, answer: given.append(answer))
    run(cell_of(notebook(lesson), cells.TEST, exercise).source, names | {"lab": checker})
    return given[0]


def context_of(lesson, seed=0):
    return Context(seed, Device(find_lesson(lesson).framework))


def verdict_of(lesson, exercise, source, secret="", seed=0):
    """Run an answer cell, and check it as `lab.check` does. With a secret, on a grader's inputs."""
    answer = answer_from(lesson, exercise, {exercise: source}, seed)
    return judged(find_lesson(lesson), exercise, answer, context_of(lesson, seed), secret)


def examiner_of(lesson, secret="", seed=0):
    found = find_lesson(lesson)
    train_twin = functools.partial(driving.train_twin, found, context=context_of(lesson, seed))
    return Examiner(found, seed, train_twin, _TWINS, secret)


def convergence(lesson, sources, secret="", seed=2):
    """The verdict of training with these answer cells, whether or not they pass their own checks.

    Its `details["convergence"]` is the entry of report.json.
    """
    found, context = find_lesson(lesson), context_of(lesson, seed)
    answers = answer_from(lesson, CONVERGES, sources, seed)
    key = answers[found.exercises[0].id][0] if found.keyed else None
    check = examiner_of(lesson, secret, seed).examine(CONVERGES, key, "cpu:0")
    return conclude(check, lambda task: driving.drive(found, CONVERGES, answers, task[1], context))
