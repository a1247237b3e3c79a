"""Did a value in the forward pass go wrong, and did that do harm?"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import thresholds
from halfmeasures.diagnosis.checks.harm import Harm, harms
from halfmeasures.diagnosis.measure.evidence import LOSS, STEP, Evidence, Origin, Place, Probe
from halfmeasures.diagnosis.measure.origins import Suspects

_CAUSES = {
    "overflow": Cause.FORWARD_OVERFLOW,
    "pole": Cause.EPSILON_UNDERFLOW,
    "flush": Cause.EPSILON_UNDERFLOW,
    "merge": Cause.PRECISION_LOSS,
    "drift": Cause.PRECISION_LOSS,
    "cancel": Cause.PRECISION_LOSS,
    "stall": Cause.LOST_UPDATE,
    "stale": Cause.STALE_CAST,
}


def finding_for(evidence: Evidence, origin: Origin, when: str, effect: str) -> Finding:
    # A flush that spoils no output is one of gradients, which a fused layer works out early.
    is_gradient = origin.kind == "flush" and not (origin.escaped or origin.broke_at)
    return Finding.of(
        Cause.GRADIENT_UNDERFLOW if is_gradient else _CAUSES[origin.kind],
        origin.site.place.name,
        f"{origin.describe(when)} {effect}",
        framework=evidence.framework,
        role=origin.role,
        source=origin.site.source,
    )


def starves_gradients(origin: Origin) -> bool:
    """A flush after the forward pass, or in the loss, where it acts as a loss weight of 0."""
    in_loss = origin.site.place in (LOSS, STEP)
    return origin.kind == "flush" and (origin.site.phase != "forward" or in_loss)


def _is_certain(harm: Harm) -> bool:
    """Harm that ordinary rounding cannot do, however much a network magnifies it."""
    origin = harm.origin
    if origin.site.phase != "forward":
        has_stalled = origin.kind == "drift" and harm.error > thresholds.GRADIENT_OFF
        return origin.site.phase == "backward" and (origin.kind == "pole" or has_stalled)
    is_gross = origin.kind == "overflow" or (origin.exact and origin.escaped)
    return harm.error == math.inf or (is_gross and harm.error > thresholds.CERTAIN_OFF)


def _doubtful(evidence: Evidence, probe: Probe) -> dict[Place, list[Harm]]:
    """Gradients that are far off, by where the error began. Only a control can settle these."""
    found: dict[Place, list[Harm]] = defaultdict(list)
    for harm in harms(evidence, probe) if probe.finite_gradients else ():
        origin = harm.origin
        if (
            origin.site.phase == "forward"
            and harm.error > thresholds.GRADIENT_OFF
            and (origin.escaped or origin.kind != "cancel")
            and not (_is_certain(harm) or starves_gradients(origin) or origin.kind == "stale")
        ):
            found[origin.site.place].append(harm)
    return found


def suspects(evidence: Evidence) -> Suspects:
    """Where errors are the rule from the start, or where values have lately all but merged."""
    early, late = (
        [_doubtful(evidence, p) for p in probes if p.finite_gradients and p.gradients]
        for probes in (evidence.early, evidence.late)
    )
    places = {
        place
        for step in early
        for place in step
        if 2 * sum(place in s for s in early) >= len(early)
    }
    places |= {
        place
        for place, found in (late[-1].items() if late else ())
        if found[0].origin.blur > thresholds.ALL_BUT_MERGED
    }
    return Suspects(frozenset(places))


def _is_cured(found: list[Harm]) -> bool:
    left = [harm.control_error / harm.error for harm in found if harm.control_error is not None]
    return bool(left) and median(left) < thresholds.CURED


def _cured_by_the_control(evidence: Evidence) -> Iterator[tuple[Harm, Probe, str]]:
    controlled = [p for p in evidence.probes if p.controlled and p.finite_gradients]
    doubtful = [_doubtful(evidence, probe) for probe in controlled]
    for place in suspects(evidence).places if controlled else ():
        cured = [
            (found[place][0], probe)
            for probe, found in zip(controlled, doubtful, strict=True)
            if _is_cured(found.get(place, []))
        ]
        if 2 * len(cured) > len(controlled):
            harm, probe = cured[0]
            shown = (
                f"With {place.label} in float32, and all other ordinary rounding "
                f"left in, it is {harm.control_error:,.0%} away."
            )
            yield harm, probe, f"{harm.effect} {shown}"


def forward_faults(evidence: Evidence) -> Iterator[Finding]:
    shown = [
        (harm, probe, harm.effect)
        for probe in evidence.probes + evidence.evaluations
        for harm in harms(evidence, probe)
        if _is_certain(harm)
    ]
    shown += _cured_by_the_control(evidence)
    for harm, probe, effect in sorted(shown, key=lambda each: each[0].origin.order):
        found = finding_for(evidence, harm.origin, probe.when, effect)
        yield found
        if harm.origin.kind == "overflow":  # Its inf hides the later ones from all but the shadow.
            yield from (replace(found, where=place.name) for place in probe.too_large)


def spoiled_outputs(evidence: Evidence) -> Iterator[Finding]:
    """In inference, the ties, choices and results of the loop's that training can put up with."""
    for probe in evidence.evaluations if evidence.is_inference else ():
        for wrong in probe.doubtful_outputs:
            yield finding_for(evidence, wrong.origin, probe.when, wrong.effect)


def stale_copies(evidence: Evidence) -> Iterator[Finding]:
    for probe in evidence.probes + evidence.evaluations:
        effect = ""
        if probe.loss is not None and probe.wide_loss is not None:
            effect = (
                f"The loss is {probe.loss:.4g}, and with the weights as they now are it is "
                f"{probe.wide_loss:.4g}."
            )
        for origin in probe.stale:
            yield finding_for(evidence, origin, probe.when, effect)
