"""From findings to a report: what to say when there are none, and when not to trust them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from halfmeasures.diagnosis import checks
from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import float8, scaling, thresholds, values
from halfmeasures.diagnosis.checks.harm import harms
from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import Evidence, Probe, Site
from halfmeasures.diagnosis.measure.origins import PARTED
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import FirstBreak, Row, Trace

FLOAT32_ADVICE = (
    "Look for inf or NaN in the data, a learning rate that is too high, or a log, root or "
    "division with no guard."
)
_COLUMNS = {"forward": "activations", "optimizer": "updates"}
_FOLLOW_A_DIVERGENCE = (Cause.FORWARD_OVERFLOW, Cause.EPSILON_UNDERFLOW, Cause.PRECISION_LOSS)


@dataclass(frozen=True)
class Conclusion:
    findings: Sequence[Finding] = ()
    float32_failure: str = ""
    doubt: str = ""


def judge_a_watched_run(evidence: Evidence, error: BaseException | None = None) -> Conclusion:
    """The conclusion on a loop that could not be run again in float32, and may have raised."""
    found, log = checks.findings(evidence, is_over=True), evidence.log
    start = log.first_loss or 0.0
    limit = start + thresholds.EXPLODED * max(abs(start), 0.1)
    broke = log.first_broken is not None or log.skipping >= thresholds.STUCK_SKIPS
    if log.highest_loss > limit and broke and all(f.cause in _FOLLOW_A_DIVERGENCE for f in found):
        grew = f"The loss grew from {start:.3g} to {log.highest_loss:.3g} before anything broke"
        if not evidence.saw_narrow:
            return Conclusion((), f"{grew}, and nothing ran in 16 bits. {FLOAT32_ADVICE}")
        if unscaled := list(scaling.never_unscaled(evidence)):
            return Conclusion(unscaled)
        calm = sum(1 for _ in takewhile(lambda loss: loss <= limit, log.losses.points))
        found = checks.findings(evidence.until(calm * log.losses.stride - 1))
        if not found:
            return Conclusion(
                doubt=f"{grew}, and after that anything can overflow. No fault was seen before it "
                "grew. Lower the learning rate, or see whether the run diverges in float32 too."
            )
    if found:
        return Conclusion(found)
    for probe in evidence.probes + evidence.evaluations:
        if failure := float32_failure(evidence, probe):
            return Conclusion((), failure)
    if isinstance(error, Exception):
        return Conclusion(
            doubt=f"The loop raised {type(error).__name__}, and no sign was seen that precision "
            "caused that."
        )
    return Conclusion()


def float32_failure(evidence: Evidence, probe: Probe) -> str:
    """How this step fails in float32 too, or ""."""
    has_failed = evidence.is_inference and probe.has_broken_output
    broke = probe.output_break if has_failed else probe.wide_break
    is_unseen = evidence.broken_weight or probe.inherited_a_break or (broke and broke.unseen)
    if (probe.wide_finite and not has_failed) or is_unseen:
        return ""
    first = ""
    if broke:
        at = f" ({broke.site.source})" if broke.site.source else ""
        first = f" They are first seen in op {broke.op}, in {broke.site.place.label}{at}."
    if has_failed:
        return f"{probe.when}, the float32 outputs hold NaN too.{first}"
    return (
        f"{probe.when}, the float32 loss or gradients are inf or NaN too.{first} {FLOAT32_ADVICE}"
    )


def _doubt(evidence: Evidence) -> str:
    """Why a run with no finding has not been shown to be sound, or ""."""
    log = evidence.log
    if evidence.broken_weight:
        return (
            f"{evidence.broken_weight} held inf or NaN already, so the step that broke it was not "
            "seen. Start again from fresh weights, or from a checkpoint saved before the failure."
        )
    if evidence.given_up and not (
        evidence.evaluations if evidence.is_inference else evidence.probes
    ):
        return (
            "No probe could be finished. A smaller batch needs less memory, and may show as much."
        )
    if not evidence.probes and not evidence.evaluations:
        return "The model was never seen to run."
    if evidence.float8_casts and log.first_broken is not None:
        return float8.DOUBT
    if log.first_broken is not None:
        return (
            f"The loss was inf or NaN in step {log.first_broken + 1:,}, and no probe found "
            "where that began."
        )
    if evidence.untraced or (
        evidence.is_inference and any(p.has_broken_output for p in evidence.evaluations)
    ):
        when = evidence.untraced or "In evaluation"
        return f"{when}, a model returned inf or NaN, and no probe found where that began."
    if any(probe.ruined or not probe.wide_finite for probe in evidence.probes):
        return "A step gave inf or NaN, and no probe found where that began."
    if not (evidence.saw_narrow or evidence.float8_casts):
        return "Nothing ran in 16 bits, so there was no rounding to judge."
    if evidence.is_inference and evidence.distance is not None:
        is_far = evidence.distance > PARTED
        return "The outputs are far from float32's, and no one line is to blame." * is_far
    if log.skipped and not log.applied:
        return "No update was applied: the loss scaler skipped every step. Run it for longer."
    if log.skipping >= thresholds.STUCK_SKIPS:
        return f"The last {log.skipping:,} steps were all skipped, and no probe found why."
    if not log.applied:
        return "No update was seen to be applied, so the training could not be judged."
    if not any(probe.gradients and probe.finite_gradients for probe in evidence.probes):
        return "No step with finite gradients was probed."
    if values.suspects(evidence) and not any(probe.controlled for probe in evidence.probes):
        return (
            "Some gradients are far from float32's, and the run ended before a control could run."
        )
    # Only the first probe also spans the passes with no gradients that feed its step.
    for line, share in evidence.probes[0].tipped.items() if not evidence.probes[0].step else ():
        if share > PARTED:
            return (
                f"In step 1, rounding takes {min(share, 1):.0%} of the values to the other side "
                f"of the clamp at {line}, and so it decides which give a gradient. find_fix can "
                "tell whether that does harm."
            )
    return ""


def _distance(evidence: Evidence) -> list[str]:
    if evidence.distance is None or any(p.has_broken_output for p in evidence.evaluations):
        return []
    calls = max(evidence.calls, evidence.compared)
    told = [
        f"The outputs are {evidence.distance:.2%} away from float32's, in the "
        f"{evidence.compared:,} of {calls:,} calls that were compared."
    ]
    if any(each.dtype in gaps.NARROW for each in evidence.weights.values()):
        told.append("Weights that are stored in 16 bits were taken as they are.")
    return told


def _notes(evidence: Evidence) -> list[str]:
    log, told = evidence.log, []
    if evidence.is_inference and evidence.saw_narrow and (evidence.distance or 0) < math.inf:
        told += _distance(evidence)
    for why, count in Counter(evidence.given_up).items():
        told.append(f"{count:,} of the probes had to be given up, and the run went on: {why}.")
    if log.skipped:
        told.append(
            f"The loss scaler skipped {log.skipped:,} of {log.steps:,} steps, and its scale "
            f"{'is stuck' if log.stuck >= thresholds.STUCK_SKIPS else 'ended'} at {log.scale:,g}."
        )
    if log.warming_up and any(w.lost > thresholds.HALF for p in evidence.probes for w in p.writes):
        told.append("The learning rate was still rising, so updates that round away were let pass.")
    return told + float8.note(evidence)


def _first_break(evidence: Evidence) -> FirstBreak | None:
    for probe in sorted(evidence.probes + evidence.evaluations, key=lambda probe: probe.step):
        sites: list[Site | None] = [h.origin.broke_at for h in harms(evidence, probe)]
        sites += [w.origin.broke_at for w in probe.writes if w.origin and not w.finite]
        if probe.wide_break and not probe.wide_finite:
            sites.append(probe.wide_break.site)
        is_routine = probe.skipped and evidence.log.skipping < thresholds.STUCK_SKIPS
        for site in filter(None, sites):
            if site.phase == "forward" or not is_routine:
                column = _COLUMNS.get(site.phase, "gradients")
                return FirstBreak(site.place.name, column, probe.step + 1)
    return None


def report(
    evidence: Evidence, rows: list[Row], conclusion: Conclusion, notes: Sequence[str] = ()
) -> Report:
    log = evidence.log
    if conclusion.float32_failure and evidence.float8_casts:
        conclusion = Conclusion(doubt=float8.DOUBT)
    labels = evidence.labels
    findings = [replace(f, label=f.label or labels.get(f.where, "")) for f in conclusion.findings]
    if not conclusion.float32_failure and all(f.cause != Cause.LOSS_SCALE_MISUSE for f in findings):
        findings += scaling.reported_scaled(evidence)  # Last, since it spoils no weight.
    if evidence.broken_weight:  # All that follows from such weights is beside the point.
        # But in inference no step can have broken them: a cast to float16 did.
        kept = [Cause.DTYPE_MISMATCH, *[Cause.FORWARD_OVERFLOW] * evidence.is_inference]
        findings = [each for each in findings if each.cause in kept]
    if evidence.is_inference:
        findings = [each.in_inference() for each in findings]
    failure = "" if evidence.broken_weight else conclusion.float32_failure
    doubt = "" if findings or failure else conclusion.doubt or _doubt(evidence)
    losses, scales = log.losses, log.scales
    stride = max(losses.stride, scales.stride)
    trace = Trace(
        evidence.format, rows, losses.points, scales.points, stride, _first_break(evidence)
    )
    notes = [*_notes(evidence), *notes]
    error = evidence.distance if evidence.is_inference else None
    return Report(findings, trace, log.steps, failure, doubt, log.skipped, notes, error=error)
