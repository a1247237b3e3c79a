"""A seeded learner, who works through lesson 00 at random in a real IPython shell.

benchmarks/random_learners.py uses this too.
"""

import copy
import io
import random
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from nbformat.v4 import new_code_cell, new_output
from traitlets.config import Config

from halfmeasures.grading import cells
from submissions import as_bytes, submission

NAMES = {"decode": "decode", "length": "length", "small-updates": "apply_updates"}
# Each right answer, and no wrong one, has the word "sound" in it. Some need a sound helper too.
RIGHT = {
    "decode": [
        "def decode(s, e, m):  # sound\n"
        "    return (-1) ** s * 2.0 ** (max(e, 1) - 15) * ((e > 0) + m / 1024)",
        "def decode(s, e, m):  # sound\n    return float(lowest[m]) * (-1) ** s if e == 0 else "
        "(-1) ** s * math.ldexp(1 + m / 1024, e - 15)",
    ],
    "length": [
        "def length(x):  # sound\n    return np.float16(np.linalg.norm(x.astype(float)))",
        "def length(x):  # sound\n    w = widen(x)\n    return np.float16(np.sqrt(sum(w * w)))",
        "def length(x):  # sound\n    return np.float16(np.linalg.norm(x.astype(WIDE)))",
    ],
    "small-updates": [
        "def apply_updates(w, u):  # sound\n    return (widen(w) + widen(u).sum(0)).astype('f2')",
        "def apply_updates(w, u):  # sound\n    return (w + u.astype(float).sum(0)).astype('f2')",
    ],
}
WRONG = {
    "decode": ["def decode(s, e, m):\n    return 2.0 ** (e - 15) * (1 + m / 1024)"],
    "length": [
        "def length(x):\n    return np.sqrt(np.sum(x * x)).astype(np.float16)",
        "def length(x):\n    return np.linalg.norm(x.astype(float))",
    ],
    "small-updates": ["def apply_updates(w, u):\n    return w + u[0]", "def apply_updates(w, u:"],
}
HELPERS = ["def widen(x):\n    return x.astype(float)", "WIDE = np.float64", "import math"]
SHADOWS = [
    "def widen(x):\n    return x", "WIDE = np.float16", "max = 65504", "np = 5", "sum = 0",
    "length = 3", "lowest = lowest[:3]", "from math import *", "import numpy as np", "del math",
]  # fmt: skip
SCRATCH = ["print(length(np.ones(3, 'f2')))", "1 / 0", "x = 2", "lab.hint('length')", "%time 1 + 1"]


@dataclass(frozen=True)
class Pass:
    """A check that passed: its cell's count, and each cell that it rested on, as it was then."""

    count: int
    rested_on: list


