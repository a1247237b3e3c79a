"""Decide whether precision harms a run, search for what cures it, and report."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.experiment import comparison
from halfmeasures.diagnosis.experiment.search import Search, Tried
from halfmeasures.diagnosis.experiment.trial import (
    IN_FLOAT32,
    Change,
    Changes,
    Outcome,
    OutOfTime,
    Place,
    Subject,
)
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.render.text import share
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import FLOAT16

_NO_CHANGE: Changes = frozenset()
_WORTH_A_PLAIN_TEXT = 0.05  # Of the products: what a remedy may give up to be plain PyTorch.
_ROUNDED = (
    "Some weights were in 16 bits before the run began, so the float32 run had them rounded too. "
    "To rule them out, build the model inside `run`, or give your own float32 run as `reference`."
)
_LIKELY_REASONS = (
    "The likely reason is a source of chance or state that cannot be put back: a generator with no "
    "seed, such as np.random.default_rng(), the clock, an iterator or a file that the first run "
    "used up, or a GPU op that is not deterministic. Seed it or make it inside `run`."
)


class _Decided(Exception):
    """There is nothing to search for."""

    def __init__(self, **verdict: str) -> None:
        self.verdict = verdict


@dataclass
class Inquiry:
    """`say` is told of each trial. `error` and `tolerance` are the user's own, if they gave them."""

    subject: Subject
    say: Callable[[str], None]
    error: Callable[[Any, Any], float] | None = None
    tolerance: float | None = None
    trials: int = 0
    notes: list[str] = field(default_factory=list)
    _started: float = field(default_factory=time.monotonic)

    def report(self) -> Report:
        empty = Report([], Trace(FLOAT16, []), 0)
        try:
            self._measure()
        except OutOfTime:
            found = replace(
                empty, doubt="The budget ended before the run was compared with float32."
            )
        except _Decided as decided:
            found = replace(empty, **decided.verdict)  # type: ignore[arg-type]
        else:
            found = self._cure(empty) if self.before > self.limit else self._sound(empty)
        steps = self.plain.updates if hasattr(self, "plain") else 0
        notes = [*self.notes, *found.notes]
        return replace(found, steps=found.steps or steps, notes=notes, trials=self.trials)

    def _run(self, what: str, run: Callable[[], Outcome]) -> Outcome:
        outcome = run()
        self.trials += 1
        if outcome.error:
            result = f"raises {type(outcome.error).__name__}"
        else:
            result = share(self._gap(outcome)) if hasattr(self, "right") else "done"
        self.say(f"Trial {self.trials}, {time.monotonic() - self._started:.0f} s: {what}: {result}")
        return outcome

    def _gap(self, outcome: Outcome, right: Outcome | None = None) -> float:
        right = right or self.right
        if outcome.error:
            return math.inf
        if not self.error:
            return comparison.error(outcome, right)
        gap = float(self.error(outcome.returned, right.returned))
        return math.inf if math.isnan(gap) else gap

    def _measure(self) -> None:
        """Set `before`, the run's error, `limit`, past which it fails, and `goal`, for a cure."""
        trial = self.subject.trial
        self.plain = plain = self._run("as it is", lambda: trial(_NO_CHANGE, survey=True))
        if not plain.formats:
            if comparison.is_broken(plain):
                raise _Decided(float32_failure=f"Nothing ran in 16 bits, and yet {_fault(plain)}.")
            raise _Decided(doubt="Nothing ran in 16 bits, so there was no rounding to judge.")
        if not (plain.error or self.error or comparison.has_anything_to_compare(plain)):
            raise _Decided(doubt="`run` returned nothing to compare. Return its outputs or losses.")
        again = self._run("as it is, again", lambda: trial(_NO_CHANGE))
        if not comparison.is_broken(plain):  # Only later trials draw their random numbers alike.
            self.plain = replace(again, places=plain.places)
        self.twin = self._run("all in float32", lambda: trial(IN_FLOAT32, survey=True))
        own = self.subject.reference()
        self._require_a_reference(own)
        self.right = own or self.twin
        default = comparison.tolerance_for(self.right)
        self.limit = default if self.tolerance is None else self.tolerance
        self.goal = self.limit / 2 if self.tolerance is None else self.limit
        self._require_repeatable(plain, again)
        self.before = self._gap(self.plain)
        if self.tolerance is None and self.plain.trains and self.limit < self.before < math.inf:
            self._allow_for_chaos()

    def _require_a_reference(self, own: Outcome | None) -> None:
        if own and comparison.is_broken(own):
            raise _Decided(float32_failure=f"In your float32 run, {_fault(own)}.")
        if own or not comparison.is_broken(self.twin):
            return
        said = f"With everything in float32, {_fault(self.twin)}."
        if not comparison.is_broken(self.plain):
            raise _Decided(doubt=f"{said} Give your own float32 run as `reference`.")
        is_the_same_error = repr(self.twin.error) == repr(self.plain.error) != "None"
        if self.plain.has_rounded_weights and not is_the_same_error:
            raise _Decided(doubt=f"{said} {_ROUNDED}")
        raise _Decided(float32_failure=said)

    def _require_repeatable(self, first: Outcome, again: Outcome) -> None:
        if self.subject.draws_differ:
            first = self._run("as it is, a third time", lambda: self.subject.trial(_NO_CHANGE))
        broken = [comparison.is_broken(each) for each in (first, again)]
        noise = math.inf if broken[0] != broken[1] else 0 if broken[0] else self._gap(first, again)
        if noise > self.goal:
            raise _Decided(
                doubt=f"This run is not repeatable: from the same state and seeds, a second run was "
                f"{share(noise)}. So no change can be shown to help. {_LIKELY_REASONS}"
            )
        if noise > self.goal / 10:
            self.notes.append(f"From the same state and seeds, a second run was {share(noise)}.")

    def _allow_for_chaos(self) -> None:
        """Some training ends elsewhere after any small change, so that alone is no fault."""
        nudged = self._run(
            "in float32, from weights moved by one rounding",
            lambda: self.subject.trial(IN_FLOAT32 | {Change("nudge")}),
        )
        if (drift := self._gap(nudged, self.twin)) < math.inf and 2 * drift > self.goal:
            self.limit, self.goal = max(self.limit, 3 * drift), 2 * drift
            self.notes.append(
                f"In float32 too, one rounding of the weights leaves it {share(drift)}."
            )

    def _sound(self, empty: Report) -> Report:
        if self.twin.kept_narrow and self.right is self.twin:
            return replace(
                empty,
                doubt=f"{self.twin.kept_narrow} writes to a 16-bit tensor that was made before the "
                "run, so the float32 run had the same rounding. Make that tensor inside `run`.",
            )
        notes = [
            f"Against float32 it is {share(self.before)}, and the tolerance is {self.limit:.2g}."
        ]
        is_partial = self.plain.has_rounded_weights and self.right is self.twin
        return replace(empty, notes=notes + [_ROUNDED] * is_partial, error=self.before)

    def _cure(self, empty: Report) -> Report:
        watched, search, remedies = empty, None, list[Remedy]()
        found: dict[bool, Changes | None] = {}
        try:
            watched = self.subject.watched()
            self.trials += 1
            search = Search(self._attempt, self.plain, self._places(), watched.findings)
            for in_own_format, find in (
                (False, search.in_the_other_format),
                (True, search.in_its_own_format),
            ):
                found[in_own_format] = None
                if changes := find():
                    remedies += self._proved(changes, search.tried[changes])
        except OutOfTime:
            self.notes.append("The budget ended before the search did, so a smaller fix may exist.")
            if search and found and (best := search.best_so_far(in_own_format=[*found][-1])):
                remedies.append(self._measured(self.subject.wordings(best)[-1], self._seen[best]))
        remedies.sort(key=lambda each: (-round(each.low_precision_share, 3), each.changes_format))
        if not remedies:
            self.notes.append("No change that was tried cured it.")
            self.notes += [_ROUNDED] * (self.plain.has_rounded_weights and self.right is self.twin)
        findings = watched.findings or [self._finding(remedies)]
        verdict = {"findings": findings, "remedies": remedies, "error": self.before}
        return replace(watched, float32_failure="", doubt="", **verdict)  # type: ignore[arg-type]

    def _places(self) -> dict[Change, Place]:
        """A run that raised has not been everywhere, so then the float32 run says where to look."""
        wide, narrow = self.twin.places, self.plain.places
        places = {c: p for c, p in narrow.items() if p.is_narrow}
        places |= {c: p for c, p in wide.items() if self.plain.error or c in places}
        return places

    def _attempt(self, changes: Changes) -> Tried:
        outcome = self._run(self.subject.describe(changes), lambda: self.subject.trial(changes))
        gap = self._gap(outcome)
        self._seen[changes] = (gap, outcome.low_precision_share)
        return Tried(gap <= self.goal, outcome.low_precision_share, outcome.error_line)

    _seen: dict[Changes, tuple[float, float]] = field(default_factory=dict)

    def _measured(self, remedy: Remedy, seen: tuple[float, float]) -> Remedy:
        return replace(
            remedy, error_before=self.before, error_after=seen[0], low_precision_share=seen[1]
        )

    def _proved(self, changes: Changes, tried: Tried) -> list[Remedy]:
        """The plainest wording that cures when its own text is run."""
        for remedy in self.subject.wordings(changes):
            what = f"{remedy.summary.rstrip('.')}, from its code"
            outcome = self._run(what, lambda: self.subject.prove(remedy))  # noqa: B023
            gap, kept = self._gap(outcome), outcome.low_precision_share
            if gap <= self.goal and kept >= tried.low_precision_share - _WORTH_A_PLAIN_TEXT:
                return [self._measured(remedy, (gap, kept))]
        return []

    def _finding(self, remedies: list[Remedy]) -> Finding:
        """For a harm that `watch` did not name. The trials show only where it can be cured."""
        places = [each for remedy in remedies for each in remedy.places]
        line = next((each for each in places if Change("line", each) in self.plain.places), "")
        module = next((each for each in places if each != line), "the run")
        overflows = "float16" in self.plain.formats and any(
            place.largest > FLOAT16.max for place in self.twin.places.values()
        )
        cause = Cause.FORWARD_OVERFLOW if overflows else Cause.PRECISION_LOSS
        evidence = f"As it is, {_fault(self.plain) or f'it is {share(self.before)}'}."
        return Finding.of(cause, module, evidence, framework="torch", source=line)


def _fault(outcome: Outcome) -> str:
    if error := outcome.error:
        at = f" at {outcome.error_line}" if outcome.error_line else ""
        return f"it raises {type(error).__name__}{at}: {str(error).partition(chr(10))[0][:200]}"
    return "it gives inf or NaN" if comparison.is_broken(outcome) else ""
