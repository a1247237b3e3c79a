"""Find the statistics that a loop replaces at each step, as in `total = total + loss`.

Nothing is written in place and no module holds them, so one is known only by this: a tensor that
was computed from it in one probe takes its place in the next.
"""

import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import STEP, Site
from halfmeasures.diagnosis.torch.assignments import Assignments
from halfmeasures.diagnosis.torch.lanes import fills_its_storage
from halfmeasures.diagnosis.torch.tensors import FORMATS, floats_in


@dataclass(frozen=True)
class _Heir:
    """A tensor that may come to replace the statistic with this key."""

    key: int
    source: str
    dtype: Any
    shape: Any
    stride: Any

    @classmethod
    def of(cls, key: int, source: str, tensor: Any) -> "_Heir":
        return cls(key, source, tensor.dtype, tensor.shape, tensor.stride())


class Successions:
    def __init__(self, assignments: Assignments) -> None:
        self.assignments, self.lanes = assignments, assignments.lanes
        self._heirs: weakref.WeakKeyDictionary[Any, _Heir] = weakref.WeakKeyDictionary()
        self._earlier_heirs = self._heirs.copy()
        self._replaced_at: dict[int, str] = {}
        """For each statistic, the line that makes its next value."""
        self._met: Counter[tuple[str, Any]] = Counter()

    def will_compute(self, inputs: list[Any], site: Site) -> None:
        for tensor in _candidates(inputs, site):
            storage = tensor.untyped_storage()
            if storage in self._heirs or self.lanes.of(tensor) or self.assignments.name_of(tensor):
                continue
            self._met[site.source, tensor.shape] += 1
            key = hash((site.source, tensor.shape, self._met[site.source, tensor.shape]))
            self._heirs[storage] = _Heir.of(key, "", tensor)
            if (earlier := self._earlier_heirs.get(storage)) and earlier.source:
                self._replaced_at[key] = earlier.source
            if key in self._replaced_at:
                self.assignments.follow(key, tensor, site)

    def computed(self, inputs: list[Any], results: list[Any], site: Site) -> None:
        for result in _candidates(results, site):
            found = (self._heirs.get(each.untyped_storage()) for each in floats_in(inputs))
            if heir := next((h for h in found if h and h.shape == result.shape), None):
                self._heirs[result.untyped_storage()] = _Heir.of(heir.key, site.source, result)

    def end_probe(self) -> dict[int, Any]:
        """The new value of each statistic that was replaced."""
        now = {}
        for storage, heir in self._heirs.items():
            if self._replaced_at.get(heir.key) == heir.source:
                empty = torch.empty(0, dtype=heir.dtype, device=storage.device)
                now[heir.key] = empty.set_(storage, 0, heir.shape, heir.stride)
            if heir.source:
                self.lanes.do_not_keep(storage)
        self._earlier_heirs, self._heirs = self._heirs, weakref.WeakKeyDictionary()
        self._met.clear()
        return now


def _candidates(tensors: list[Any], site: Site) -> list[Any]:
    if site.place is not STEP or site.phase == "backward":
        return []
    narrow = [each for each in floats_in(tensors) if each.dtype in FORMATS]
    return [each for each in narrow if not each.requires_grad and fills_its_storage(each)]
