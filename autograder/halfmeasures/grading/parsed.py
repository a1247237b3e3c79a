"""A learner's notebook, set against its lesson: which cells are the lesson's, and which theirs."""

import ast
import functools
import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from nbformat import NotebookNode
from papermill.execute import ERROR_MARKER_TAG

from halfmeasures.grading import cells, names
from halfmeasures.grading.reading import Submitted
from halfmeasures.grading.recognise import released
from halfmeasures.lessons import CONVERGES, Lesson

_LEFTOVER_TAGS = {"injected-parameters", ERROR_MARKER_TAG}
_SHELL_LINE = re.compile(r"^([ \t]*)(?:[!%]|(?:pip|conda) +(?=\w))(?:.*\\\n)*.*", re.M)
_INSTALLERS = {"pip", "pip3", "conda", "mamba", "micromamba", "apt"}
_WRITES_A_FILE = re.compile(r"\s*%%(?:writefile|file)\b.*")
_SOLUTIONS_OFF = ", solutions=False)"  # What a handout adds to the call of `lab.setup`.
_CHECK = ("lab.check", "check")
_LOOP_TURNS = 4  # How many turns of a loop round a check are tried.

Check = dict[str, str]  # What one call of `lab.check` is given: an expression for each exercise.


@dataclass(frozen=True, eq=False)
class Cell:
    """One cell. Its `role` is ANSWER for an exercise's cell or a copy, and ADDED for other work.

    Any other role means that it is the lesson's own, unchanged. `number` counts from 1 down the
    learner's notebook, and is 0 for a cell that only the lesson has. `follows` is the index of the
    lesson's cell that it stands at or below.
    """

    number: int
    source: str
    role: str
    follows: int
    saved: Submitted | None = None

    @functools.cached_property
    def names(self) -> names.Names:
        return names.names_in(self.source)

    @functools.cached_property
    def checks(self) -> list[tuple[str, Check]]:
        return checks_in(self.source)

    @functools.cached_property
    def inner_checks(self) -> dict[str | None, list[str]]:
        return inner_checks_in(self.source)

    @property
    def is_learners(self) -> bool:
        return self.role in (cells.ANSWER, cells.ADDED)

    @property
    def count(self) -> int | None:
        return self.saved.count if self.saved else None

    @property
    def writes_a_file(self) -> str:
        """Its `%%writefile` line, if it has one."""
        found = _WRITES_A_FILE.match(self.source)
        return found[0].strip() if found else ""

    @property
    def label(self) -> str:
        """How a learner can find it."""
        lines = filter(None, map(str.strip, self.source.splitlines()))
        first = next((line for line in lines if not cells.markers(line)), "")
        count = f" (run as [{self.count}])" if self.count else ""
        return f"cell {self.number}{count}, which starts “{first[:60]}”"


@dataclass
class ParsedNotebook:
    """`code` and `texts` are in the notebook's order.

    `answers` has, for each exercise, its own cell and then its copies. Where the notebook has
    none, it has the lesson's starter. `missing` are the demonstrations that were deleted or edited.
    """

    lesson: Lesson
    code: list[Cell] = field(default_factory=list)
    texts: list[Cell] = field(default_factory=list)
    answers: dict[str, list[Cell]] = field(default_factory=dict)
    missing: list[Cell] = field(default_factory=list)

    def own_cell(self, exercise: str) -> Cell:
        return self.answers[exercise][0]


def lesson_cell(lesson: Lesson, role: str, exercise: str) -> NotebookNode:
    wanted = (role, exercise)
    return next(
        c for c in released(lesson.id).cells if (cells.role(c), cells.exercise(c)) == wanted
    )


@functools.cache
def lessons_check(lesson: Lesson, exercise: str) -> Check:
    """What the lesson's own test cell passes to `lab.check`."""
    return dict(checks_in(lesson_cell(lesson, cells.TEST, exercise).source))[exercise]


def checks_in(source: str) -> list[tuple[str, Check]]:
    """Each call of `lab.check` in a cell, with the id that it names."""
    found = []
    for statement in names.statements(source) if "check" in source else ():
        for arguments in _calls_of_check(statement):
            with suppress(*names.UNREADABLE):
                found += _as_check(arguments)
    return found


def inner_checks_in(source: str) -> dict[str | None, list[str]]:
    """For each id, what its calls of `lab.check` are given, if the cell's end may not show that.

    That is so for a call in a loop or a function, one that other code follows, and one whose id
    is computed, which is listed under None.
    """
    found: dict[str | None, list[str]] = {}
    body = names.statements(source) if "check" in source else []
    is_followed = False
    for statement in reversed(body):
        is_plain = isinstance(statement, ast.Expr) and names.called(statement.value) in _CHECK
        repeats = _LOOP_TURNS if not isinstance(statement, ast.Expr | ast.Assign) else 1
        for given, answer in (each for each in _calls_of_check(statement) if len(each) == 2):
            exercise = str(given.value) if isinstance(given, ast.Constant) else None
            if is_followed or not is_plain or exercise is None:
                with suppress(*names.UNREADABLE):
                    found.setdefault(exercise, []).extend([ast.unparse(answer)] * repeats)
        is_followed |= not is_plain
    return {exercise: given[::-1] for exercise, given in found.items()}


