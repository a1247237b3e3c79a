"""From a run that fails to the cheapest changes that cure it.

It tries the other format, and then its own. Modules that differ only in their numbering are one
family, so the list does not grow with depth. It starts from the families with no matrix product,
finds the needed ones by a bisection each, and thins those to the members that matter.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.experiment.shrinking import fewest
from halfmeasures.diagnosis.experiment.trial import (
    FRESH_CASTS,
    NO_SCALER,
    SCALER,
    Change,
    Changes,
    Outcome,
    PlaceSurvey,
    Score,
)
from halfmeasures.diagnosis.remedy import TRAINABLE
from halfmeasures.numerics import FLOAT16

_MOST_CASTS, _MOST_WAYS = 6, 3
_NEXT_TO_NONE, _MOST = 0.02, 0.5  # Of the matrix products' work.
_PLAINEST_FIRST = ("weight", "fresh-casts", "loss-scaler", "module", "line")
_KINDS_FOR = {
    Cause.GRADIENT_UNDERFLOW: ("loss-scaler",),
    Cause.LOSS_SCALE_MISUSE: ("weight", "loss-scaler"),
    Cause.OPTIMIZER_STATE: ("weight",),
    Cause.LOST_UPDATE: ("weight",),
    Cause.STALE_CAST: ("fresh-casts",),
}
Family = list[Change]


class _Enough(Exception):
    """Thinning one family has had its share of trials."""


class Search:
    """`attempt` runs one trial. `places` are from a survey, and `findings` are `watch`'s.

    A change cures if its error is at most `goal`. The least change that does is often half a cure,
    so where the run's own format can do better, a change must be nearly as good as that.

    Where the error comes a little from every product, only float32 would reach the goal. A cheap
    change that brings it under `fair` is then the better remedy.
    """

    def __init__(
        self,
        attempt: Callable[[Changes], Score],
        plain: Outcome,
        places: dict[Change, PlaceSurvey],
        findings: list[Finding],
        goal: float,
        fair: float,
    ) -> None:
        self._attempt, self.plain, self.places, self.findings = attempt, plain, places, findings
        self.tried: dict[Changes, Score] = {}
        self._goal, self._fair, self._bar = goal, fair, math.inf
        self._good = goal if plain.trains else goal / 2.5

    def accepts(self, score: Score) -> bool:
        return score.error <= self._goal and score.strict_error <= self._bar

    def cures(self, changes: Iterable[Change]) -> bool:
        if (changes := frozenset(changes)) not in self.tried:
            self.tried[changes] = self._attempt(changes)
        return self.accepts(self.tried[changes])

    def cheapest(self, among: Iterable[Changes]) -> Changes | None:
        def cost(changes: Changes) -> tuple[float, int]:
            return -round(self.tried[changes].low_precision_share, 3), len(changes)

        return min((c for c in among if self.tried[c].error <= self._goal), key=cost, default=None)

    def in_the_other_format(self) -> Changes | None:
        """To train in float16, a scaler is always added, though a short run may need none."""
        formats = self.plain.formats & {"float16", "bfloat16"}
        if formats == {"bfloat16"}:
            tries = [[Change("dtype", "float16"), *[SCALER] * self.plain.trains]]
        else:
            other = Change("dtype", "bfloat16")
            tries = [[other], *[[other, NO_SCALER]] * self.plain.uses_a_scaler] * bool(formats)
        return next((frozenset(each) for each in tries if self.cures(each)), None)

    def in_its_own_format(self) -> Changes | None:
        if casts := self._casts():
            return casts
        families, found = sorted(self._families(), key=self._order), list[Changes]()
        # A float32 result can draw later products into float32. Then another way may be cheaper.
        while len(found) < _MOST_WAYS and (changes := self._one_way(families)):
            found.append(changes)
            lost = self.plain.low_precision_share - self.tried[changes].low_precision_share
            if lost < self._work(changes) + _MOST / 2:
                break
            families = [family for family in families if changes.isdisjoint(family)]
        return self.cheapest(found)

    def _one_way(self, families: list[Family]) -> Changes:
        free = [family for family in families if self._work(family) <= _NEXT_TO_NONE]
        all_free = _joined(free)
        if free and self.cures(all_free):
            self._bar, families = max(self._good, 2 * self.tried[all_free].strict_error), free
        elif "float16" in self.plain.formats and not self.plain.trains:
            self._bar = self._good
        # One change can break what another would cure, so the whole list may fail and a part not.
        needed = self._fewest(families) or self._fewest([f for f in families if f != [SCALER]])
        if self._work(_joined(needed)) > _MOST and self._bar < math.inf:
            self._bar = math.inf
            needed = self._fewest(families)
        if self._is_everywhere(needed) and free and self.tried[all_free].error <= self._fair:
            self._goal = min(1.5 * self.tried[all_free].error, self._fair)
            needed = self._fewest(free)
        changes = _joined(needed)
        for family in () if self._is_everywhere(needed) else needed:
            changes = self._thinned(changes, family)
        return self._by_lines(changes)

    def _fewest(self, families: list[Family]) -> list[Family]:
        likely = sum(any(map(self._is_suspect, family)) for family in families)
        found = fewest(families, lambda f: self.cures(_joined(f)), likely, self._is_everywhere)
        return found or []

    def _is_everywhere(self, families: list[Family]) -> bool:
        return sum(self._work(family) > _NEXT_TO_NONE for family in families) > 2

    def _casts(self) -> Changes | None:
        """For a run that raises: match the dtypes at that line, and at each that raises next."""
        casts, line = frozenset[Change](), self.plain.error_line
        while line and Change("cast", line) not in casts and len(casts) < _MOST_CASTS:
            if self.cures(casts := casts | {Change("cast", line)}):
                return casts
            line = self.tried[casts].error_line
        return None

    def _families(self) -> list[Family]:
        """Their number does not grow with a model's depth."""
        grouped: dict[Hashable, Family] = defaultdict(list)
        for change, place in self.places.items():
            if not place.is_part_of_a_module:
                grouped[change.kind, place.family].append(change)
        for_the_loop = [[SCALER]] * self.plain.trains + [[FRESH_CASTS]] * self.plain.caches_casts
        return [*for_the_loop, *grouped.values()]

    def _work(self, changes: Iterable[Change]) -> float:
        return sum(self.places[each].work for each in changes if each in self.places)

    def _order(self, family: Family) -> tuple[bool, float, int]:
        is_suspect = any(map(self._is_suspect, family))
        return not is_suspect, self._work(family), _PLAINEST_FIRST.index(family[0].kind)

    def _is_suspect(self, change: Change) -> bool:
        place = self.places.get(change)
        if place and "float16" in self.plain.formats and place.largest > FLOAT16.max:
            return True
        return any(
            change.kind in _KINDS_FOR.get(Cause(each.cause), ())
            or change in (Change("module", each.where), Change("line", each.source))
            for each in self.findings
        )

    def _thinned(self, changes: Changes, family: Family) -> Changes:
        """Without the members of a family that are not needed, if few are."""
        if len(family) == 1 or self.places[family[0]].family == TRAINABLE:
            return changes  # Some weights may do for this run, and the rest fail in a longer one.
        others, best = changes - set(family), changes
        members = sorted(family, key=lambda each: not self._is_suspect(each))
        allowed = len(self.tried) + 3 * math.ceil(math.log2(len(members))) + 1

        def cures(some: list[Change]) -> bool:
            nonlocal best
            if len(self.tried) >= allowed:
                raise _Enough
            if is_cured := self.cures(trial := others | set(some)):
                best = min(best, trial, key=len)
            return is_cured

        with suppress(_Enough):
            fewest(members, cures, sum(map(self._is_suspect, members)))
        return best

    def _by_lines(self, changes: Changes) -> Changes:
        """With the modules that hold products replaced by a few of their own lines, if those do."""
        costly = {each for each in changes if self._work([each]) > _NEXT_TO_NONE}
        names, others = {each.name for each in costly}, changes - costly
        lines = [c for c, p in self.places.items() if p.is_part_of_a_module and p.inside & names]
        lines.sort(key=lambda line: self._order([line]))
        needed = fewest(lines, lambda some: self.cures([*others, *some])) if lines[1:] else None
        return self.cheapest([changes, others | set(needed)]) or changes if needed else changes


def _joined(families: list[Family]) -> Changes:
    return frozenset(change for family in families for change in family)
