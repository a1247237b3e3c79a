"""Which of a notebook's cells an answer's cell needs to have run before it."""

import builtins
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from halfmeasures.grading import cells
from halfmeasures.grading.names import names_in
from halfmeasures.grading.parsed import Cell, ParsedNotebook, gist
from halfmeasures.grading.recognise import released

MAX_COMBINATIONS = 60  # Of an exercise's definitions and their helpers.

Choices = Mapping[str, Cell]  # For a name or a file that several cells define, the one to take.


def binders(pool: Iterable[Cell]) -> dict[str, list[Cell]]:
    found = defaultdict(list)
    for cell in pool:
        for name in cell.names.binds:
            found[name].append(cell)
    return found


def files(parsed: ParsedNotebook) -> list[Cell]:
    """A written file outlives the kernel, so each reading begins with them all in place."""
    return [cell for cell in parsed.code if cell.writes_a_file]


class Needs:
    def __init__(self, parsed: ParsedNotebook) -> None:
        usable = [cell for cell in parsed.code if cell.is_learners or cell.role == cells.DEMO]
        self.binders, self.deleted = binders(usable), binders(parsed.missing)
        self.wildcards = [c for c in usable if c.names.binds_anything and c.role == cells.ADDED]
        self.loaders = [cell for cell in usable if cell.is_learners and cell.names.loads_a_file]
        self.files = files(parsed)
        setup = (c for c in released(parsed.lesson.id).cells if cells.role(c) == cells.SETUP)
        self.set_up = {name for cell in setup for name in names_in(cell.source).binds}
        self.given = self.set_up | {"device", "seed", "display", "get_ipython", *vars(builtins)}

    def run_for(self, cell: Cell, expression: str, chosen: Choices) -> tuple[Cell, ...]:
        """The cells to run, so that `expression` is the answer as `cell` defines it."""
        wanted = names_in(expression).reads
        elsewhere = frozenset() if cell.names.binds_anything else wanted - cell.names.binds
        last = [
            chosen.get(n, self.binders[n][-1]) for n in sorted(elsewhere) if self.binders.get(n)
        ]
        run = list(dict.fromkeys([*self.files, *self._after_needs([cell, *last], chosen)]))
        for name, helper in chosen.items():
            if helper.writes_a_file:
                run.insert(len(self.files), helper)
            elif _last_binder(run, name) is not helper and not helper.names.binds & wanted:
                needed = self._after_needs([helper], chosen)
                run += [each for each in needed if each is helper or each not in run]
        return tuple(run)

    def every_run_for(self, expressions: Iterable[str]) -> Iterator[tuple[str, tuple[Cell, ...]]]:
        """Each definition with its nearest helpers, then with one other helper, then with two."""
        starts: Iterator[tuple[Cell, str, Choices]] = (
            (cell, expression, {})
            for expression in expressions
            for cell in self._definers(names_in(expression).reads - self.given)
        )
        waiting = deque(itertools.islice(starts, MAX_COMBINATIONS))
        seen: set[tuple[str, tuple[Cell, ...]]] = set()
        for _ in range(3 * MAX_COMBINATIONS):
            if not waiting or len(seen) == MAX_COMBINATIONS:
                return
            cell, expression, chosen = waiting.popleft()
            if (found := (expression, self.run_for(cell, expression, chosen))) not in seen:
                seen.add(found)
                yield found
                others = itertools.islice(self._other_helpers(*found, chosen), MAX_COMBINATIONS)
                waiting += ((cell, expression, {**chosen, name: each}) for name, each in others)

    def _definers(self, names: Iterable[str]) -> list[Cell]:
        """The learner's cells that may define one of the names, the last first, less copies."""
        found = [cell for name in sorted(names) for cell in self.binders.get(name, ())]
        own = (cell for cell in reversed([*self.loaders, *found]) if cell.is_learners)
        return list({gist(cell.source): cell for cell in dict.fromkeys(own)}.values())

    def _other_helpers(
        self, expression: str, run: tuple[Cell, ...], chosen: Choices
    ) -> Iterator[tuple[str, Cell]]:
        used = {name for cell in run for name in cell.names.uses}
        for name in sorted((used | names_in(expression).reads) - self.set_up - chosen.keys()):
            if self.binders.get(name):
                taken = _last_binder(run, name)
                yield from ((name, cell) for cell in self._definers([name]) if cell is not taken)
        last_written = {cell.writes_a_file: cell for cell in self.files}
        for cell in self.files:
            if cell.writes_a_file not in chosen and last_written[cell.writes_a_file] is not cell:
                yield cell.writes_a_file, cell

    def _after_needs(self, wanted: list[Cell], chosen: Choices) -> list[Cell]:
        order, seen = [], set()
        waiting = [(cell, False) for cell in reversed(wanted)]
        while waiting:
            cell, ready = waiting.pop()
            if ready:
                order.append(cell)
            elif cell not in seen:
                seen.add(cell)
                needs = sorted(self._needs(cell, chosen), key=lambda c: (c.number, c.follows))
                waiting += [(cell, True), *((each, False) for each in reversed(needs))]
        return order

    def _needs(self, reader: Cell, chosen: Choices) -> set[Cell]:
        """For each name not chosen, the nearest cell above that binds it; failing that, any."""
        found = {chosen[name] for name in reader.names.reads & chosen.keys()}
        for name in reader.names.reads - self.given - chosen.keys():
            others = [cell for cell in self.binders.get(name, ()) if cell is not reader]
            above = [cell for cell in others if cell.number < reader.number]
            found.update((above or others or self.deleted.get(name, []))[-1:] or self.wildcards)
        return found


def _last_binder(run: Iterable[Cell], name: str) -> Cell | None:
    return next(reversed([cell for cell in run if name in cell.names.binds]), None)