def _calls_of_check(statement: ast.stmt) -> Iterator[list[ast.expr]]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and names.called(node) in _CHECK:
            yield [*node.args, *(each.value for each in node.keywords)]


def _as_check(arguments: list[ast.expr]) -> list[tuple[str, Check]]:
    match arguments:
        case [ast.Constant(value=str(exercise)), ast.Dict(keys=keys, values=values)]:
            pairs = zip(keys, values, strict=True)
            given = {str(k.value): ast.unparse(v) for k, v in pairs if isinstance(k, ast.Constant)}
            return [(exercise, given)]
        case [ast.Constant(value=str(exercise)), answer]:
            return [(exercise, {} if exercise == CONVERGES else {exercise: ast.unparse(answer)})]
    return []


def identify(submitted: list[Submitted], lesson: Lesson) -> ParsedNotebook:
    """Give each cell its role. Every line that the learner wrote is kept."""
    master = released(lesson.id).cells
    answers = {cells.exercise(c): i for i, c in enumerate(master) if cells.role(c) == cells.ANSWER}
    by_id = {cell.id: index for index, cell in enumerate(master)} | answers
    by_source = {(c.cell_type == "code", gist(c.source)): i for i, c in enumerate(master)}
    found = ParsedNotebook(lesson, answers={exercise: [] for exercise in answers})
    position, unchanged = 0, set()
    for number, saved in enumerate(submitted, 1):
        if _LEFTOVER_TAGS & set(saved.tags) or not saved.source.strip():
            continue
        marked = [answers[name] for name in cells.markers(saved.source) if name in answers]
        known = [by_id[name] for name in saved.ids if name in by_id]
        same = by_source.get((saved.is_code, gist(saved.source.replace(_SOLUTIONS_OFF, ")"))))
        unchanged.add(same)
        # Pasting over a cell leaves its old ids on it, so what it says outranks them.
        places = [same] if same is not None else marked or known[:1]
        position = places[0] if places else position
        exercises = [name for name, index in answers.items() if index in places]
        if not saved.is_code:  # A stray key turns an answer into Markdown.
            exercises = [name for name in exercises if _defines_answer(saved.source, lesson, name)]
        if exercises:
            role = cells.ANSWER
        else:
            role = _role_in_any_edition(saved) if same is None else cells.role(master[same])
        is_code = saved.is_code or bool(exercises)
        source = without_installs(saved.source) if is_code else saved.source
        cell = Cell(number, source, role, position, saved)
        (found.code if is_code else found.texts).append(cell)
        for name in exercises:
            found.answers[name].append(cell)
    for name, index in answers.items():
        starter = master[index]
        copies = found.answers[name] or [Cell(0, starter.source, cells.ANSWER, index)]
        own = next((c for c in copies if c.saved and c.saved.id == starter.id), copies[0])
        found.answers[name] = [own, *(cell for cell in reversed(copies) if cell is not own)]
    found.missing = [
        Cell(0, cell.source, cells.DEMO, index)
        for index, cell in enumerate(master)
        if cells.role(cell) == cells.DEMO and index not in unchanged
    ]
    return found


def _defines_answer(source: str, lesson: Lesson, exercise: str) -> bool:
    wanted = names.names_in(lessons_check(lesson, exercise)[exercise]).reads
    return bool(wanted & names.names_in(source).binds)


def _role_in_any_edition(saved: Submitted) -> str:
    """A lesson's cell has its source's hash in its id, so an earlier edition's can be told too."""
    digest = hashlib.sha256(saved.source.encode()).hexdigest()[:8]
    role = cells.DEMO if saved.is_code else cells.TEXT
    return role if f"{role}-{digest}" in saved.ids else cells.ADDED


def gist(source: str) -> tuple[str, ...]:
    """The source without the blank lines and trailing spaces that editors add and drop."""
    return tuple(line.rstrip() for line in source.split("\n") if line.strip())


def without_installs(source: str) -> str:
    def replace(line: re.Match[str]) -> str:
        words = set(re.findall(r"\w+", line[0]))
        if words & _INSTALLERS and words & {"install", "uninstall"}:
            return f"{line[1]}pass  # An install command, which the grader does not run."
        return line[0]

    return _SHELL_LINE.sub(replace, source)
