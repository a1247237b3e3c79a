"""Did a cast to float8 overflow, or lose most of a tensor, where a fitting scale would not?"""

import math
from collections import defaultdict
from collections.abc import Iterator

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.measure.evidence import Evidence, Float8Cast, Place, Probe
from halfmeasures.diagnosis.rules import thresholds


def faults(evidence: Evidence) -> Iterator[Finding]:
    yield from _overflows(evidence)
    if evidence.log.loss_left > thresholds.UNFINISHED:
        yield from _lasting_losses(evidence)


def _overflows(evidence: Evidence) -> Iterator[Finding]:
    for probe in evidence.probes + evidence.evaluations:
        did_harm = probe.ruined or probe.wrong_reports or not probe.wide_finite
        broken = [cast for cast in probe.float8_casts if cast.error == math.inf]
        if broken and did_harm and not probe.skipped:
            effect = "It makes inf or NaN of them, and that reaches the loss or the gradients."
            yield _finding(broken[0], probe, effect)
            return


def _lasting_losses(evidence: Evidence) -> Iterator[Finding]:
    """One spike that saturates does no harm, so the loss must show in most of the looks."""
    worst: dict[tuple[Place, str], list[tuple[Float8Cast, Probe]]] = defaultdict(list)
    for probe in evidence.probes:
        by_error = sorted(probe.float8_casts, key=lambda cast: cast.error)
        found = {(cast.site.place, cast.site.phase): cast for cast in by_error}
        for key in dict.fromkeys((cast.site.place, cast.site.phase) for cast in probe.float8_casts):
            worst[key].append((found[key], probe))
    for looks in worst.values():
        struck = [
            (cast, probe)
            for cast, probe in looks
            if thresholds.HALF < cast.error < math.inf
            and cast.control_error < thresholds.CURED * cast.error
        ]
        if len(struck) > max(1, len(looks) / 2):
            cast, probe = struck[0]
            what = "A typical row" if cast.site.phase == "forward" else "The gradient"
            effect = (
                f"{what} comes out {cast.error:.0%} away. With a scale for each row, it would be "
                f"{cast.control_error:.0%} away."
            )
            yield _finding(cast, probe, effect)


def _finding(cast: Float8Cast, probe: Probe, effect: str) -> Finding:
    format, is_forward = cast.format, cast.site.phase == "forward"
    if cast.error == math.inf or cast.too_large > cast.flushed:
        cause = Cause.FORWARD_OVERFLOW
        fate = f"{_share(cast.too_large)} are past its largest, {format.max:g}"
    else:
        cause = Cause.PRECISION_LOSS if is_forward else Cause.GRADIENT_UNDERFLOW
        fate = f"{_share(cast.flushed)} become 0"
    text = (
        f"{probe.when}, a cast to {format.name} is given {'values' if is_forward else 'gradients'} "
        f"of up to {cast.largest:.3g}, and {fate}. {effect}"
    )
    return Finding.of_float8(cause, cast.site.place.name, text, cast.site.source)


def _share(share: float) -> str:
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def note(evidence: Evidence) -> list[str]:
    """The most that any cast lost, whether or not that did harm."""
    casts = evidence.float8_casts
    if not casts:
        return []
    told = ["In float8, range was judged and rounding was not."]
    for measure, fate in (("too_large", "past its largest value"), ("flushed", "flushed to 0")):
        worst = max(casts, key=lambda cast: getattr(cast, measure))
        if share := getattr(worst, measure):
            where = worst.site.place.name or "the model"
            told.append(
                f"At worst, a cast to {worst.format.name} in {where} had {_share(share)} of its "
                f"values {fate}."
            )
    return told


def doubt(evidence: Evidence) -> str:
    """Why inf or NaN in a float8 run is no proof that float32 would fail too."""
    given_nan = (cast.site for cast in evidence.float8_casts if cast.was_given_nan)
    lead = ""
    if site := next(given_nan, None):
        lead = (
            f" The first cast to be given NaN is in {site.place.name or 'the model'} "
            f"({site.source}). See whether its scale can be 0, as for a tensor of zeros."
        )
    return (
        "The run diverged or gave inf or NaN, and no cast to float8 was seen to overflow. The "
        f"shadow keeps those casts, so it cannot tell whether float32 would fail too.{lead}"
    )
