"""Notice a 16-bit copy of a weight that is used after it has gone out of date."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import Origin, Role
from halfmeasures.diagnosis.measure.origins import History
from halfmeasures.diagnosis.torch import tensors
from halfmeasures.diagnosis.torch.lanes import Lane, Lanes
from halfmeasures.diagnosis.torch.sites import Sites


class Casts:
    """Autocast hands out its cached copies with no op, so each is checked where it is used."""

    def __init__(self, lanes: Lanes, sites: Sites) -> None:
        self.lanes, self.sites = lanes, sites
        self._weights: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._checked: weakref.WeakSet[Any] = weakref.WeakSet()
        self._stale: list[Origin] = []
        self._cut_off: dict[Any, Origin] = {}

    def made(self, weight: Any, copy: Any) -> None:
        self._weights[copy.untyped_storage()] = weight
        self._checked.add(copy.untyped_storage())

    def used(self, copy: Any) -> None:
        storage = copy.untyped_storage()
        weight = self._weights.get(storage)
        if weight is None and copy.grad_fn and copy.grad_fn.name() == "ToCopyBackward0":
            weight = getattr(copy.grad_fn.next_functions[0][0], "variable", None)
        if not isinstance(weight, torch.nn.Parameter) or weight.shape != copy.shape:
            return
        if not weight.requires_grad or copy._is_view():
            return
        is_cut_off = torch.is_grad_enabled() and not copy.requires_grad
        if storage in self._checked and not is_cut_off:
            return
        site, format = self.sites.here(), tensors.FORMATS[copy.dtype]
        if site.phase != "forward":
            return
        subject = f"autocast's {format.name} copy of a weight"
        if is_cut_off:
            detail = "was made under no_grad and is used again, so that weight gets no gradient"
            self._cut_off[weight] = Origin("stale", site, subject, format, detail, role=Role.STORED)
        elif differing := int((weight.to(copy) != copy).sum()) * tensors.is_finite(weight):
            detail = f"is out of date: {differing / copy.numel():.0%} of its values have changed"
            self._stale.append(Origin("stale", site, subject, format, detail, role=Role.STORED))
            current = weight.to(copy.device, torch.float32, copy=True)
            self.lanes.store(copy, {Lane.WIDE: current}, History())
        self._checked.add(storage)

    def end_probe(self, lacks_gradient: Callable[[Any], bool]) -> list[Origin]:
        """What was found. `lacks_gradient` says whether a backward pass left a weight out."""
        found = self._stale + [each for w, each in self._cut_off.items() if lacks_gradient(w)]
        self._stale, self._cut_off = [], {}
        self._checked.clear()
        return found
