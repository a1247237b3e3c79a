"""What each origin reached in one step: a reported value, a gradient or a variable."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from halfmeasures.diagnosis.measure.evidence import Evidence, Gradient, Origin, Place, Probe


@dataclass(frozen=True)
class LayerGradient:
    """The gradients of one layer's weights, taken together."""

    place: Place
    parts: list[Gradient]

    def _relative(self, gaps: list[float]) -> float:
        gap, size = math.hypot(*gaps), math.hypot(*(each.norm for each in self.parts))
        return math.inf if not math.isfinite(gap) else gap / size if size else 0.0

    @property
    def error(self) -> float:
        return self._relative([each.gap for each in self.parts])

    @property
    def control_error(self) -> float | None:
        gaps = [each.control_gap for each in self.parts if each.control_gap is not None]
        return self._relative(gaps) if gaps else None

    @property
    def origin(self) -> Origin | None:
        """The origin of most of the error."""
        return max(self.parts, key=lambda g: math.inf if math.isnan(g.gap) else g.gap).origin


@dataclass(frozen=True)
class Harm:
    origin: Origin
    error: float
    """The relative error, or inf where that needs no weighing."""
    effect: str
    control_error: float | None = None


def by_layer(evidence: Evidence, probe: Probe) -> list[LayerGradient]:
    layers: dict[Place, list[Gradient]] = defaultdict(list)
    for key, gradient in probe.gradients.items():
        if key in evidence.weights:
            layers[evidence.weights[key].place].append(gradient)
    return [LayerGradient(place, parts) for place, parts in layers.items()]


def harms(evidence: Evidence, probe: Probe) -> Iterator[Harm]:
    """The worst first."""
    for report in probe.wrong_reports:
        yield Harm(report.origin, math.inf, report.effect)
    layers = by_layer(evidence, probe)
    # An overflow may wipe out one weight's gradient and leave its larger neighbour's whole.
    layers += [
        LayerGradient(layer.place, [part])
        for layer in layers
        for part in layer.parts
        if part.origin and part.origin.kind == "overflow" and len(layer.parts) > 1
    ]
    for layer in sorted(layers, key=lambda layer: -layer.error):
        origin, error = layer.origin, layer.error
        name = layer.place.label if layer.place.name else "the model's weights"
        if origin and error < math.inf:
            effect = f"The gradient of {name} is {error:,.0%} away from the float32 one."
            yield Harm(origin, error, effect, layer.control_error)
        elif origin and origin.broke_at:
            effect = f"The gradient of {name} is inf or NaN, and in float32 it is finite."
            yield Harm(origin, error, effect)
    for write in probe.writes:
        if write.origin and not write.finite and (weight := evidence.weights.get(write.variable)):
            effect = f"It leaves inf or NaN in {weight.name}, which in float32 stays finite."
            yield Harm(write.origin, math.inf, effect)