class Learner:
    def __init__(self, seed):
        self.random, self.nb = random.Random(seed), submission(solved=False)
        self.unsolved = {name for name in NAMES if self.random.random() < 0.2}
        self.passes, self.last_run, self.restarted = {name: [] for name in NAMES}, {}, False

    def work(self):
        """Returns the saved notebook."""
        main = sys.modules["__main__"]
        try:
            with np.errstate():
                self.start_kernel()
                steps = [self.solve] * 5 + [self.check] * 3 + [self.rerun] * 2 + [self.add] * 2
                steps += [self.copy, self.move, self.edit_without_running, self.delete]
                for _ in range(self.random.randint(8, 40)):
                    self.random.choice(steps)()
                    if self.random.random() < 0.01:
                        self.restarted = True
                        self.start_kernel()
        finally:
            sys.modules["__main__"] = main
        return as_bytes(self.nb)

    def start_kernel(self):
        config = Config({"HistoryManager": {"enabled": False}})
        self.shell, self.binder = InteractiveShell(config=config), {}
        self.shell.showtraceback = self.shell.showsyntaxerror = lambda *a, **k: None
        self.shell.user_ns.update(device="cpu", seed=0)
        for cell in (c for c in self.code() if cells.role(c) == cells.SETUP):
            self.run(cell)
        # The lesson's pictures are slow, and no answer depends on them.
        silent = type("Pictures", (), {"__getattr__": lambda *_: lambda *a: None})
        self.shell.user_ns["pictures"] = silent()
        self.run(next(cell for cell in self.code() if cell.source.startswith("lowest = np")))

    def code(self):
        return [cell for cell in self.nb.cells if cell.cell_type == "code"]

    def own(self):
        return [cell for cell in self.code() if cells.role(cell) in (cells.ANSWER, cells.ADDED)]

    def run(self, cell):
        names, printed = self.shell.user_ns, io.StringIO()
        before, cell.execution_count = dict(names), self.shell.execution_count
        with redirect_stdout(printed), redirect_stderr(io.StringIO()):
            result = self.shell.run_cell(cell.source, store_history=True)
        cell.outputs = [new_output("stream", text=printed.getvalue())]
        if error := result.error_before_exec or result.error_in_exec:
            name = type(error).__name__
            cell.outputs.append(new_output("error", ename=name, evalue="", traceback=[]))
        self.last_run[cell.id] = cell.source
        for name in (n for n in names if n not in before or names[n] is not before[n]):
            self.binder[name] = (cell.id, cell.source, cell.execution_count)
        for exercise in (e for e in NAMES if f"✓ {e}: passed" in printed.getvalue()):
            name = cell.source.rpartition(", ")[2].rstrip(")")
            used = [name, *names[name].__code__.co_names]
            rested_on = [self.binder[each] for each in used if each in self.binder]
            self.passes[exercise].append(Pass(cell.execution_count, rested_on))

    def insert(self, cell, near=None):
        every = self.nb.cells
        position = self.random.randint(5, len(every))
        if near is not None and self.random.random() < 0.6:
            position = every.index(near) + self.random.randint(0, 2)
        every.insert(position, cell)
        return cell

    def an_answer(self, exercise):
        is_right = exercise not in self.unsolved and self.random.random() < 0.7
        return self.random.choice((RIGHT if is_right else WRONG)[exercise])

    def solve(self):
        exercise, chance = self.random.choice(list(NAMES)), self.random.random
        source = self.an_answer(exercise)
        homes = [c for c in self.code() if cells.exercise(c) == exercise and c in self.own()]
        home = self.random.choice(homes) if homes else None
        for helper in HELPERS:
            if any(word in helper and word in source for word in ("widen", "WIDE", "math")):
                if chance() < 0.3:
                    source = f"{helper}\n{source}"
                elif chance() < 0.8:
                    self.run(self.insert(new_code_cell(helper), home))
        if renamed := chance() < 0.1:
            source = source.replace(f"def {NAMES[exercise]}", f"def my_{NAMES[exercise]}")
        if chance() < 0.2:
            source += "\n" + self.random.choice(SCRATCH)
        if home is None or chance() < 0.35:
            home = self.insert(new_code_cell(source), home)
        else:
            home.source = f"# exercise: {exercise}\n{source}"
        self.run(home)
        if chance() < 0.85:
            self.check(exercise, "my_" * renamed)

    def check(self, exercise=None, prefix=""):
        exercise = exercise or self.random.choice(list(NAMES))
        cell = next((c for c in self.code() if c.id == f"test-{exercise}"), None)
        if cell is None or self.random.random() < 0.15:
            cell = self.insert(new_code_cell(), cell)
        cell.source = f'lab.check("{exercise}", {prefix}{NAMES[exercise]})'
        self.run(cell)

    def rerun(self):
        set_up = [cell for cell in self.code() if cells.role(cell) == cells.SETUP]
        self.run(self.random.choice([*self.own(), set_up[-1]]))

    def add(self):
        self.run(self.insert(new_code_cell(self.random.choice(SHADOWS + SCRATCH + HELPERS))))

    def copy(self):
        for original in self.random.sample(self.own(), min(1, len(self.own()))):
            twin = copy.deepcopy(original)
            twin.id = new_code_cell().id
            self.last_run[twin.id] = self.last_run.get(original.id)
            self.insert(twin, original)

    def move(self):
        movable = [c for c in self.code() if c in self.own() or cells.role(c) == cells.TEST]
        self.nb.cells.remove(cell := self.random.choice(movable))
        self.insert(cell)

    def edit_without_running(self):
        for cell in self.random.sample(self.own(), min(1, len(self.own()))):
            if "lab.check" not in cell.source:
                cell.source = self.an_answer(cells.exercise(cell) or "length")

    def delete(self):
        for cell in self.random.sample(self.own(), min(1, len(self.own()))):
            self.nb.cells.remove(cell)

    def has_a_right_answer(self, exercise):
        heading = f"{NAMES[exercise]}("
        lines = (line for cell in self.code() for line in cell.source.splitlines())
        return any(heading in line and "sound" in line for line in lines)

    def passes_on_show(self, exercise):
        """The saved notebook's ticks whose code is still there, somewhere."""
        sources, tick = [cell.source for cell in self.code()], f"✓ {exercise}: passed"
        shown = {c.execution_count for c in self.code() if c.outputs and tick in c.outputs[0].text}
        return [
            each
            for each in self.passes[exercise]
            if each.count in shown and all(source in sources for _, source, _ in each.rested_on)
        ]

    def counts_tell_the_truth(self, exercise):
        """Whether the saved counts record how a pass came about, so that no note would do."""
        run = [cell for cell in self.code() if cell.execution_count]
        now = {(cell.id, cell.source, cell.execution_count) for cell in run}
        if self.restarted or any(self.last_run[cell.id] != cell.source for cell in run):
            return False
        return any(set(each.rested_on) <= now for each in self.passes_on_show(exercise))


def judge(learner, results):
    """For each exercise, what became of it. A verdict in capitals is a wrong grade.

    `results` has each exercise's id, whether it earned its points, and whether it has the note.
    """
    verdicts = []
    for exercise, earned, noted in results:
        if not learner.has_a_right_answer(exercise):
            verdicts.append("EARNED WITH NO RIGHT ANSWER" if earned else "no right answer: 0")
        elif not learner.passes_on_show(exercise):
            verdicts.append("no pass on show")
        elif earned:
            verdicts.append("pass on show: earned")
        elif noted and not learner.counts_tell_the_truth(exercise):
            verdicts.append("pass on show: the note")
        else:
            verdicts.append("LOWER THAN SHOWN")
    return verdicts
