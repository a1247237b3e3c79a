"""When to probe the user's loop: at its start, now and then, and when trouble starts.

It probes the first 3 steps that the scaler does not skip, then after 16, 64, 128, 256, 512 and
every 1,024; evaluation about as rarely, and any input twice as large as those before; and whenever
the loss jumps or is not finite, or the scaler keeps skipping. It stops once a cause is found.

The choice follows from step counts and losses, never from a clock or a memory address, so that the
same run gets the same report on any machine.
"""

import math
from collections import Counter
from weakref import WeakKeyDictionary

from halfmeasures.diagnosis import checks
from halfmeasures.diagnosis.advice import Cause
from halfmeasures.diagnosis.checks import thresholds, values
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe
from halfmeasures.diagnosis.measure.origins import Suspects

_OPENING_PROBES = 3
_MOST_OPENING_PROBES = 8
_CONTROL_PROBES = 2
_OPENING_BATCHES = 2
_OPENING_MODELS = 8
"""A loop may make a new model for each batch, so only a class's first ones get opening probes."""
_INFERENCE_WORK = 10_000
"""Inference is followed without a break for this many ops, which takes about two seconds."""
_SPARSE_PROBES = (16, 64, 128, 256, 512)
_PERIOD = 1024
_KEPT = 6
"""How many of the later probes are remembered."""
_SMOOTHING = 0.9
_SKIPS_OF_A_SEARCH = 32
"""A scaler that halves its scale this many times has tried every useful one."""
_NEED_THE_WHOLE_RUN = (Cause.LOST_UPDATE, Cause.GRADIENT_UNDERFLOW)


def _is_routine(count: int) -> bool:
    return count in _SPARSE_PROBES or (count > 0 and count % _PERIOD == 0)


