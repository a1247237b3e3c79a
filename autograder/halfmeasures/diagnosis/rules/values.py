"""From evidence to findings, in the order in which a step meets them.

Each rule asks for harm as well as an anomaly: something must have reached the loss, a gradient
or a variable.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.measure.evidence import (
    LOSS,
    STEP,
    Evidence,
    Gradient,
    Origin,
    Place,
    Probe,
)
from halfmeasures.diagnosis.rules import scaling, updates

_FORWARD_CAUSES = {
    "overflow": "forward-overflow",
    "pole": "epsilon-underflow",
    "flush": "epsilon-underflow",
    "merge": "precision-loss",
    "drift": "precision-loss",
    "cancel": "precision-loss",
}
_STEEP_NEAR_ZERO = {"Rsqrt", "Sqrt", "Log", "RealDiv", "DivNoNan", "Reciprocal"}
COLLAPSED = 2.0**-8
"""A dynamic loss scale this low has been halved for a fault that no scale cures."""


def findings(evidence: Evidence) -> list[Finding]:
    """One finding for each cause and place, the root cause first."""
    # What follows a wrong step is its consequence, so the evidence ends with that step.
    wrong_steps = [step for step, _ in updates.state_faults(evidence)]
    misuse = [*scaling.misuse(evidence), *scaling.depends_on_scale(evidence)]
    if misuse and scaling.is_oversized(evidence):
        wrong_steps.append(0)
    if wrong_steps:
        evidence = evidence.until(min(wrong_steps))
    found = [*_stuck_first(evidence, list(_forward(evidence))), *misuse]
    if not found:
        found += _backward_overflow(evidence)
    if not found:
        found += _gradient_underflow(evidence)
    found += updates.optimizer_state(evidence)
    # Wrong gradients or wrong steps say nothing about whether sound ones would be lost.
    found += [] if found else updates.lost_updates(evidence)
    unique: dict[tuple[str, str], Finding] = {}
    for finding in found:
        unique.setdefault((finding.cause, finding.where), finding)
    return list(unique.values())


def _stuck_first(evidence: Evidence, forward: list[Finding]) -> list[Finding]:
    """A layer that reads its own stuck counter sees values merge, but the update was lost first."""
    merged = {finding.where for finding in forward if finding.cause == "precision-loss"}
    statistics = updates.running_statistics(evidence)
    if not merged & {evidence.weights[variable].place.name for variable in statistics}:
        return forward
    stuck = {f.where: f for f in updates.lost_updates(evidence) if f.where in merged}
    return [stuck.get(f.where, f) if f.cause == "precision-loss" else f for f in forward]


def _by_layer(
    evidence: Evidence, probe: Probe
) -> Iterator[tuple[Place, float, Origin | None, list[Gradient]]]:
    """Each layer's relative gradient error, and the origin of most of it."""
    layers: dict[Place, list[Gradient]] = defaultdict(list)
    for key, gradient in probe.gradients.items():
        if key in evidence.weights:
            layers[evidence.weights[key].place].append(gradient)
    for place, gradients in layers.items():
        gap = math.hypot(*(each.gap for each in gradients))
        size = math.hypot(*(each.norm for each in gradients))
        error = math.inf if not math.isfinite(gap) else gap / size if size else 0.0
        worst = max(gradients, key=lambda each: math.inf if math.isnan(each.gap) else each.gap)
        yield place, error, worst.origin, gradients


def _harm(evidence: Evidence, probe: Probe) -> Iterator[tuple[Origin, float, str]]:
    """The origins that reached something, with the relative error and its description."""
    if probe.log_origin:
        reported = "loss" if not math.isfinite(probe.loss or 0) else "metric"
        yield probe.log_origin, math.inf, f"The reported {reported} is inf or NaN."
    for place, error, origin, _ in sorted(_by_layer(evidence, probe), key=lambda each: -each[1]):
        if origin:
            state = "inf or NaN" if error == math.inf else f"off by {error:,.0%}"
            yield origin, error, f"The gradient of {place.name} is {state}."
    for write in probe.writes:
        if write.origin and not write.finite and (weight := evidence.weights.get(write.variable)):
            yield write.origin, math.inf, f"It leaves inf or NaN in {weight.name}."


