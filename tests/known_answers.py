"""Reads tests/answers/LESSON.py, and runs an answer as a notebook would.

Each answer there starts with one of these lines:

    # %% EXERCISE right: how it differs
    # %% EXERCISE wrong TURN: words that its message must hold
"""

import itertools
import linecache
import re
from dataclasses import dataclass
from pathlib import Path

import nbformat

from halfmeasures import resources
from halfmeasures.grading import cells

FOLDER = Path(__file__).parent / "answers"
_HEADING = re.compile(r"^# %% (\S+) (right|wrong \S+): (.+)\n", re.M)
_COUNTER = itertools.count()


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
