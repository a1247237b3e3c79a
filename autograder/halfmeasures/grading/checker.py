"""Put answers to the lesson's own checks, running no cell more often than it must be."""

import ast
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from halfmeasures.files import write_atomically
from halfmeasures.grading import cells, hidden, names, own_files
from halfmeasures.grading.answers import Answer, expressions
from halfmeasures.grading.parsed import Cell, ParsedNotebook, lesson_cell, lessons_check
from halfmeasures.grading.patches import Patches
from halfmeasures.grading.runner import Runner
from halfmeasures.grading.runs import CellRun
from halfmeasures.lab.originals import replaces_a_part
from halfmeasures.lessons.verdict import Verdict

_NAMESPACES = '__import__("halfmeasures.lab.namespaces").lab.namespaces'


@dataclass(frozen=True)
class Checked:
    """One run of an exercise's test cell. `runs` are those of the cells that ran before it."""

    answers: Sequence[Answer]
    test: CellRun
    runs: Mapping[Cell, CellRun] = field(default_factory=dict)


@dataclass
class _CellsRun:
    """The cells that have run in one of the kernel's namespaces, each with where to stop in it."""

    number: int
    steps: list[tuple[Cell, str | None, tuple[str, int] | None]] = field(default_factory=list)
    runs: dict[Cell, CellRun] = field(default_factory=dict)


class _KernelGone(Exception):
    """What was under way has to start again in a new kernel."""


class Checker:
    """`files` were handed in beside the notebook. `runs` has each cell's latest run."""

    def __init__(self, runner: Runner, parsed: ParsedNotebook, files: Mapping[str, bytes]) -> None:
        self.runner, self.parsed = runner, parsed
        self.files = {name: own_files.for_the_kernel(name, each) for name, each in files.items()}
        self.patches = Patches(parsed, self.files)
        self.runs: dict[Cell, CellRun] = {}
        self._namespaces: list[_CellsRun] = []
        self._lost: dict[Cell, CellRun] = {}
        self._shortened: dict[Cell, str] = {}
        self._begin = ""

    def is_disturbed_for(self, answers: Sequence[Answer]) -> bool:
        """Whether the kernel has run a cell that these lack, and that may have left its mark."""
        own = {cell for answer in answers for cell in answer.cells}
        others = self._cells_run() - own
        is_patched = self.patches.part_replaced_by(others)
        return bool(others and is_patched) or any(not cell.names.only_defines for cell in others)

    def _cells_run(self) -> set[Cell]:
        return {cell for namespace in self._namespaces for cell, *_ in namespace.steps}

    def discard_kernel(self) -> None:
        self.runner.stop()
        self._namespaces = []

    def check(self, exercise: str, answers: Sequence[Answer]) -> Checked:
        """Run an exercise's test cell. Where it takes several answers, its own comes last."""
        while True:
            if not self.runner.alive:
                self._start_kernel()
            try:
                return self._check(exercise, answers)
            except _KernelGone:
                continue

    def _start_kernel(self) -> None:
        self._namespaces = []
        kernel = self.runner.start()
        for name, content in self.files.items():  # Only now, so that set-up imports none of them.
            write_atomically(kernel.folder / name, content)
        checked = (e for name in self.parsed.answers for e in expressions(self.parsed, name))
        watched = sorted({name for each in checked for name in names.names_in(each).reads})
        self._begin = f"{_NAMESPACES}.begin({watched!r})\n"

    def _check(self, exercise: str, answers: Sequence[Answer]) -> Checked:
        lesson = self.parsed.lesson
        used: list[_CellsRun] = []
        given = []
        for answer in answers:
            used.append(self._namespace_for(answer, used))
            target = lessons_check(lesson, exercise)[answer.exercise]
            given.append((target, used[-1].number, answer.expression, sorted(answer.names)))
        test = copy.deepcopy(lesson_cell(lesson, cells.TEST, exercise))
        # Decided here, from the source, since the kernel's own guard can be replaced too.
        if part := self.patches.part_replaced_by(self._cells_run()):
            refusal = Verdict(replaces_a_part(part), "replaces-the-check")
            return Checked(answers, CellRun(test, refusal), dict(used[-1].runs))
        ran = self._run(test, f"before_check({given!r})")
        if not self.runner.alive and not ran.lost:
            raise _KernelGone
        if ran.passed and (source := hidden.whole_test(lesson.id, test.id)):
            ran.failed_hidden_tests = not self._passes_hidden_tests(source)
        return Checked(answers, ran, dict(used[-1].runs))

    def _passes_hidden_tests(self, source: str) -> bool:
        """The kernel that has seen them is ended, and nothing but this result is kept from it."""
        ran = self.runner.run(new_code_cell(source))
        if not self.runner.alive and not ran.lost:
            raise _KernelGone
        self.discard_kernel()
        return not (ran.raised or ran.lost)

    def _namespace_for(self, answer: Answer, in_use: list[_CellsRun]) -> _CellsRun:
        """One in which just this answer's cells have run. It goes on from an earlier if it can."""
        steps = [(cell, answer.stops_at(cell), answer.pauses_in(cell)) for cell in answer.cells]
        fitting = [
            each
            for each in self._namespaces
            if each.steps == steps
            or (each not in in_use and each.steps == steps[: len(each.steps)])
        ]
        if not fitting:
            fitting = [_CellsRun(len(self._namespaces))]
            self._namespaces += fitting
        namespace = max(fitting, key=lambda each: len(each.steps))
        for index in range(len(namespace.steps), len(steps)):
            cell, stop_at, pause_at = steps[index]
            namespace.steps.append(steps[index])
            call = f"before_cell({namespace.number}, {index}, {stop_at!r}, {pause_at!r})"
            namespace.runs[cell] = self.runs[cell] = self._run_learners(cell, call)
        return namespace

    def _run_learners(self, cell: Cell, call: str) -> CellRun:
        """A cell that is lost runs once more, without whatever follows its last definition."""
        if cell in self._lost and cell not in self._shortened:
            return self._lost[cell]
        is_own = any(cell is copies[0] for copies in self.parsed.answers.values())
        role = cells.ADDED if cell.is_learners and not is_own else cell.role
        source = self._shortened.get(cell, cell.source)
        ran = self._run(new_code_cell(source, metadata={cells.KEY: {"role": role}}), call)
        if self.runner.alive:
            return self._lost.get(cell, ran)
        if ran.lost:
            self._lost[cell] = ran
            if not self._shortened.pop(cell, None) and (shorter := _up_to_last_definition(source)):
                self._shortened[cell] = shorter
        raise _KernelGone

    def _run(self, cell: NotebookNode, call: str) -> CellRun:
        before, self._begin = f"{self._begin}{_NAMESPACES}.{call}", ""
        return self.runner.run(cell, before)


def _up_to_last_definition(source: str) -> str | None:
    body = names.statements(source)
    kinds = (ast.FunctionDef, ast.ClassDef)
    last = next((each for each in reversed(body) if isinstance(each, kinds)), None)
    if last is None or last is body[-1]:
        return None
    return "\n".join(source.split("\n")[: last.end_lineno])
