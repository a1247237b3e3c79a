"""Did each assignment do what float32 would have done?"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import thresholds
from halfmeasures.diagnosis.checks.thresholds import HALF, MOSTLY
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe, Weight, Write

Lost = tuple[Weight, list[Write], str]
"""A weight, its lost updates, and a sentence on the harm."""


def _series(probes: list[Probe]) -> dict[tuple[int, int], list[Write]]:
    """The narrow writes, grouped by variable and by their turn within a step."""
    series: dict[tuple[int, int], list[Write]] = defaultdict(list)
    for probe in probes:
        turns: Counter[int] = Counter()
        for write in probe.writes if probe.finite_gradients else ():
            turns[write.variable] += 1
            if write.format and write.intended > 0:
                series[write.variable, turns[write.variable]].append(write)
    return series


def optimizer_state(evidence: Evidence) -> Iterator[Finding]:
    for probe, text in state_faults(evidence):
        framework, source = evidence.framework, probe.update_source
        yield Finding.of(
            Cause.OPTIMIZER_STATE, "optimizer", text, framework=framework, source=source
        )
        return


def spoiled_state(evidence: Evidence) -> Iterator[Finding]:
    if not (spoiled := evidence.spoiled_state):
        return
    if spoiled.overflowed and spoiled.share > thresholds.SOME_FLUSHED:
        effect = "are inf or 0. A weight whose second moment is inf never moves again."
    elif spoiled.longest_step > thresholds.STEP_TOO_LONG:
        effect = (
            "are 0, though their first moments are not. One of their weights then moves by "
            f"{spoiled.longest_step:,.0f} times the learning rate, where a sound step is about 1."
        )
    else:
        return
    text = (
        f"In step {spoiled.step + 1:,}, the optimizer starts from state that has been rounded to "
        f"float16. Of its second moments, {spoiled.share:.1%} {effect}"
    )
    framework, source = evidence.framework, spoiled.source
    yield Finding.of(Cause.OPTIMIZER_STATE, "optimizer", text, framework=framework, source=source)


def state_faults(evidence: Evidence) -> Iterator[tuple[Probe, str]]:
    """Each step that the optimizer got wrong from sound gradients, and how."""
    for probe in (probe for probe in evidence.probes if probe.finite_gradients):
        writes = [write for write in probe.writes if write.phase == "optimizer"]
        for write in writes:
            if write.origin and not write.finite:
                weight = evidence.weights.get(write.variable)
                target = f"the {weight.name} of {weight.place.label}" if weight else "its own state"
                effect = (
                    f"From finite gradients, the optimizer leaves inf or NaN in {target}. The "
                    "same update in float32 is finite."
                )
                yield probe, f"{write.origin.describe(probe.when)} {effect}"
        if text := _wrong_length(evidence, probe, writes):
            yield probe, text
    for (variable, _), series in _series(evidence.late).items():
        last = series[-1]
        if variable in evidence.weights or last.phase != "optimizer" or not last.format:
            continue
        if last.count == 1 and last.intended == 1 and last.lost == 1:  # A count of steps.
            text = (
                f"The optimizer's {last.format.name} state has stuck: in float32, values near "
                f"{last.value:.3g} change by {last.intended:.2g} a step, but their neighbours "
                f"are {last.format.spacing(last.value):.2g} away."
            )
            yield evidence.late[-1], text


def _wrong_length(evidence: Evidence, probe: Probe, writes: list[Write]) -> str:
    updates = [write for write in writes if write.variable in evidence.weights]
    blamed = [write for write in updates if write.origin and write.intended_norm]
    if not blamed:
        return ""
    worst = max(blamed, key=lambda write: abs(write.actual_norm - write.intended_norm))
    assert worst.origin
    intended = math.hypot(*(write.intended_norm for write in updates))
    ratio = math.hypot(*(write.actual_norm for write in updates)) / intended
    # A step too small for its weight is lost however well the optimizer computes it.
    avoidable = worst.origin.kind != "flush" or worst.too_fine < HALF
    is_lasting = probe in evidence.early or worst.origin.kind == "overflow"
    too_short = ratio < thresholds.STEP_TOO_SHORT and avoidable and is_lasting
    if not (too_short or ratio > thresholds.STEP_TOO_LONG):
        return ""
    length = f"{ratio:.3g} times as long as in float32" if ratio else "0, and in float32 it is not"
    effect = f"The optimizer's step comes out {length}."
    state = [w for w in writes if w not in updates]
    most = max(state, key=lambda write: write.count * write.flushed, default=None)
    if ratio > 1 and most and most.flushed > thresholds.SOME_FLUSHED:
        effect += (
            f" In one of its state arrays, {most.flushed:.0%} of the values have flushed "
            "to 0, which leaves only epsilon to divide by."
        )
    return f"{worst.origin.describe(probe.when)} {effect}"


def running_statistics(evidence: Evidence) -> set[int]:
    """The weights that are updated in a narrow format by something other than an optimizer."""
    return {
        variable
        for (variable, _), series in _series(evidence.probes + evidence.evaluations).items()
        if variable in evidence.weights
        and series[0].phase != "optimizer"
        and not any(variable in probe.gradients for probe in evidence.probes)
    }


def lost_updates(evidence: Evidence) -> Iterator[Finding]:
    lost = [*_stuck_statistics(evidence), *_lost_decay(evidence), *_frozen_weights(evidence)]
    order = list(dict.fromkeys(weight.place for weight in evidence.weights.values()))
    lost.sort(key=lambda e: (_lost_share(e[1]) < thresholds.ALMOST_ALL, order.index(e[0].place)))
    for weight, series, harm in lost:
        write, share = series[-1], _lost_share(series)
        assert write.format
        text = (
            f"{weight.name} holds values near {write.value:.3g}, where {write.format.name}'s "
            f"neighbours are {write.format.spacing(write.value):.2g} apart. In float32 its updates "
            f"are about {write.intended:.2g}, and {share:.0%} of that is rounded away. {harm}"
        )
        yield Finding.of(
            Cause.LOST_UPDATE,
            weight.place.name,
            text.strip(),
            framework=evidence.framework,
            source=write.source,
        )


def _lost_share(series: list[Write]) -> float:
    return fmean(write.lost for write in series)


def _stuck_statistics(evidence: Evidence) -> Iterator[Lost]:
    statistics = running_statistics(evidence)
    for turn, series in _series(evidence.probes + evidence.evaluations).items():
        if turn[0] in statistics and (harm := _sticks(series, evidence.memory.get(turn[0]))):
            yield evidence.weights[turn[0]], series[-2:], harm


def _sticks(series: list[Write], memory: float | None) -> str:
    """Why a running statistic stops far from its target, or "" if it does not."""
    format, lately = series[0].format, _lost_share(series[-2:])
    if memory is None or format is None:
        return ""
    if math.isclose(memory, 1, abs_tol=1e-6):
        counts = len(series) > 1 and len({round(write.intended, 4) for write in series}) == 1
        if not counts and lately < MOSTLY:
            return ""
        limit = 2 * series[0].intended / format.eps
        return f"A total that grows at this rate stops growing near {limit:.2g}."
    shortfall = format.eps / 2 / (1 - memory)
    if shortfall > (thresholds.OFF_TARGET if lately > HALF else thresholds.FAR_FROM_TARGET):
        return (
            f"An average that keeps {memory:.5g} of its old value can stop as far as "
            f"{min(shortfall, 1):.0%} from its target."
        )
    return ""


def _lost_decay(evidence: Evidence) -> Iterator[Lost]:
    statistics = running_statistics(evidence)
    noticeable = thresholds.NOTICEABLE_DECAY
    if evidence.is_whole_run:
        noticeable = math.log(thresholds.DECAY_OVERDUE) / max(evidence.log.steps, 1)
    for (variable, turn), series in _series(evidence.early).items():
        is_decay = turn == 1 and all(write.is_decay for write in series)
        if (
            is_decay
            and variable in evidence.weights.keys() - statistics
            and _lost_share(series) > MOSTLY
            and series[0].intended > noticeable * series[0].value
        ):
            yield evidence.weights[variable], series, "It is the weight decay that is lost."


def _frozen_weights(evidence: Evidence) -> Iterator[Lost]:
    log = evidence.log
    # During a warm-up, or after a decay, updates are meant to be small.
    early, late = (
        [p for p in probes if p.finite_gradients and (p.rate or 0) >= HALF * log.highest_rate]
        for probes in (evidence.early, evidence.late)
    )
    if log.warming_up or (evidence.compensates and not late):
        return
    kept = _progress_kept(late or early)
    if kept > thresholds.PROGRESS_KEPT:
        yield from _held_back(evidence, late)
        return
    statistics, at_first, at_last = running_statistics(evidence), _series(early), _series(late)
    frozen: list[tuple[Weight, list[Write]]] = []
    for turn in {**at_first, **at_last}:
        first, last = at_first.get(turn) or at_last[turn], at_last.get(turn) or at_first[turn]
        weight = evidence.weights.get(turn[0])
        if not weight or turn[0] in statistics or all(write.is_decay for write in first):
            continue
        if _lost_share(first) > (HALF if _progress_kept(early) < 1 - HALF else MOSTLY):
            frozen.append((weight, first))
        elif _lost_share(last) > thresholds.ALMOST_ALL and log.loss_left > thresholds.UNFINISHED:
            frozen.append((weight, last))
    total = max((sum(g.count for g in p.gradients.values()) for p in early + late), default=0)
    most = sum(series[0].count for _, series in frozen) > total / 2
    if log.loss_left > (thresholds.FITTED if most else thresholds.UNFINISHED):
        harm = f"A step makes only {max(kept, 0):.0%} of the progress that it does in float32."
        yield from ((weight, series, harm) for weight, series in frozen)


def _held_back(evidence: Evidence, late: list[Probe]) -> Iterator[Lost]:
    """A few weights that never move, and that the rest of the model has not learned around."""
    log, loss = evidence.log, late[-1].wide_loss if late else None
    if not loss or log.loss_left < thresholds.FITTED:
        return
    always = _series(evidence.probes)
    for turn, series in _series(late[-2:]).items():
        forgone = min(write.intended_gain - write.gain for write in series) * log.steps / abs(loss)
        is_frozen = min(write.lost for write in always[turn]) > thresholds.ALMOST_ALL
        if is_frozen and forgone > HALF and (weight := evidence.weights.get(turn[0])):
            harm = (
                "It has not moved at all. At the rate of its last update, it would have taken "
                f"over half of the loss that is left in these {log.steps:,} steps."
            )
            yield weight, series, harm


def _progress_kept(probes: list[Probe]) -> float:
    """By how much these steps lowered the loss, as a share of float32's. 1 if that is unknown."""
    gains = [
        (sum(w.gain for w in probe.writes), sum(w.intended_gain for w in probe.writes))
        for probe in probes
    ]
    shares = [gain / intended for gain, intended in gains if intended > 0]
    return fmean(shares) if shares else 1.0
