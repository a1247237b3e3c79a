"""The first trials: is the run repeatable, what does float32 give, and how far apart are they?

The default limits move. Up, if moving the weights by one rounding changes the float32 run that
much: some runs end elsewhere after any change. Down, if `watch` has a finding: two signs of harm
together are enough.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from halfmeasures.diagnosis.experiment import comparison
from halfmeasures.diagnosis.experiment.trial import IN_FLOAT32, Change, Outcome, Score, Subject
from halfmeasures.diagnosis.measure.memory import is_out_of_memory
from halfmeasures.diagnosis.render.text import share

ROUNDED = (
    "Some weights were in 16 bits before the run began, so the float32 run had them rounded too. "
    "To rule them out, build the model inside `run`, or give your own float32 run as `reference`."
)
_LIKELY_REASONS = (
    "The likely reason is a source of chance or state that cannot be put back: a generator with no "
    "seed, such as np.random.default_rng(), the clock, an iterator that the first run used up, or "
    "a GPU op that is not deterministic. Seed it, or make it inside `run`."
)


class Undecidable(Exception):
    """Trials cannot say whether precision harms the run."""


class FailsInFloat32(Exception):
    """The run's trouble is not precision."""


@dataclass
class Baseline:
    """`say` is told of each trial. `error` and `tolerance` are the user's own, if they gave any."""

    subject: Subject
    say: Callable[[str], None]
    error: Callable[[Any, Any], float] | None = None
    tolerance: float | None = None
    trials: int = 0
    notes: list[str] = field(default_factory=list)
    plain: Outcome = field(default_factory=Outcome)
    twin: Outcome = field(default_factory=Outcome)
    """The run with everything in float32."""
    right: Outcome | None = None
    """The twin, or the user's own reference."""
    before: float = 0.0
    limit: float = 0.0
    """A run fails if its error is above this."""
    goal: float = 0.0
    """A change cures it if its error is at most this."""
    is_strict: bool = False
    _started: float = field(default_factory=time.monotonic)

    def measure(self) -> None:
        trial = self.subject.trial
        self.plain = first = self.run("as it is", lambda: trial(frozenset(), survey=True))
        if first.unseen_ops:
            raise Undecidable(first.unseen_ops)
        if not first.formats and comparison.is_broken(first):
            raise FailsInFloat32(f"Nothing ran in 16 bits, and yet {fault(first)}.")
        if not first.formats:
            raise Undecidable("No op ran in 16 bits, so there was no rounding to judge.")
        if not (first.error or self.error or comparison.has_anything_to_compare(first)):
            raise Undecidable("`run` returned nothing to compare. Return its outputs or losses.")
        again = self.run("as it is, again", lambda: trial(frozenset()))
        if not comparison.is_broken(first):  # Only later trials draw their random numbers alike.
            self.plain = replace(first, returned=again.returned, losses=again.losses)
            self.plain.calls, self.plain.readings = again.calls, again.readings
        self.twin = self.run("all in float32", lambda: trial(IN_FLOAT32, survey=True))
        self.right = self._reference()
        default = comparison.tolerance_for(self.right)
        self.limit = default if self.tolerance is None else self.tolerance
        self.goal = default / 2 if self.tolerance is None else self.tolerance
        self._require_repeatable(first, again)
        self.before = self.gap(self.plain)
        self._allow_for_chaos()
        self.say(f"As it is, the run is {share(self.before)}.")

    @property
    def fails_strictly(self) -> bool:
        """By the strict error, and in float16 inference by a lower limit. A sound run may, too."""
        return self.tolerance is None and self.gap(self.plain, strictly=True) > self._strict_limit

    @property
    def _strict_limit(self) -> float:
        is_fine = "bfloat16" not in self.plain.formats and not self.plain.trains
        return 0.4 * self.limit if is_fine else self.limit

    def be_strict(self) -> bool:
        """Judge strictly from now on, and say whether the run then fails by more than chance."""
        self.is_strict, self.limit = True, self._strict_limit
        self.before = self.gap(self.plain)
        self.goal = max(self.limit / 2, self.before / 4)
        self._allow_for_chaos()
        return self.before > self.limit

    @property
    def rounded(self) -> list[str]:
        """A note, if the float32 run was not wholly float32's."""
        return [ROUNDED] * (self.plain.has_rounded_weights and self.right is self.twin)

    def run(self, what: str, run: Callable[[], Outcome]) -> Outcome:
        outcome = run()
        self.trials += 1
        result = f": raises {type(outcome.error).__name__}" if outcome.error else ""
        result = result or (f": {share(self.gap(outcome))}" if self.right else "")
        self.say(f"Trial {self.trials}, {time.monotonic() - self._started:.0f} s, {what}{result}")
        return outcome

    def score(self, outcome: Outcome) -> Score:
        assert self.right
        error = self.gap(outcome)
        return Score(
            error,
            self.gap(outcome, strictly=True),
            comparison.has_the_same_labels(outcome, self.right),
            outcome.low_precision_share,
            outcome.error_line,
        )

    def gap(self, outcome: Outcome, right: Outcome | None = None, strictly: bool = False) -> float:
        right = right or self.right
        if outcome.error or not right:
            return math.inf
        if not self.error:
            return comparison.error(outcome, right, strictly or self.is_strict)
        gap = float(self.error(outcome.returned, right.returned))
        return math.inf if math.isnan(gap) else gap

    def _reference(self) -> Outcome:
        own = self.subject.reference()
        if (error := (own or self.twin).error) and is_out_of_memory(error):
            raise Undecidable(
                "In float32 the run is out of memory, so there is nothing to compare it with. "
                "Give `run` a smaller batch that still fails."
            )
        if own:
            if comparison.is_broken(own):
                raise FailsInFloat32(f"In your float32 run, {fault(own)}.")
            return own
        if not comparison.is_broken(self.twin):
            return self.twin
        said = f"With everything in float32, {fault(self.twin)}."
        if not comparison.is_broken(self.plain):
            raise Undecidable(f"{said} Give your own float32 run as `reference`.")
        raises_alike = self.twin.error and repr(self.twin.error) == repr(self.plain.error)
        if self.plain.has_rounded_weights and not raises_alike:
            raise Undecidable(f"{said} {ROUNDED}")
        raise FailsInFloat32(said)

    def _require_repeatable(self, first: Outcome, again: Outcome) -> None:
        if self.subject.draws_differ:
            first = self.run("as it is, a third time", lambda: self.subject.trial(frozenset()))
        broken = [comparison.is_broken(each) for each in (first, again)]
        noise = math.inf if broken[0] != broken[1] else 0 if broken[0] else self.gap(again, first)
        said = f"a second run from the same state and seeds was {share(noise)}."
        if noise > self.goal:
            raise Undecidable(f"This run is not repeatable: {said} {_LIKELY_REASONS}")
        self.notes += [said.capitalize()] * (noise > self.goal / 10)

    def _allow_for_chaos(self) -> None:
        """Some runs end elsewhere after any small change, so that alone is no fault."""
        may_be_chaotic = self.tolerance is None and (self.plain.trains or self.is_strict)
        if may_be_chaotic and self.limit < self.before < math.inf:
            nudged = self.run(
                "in float32, from weights moved by one rounding",
                lambda: self.subject.trial(IN_FLOAT32 | {Change("nudge")}),
            )
            if self.goal / 2 < (drift := self.gap(nudged, self.twin)) < math.inf:
                self.limit, self.goal = max(self.limit, 3 * drift), 2 * drift
                self.notes.append(
                    f"In float32, one rounding of the weights leaves it {share(drift)}."
                )


def fault(outcome: Outcome) -> str:
    if error := outcome.error:
        at = f" at {outcome.error_line}" if outcome.error_line else ""
        return f"it raises {type(error).__name__}{at}: {str(error).partition(chr(10))[0][:200]}"
    return "it gives inf or NaN" if comparison.is_broken(outcome) else ""
