"""Do scaling and unscaling pair up? Compare what the optimizer uses with the true gradient."""

import math
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.evidence import Evidence, Handover, Probe


def _usable(probe: Probe) -> list[Handover]:
    return [h for h in probe.handovers if 0 < h.norm < math.inf and 0 < h.tape_norm < math.inf]


def _finding(handover: Handover, factor: float) -> Finding:
    ratio = handover.norm * factor / handover.tape_norm
    between = handover.norm * handover.divisor / handover.tape_norm
    steps = [f"The loss is multiplied by {factor:,.6g}" if factor > 1 else "The loss is not scaled"]
    if not math.isclose(between, 1, rel_tol=0.01):
        steps.append(f"train_step then changes the gradients' size by a factor of {between:.3g}")
    steps.append(f"and the optimizer divides them by {handover.divisor:,.6g}")
    size = f"{ratio:,.0f} times too large" if ratio > 1 else f"{1 / ratio:,.0f} times too small"
    text = f"{', '.join(steps).replace('them', 'the gradients')}. They end up {size}."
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
        elif handover.divisor >= 4 and math.isclose(under * handover.divisor, 1, rel_tol=0.02):
            yield _finding(handover, handover.loss_factor)
        elif under < 1 / 16 and _is_unintended(evidence, handover, under):
            yield _finding(handover, handover.loss_factor)


def _is_unintended(evidence: Evidence, handover: Handover, ratio: float) -> bool:
    """Clipping shrinks gradients too, but to a useful size."""
    if max(handover.divisor, handover.step_factor) >= 16:
        return handover.norm < 0.05 or ratio * max(handover.divisor, handover.step_factor) < 2
    stalled = bool(evidence.late) and evidence.loss_left > 0.9
    return stalled and ratio < 1 / 200 and handover.norm < 0.05


def never_unscaled(evidence: Evidence) -> Iterator[Finding]:
    """For a run that diverges: a factor that train_step puts on the loss and never takes off."""
    for handover in _usable(evidence.early[0]):
        if handover.norm / handover.tape_norm * handover.step_factor >= 64:
            yield _finding(handover, handover.step_factor)
            return