class Schedule:
    """Files each probe in the evidence, and says whether the next step needs one."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence, evidence.is_whole_run = evidence, True
        self._suspects = Suspects()
        self.settled = False
        """A cause has been found or the weights are ruined, so more probes would add nothing."""
        self._owed = 0
        self._controls = 0
        self._tried: set[Suspects] = set()
        self._models: Counter[type] = Counter()
        self._batches: WeakKeyDictionary[object, tuple[int, Counter[bool]]] = WeakKeyDictionary()
        """For each model, how many opening probes it gets, and its batches so far in each mode."""
        self._sizes: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        """For each model, the size of its largest input that was probed."""
        self._work_limit: float = _INFERENCE_WORK
        self._owes_evaluation = False
        self._troubles: Counter[str] = Counter()
        self._usual_loss: float | None = None

    @property
    def is_opening(self) -> bool:
        early = self.evidence.early
        sound = sum(not probe.skipped and bool(probe.gradients) for probe in early)
        return sound < _OPENING_PROBES and len(early) < _MOST_OPENING_PROBES

    @property
    def wants_step(self) -> bool:
        """Whether to probe the step that comes next."""
        if self.settled:
            return False
        if self._owed or self._controls:
            return True
        if self.evidence.late or len(self.evidence.given_up) > 1:  # The opening is over.
            return False
        # While a scaler is finding its level, one skipped step says what all of them do.
        return self.is_opening and not self.evidence.log.skipping

    @property
    def suspects_to_try(self) -> Suspects:
        """Whom the next probe's control computes in float32, if it needs a control."""
        return self._suspects if self._controls else Suspects()

    def wants_evaluation(
        self, model: object, *, in_train_mode: bool = False, size: int = 0
    ) -> bool:
        """Count one batch of evaluation by a model or a function, and say whether to probe it."""
        if model not in self._batches:
            self._models[type(model)] += 1
            number = self._models[type(model)]
            has_opening = number <= _OPENING_MODELS or _is_routine(number)
            self._batches[model] = (_OPENING_BATCHES if has_opening else 0, Counter())
        opening, batches = self._batches[model]
        batches[in_train_mode] += 1
        count = batches[in_train_mode]
        # A longer input has larger sums and positions, and so faults of its own.
        is_larger = opening and size >= 2 * self._sizes.get(model, size) > 0
        # It takes two probes in a row to know a total that the loop replaces with each batch.
        is_routine = _is_routine(count) or (self.evidence.is_inference and _is_routine(count - 1))
        wanted = count <= opening or is_routine or is_larger or self._owes_evaluation
        if wanted:
            self._sizes[model] = max(size, self._sizes.get(model, 0))
        self._owes_evaluation = False
        return bool(wanted and not self.settled)

    def goes_on(self, work: float) -> bool:
        """Whether a probe of inference takes in the next pass too, after `work` ops in all."""
        return work < self._work_limit

    def allows(self, trouble: str) -> bool:
        """Count a sign of trouble. One that keeps coming back gets a probe ever more rarely."""
        self._troubles[trouble] += 1
        return not self.settled and self._troubles[trouble].bit_count() == 1

    def after_step(self, loss: float | None, optimizers: int = 1) -> None:
        """Call this once the step is in the log. Where optimizers take turns, each gets a probe."""
        log = self.evidence.log
        keeps_skipping = log.skipping > 0 and log.skipping % thresholds.STUCK_SKIPS == 0
        has_collapsed = (log.scale or 1) < thresholds.COLLAPSED_SCALE and not log.skipping
        if (
            _is_routine(log.steps)
            or (keeps_skipping and (log.skipping <= _SKIPS_OF_A_SEARCH or self.allows("skips")))
            or (has_collapsed and self.allows("collapse"))
            or (self._has_jumped(loss) and self.allows("jump"))
        ):
            self._owed = max(self._owed, optimizers)

    def probe_next(self, work: float | None = None) -> None:
        """Given the `work` so far, this holds for evaluation too."""
        self._owed = max(self._owed, 1)
        if work is not None:
            self._owes_evaluation, self._work_limit = True, work + _INFERENCE_WORK

    def _has_jumped(self, loss: float | None) -> bool:
        """Whether the loss has doubled, and given back half of what it had gained."""
        if loss is None or not math.isfinite(loss):
            return False
        usual = loss if self._usual_loss is None else self._usual_loss
        self._usual_loss = _SMOOTHING * usual + (1 - _SMOOTHING) * loss
        gained = (self.evidence.log.first_loss or 0) - usual
        return loss - usual > max(abs(usual), gained / 2)

    def file(self, probe: Probe, given_up: str = "") -> None:
        """Of a probe that was given up, only the outputs that it had compared by then count."""
        evidence = self.evidence
        evidence.given_up += filter(None, [given_up])
        if given_up and probe.distance is None:
            self._owed = self._controls = 0
            return
        if not probe.training:
            earlier = evidence.evaluations
            notable = [p for p in earlier[:-_KEPT] if p.doubtful_outputs or p.has_broken_output]
            evidence.evaluations = [*notable[:1], *earlier[-_KEPT:], probe]
            if probe.distance is not None:
                evidence.distance = max(evidence.distance or 0, probe.distance)
                evidence.compared += probe.calls
        elif self.is_opening or (self._controls and not evidence.late):
            evidence.early.append(probe)
        else:
            evidence.late = [*evidence.late[-_KEPT:], probe]
        if probe.training:
            self._owed, self._controls = max(self._owed - 1, 0), max(self._controls - 1, 0)
        stuck = (w for w in probe.writes if w.phase != "optimizer" and w.lost > thresholds.MOSTLY)
        if next(stuck, None) and probe.training and self.allows("a statistic stood still"):
            self.probe_next()  # Once may be chance.
        found = checks.findings(evidence)
        is_lasting = any(each.cause not in _NEED_THE_WHOLE_RUN for each in found)
        self.settled = is_lasting or probe.ruined or bool(evidence.broken_weight)
        if not self._controls:
            self._suspects = values.suspects(evidence)
            if self._suspects and self._suspects not in self._tried:
                self._tried.add(self._suspects)
                self._controls = _CONTROL_PROBES
