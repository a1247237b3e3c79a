"""The four readings of a notebook, as the answers that each offers to the checks.

An answer is a list of cells to run, after the lesson's set-up, and an expression to check then.
"""

import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from halfmeasures.grading import cells
from halfmeasures.grading.names import names_in
from halfmeasures.grading.needs import Needs, binders, files
from halfmeasures.grading.parsed import Cell, ParsedNotebook, gist, lessons_check

MAX_TRIES = 20  # Of an exercise's copies, of its checks, or of the names that it is checked under.


class Reading(StrEnum):
    ALONE = "alone"
    TOP_TO_BOTTOM = "top-to-bottom"
    AS_RUN = "as-run"
    ANY_ORDER = "any-order"


@dataclass(frozen=True, eq=False)
class Answer:
    """`checked_in` is the learner's cell that holds the expression, if any does.

    With `at_call`, the answer is taken in the middle of the last cell, as it stands when that
    cell calls `lab.check` for this exercise for the first, second or later time.
    """

    exercise: str
    reading: Reading
    cells: tuple[Cell, ...]
    expression: str
    checked_in: Cell | None = None
    at_call: int | None = None

    @functools.cached_property
    def names(self) -> frozenset[str]:
        return names_in(self.expression).reads

    @functools.cached_property
    def defining_cells(self) -> list[Cell]:
        """The cells that may define the answer, or anything that it uses."""
        return _binding(self.cells, self.names, [c for c in self.cells if c.names.binds_anything])

    @functools.cached_property
    def influences(self) -> list[Cell]:
        """Those, and every cell that could change the verdict in some other way."""
        if any(
            "exec" in cell.names.reads for cell in self.cells
        ):  # `%run`'s file may use any name.
            return list(self.cells)
        return _binding(self.cells, self.names, [c for c in self.cells if not c.names.only_defines])

    def stops_at(self, cell: Cell) -> str | None:
        """The error at which the learner's own run of a cell stopped."""
        return cell.saved.error if cell.saved and self.reading is Reading.AS_RUN else None

    def pauses_in(self, cell: Cell) -> tuple[str, int] | None:
        return (self.exercise, self.at_call) if self.at_call and cell is self.cells[-1] else None

    def signature(self, considered: Iterable[Cell]) -> Hashable:
        """Equal for two answers that are the same code, as far as these cells go."""
        code = tuple((gist(cell.source), self.stops_at(cell)) for cell in considered)
        return self.exercise, self.expression, self.at_call, code


Moment = dict[str, Answer]  # What a reading offers at one point, by exercise.


def moments(parsed: ParsedNotebook, reading: Reading) -> list[Moment]:
    """Each point of a reading at which something is checked, in the order in which it is run."""
    if reading is Reading.ALONE:
        return [{answer.exercise: answer} for answer in _alone(parsed)]
    if reading is Reading.ANY_ORDER:
        return [{answer.exercise: answer} for answer in _in_any_order(parsed)]
    order = parsed.code
    if reading is Reading.AS_RUN:
        order = sorted((cell for cell in order if cell.count), key=lambda cell: cell.count or 0)
    return list(_along(parsed, reading, order)) if order else []


def expressions(parsed: ParsedNotebook, exercise: str) -> dict[str, Cell | None]:
    """What the lesson checks for an exercise, and then what the learner's cells do."""
    found: dict[str, Cell | None] = {lessons_check(parsed.lesson, exercise)[exercise]: None}
    for cell in reversed(parsed.code):
        for _, given in cell.checks:
            if exercise in given and len(found) < MAX_TRIES:
                found.setdefault(given[exercise], cell)
    return found


def _binding(pool: Sequence[Cell], wanted: frozenset[str], also: list[Cell]) -> list[Cell]:
    """`also`, and every cell that binds a name that is wanted, directly or by one of these."""
    left, kept = binders(pool), set(also)
    waiting = [*wanted, *(name for cell in also for name in cell.names.uses)]
    while waiting:
        for cell in set(left.pop(waiting.pop(), ())) - kept:
            kept.add(cell)
            waiting += cell.names.uses
    return [cell for cell in pool if cell in kept]


