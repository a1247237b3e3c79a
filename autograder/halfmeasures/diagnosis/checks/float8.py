"""Did a cast to float8 overflow, or lose most of a tensor, where a fitting scale would not?"""

import math
from collections import defaultdict
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import thresholds
from halfmeasures.diagnosis.measure.evidence import Evidence, Float8Cast, Place, Probe


def faults(evidence: Evidence) -> Iterator[Finding]:
    yield from _breaks(evidence)
    if evidence.log.loss_left > thresholds.UNFINISHED:
        yield from _lasting_losses(evidence)


def _breaks(evidence: Evidence) -> Iterator[Finding]:
    for probe in evidence.probes + evidence.evaluations:
        did_harm = probe.ruined or probe.wrong_reports or not probe.wide_finite
        broken = [c for c in probe.float8_casts if c.error == math.inf or c.has_zero_scale]
        if broken and did_harm and not probe.skipped:
            cast, harm = broken[0], "that reaches the loss or the gradients."
            if cast.has_zero_scale:
                told = (
                    f"is given NaN, since its scale was made from values that are all 0, and {harm}"
                )
                yield _finding(Cause.EPSILON_UNDERFLOW, cast, probe, told)
            else:
                told = f"{_too_large(cast)} They become inf or NaN, and {harm}"
                yield _finding(Cause.FORWARD_OVERFLOW, cast, probe, told)
            return


def _lasting_losses(evidence: Evidence) -> Iterator[Finding]:
    """One spike that saturates does no harm, so the loss must show in most of the probes."""
    worst: dict[tuple[Place, str], list[tuple[Float8Cast, Probe]]] = defaultdict(list)
    for probe in evidence.probes:
        by_error = sorted(probe.float8_casts, key=lambda cast: cast.error)
        found = {(cast.site.place, cast.site.phase): cast for cast in by_error}
        for key in dict.fromkeys((cast.site.place, cast.site.phase) for cast in probe.float8_casts):
            worst[key].append((found[key], probe))
    for probes in worst.values():
        struck = [
            (cast, probe)
            for cast, probe in probes
            if thresholds.HALF < cast.error < math.inf
            and cast.control_error < thresholds.CURED * cast.error
        ]
        if len(struck) > max(1, len(probes) / 2):
            yield _lasting_loss(*struck[0])


def _lasting_loss(cast: Float8Cast, probe: Probe) -> Finding:
    is_forward = cast.site.phase == "forward"
    effect = (
        f"{'A typical row' if is_forward else 'The gradient'} ends {cast.error:.0%} away from what "
        f"it was. Rounding alone, with a scale that fits each row, costs {cast.control_error:.0%}."
    )
    if cast.too_large > cast.flushed:
        return _finding(Cause.FORWARD_OVERFLOW, cast, probe, f"{_too_large(cast)} {effect}")
    is_scaled = cast.largest > cast.format.max * thresholds.RANGE_IN_USE
    sizes = "a few outliers fill its range" if is_scaled else f"none is over {cast.largest:.3g}"
    told = f"turns {_share(cast.flushed)} of its values into 0, as {sizes}. {effect}"
    cause = Cause.PRECISION_LOSS if is_forward else Cause.GRADIENT_UNDERFLOW
    return _finding(cause, cast, probe, told, is_scaled=is_scaled)


def _too_large(cast: Float8Cast) -> str:
    return (
        f"is given values of up to {cast.largest:.3g}, and {_share(cast.too_large)} are past its "
        f"largest, {cast.format.max:g}."
    )


def _finding(
    cause: Cause, cast: Float8Cast, probe: Probe, told: str, *, is_scaled: bool = False
) -> Finding:
    what = "a cast" if cast.site.phase == "forward" else "a cast of gradients"
    text = f"{probe.when}, {what} to {cast.format.name} {told}"
    return Finding.of_float8(cause, cast.site.place.name, text, cast.site.source, is_scaled)


def _share(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def note(evidence: Evidence) -> list[str]:
    """The most that any cast lost, whether or not that did harm."""
    casts = evidence.float8_casts
    if not casts:
        return []
    told = [
        "Casts to float8 were checked for values out of range, not for their ordinary rounding."
    ]
    for measure, fate in (("too_large", "past its largest value"), ("flushed", "rounded to 0")):
        worst = max(casts, key=lambda cast: getattr(cast, measure))
        if share := getattr(worst, measure):
            where = worst.site.place.name or "the model"
            told.append(
                f"At worst, a cast to {worst.format.name} in {where} had {_share(share)} of its "
                f"values {fate}."
            )
    return told


DOUBT = (
    "The run diverged or gave inf or NaN, and no probe saw where that began. It has casts to "
    "float8, whose faults can be missed. Check that no scale can be 0, and that values are clamped "
    "to the format's range before each cast, above all with a scale from earlier steps."
)
