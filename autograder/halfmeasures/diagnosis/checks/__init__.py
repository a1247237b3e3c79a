"""From evidence to findings, in the order in which a step meets them.

Each rule asks for harm as well as an anomaly: something must have reached the loss, a gradient
or a variable, and a control must have been free of it.
"""

from dataclasses import replace

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks import float8, gradients, scaling, updates, values
from halfmeasures.diagnosis.measure.evidence import Evidence

_NAMED = 3


def findings(evidence: Evidence, *, is_over: bool = False) -> list[Finding]:
    """One finding for each cause, the root cause first.

    Until the run `is_over`, what looks like inference may be the validation before a training.
    """
    # What follows a wrong step is its consequence, so the evidence ends with that step.
    wrong_steps = [probe.step for probe, _ in updates.state_faults(evidence)]
    misuse = [*scaling.misuse(evidence), *scaling.depends_on_scale(evidence)]
    if misuse and scaling.is_oversized(evidence):
        wrong_steps.append(evidence.probes[0].step)
    spoiled = list(updates.spoiled_state(evidence))
    if spoiled and evidence.spoiled_state:
        wrong_steps.append(evidence.spoiled_state.step)
    if wrong_steps:
        evidence = evidence.until(min(wrong_steps))
    misuse += scaling.restarts(evidence)
    found = [*values.stale_copies(evidence), *float8.faults(evidence)]
    found = found or _stuck_first(evidence, list(values.forward_faults(evidence)))
    found += misuse
    found = found or list(gradients.overflow(evidence))
    found = found or list(gradients.underflow(evidence))
    found += [*spoiled, *updates.optimizer_state(evidence)]
    # Wrong gradients or wrong steps say nothing about whether sound ones would be lost.
    found = found or list(updates.lost_updates(evidence))
    found = found or list(values.spoiled_outputs(evidence) if is_over else ())
    return _one_for_each_cause(evidence, found)


def _stuck_first(evidence: Evidence, forward: list[Finding]) -> list[Finding]:
    """A layer that reads its own stuck counter sees values merge, but the update was lost first."""
    merged = {finding.where for finding in forward if finding.cause == Cause.PRECISION_LOSS}
    statistics = updates.running_statistics(evidence)
    if not merged & {evidence.weights[variable].place.name for variable in statistics}:
        return forward
    stuck = {f.where: f for f in updates.lost_updates(evidence) if f.where in merged}
    return [stuck.get(f.where, f) if f.cause == Cause.PRECISION_LOSS else f for f in forward]


def _one_for_each_cause(evidence: Evidence, found: list[Finding]) -> list[Finding]:
    joined, labels = [], evidence.labels
    trained = {each.place.name for each in evidence.weights.values() if each.trainable}
    for cause in dict.fromkeys(finding.cause for finding in found):
        first, *rest = (finding for finding in found if finding.cause == cause)
        names = {each.where: labels.get(each.where, each.place) for each in (first, *rest)}
        label, *others = names.values()
        more = f" and {len(others) - _NAMED} more" if len(others) > _NAMED else ""
        also = f" The same happens in {', '.join(others[:_NAMED])}{more}." if others else ""
        if more and cause == Cause.LOST_UPDATE and 2 * len(trained & names.keys()) > len(trained):
            label, also = f"the whole model ({len(names)} layers)", f" That is in {label}.{also}"
        joined.append(replace(first, evidence=first.evidence + also, label=label))
    return joined
