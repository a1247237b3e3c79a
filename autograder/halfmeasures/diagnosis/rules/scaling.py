"""Do scaling and unscaling pair up? Compare what the optimizer uses with the true gradient."""

import math
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.measure.evidence import Evidence, Handover, Probe


def _usable(probe: Probe) -> list[Handover]:
    return [h for h in probe.handovers if 0 < h.norm < math.inf and 0 < h.tape_norm < math.inf]


def _finding(handover: Handover, factor: float) -> Finding:
    ratio = handover.norm * factor / handover.tape_norm
    between = handover.norm * handover.divisor / handover.tape_norm
    steps = [
        f"The loss is multiplied by {factor:,.10g}" if factor > 1 else "The loss is not scaled"
    ]
    if not math.isclose(between, 1, rel_tol=0.01):
        steps.append(f"train_step then changes the gradients' size by a factor of {between:.3g}")
    divides = f"divides the gradients by {handover.divisor:,.10g}"
    steps.append(f"and the optimizer {divides if handover.divisor != 1 else 'does not unscale'}")
    size = f"{ratio:,.0f} times too large" if ratio > 1 else f"{1 / ratio:,.0f} times too small"
    text = f"{', '.join(steps)}. The gradients end up {size}."
    return Finding.of("loss-scale-misuse", "optimizer", text)


def misuse(evidence: Evidence) -> Iterator[Finding]:
    """A mismatch as large as the scale itself. Smaller factors are loss weights and the like."""
    probe = next((probe for probe in evidence.probes if _usable(probe)), None)
    if probe is None:
        return
    scale = probe.scale or 1.0
    for handover in _usable(probe):
        kept = handover.norm / handover.tape_norm
        over, under = kept * handover.step_factor, kept * handover.loss_factor
        if (scale >= 4 and math.isclose(over, scale, rel_tol=0.02)) or (
            over >= scale / 16 >= 256 and handover.step_factor > 2 * scale
        ):
            yield _finding(handover, handover.step_factor)
        elif _is_undersized(evidence, handover, under):
            yield _finding(handover, handover.loss_factor)


def is_oversized(evidence: Evidence) -> bool:
    """Whether the first step's gradients reached an optimizer with the scale still on them."""
    return any(h.norm / h.tape_norm * h.loss_factor > 16 for h in _usable(evidence.early[0]))


def scale_dependence(first: Probe, second: Probe) -> float:
    """The largest factor between a gradient in one run of a step and in the other."""
    pairs = [(first.received[key], second.received.get(key, math.nan)) for key in first.received]
    pairs = [pair for pair in pairs if math.isfinite(sum(pair))]
    negligible = 1e-3 * max(map(max, pairs), default=0)
    factors = [max(p) / max(min(p), 1e-30) for p in pairs if max(p) > negligible]
    return max(factors, default=1.0)


def depends_on_scale(evidence: Evidence) -> Iterator[Finding]:
    """In float32 a sound step is the same at any scale, whatever else its code does."""
    if evidence.rescaled and (factor := scale_dependence(*evidence.rescaled)) > 1.5:
        text = (
            f"Run in float32 at loss scales of {evidence.rescaled[0].scale:,g} and 1, the same "
            f"step ends with gradients that differ by a factor of {factor:.3g}, where they should "
            "be equal. Something is added, clipped or scaled again between scaling and unscaling."
        )
        yield Finding.of("loss-scale-misuse", "optimizer", text)


def _is_undersized(evidence: Evidence, handover: Handover, ratio: float) -> bool:
    """Clipping shrinks gradients too, but to a useful size."""
    if handover.divisor >= 4 and math.isclose(ratio * handover.divisor, 1, rel_tol=0.02):
        return True
    if ratio >= 1 / 16:
        return False
    scale = max(handover.divisor, handover.step_factor)
    if scale >= 16 and (ratio * scale < 2 or (handover.norm < 0.05 and not evidence.scale_free)):
        return True
    stalled = bool(evidence.late) and evidence.loss_left > 0.9
    return stalled and ratio < 1 / 200 and handover.norm < 0.05


def never_unscaled(evidence: Evidence) -> Iterator[Finding]:
    """For a run that diverges: a factor that train_step puts on the loss and never takes off."""
    for handover in _usable(evidence.early[0]):
        if handover.norm / handover.tape_norm * handover.step_factor >= 64:
            yield _finding(handover, handover.step_factor)
            return
