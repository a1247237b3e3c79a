"""Decide whether precision harms a run, search for what cures it, and report."""

from dataclasses import replace
from functools import partial

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.experiment.baseline import Baseline, FailsInFloat32, Undecidable, fault
from halfmeasures.diagnosis.experiment.search import Search
from halfmeasures.diagnosis.experiment.trial import (
    IN_FLOAT32,
    Change,
    Changes,
    DeviceLost,
    OutOfTime,
    Score,
)
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.render.text import share
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.numerics import FLOAT16

_WORTH_A_PLAIN_TEXT = 0.05  # Of the products: what a remedy may give up to be plain PyTorch.
_UNPROVED = "The findings are `watch`'s, and no trial has confirmed them."


class Inquiry:
    def __init__(self, baseline: Baseline) -> None:
        self.base, self.subject = baseline, baseline.subject
        self._watched = Report([], Trace(FLOAT16, []), 0)
        self._proved: list[tuple[Remedy, Score]] = []

    def report(self) -> Report:
        base, empty = self.base, self._watched
        try:
            found = self._decide()
        except OutOfTime:
            found = replace(empty, doubt="The budget ended before the run could be judged.")
        except DeviceLost as loss:
            found = replace(empty, doubt=str(loss))
        except FailsInFloat32 as failure:
            found = replace(empty, float32_failure=str(failure))
        steps, notes = found.steps or base.plain.updates, [*base.notes, *found.notes]
        return replace(found, steps=steps, notes=notes, trials=base.trials)

    def _decide(self) -> Report:
        base = self.base
        try:
            base.measure()
        except Undecidable as doubt:
            findings = self._watch() if base.plain.formats else []
            notes = [_UNPROVED] * bool(findings)
            return self._told(findings=findings, doubt=str(doubt), notes=notes)
        if base.before > base.limit:
            return self._cure()
        # The float32 run shares a misused loss scale, and whatever was rounded before it began.
        may_hide = base.plain.trains or base.rounded or base.fails_strictly
        findings = self._watch() if may_hide and base.tolerance is None else []
        if findings and base.fails_strictly and base.be_strict():
            return self._cure()
        if misuses := [each for each in findings if each.cause == Cause.LOSS_SCALE_MISUSE]:
            return self._told(findings=misuses, notes=[_UNPROVED])
        if base.twin.kept_narrow and base.right is base.twin:
            return self._told(
                doubt=f"{base.twin.kept_narrow} writes to a 16-bit tensor that was made before the "
                "run, so the float32 run had the same rounding. Make that tensor inside `run`."
            )
        if layer := base.twin.rounded_layer:
            return self._told(
                doubt=f"{layer} holds a constant that was rounded when it was built, so the "
                'float32 run had the same rounding. Build that layer with dtype="float32".'
            )
        notes = [f"It is {share(base.before)}, and up to {base.limit:.0%} is allowed."]
        if not base.score(base.plain).has_the_same_labels:
            notes.append("Some of its text or labels differ, as near ties do after any rounding.")
        notes += [
            f"`watch` saw {each.cause} in {each.place}, which did not show in this run's result."
            for each in findings[:1]
        ]
        return self._told(notes=notes + base.rounded, error=base.before)

    def _watch(self) -> list[Finding]:
        if not self._watched.trials:
            seen = self.subject.watched()
            self._watched = replace(seen, trials=1)
            self.base.trials += 1
            self.base.say(f"Trial {self.base.trials}, under watch: {seen.headline}")
        return self._watched.findings

    def _told(self, **conclusion: object) -> Report:
        """`watch`'s measurements, with the trials' conclusion."""
        return replace(Report([], self._watched.trace, self._watched.steps), **conclusion)  # type: ignore[arg-type]

    def _cure(self) -> Report:
        base, notes = self.base, []
        try:
            self._search()
        except OutOfTime:
            notes.append("The budget ended before the search did, so a smaller fix may exist.")
        if not self._proved and (wide := base.score(base.twin)).error <= base.goal:
            notes = notes or ["Of the changes that were tried, only float32 throughout cured it."]
            self._keep(self.subject.wordings(IN_FLOAT32)[-1], wide)
        notes += [] if self._proved else ["No change that was tried cured it.", *base.rounded]
        # Beside a cheap remedy that gives float32's very answers, one that does not is no cure.
        exact = [(r, s) for r, s in self._proved if s.has_the_same_labels]
        is_exact_cheap = any(score.low_precision_share > 0.8 for _, score in exact)
        remedies = [remedy for remedy, _ in (exact if is_exact_cheap else self._proved)]
        remedies.sort(key=lambda each: (-round(each.low_precision_share, 3), each.changes_format))
        if any(each.error_after > base.limit for each in remedies):
            notes.append("The error that a fix leaves comes a little from every 16-bit product.")
        findings = self._watched.findings or [self._finding(remedies)]
        return self._told(findings=findings, proved=remedies, error=base.before, notes=notes)

    def _search(self) -> None:
        base = self.base
        # A run that raised has not been everywhere, so then the float32 run says where to look.
        places = {c: p for c, p in base.plain.places.items() if p.is_narrow}
        places |= {c: p for c, p in base.twin.places.items() if base.plain.error or c in places}
        if base.rounded and not base.plain.may_change_weights:  # To widen them gains no digits.
            places = {c: p for c, p in places.items() if c.kind != "weight"}
        is_coarse = base.tolerance is None and base.plain.formats == {"bfloat16"}
        fair = min(base.before / 2, 2 * base.limit) if is_coarse and not base.plain.trains else 0
        search = Search(self._attempt, base.plain, places, self._watch(), base.goal, fair)
        for find in (search.in_the_other_format, search.in_its_own_format):
            earlier = set(search.tried)
            try:
                if changes := find():
                    self._prove(changes, search)
            except OutOfTime:
                if best := search.cheapest(search.tried.keys() - earlier):
                    self._keep(self.subject.wordings(best)[-1], search.tried[best])
                raise

    def _attempt(self, changes: Changes) -> Score:
        what = self.subject.describe(changes)
        return self.base.score(self.base.run(what, lambda: self.subject.trial(changes)))

    def _prove(self, changes: Changes, search: Search) -> None:
        """Keep the plainest wording that cures when its own text is run."""
        least = search.tried[changes].low_precision_share - _WORTH_A_PLAIN_TEXT
        for number, remedy in enumerate(self.subject.wordings(changes)):
            what = "the same, written another way" if number else "the same, from its code"
            outcome = self.base.run(what, partial(self.subject.prove, remedy))
            score = self.base.score(outcome)
            if search.accepts(score) and score.low_precision_share >= least:
                return self._keep(remedy, score)

    def _keep(self, remedy: Remedy, score: Score) -> None:
        remedy.error_before, remedy.error_after = self.base.before, score.error
        remedy.low_precision_share = score.low_precision_share
        self._proved.append((remedy, score))

    def _finding(self, remedies: list[Remedy]) -> Finding:
        """For a harm that `watch` did not name. The trials show only where it can be cured."""
        plain, twin = self.base.plain, self.base.twin
        places = [each for remedy in remedies for each in remedy.places]
        line = next((each for each in places if Change("line", each) in plain.places), "")
        module = next((p for p in places if Change("line", p) not in plain.places), "the run")
        largest = max((place.largest for place in twin.places.values()), default=0)
        overflows = "float16" in plain.formats and largest > FLOAT16.max
        cause = Cause.FORWARD_OVERFLOW if overflows else Cause.PRECISION_LOSS
        cause = Cause.DTYPE_MISMATCH if "dtype" in str(plain.error or "") else cause
        said = fault(plain) or f"it is {share(self.base.before)}"
        evidence = f"In low precision {said}. No op was seen to go wrong, so the cause is a guess."
        finding = Finding.of(cause, module, evidence, framework="torch", source=line)
        return finding if plain.trains else finding.in_inference()
