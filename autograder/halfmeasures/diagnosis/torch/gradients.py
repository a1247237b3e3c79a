"""Measure each gradient beside its shadow, from the backward pass to the optimizer."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import (
    OPTIMIZER,
    Gradient,
    Probe,
    ReceivedGradients,
    ScaleControl,
    Site,
)
from halfmeasures.diagnosis.measure.origins import History
from halfmeasures.diagnosis.torch import tensors
from halfmeasures.diagnosis.torch.lanes import Lane
from halfmeasures.diagnosis.torch.modules import Modules
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.diagnosis.torch.shadow import Shadows


class Gradients:
    """Those of one probe."""

    def __init__(
        self, probe: Probe, shadows: Shadows, modules: Modules, *, try_unscaled: bool
    ) -> None:
        self.probe, self.shadows, self.lanes = probe, shadows, shadows.lanes
        self.table, self._key = modules.table, modules.key
        self._tries_unscaled = try_unscaled
        self._has_unscaled = False
        self._begun_unseen: set[int] = set()
        """Weights that had a gradient before this probe, which is scaled in every lane."""
        self._drops_the_scale: Site | None = None
        self._changes_while_scaled: tuple[Site, bool] | None = None
        """The first line that changed a gradient before it was unscaled, and whether it clips."""
        self._is_unscaled = False
        self._factor = 1.0
        self._after_backward: dict[int, float] = {}

    def follow_scale(self, scale: Any, at_one: float = 1.0) -> None:
        """Give a scaler's scale the value 1 in the unscaled lane."""
        if self._tries_unscaled and not self.lanes.has(scale, Lane.UNSCALED):
            lanes = {Lane.WIDE: scale.clone(), Lane.UNSCALED: torch.full_like(scale, at_one)}
            self.lanes.store(scale, lanes, History())
            self._has_unscaled = True

    def before_backward(self, roots: list[Any], weights: list[Any]) -> None:
        for weight in weights:
            key = self._key(weight)
            is_new = key not in self.probe.gradients and tensors.floats_in(weight.grad)
            if is_new and weight.grad.any():
                self._begun_unseen.add(key)
        self._factor = max(self._factor, *map(_factor_on, roots), 1.0)
        for node in _custom_nodes(roots) if self._has_unscaled else ():
            node.register_hook(self._checker(self.shadows.sites.of_node(node)))

    def _checker(self, site: Site) -> Any:
        def follows_scale(tensor: Any) -> bool:
            return not torch.equal(
                self.lanes.value(tensor), self.lanes.value(tensor, Lane.UNSCALED)
            )

        def is_filled_unseen(tensor: Any) -> bool:
            return not self.lanes.of(tensor) and tensor.untyped_storage() in self.shadows.blank

        def check(made: Any, given: Any) -> None:
            with tensors.unseen():
                deaf = [t for t in tensors.floats_in(made) if t.any() and not follows_scale(t)]
                if not (deaf and any(map(follows_scale, tensors.floats_in(given)))):
                    return
                if any(map(is_filled_unseen, deaf)):
                    self.shadows.broken_lanes.add(Lane.UNSCALED)
                else:
                    self._drops_the_scale = self._drops_the_scale or site

        return check

    def will_change(self, op: Op, others: list[Any], site: Site) -> None:
        """An op of the loop's is about to write to gradients. `others` are its further inputs."""
        self._is_unscaled |= "unscale" in op.name
        if not self._is_unscaled and not (self._changes_while_scaled or (site, False))[1]:
            clips = "clamp" in op.name or any(self.lanes.history(t).is_gradient for t in others)
            if clips or not self._changes_while_scaled:
                self._changes_while_scaled = site, clips

    def measure(self, weight: Any, gradient: Any) -> None:
        key = self._key(weight)
        if key in self._begun_unseen and not tensors.is_finite(self.lanes.value(gradient)):
            return  # It is left over from a step that a scaler skipped.
        probe, wide = self.probe, self.lanes.value(gradient)
        history, size = self.lanes.history(gradient), tensors.norm(wide)
        if not math.isfinite(size) and not tensors.is_finite(wide):
            probe.wide_finite, probe.wide_break = False, probe.wide_break or history.wide_break
        flushed = int(((gradient == 0) & (wide != 0)).sum()) / max(int(wide.count_nonzero()), 1)
        control_gap = None
        if self.lanes.has(gradient, Lane.CONTROL):
            control_gap = tensors.norm(self.lanes.value(gradient, Lane.CONTROL) - wide)
        gap = tensors.norm(gradient - wide)
        probe.gradients[key] = Gradient(
            wide.numel(), size, gap, flushed, history.origin, control_gap
        )
        self._after_backward.setdefault(key, size)
        if self.shadows.sites.phase != "optimizer":
            self._after_backward[key] = size
            self.table.add(key, "gradients", tensors.dtype_name(gradient), tensors.sample(wide))

    def hand_over(self, optimizer: Any, weights: list[Any]) -> None:
        """Measure what an optimizer gets. It is then judged on those, right or wrong."""
        probe, lanes = self.probe, self.lanes
        for weight in weights:
            origin = lanes.history(weight.grad).origin
            is_new = self._key(weight) not in probe.gradients
            if is_new or (origin and origin.site.phase == "between"):
                self.measure(weight, weight.grad)
        # A fused optimizer is handed the scale, and unscales by itself.
        divisor = getattr(optimizer, "grad_scale", None)

        def norms(lane: Lane) -> dict[int, float]:
            scale = 1.0 if divisor is None else float(lanes.value(divisor, lane))
            return {
                self._key(each): tensors.norm(lanes.value(each.grad, lane)) / (scale or math.nan)
                for each in weights
                if self._key(each) not in self._begun_unseen
            }

        if self._has_unscaled and Lane.UNSCALED not in self.shadows.broken_lanes:
            site, clips = Site(OPTIMIZER, "optimizer", source=probe.update_source), False
            if self._changes_while_scaled:
                changer, clips = self._changes_while_scaled
                site = replace(site, source=changer.source)
            at_scale, at_one = norms(Lane.WIDE), norms(Lane.UNSCALED)
            site, was_read = self._drops_the_scale or site, self.shadows.scale_was_read
            control = ScaleControl(probe.scale or 1.0, at_scale, at_one, site, was_read, clips)
            probe.scale_controls.append(control)
        elif probe.scale is None:
            received = norms(Lane.WIDE)
            before = math.hypot(*(self._after_backward.get(key, 0) for key in received))
            factor, source = self._factor, probe.update_source
            probe.received_gradients.append(
                ReceivedGradients(
                    math.hypot(*received.values()), before, factor, factor, 1.0, source
                )
            )
        told = [divisor, getattr(optimizer, "found_inf", None)]
        for tensor in tensors.tensors_in([told, [each.grad for each in weights]]):
            lanes.forget(tensor)
        self._begun_unseen |= set(map(self._key, weights))  # A second optimizer may share them.


def _factor_on(loss: Any) -> float:
    """The number by which the loop multiplied its loss, as it does to scale that by hand."""
    node = loss.grad_fn
    if node and node.name() == "DivBackward0":  # By the number of micro-batches, say.
        node = node.next_functions[0][0]
    if not node or node.name() != "MulBackward0" or node.next_functions[1][0]:
        return 1.0
    # To unpack what a checkpoint saved would run the user's code again.
    is_at_hand = loss.numel() == 1 and not getattr(node._raw_saved_other, "unpack_hook", True)
    return abs(float(node._saved_other)) if is_at_hand else 1.0


def _custom_nodes(roots: list[Any]) -> Iterator[Any]:
    """The autograd nodes below these tensors whose backward is the user's own."""
    waiting = [each.grad_fn for each in roots if each.grad_fn]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            yield node
        below = {each for each, _ in node.next_functions if each} - seen
        seen |= below
        waiting += below