def _alone(parsed: ParsedNotebook) -> Iterator[Answer]:
    """Each exercise's cell and its copies, after the cells that define what they use."""
    needs = Needs(parsed)
    for exercise, copies in parsed.answers.items():
        checked = expressions(parsed, exercise)
        for cell in copies[:MAX_TRIES]:
            defined = [each for each in checked if names_in(each).reads & cell.names.binds]
            for expression in defined or list(checked)[:1]:
                run = needs.run_for(cell, expression, {})
                yield Answer(exercise, Reading.ALONE, run, expression, checked[expression])


def _in_any_order(parsed: ParsedNotebook) -> Iterator[Answer]:
    """With no execution count to say otherwise, any definition may be the one that was checked."""
    needs = Needs(parsed)
    for exercise in (name for name in parsed.answers if not parsed.own_cell(name).count):
        checked = expressions(parsed, exercise)
        for expression, run in needs.every_run_for(checked):
            yield Answer(exercise, Reading.ANY_ORDER, run, expression, checked[expression])


def _along(parsed: ParsedNotebook, reading: Reading, order: list[Cell]) -> Iterator[Moment]:
    """The answers at each of the learner's checks, at the end, and then at checks inside a cell."""
    shown = _demonstrations_used(order)
    run, disturbed = files(parsed), False
    set_up = {name for cell in order if cell.role == cells.SETUP for name in cell.names.binds}
    points: list[tuple[int, Cell, dict[str, str]]] = []
    with_inner_checks: list[int] = []
    for cell in order:
        # Set-up has run already. To run it again matters only once something has undone it.
        if cell.is_learners or cell in shown or (cell.role == cells.SETUP and disturbed):
            run.append(cell)
            with_inner_checks += [len(run)] if cell.is_learners and cell.inner_checks else []
            disturbed |= not cell.names.only_defines or bool(cell.names.binds & set_up)
        points += [(len(run), cell, given) for _, given in cell.checks]
    left = dict.fromkeys(parsed.answers, MAX_TRIES)
    found: list[Moment] = []
    for length, cell, given in reversed(points):
        offered = {name: given[name] for name in given if left.get(name)}
        left |= {name: left[name] - 1 for name in offered}
        if offered:
            so_far = tuple(run[:length])
            found.append({n: Answer(n, reading, so_far, e, cell) for n, e in offered.items()})
    yield from reversed(found)
    checked = {name: list(expressions(parsed, name).items()) for name in parsed.answers}
    for index in range(max(map(len, checked.values()))):
        chosen = {name: each[min(index, len(each) - 1)] for name, each in checked.items()}
        yield {name: Answer(name, reading, tuple(run), *pair) for name, pair in chosen.items()}
    for name in parsed.answers:
        inside = (
            Answer(name, reading, tuple(run[:length]), expression, run[length - 1], call)
            for length in reversed(with_inner_checks)
            for key in (name, None)
            for call, expression in enumerate(run[length - 1].inner_checks.get(key, ()), 1)
        )
        yield from ({name: answer} for answer in itertools.islice(inside, MAX_TRIES))


def _demonstrations_used(order: list[Cell]) -> set[Cell]:
    """The lesson's own demonstrations train models, so only those that the learner uses are run."""
    latest: dict[str, Cell] = {}
    anywhere = {n: c for c in reversed(order) if c.role == cells.DEMO for n in c.names.binds}
    sources: dict[Cell, set[Cell]] = {}
    for cell in order:
        reads = cell.names.reads
        sources[cell] = {found for name in reads if (found := latest.get(name, anywhere.get(name)))}
        latest |= dict.fromkeys(cell.names.binds, cell)
    used: set[Cell] = set()
    waiting = [cell for cell in order if cell.is_learners]
    while waiting:
        new = {cell for cell in sources[waiting.pop()] if cell.role == cells.DEMO} - used
        used |= new
        waiting += new
    return used
