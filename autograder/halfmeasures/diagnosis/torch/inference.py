"""Compare with its shadow what a model returns, and what the loop makes of that."""

import math
from collections import defaultdict
from typing import Any

from halfmeasures.diagnosis.measure import gaps, outputs
from halfmeasures.diagnosis.measure.evidence import LOSS, STEP, Place, Probe, Reported, Role
from halfmeasures.diagnosis.measure.origins import History, OpOutput
from halfmeasures.diagnosis.torch import tensors
from halfmeasures.diagnosis.torch.lanes import Lanes

_FILLS = ("where", "masked_fill", "masked_fill_")
"""NaN that one of these made was put there on purpose."""


class Inference:
    """The outputs of one probe. They count only if no backward pass follows."""

    def __init__(self, probe: Probe, lanes: Lanes) -> None:
        self.probe, self.lanes = probe, lanes
        self._squares: dict[tuple[Place, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
        """For each output of each model, the squares of its errors and of its values."""
        self.has_meant_breaks = False
        self._harmed: list[Reported] = []
        self._unused: dict[int, tuple[History, Reported]] = {}
        """Wrong values that the loop made and no op has taken yet. They may be its results."""

    @property
    def is_harmed(self) -> bool:
        return bool(self._harmed)

    def returned(self, place: Place, returned: Any, *, is_model: bool) -> None:
        self.probe.calls += is_model
        for index, tensor in enumerate(tensors.tensors_in(returned)):
            if not (tensors.is_plain(tensor) and tensor.numel()):
                continue
            history = self.lanes.history(tensor)
            is_sound = tensors.is_finite(tensor)
            read = tensors.sample if is_sound else tensors.array
            ours, theirs = read(tensor), read(self.lanes.value(tensor))
            self._harmed += filter(None, [outputs.harm("output", ours, theirs, history)])
            self.probe.doubtful_outputs += filter(None, [outputs.tied(tensor.shape, history)])
            if is_model and not is_sound and tensors.any_broken([self.lanes.value(tensor)]):
                self._broke(history, has_nan=bool(self.lanes.value(tensor).isnan().any()))
            if is_model and tensor.is_floating_point():
                ours, theirs = outputs.without_masks(ours, theirs, history)
                self._squares[place, index][0] += gaps.norm(ours - theirs) ** 2
                self._squares[place, index][1] += gaps.norm(theirs) ** 2

    def _broke(self, history: History, *, has_nan: bool) -> None:
        """The shadow holds inf or NaN too."""
        if not has_nan or (history.wide_break and history.wide_break.op in _FILLS):
            self.has_meant_breaks = True
        else:
            self.probe.output_break = self.probe.output_break or history.wide_break
            self.probe.has_broken_output = True

    def saw(self, result: OpOutput, history: History) -> None:
        is_the_loops = result.site.place in (LOSS, STEP)
        if result.role is Role.CHOICE and result.narrow.dtype.kind in "iu":
            wrong = outputs.wrong_choice(result, history, is_the_loops=is_the_loops)
            self.probe.doubtful_outputs += filter(None, [wrong])
        elif is_the_loops and (
            history.error > outputs.OFF or history.has_merged or history.wide_break
        ):
            wrong = outputs.harm("loop's result", result.narrow, result.wide, history)
            if wrong := wrong or outputs.tied(result.wide.shape, history):
                self._unused[id(history)] = (history, wrong)

    def used(self, inputs: list[Any]) -> None:
        for tensor in inputs if self._unused else ():
            self._unused.pop(id(self.lanes.history(tensor)), None)

    def end_probe(self) -> None:
        probe = self.probe
        if probe.training:
            return
        results = [wrong for _, wrong in self._unused.values()]
        for wrong in self._harmed + results:
            wrong.origin.escaped = True
        broken = [wrong for wrong in results if wrong.origin.kind in ("overflow", "pole")]
        probe.wrong_reports[:0] = (self._harmed + broken)[:1]
        probe.doubtful_outputs += results
        del probe.doubtful_outputs[outputs.FEW :]
        distances = [math.sqrt(gap / size) for gap, size in self._squares.values() if size]
        if probe.calls:
            probe.distance = max((math.inf if math.isnan(d) else d for d in distances), default=0.0)