def _forward(evidence: Evidence) -> Iterator[Finding]:
    sure: list[tuple[Origin, Probe, str]] = []
    repeated: dict[tuple[Place, str], dict[int, tuple[Origin, Probe, str]]] = defaultdict(dict)
    for probe in evidence.probes:
        for origin, error, effect in _harm(evidence, probe):
            in_backward = origin.site.phase == "backward" and origin.kind == "pole"
            if origin.site.phase != "forward" and not in_backward:
                continue
            wrong_index = origin.exact and origin.escaped and error > 0.1
            if error == math.inf or wrong_index or (origin.kind == "overflow" and error > 0.2):
                sure.append((origin, probe, effect))
            elif _starves_gradients(origin):
                continue
            elif error > 0.3 and (origin.escaped or origin.kind != "cancel"):
                seen = repeated[origin.site.place, origin.kind]
                seen.setdefault(probe.step, (origin, probe, effect))
    # Finite errors count only if they are the rule from the start: gradients are noisy, and
    # noisier as the fit improves. Later on, only values that have all but merged count.
    early = {probe.step for probe in evidence.early if probe.finite_gradients}
    late = {probe.step for probe in evidence.late if probe.finite_gradients}
    for seen in repeated.values():
        merged = {step for step, (origin, _, _) in seen.items() if origin.blur > 0.5}
        if len(seen.keys() & early) * 2 >= max(len(early), 1) or (late and late <= merged):
            sure.append(next(iter(seen.values())))
    for origin, probe, effect in sorted(sure, key=lambda each: each[0].order):
        yield forward_finding(origin, probe.step, effect)


def forward_finding(origin: Origin, step: int, effect: str) -> Finding:
    text = f"{origin.describe(step)} {effect}"
    return Finding.of(_FORWARD_CAUSES[origin.kind], origin.site.place.name, text)


def _starves_gradients(origin: Origin) -> bool:
    """A flush after the forward pass, or in the loss, where it acts as a loss weight of 0."""
    in_loss = origin.site.place in (LOSS, STEP)
    return origin.kind == "flush" and (origin.site.phase != "forward" or in_loss)


def _backward_overflow(evidence: Evidence) -> Iterator[Finding]:
    """Gradients may overflow while a scaler finds its level, but not for good."""
    collapsed = min(evidence.scales, default=1) < COLLAPSED
    never_finite = bool(evidence.late) and not any(p.finite_gradients for p in evidence.probes)
    for probe in reversed(evidence.probes):
        stalled = never_finite and not probe.skipped and evidence.loss_left > 0.9
        factor = max((each.loss_factor for each in probe.handovers), default=1.0)
        for origin, error, effect in _harm(evidence, probe):
            if origin.kind != "overflow" or origin.site.phase not in ("backward", "between"):
                continue
            text = f"{origin.describe(probe.step)} {effect}"
            if origin.site.phase == "between" and error > 0.5 and not probe.skipped:
                cause = "loss-scale-misuse" if factor > 1 else "optimizer-state"
                yield Finding.of(cause, "optimizer", text)
            elif not (probe.ruined or collapsed or stalled):
                continue
            elif factor > 1 and origin.size / factor < origin.format.max and not collapsed:
                text += f" The loss is scaled by {factor:,.0f}, and nothing lowers that scale."
                yield Finding.of("loss-scale-misuse", "optimizer", text)
            else:
                is_steep = origin.site.forward_op in _STEEP_NEAR_ZERO
                cause = "epsilon-underflow" if is_steep else "forward-overflow"
                yield Finding.of(cause, origin.site.place.name, text)
            return


def _gradient_underflow(evidence: Evidence) -> Iterator[Finding]:
    usable = [probe for probe in evidence.early if probe.finite_gradients and probe.gradients]
    struck = []
    for probe in usable:
        lost = [
            (place, gradients)
            for place, error, origin, gradients in _by_layer(evidence, probe)
            if error > 0.4 and origin and _starves_gradients(origin)
        ]
        share = sum(each.count for _, gradients in lost for each in gradients) / sum(
            each.count for each in probe.gradients.values()
        )
        if lost and (share > 0.25 or (evidence.late and evidence.loss_left > 0.7)):
            struck.append((probe, lost, share))
    if struck and len(struck) * 2 >= len(usable):
        probe, lost, share = struck[0]
        place, gradients = lost[0]
        largest = max(gradients, key=lambda each: each.count)
        scale = (
            f"The loss scale is {probe.scale:,g}."
            if probe.scale
            else "The optimizer has no loss scale."
        )
        text = (
            f"In step {probe.step + 1}, the gradients of {share:.0%} of the weights are too small "
            f"for {evidence.format.name}. In {place.name} they are typically "
            f"{largest.norm / math.sqrt(largest.count):.1g} in float32, and {largest.flushed:.0%} "
            f"of them come out as 0. {scale}"
        )
        yield Finding.of("gradient-underflow", "optimizer", text)
