"""From a run that fails to the cheapest changes that cure it."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.experiment.shrinking import fewest
from halfmeasures.diagnosis.experiment.trial import Change, Changes, Outcome, Place
from halfmeasures.numerics import FLOAT16

SCALER, FRESH_CASTS = Change("loss-scaler"), Change("fresh-casts")
_OTHER_FORMAT = {"float16": "bfloat16", "bfloat16": "float16"}
_MOST_CASTS = 6
_KINDS_FOR = {
    Cause.GRADIENT_UNDERFLOW: ("loss-scaler",),
    Cause.LOSS_SCALE_MISUSE: ("weight", "loss-scaler"),
    Cause.OPTIMIZER_STATE: ("weight",),
    Cause.LOST_UPDATE: ("weight",),
    Cause.STALE_CAST: ("fresh-casts",),
}


class _Enough(Exception):
    """Shrinking one family has had its share of trials."""


@dataclass(frozen=True)
class Tried:
    cures: bool
    low_precision_share: float
    error_line: str


class Search:
    """`attempt` runs one trial. `places` are from a survey, and `findings` are `watch`'s."""

    def __init__(
        self,
        attempt: Callable[[Changes], Tried],
        plain: Outcome,
        places: dict[Change, Place],
        findings: list[Finding],
    ) -> None:
        self._attempt, self.plain, self.places, self.findings = attempt, plain, places, findings
        self.tried: dict[Changes, Tried] = {}

    def cures(self, changes: Iterable[Change]) -> bool:
        if (changes := frozenset(changes)) not in self.tried:
            self.tried[changes] = self._attempt(changes)
        return self.tried[changes].cures

    def best_so_far(self, *, in_own_format: bool) -> Changes | None:
        cured = [
            changes
            for changes, tried in self.tried.items()
            if tried.cures and in_own_format != any(each.kind == "dtype" for each in changes)
        ]
        return min(
            cured,
            key=lambda c: (-round(self.tried[c].low_precision_share, 3), len(c)),
            default=None,
        )

    def in_the_other_format(self) -> Changes | None:
        """A scaler and weights in float32 are added if the format alone does not cure."""
        [own, *more] = sorted(self.plain.formats & _OTHER_FORMAT.keys()) or [None]
        if own is None or more:
            return None
        other = Change("dtype", _OTHER_FORMAT[own])
        scaled = [SCALER] * self.plain.trains
        # float16 is not offered for training without a scaler, even where this short run needs none.
        tries = [[other, *scaled]] if own == "bfloat16" else [[other], [other, *scaled]]
        return next((frozenset(each) for each in tries if self.cures(each)), None)

    def in_its_own_format(self) -> Changes | None:
        if casts := self._casts():
            return casts
        families = sorted(self._families(), key=self._order)
        likely = sum(any(map(self._is_suspect, family)) for family in families)
        needed = fewest(families, lambda some: self.cures(c for f in some for c in f), likely)
        if needed is None:
            return None
        changes = frozenset(change for family in needed for change in family)
        for family in needed:
            changes = self._thinned(changes, family)
        return changes

    def _casts(self) -> Changes | None:
        """For a run that raises: match the dtypes at that line, and at each that raises next."""
        casts, line = frozenset[Change](), self.plain.error_line
        while line and Change("cast", line) not in casts and len(casts) < _MOST_CASTS:
            if self.cures(casts := casts | {Change("cast", line)}):
                return casts
            line = self.tried[casts].error_line
        return None

    def _families(self) -> list[list[Change]]:
        """Their number does not grow with a model's depth."""
        grouped: dict[Hashable, list[Change]] = defaultdict(list)
        for change, place in self.places.items():
            grouped[change.kind, place.family].append(change)
        for_training = [[SCALER], [FRESH_CASTS]] if self.plain.trains else []
        return [*for_training, *grouped.values()]

    def _order(self, family: list[Change]) -> tuple[bool, float, int]:
        """Suspects first, then by what they take out of 16 bits, then by how plain they are."""
        work = sum(self.places[each].work for each in family if each in self.places)
        plainness = ("weight", "fresh-casts", "loss-scaler", "module", "line").index(family[0].kind)
        return not any(map(self._is_suspect, family)), work, plainness

    def _is_suspect(self, change: Change) -> bool:
        place = self.places.get(change)
        if place and "float16" in self.plain.formats and place.largest > FLOAT16.max:
            return True
        return any(
            change.kind in _KINDS_FOR.get(Cause(each.cause), ())
            or change in (Change("module", each.where), Change("line", each.source))
            for each in self.findings
        )

    def _thinned(self, changes: Changes, family: list[Change]) -> Changes:
        """Without the members of a family that are not needed, if few are."""
        others, best = changes - set(family), changes
        members = sorted(family, key=lambda each: not self._is_suspect(each))
        allowed = len(self.tried) + 3 * math.ceil(math.log2(len(members))) + 1
        if family[0].kind == "weight" and self.places[family[0]].family == "trainable":
            return (
                changes  # A part may do for this run, and leave the rest to fail in a longer one.
            )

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
