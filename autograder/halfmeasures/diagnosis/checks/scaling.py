"""Do scaling and unscaling pair up? Compare what the optimizer uses with the true gradient."""

import math
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import thresholds
from halfmeasures.diagnosis.checks.thresholds import LARGE_FACTOR, MATCH, SMALLEST_SCALE
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe, ReceivedGradients, ScaleControl


def _usable(probe: Probe) -> list[ReceivedGradients]:
    return [
        h for h in probe.received_gradients if 0 < h.norm < math.inf and 0 < h.tape_norm < math.inf
    ]


def _first_usable(evidence: Evidence) -> list[ReceivedGradients]:
    return _usable(evidence.early[0]) if evidence.early else []


def _off_by(ratio: float) -> str:
    size, way = (ratio, "large") if ratio > 1 else (1 / ratio, "small")
    return f"{size:,.0f} times too {way}" if size > 10 else f"{size:.2g} times too {way}"


def _finding(evidence: Evidence, received: ReceivedGradients, factor: float) -> Finding:
    ratio = received.norm * factor / received.tape_norm
    between = received.norm * received.divisor / received.tape_norm
    steps = [
        f"The loss is multiplied by {factor:,.10g}" if factor > 1 else "The loss is not scaled"
    ]
    if not math.isclose(between, 1, rel_tol=MATCH):
        steps.append(f"the step then changes the gradients' size by a factor of {between:.3g}")
    divides = f"divides the gradients by {received.divisor:,.10g}"
    steps.append(f"and the optimizer {divides if received.divisor != 1 else 'does not unscale'}")
    text = f"{', '.join(steps)}. The gradients end up {_off_by(ratio)}."
    framework, source = evidence.framework, received.source
    return Finding.of(
        Cause.LOSS_SCALE_MISUSE, "optimizer", text, framework=framework, source=source
    )


def misuse(evidence: Evidence) -> Iterator[Finding]:
    """A mismatch as large as the scale itself. Smaller factors are loss weights and the like."""
    probe = next((probe for probe in evidence.probes if _usable(probe)), None)
    if probe is None:
        return
    scale = probe.scale or 1.0
    for received in _usable(probe):
        kept = received.norm / received.tape_norm
        over, under = kept * received.step_factor, kept * received.loss_factor
        is_left_on = scale >= SMALLEST_SCALE and math.isclose(over, scale, rel_tol=MATCH)
        is_doubled = (
            over >= scale / LARGE_FACTOR >= LARGE_FACTOR**2 and received.step_factor > 2 * scale
        )
        if is_left_on or is_doubled:
            yield _finding(evidence, received, received.step_factor)
        elif _is_undersized(evidence, received, under):
            yield _finding(evidence, received, received.loss_factor)


def is_oversized(evidence: Evidence) -> bool:
    """Whether the first step's gradients reached an optimizer with the scale still on them."""
    ratios = [h.norm / h.tape_norm * h.loss_factor for h in _first_usable(evidence)]
    ratios += [scale_dependence(c) for probe in evidence.early[:1] for c in probe.scale_controls]
    return any(ratio > LARGE_FACTOR for ratio in ratios)


def scale_dependence(control: ScaleControl) -> float:
    """A gradient's size at the loss scale over its size at 1, for the one where that is worst."""
    pairs = [(norm, control.at_one.get(key, math.nan)) for key, norm in control.at_scale.items()]
    pairs = [pair for pair in pairs if math.isfinite(sum(pair))]
    negligible = thresholds.UNUSED_GRADIENT * max(map(max, pairs), default=0)
    ratios = [max(a, 1e-30) / max(b, 1e-30) for a, b in pairs if max(a, b) > negligible]
    return max(ratios, key=lambda ratio: abs(math.log(ratio)), default=1.0)


def depends_on_scale(evidence: Evidence) -> Iterator[Finding]:
    """In float32 a sound step is the same at any scale, whatever else its code does."""
    for probe in evidence.probes:
        for control in probe.scale_controls:
            ratio = scale_dependence(control)
            # A limit that the loop multiplied by the scale stays large in the control.
            read = control.scale_was_read
            lowest = 1 / (thresholds.BEYOND_CLIPPING if read else thresholds.SCALE_DEPENDENCE)
            if lowest <= ratio <= thresholds.SCALE_DEPENDENCE:
                continue
            if control.site.forward_op:
                why = f"The backward of {control.site.forward_op} ignores the gradient it is given."
            elif control.is_clipped:
                why = "This line clips them while they are still scaled."
            elif math.isclose(ratio, control.scale, rel_tol=MATCH):
                why = "They reach the optimizer without having been unscaled."
            elif math.isclose(1 / ratio, control.scale, rel_tol=MATCH):
                why = "They are unscaled once more than they were scaled."
            else:
                why = "Something is added, clipped or scaled again between scaling and unscaling."
            text = (
                f"{probe.when}, run in float32 at its loss scale of {control.scale:,g}, gradients "
                f"end up {_off_by(ratio)} beside the same step at a scale of 1. {why}"
            )
            yield Finding.of(
                Cause.LOSS_SCALE_MISUSE,
                control.site.place.name,
                text,
                framework=evidence.framework,
                source=control.site.source,
            )
            return


def reported_scaled(evidence: Evidence) -> Iterator[Finding]:
    """The weights may train well, but logs, early stopping and schedules read a wrong loss."""
    if seen := evidence.scaled_report:
        text = (
            f"The loss that the step returns still carries the loss scale, so it is "
            f"{_off_by(seen.scale)}, and jumps whenever the scale changes. In step 1 it is "
            f"{seen.at_scale:.4g}, and at a scale of 1 it is {seen.at_one:.4g}."
        )
        fix = "Keep the result of scale_loss for the tape alone. Track and return the plain loss."
        yield Finding.of(Cause.LOSS_SCALE_MISUSE, "loss", text, source=seen.source, fix=fix)


def restarts(evidence: Evidence) -> Iterator[Finding]:
    """A new scaler starts from the top, and skips steps until it has found its level again."""
    log = evidence.log
    for source, count in evidence.scalers.most_common(1):
        if count > 2 and log.skipped > max(count, thresholds.UNFINISHED * log.steps):
            text = (
                f"This line made {count:,} loss scalers. Each begins again at its highest scale, "
                f"so {log.skipped:,} of {log.steps:,} steps were skipped."
            )
            cause, framework = Cause.LOSS_SCALE_MISUSE, evidence.framework
            yield Finding.of(cause, "optimizer", text, framework=framework, source=source)


def _is_undersized(evidence: Evidence, received: ReceivedGradients, ratio: float) -> bool:
    """Clipping shrinks gradients too, but to a useful size."""
    divisor = received.divisor
    if divisor >= SMALLEST_SCALE and math.isclose(ratio * divisor, 1, rel_tol=MATCH):
        return True
    scale = max(divisor, received.step_factor)
    is_useless = ratio < 1 / LARGE_FACTOR and received.norm < thresholds.USELESS_NORM
    return scale >= LARGE_FACTOR and is_useless and (ratio * scale < 2 or not evidence.scale_free)


def never_unscaled(evidence: Evidence) -> Iterator[Finding]:
    """For a run that diverges: a factor that the step puts on the loss and never takes off."""
    for received in _first_usable(evidence):
        if received.norm / received.tape_norm * received.step_factor >= thresholds.SCALE_BY_HAND:
            yield _finding(evidence, received, received.step_factor)
            return
