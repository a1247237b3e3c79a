"""Run a step again under other conditions, and leave no trace of it."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from unittest.mock import patch

from halfmeasures.diagnosis.checks import scaling, thresholds, updates
from halfmeasures.diagnosis.keras import state
from halfmeasures.diagnosis.keras.recorder import Recorder, scale_of
from halfmeasures.diagnosis.measure.evidence import (
    OPTIMIZER,
    Probe,
    ScaleControl,
    ScaledReport,
    Site,
)

Step = Callable[[], Probe]
_SAME = 0.01
_ROUGHLY = 0.5  # A step may draw other random numbers when it is run again.


@contextmanager
def aside(recorder: Recorder, *, float32: bool = False, drawing: bool = False) -> Iterator[None]:
    """Undo what the block's probes write to variables."""
    shadows, written = recorder.shadows, state.Saved()
    try:
        with (
            patch.multiple(shadows, originals=written, lead=float32),
            patch.object(recorder, "drawing", drawing),
        ):
            yield
    finally:
        shadows.variables.clear()
        state.assign(written)


def try_unscaled_report(recorder: Recorder, first: Probe, step: Step) -> None:
    """If a step reports far more than the loss that it scaled, see what it reports at scale 1."""
    if not (recorder.scaled and first.wide_loss):
        return
    optimizer, loss, source = recorder.scaled
    scale = float(scale_of(optimizer))
    if min(scale, 2 * abs(first.wide_loss / (loss or 1))) < thresholds.SMALLEST_SCALE:
        return
    setting = "initial_scale" if hasattr(optimizer, "initial_scale") else "loss_scale_factor"
    with aside(recorder), patch.dict(vars(optimizer), {setting: 1.0}):
        if setting == "initial_scale" and optimizer.built:
            state.save_variables(recorder.shadows.originals, optimizer.dynamic_scale)
            optimizer.dynamic_scale.assign(1.0)
        plain = step().wide_loss
    if plain and math.isclose(first.wide_loss / plain, scale, rel_tol=_ROUGHLY):
        recorder.evidence.scaled_report = ScaledReport(first.wide_loss, plain, scale, source)


def try_another_scale(recorder: Recorder, first: Probe, step: Step) -> None:
    """Run a step in float32 at its own loss scale and at 1. A sound one does the same at both."""
    try_unscaled_report(recorder, first, step)
    if not recorder.scalers:
        return

    def run(scale: float | None) -> Probe:
        scales: state.Saved = {}
        state.save_variables(scales, *(each.dynamic_scale for each in recorder.scalers))
        with aside(recorder, float32=True):
            for scaler in recorder.scalers if scale else ():
                scaler.dynamic_scale.assign(scale)
            probe = step()
        state.assign(scales)
        return probe

    def differ(one: Probe, other: Probe) -> bool:
        ratio = scaling.scale_dependence(ScaleControl(1.0, one.received, other.received))
        return not math.isclose(ratio, 1, rel_tol=_SAME)

    usual, unscaled = run(None), run(1.0)
    factors = [
        [each.loss_factor for each in probe.received_gradients] for probe in (usual, unscaled)
    ]
    # A loss that does not follow the scale has a fixed one, and a step that differs from
    # itself has randomness that we cannot repeat. Neither can be judged in this way.
    if factors[0] == factors[1]:
        return
    if not differ(usual, unscaled):
        recorder.evidence.scale_free = True
    elif not differ(usual, run(None)):
        site = Site(OPTIMIZER, "optimizer", source=usual.update_source)
        first.scale_controls.append(
            ScaleControl(usual.scale or 1.0, usual.received, unscaled.received, site)
        )


def measure_memory(recorder: Recorder, step: Step) -> None:
    """How much of its old value each running statistic keeps, from two supposed values."""
    evidence, known = recorder.evidence, dict(recorder.shadows.originals)
    statistics = (updates.running_statistics(evidence) - evidence.memory.keys()) & known.keys()
    writes = []
    for factor in (1.0, 2.0) if statistics else ():
        with aside(recorder):
            for variable in statistics:
                recorder.shadows.displace_variable(*known[variable], factor)
            writes.append({write.variable: write for write in step().writes})
    for variable in statistics:
        low, high = (each.get(variable) for each in writes)
        if low and high and (moved := high.previous_total - low.previous_total):
            evidence.memory[variable] = (high.total - low.total) / moved
