"""Did sound activations give gradients that overflowed, or flushed to 0?"""

import math
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import thresholds
from halfmeasures.diagnosis.checks.harm import Harm, LayerGradient, by_layer, harms
from halfmeasures.diagnosis.checks.values import starves_gradients
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe, Role


def overflow(evidence: Evidence) -> Iterator[Finding]:
    """Gradients may overflow while a scaler finds its level, but not for good."""
    for probe in reversed(evidence.probes):
        for harm in harms(evidence, probe):
            origin = harm.origin
            is_gradient = origin.site.phase in ("backward", "between")
            is_overflow = origin.kind == "overflow" and is_gradient
            if is_overflow and (finding := _lasting_overflow(evidence, probe, harm)):
                yield finding
                return


def _lasting_overflow(evidence: Evidence, probe: Probe, harm: Harm) -> Finding | None:
    origin, log = harm.origin, evidence.log
    text = f"{origin.describe(probe.when)} {harm.effect}"

    def finding(cause: Cause, where: str = "optimizer", more: str = "") -> Finding:
        source = origin.site.source
        return Finding.of(cause, where, text + more, framework=evidence.framework, source=source)

    factor = max(
        (each.loss_factor for each in probe.received_gradients), default=probe.scale or 1.0
    )
    if origin.site.phase == "between" and harm.error > thresholds.HALF and not probe.skipped:
        if factor > 1:
            return finding(Cause.LOSS_SCALE_MISUSE)
        return finding(Cause.FORWARD_OVERFLOW, origin.site.place.name)
    if log.stuck >= thresholds.STUCK_SKIPS and log.skipping >= thresholds.STUCK_SKIPS:
        stuck = (
            f" The last {log.skipping:,} steps were skipped, and the scale stays at {log.scale:,g}."
        )
        return finding(Cause.LOSS_SCALE_MISUSE, more=stuck)
    collapsed = log.lowest_scale < thresholds.COLLAPSED_SCALE and log.skipping > 0
    never_finite = bool(evidence.late) and not any(p.finite_gradients for p in evidence.probes)
    stalled = never_finite and not probe.skipped and log.loss_left > thresholds.STALLED
    if not (probe.ruined or collapsed or stalled):
        return None
    is_the_scale = factor > 1 and origin.size / factor < origin.format.max
    if is_the_scale and probe.ruined:
        used = (
            f" That is routine at a loss scale of {factor:,.0f}, but these gradients were used, "
            "where the step had to be skipped."
        )
        return finding(Cause.LOSS_SCALE_MISUSE, more=used)
    if is_the_scale and not collapsed:
        fixed = f" The loss is scaled by {factor:,.0f}, and nothing lowers that scale."
        return finding(Cause.LOSS_SCALE_MISUSE, more=fixed)
    if is_the_scale:  # It is a scaler's routine overflow, before the collapse.
        return None
    is_steep = origin.site.forward_role is Role.STEEP
    cause = Cause.EPSILON_UNDERFLOW if is_steep else Cause.FORWARD_OVERFLOW
    return finding(cause, origin.site.place.name)


def _starved(evidence: Evidence, probe: Probe) -> list[LayerGradient]:
    negligible = thresholds.NEGLIGIBLE_GRADIENT * (probe.scale or 1)
    return [
        layer
        for layer in by_layer(evidence, probe)
        if layer.error > thresholds.GRADIENT_OFF
        and (origin := layer.origin)
        and starves_gradients(origin)
        and any(part.flushed > thresholds.SOME_FLUSHED for part in layer.parts)
        and any(part.norm > negligible * math.sqrt(part.count) for part in layer.parts)
    ]


def underflow(evidence: Evidence) -> Iterator[Finding]:
    # Near a good fit small gradients do no harm, unless the scale has collapsed under them.
    fitted = thresholds.FITTED * max(evidence.log.first_loss or 0, 0)
    unfitted = [p for p in evidence.early if not 0 <= (p.wide_loss or -1) < fitted]
    collapsed = [p for p in evidence.late if (p.scale or 1) < thresholds.COLLAPSED_SCALE]
    for probes in (unfitted, collapsed[-1:]):
        yield from _underflow_in(evidence, probes)


def _underflow_in(evidence: Evidence, probes: list[Probe]) -> Iterator[Finding]:
    usable = [probe for probe in probes if probe.finite_gradients and probe.gradients]
    is_slow = bool(evidence.late) and evidence.log.loss_left > thresholds.STALLED
    struck = []
    for probe in usable:
        starved = _starved(evidence, probe)
        count = sum(part.count for layer in starved for part in layer.parts)
        share = count / sum(each.count for each in probe.gradients.values())
        if starved and (share > thresholds.STARVED_SHARE or is_slow):
            struck.append((probe, starved[0], share))
    if len(struck) * 2 <= len(usable):  # A gate that starts near 0 starves its layer only once.
        return
    probe, layer, share = struck[0]
    largest = max(layer.parts, key=lambda each: each.count)
    scale = f"The loss scale is {probe.scale:,g}." if probe.scale else "The loss is not scaled."
    text = (
        f"{probe.when}, the gradients of {share:.0%} of the weights are too small for "
        f"{evidence.format.name}. In {layer.place.label} they are typically "
        f"{largest.norm / math.sqrt(largest.count):.1g} in float32, and {largest.flushed:.0%} "
        f"of them come out as 0. {scale}"
    )
    assert layer.origin
    yield Finding.of(
        Cause.GRADIENT_UNDERFLOW,
        "optimizer",
        text,
        framework=evidence.framework,
        source=layer.origin.site.source,
    )
