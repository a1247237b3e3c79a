"""Did each assignment do what float32 would have done?"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import fmean

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe, Weight, Write

# With float16 state, Adam's steps are up to 18 times float32's at epsilon 1e-5, which trains
# well, and hundreds of times at 1e-7, which does not.
_TOO_LONG = 25
_TOO_SHORT = 0.25
_MOSTLY = 0.8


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
    for _, text in state_faults(evidence):
        yield Finding.of("optimizer-state", "optimizer", text)
        return


def state_faults(evidence: Evidence) -> Iterator[tuple[int, str]]:
    """Each step that the optimizer got wrong from sound gradients, and how."""
    for probe in (probe for probe in evidence.probes if probe.finite_gradients):
        writes = [write for write in probe.writes if write.phase == "optimizer"]
        updates = [write for write in writes if write.variable in evidence.weights]
        for write in writes:
            if write.origin and not write.finite:
                weight = evidence.weights.get(write.variable)
                target = f"{weight.place.name}'s {weight.name}" if weight else "its own state"
                effect = f"From finite gradients, the optimizer leaves inf or NaN in {target}."
                yield probe.step, f"{write.origin.describe(probe.step)} {effect}"
        intended = math.hypot(*(write.intended_norm for write in updates))
        blamed = [write for write in updates if write.origin and write.intended_norm]
        if not blamed:
            continue
        worst = max(blamed, key=lambda write: abs(write.actual_norm - write.intended_norm))
        ratio = math.hypot(*(write.actual_norm for write in updates)) / intended
        assert worst.origin
        # A step too small for its weight is lost however well the optimizer computes it.
        avoidable = worst.origin.kind != "flush" or worst.too_fine < 0.5
        if ratio > _TOO_LONG or (ratio < _TOO_SHORT and avoidable and probe in evidence.early):
            length = f"{ratio:.3g} times as long as in float32" if ratio else "0"
            effect = f"The optimizer's step comes out {length}."
            state = [write for write in writes if write not in updates and write.flushed > 0.01]
            if ratio > 1 and (most := max(state, key=lambda w: w.count * w.flushed, default=None)):
                effect += (
                    f" In one of its state arrays, {most.flushed:.0%} of the values have flushed "
                    "to 0, which leaves only epsilon to divide by."
                )
            yield probe.step, f"{worst.origin.describe(probe.step)} {effect}"
    for (variable, _), series in _series(evidence.late).items():
        last = series[-1]
        if variable in evidence.weights or last.phase != "optimizer" or not last.format:
            continue
        is_counter = last.count == 1 and last.intended == 1 and last.lost == 1
        if is_counter or min(write.lost_decay for write in series) > 0.95:
            yield (
                evidence.late[-1].step,
                (
                    f"The optimizer's {last.format.name} state has stuck: values near "
                    f"{last.value:.3g} should change by {last.intended:.2g} a step, and their "
                    f"neighbours are {last.format.spacing(last.value):.2g} away."
                ),
            )


def running_statistics(evidence: Evidence) -> set[int]:
    """The weights that are updated in a narrow format by something other than an optimizer."""
    return {
        variable
        for (variable, _), series in _series(evidence.probes).items()
        if variable in evidence.weights
        and series[0].phase != "optimizer"
        and not any(variable in probe.gradients for probe in evidence.probes)
    }


def lost_updates(evidence: Evidence) -> Iterator[Finding]:
    statistics = running_statistics(evidence)
    early, late = _series(evidence.early), _series(evidence.late)
    lost: list[tuple[Weight, list[Write], str]] = []
    frozen: list[tuple[Weight, list[Write], str]] = []
    for turn in {**early, **late}:
        variable = turn[0]
        if not (weight := evidence.weights.get(variable)):
            continue
        first, last = early.get(turn) or late[turn], late.get(turn) or early[turn]
        if variable in statistics:
            if reason := _sticks(first + last, last, evidence.memory.get(variable)):
                lost.append((weight, last, reason))
        elif all(write.is_decay for write in first) and turn[1] == 1:
            if _lost_share(first) > _MOSTLY and first[0].intended > 5e-5 * first[0].value:
                lost.append((weight, first, ""))
        elif _lost_share(first) > _MOSTLY:
            frozen.append((weight, first, ""))
        elif _lost_share(last) > 0.98 and evidence.loss_left > 0.25:
            frozen.append((weight, last, ""))
    # A model may learn well around a few frozen weights, such as a normalisation's gains.
    total = sum(gradient.count for gradient in evidence.early[0].gradients.values())
    most = sum(series[0].count for _, series, _ in frozen) > total / 2
    if evidence.loss_left > (0.05 if most else 0.15):
        lost += frozen
    order = list(dict.fromkeys(weight.place for weight in evidence.weights.values()))
    lost.sort(key=lambda each: (_lost_share(each[1]) < 0.95, order.index(each[0].place)))
    for weight, series, reason in lost:
        write, share = series[-1], _lost_share(series)
        assert write.format
        text = (
            f"{weight.name} holds values near {write.value:.3g}, where {write.format.name}'s "
            f"neighbours are {write.format.spacing(write.value):.2g} apart. Its updates are about "
            f"{write.intended:.2g}, and {share:.0%} of that is rounded away. {reason}"
        )
        yield Finding.of("lost-update", weight.place.name, text.strip())


def _lost_share(series: list[Write]) -> float:
    return fmean(write.lost for write in series)


def _sticks(series: list[Write], last: list[Write], memory: float | None) -> str:
    """Why a running statistic stops far from its target, or "" if it does not."""
    format = series[0].format
    if memory is None or format is None:
        return ""
    if memory > 1 - 1e-6:
        counts = len(series) > 1 and len({round(write.intended, 4) for write in series}) == 1
        if not counts and _lost_share(last) < _MOSTLY:
            return ""
        limit = 2 * series[0].intended / format.eps
        return f"A total that grows at this rate stops growing near {limit:.2g}."
    shortfall = format.eps / 2 / (1 - memory)
    if shortfall > 0.45 or (shortfall > 0.15 and _lost_share(last) > 0.5):
        return (
            f"An average that keeps {memory:.5g} of its old value can stop as far as "
            f"{min(shortfall, 1):.0%} from its target."
        )
    return ""
