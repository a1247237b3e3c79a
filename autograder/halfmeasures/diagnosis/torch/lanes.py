"""The shadows of tensors. They hang on storage, so views and in-place ops share them.

A shadow has one lane for each way in which the step is being computed. `WIDE` is always there,
and a tensor that lacks another lane has its `WIDE` value in it.
"""

import enum
import weakref
from dataclasses import dataclass, replace
from typing import Any

import torch

from halfmeasures.diagnosis.measure.origins import History
from halfmeasures.diagnosis.torch.tensors import is_plain, widen


class Lane(enum.Enum):
    WIDE = enum.auto()
    """In float32."""
    CONTROL = enum.auto()
    """With ordinary rounding left in, but with the suspects in float32."""
    UNSCALED = enum.auto()
    """In float32, at a loss scale of 1."""
    NUDGED = enum.auto()
    """In float32, with each running statistic started from another value."""


@dataclass
class Shadow:
    dtype: Any
    lanes: dict[Lane, Any]
    """Each is flat, with one value for each of the storage's."""
    history: History
    is_input: bool = False
    """The loop made it from data, outside any module, so the next step may be what uses it."""


def _like(flat: Any, tensor: Any) -> Any:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _length(tensor: Any) -> int:
    return int(tensor.untyped_storage().nbytes() // tensor.element_size())


def fills_its_storage(tensor: Any) -> bool:
    return bool(tensor.numel() == _length(tensor))


def whole_storage(tensor: Any) -> Any:
    """A flat tensor of all the values in this one's storage."""
    return torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(tensor.untyped_storage())


class Lanes:
    def __init__(self) -> None:
        self._shadows: weakref.WeakKeyDictionary[Any, Shadow] = weakref.WeakKeyDictionary()

    def of(self, tensor: Any) -> Shadow | None:
        shadow = self._shadows.get(tensor.untyped_storage()) if is_plain(tensor) else None
        if shadow is None or shadow.dtype is not tensor.dtype:
            return None
        return shadow if shadow.lanes[Lane.WIDE].numel() == _length(tensor) else None

    def has(self, tensor: Any, lane: Lane) -> bool:
        return (shadow := self.of(tensor)) is not None and lane in shadow.lanes

    def history(self, tensor: Any) -> History:
        return shadow.history if (shadow := self.of(tensor)) else History()

    def value(self, tensor: Any, lane: Lane = Lane.WIDE) -> Any:
        """The tensor as a lane has it. Without a shadow, this may be the tensor itself."""
        shadow = self.of(tensor)
        if shadow is None:
            return widen(tensor)
        return _like(shadow.lanes.get(lane, shadow.lanes[Lane.WIDE]), tensor)

    def store(
        self, tensor: Any, values: dict[Lane, Any], history: History, *, is_input: bool = False
    ) -> None:
        """Make `values`, which nothing else may hold on to, the shadow of `tensor`."""
        length, storage = _length(tensor), tensor.untyped_storage()
        is_whole = fills_its_storage(tensor)
        if is_whole and all(
            each.stride() == tensor.stride() and fills_its_storage(each) for each in values.values()
        ):
            flat = {lane: each.as_strided((length,), (1,), 0) for lane, each in values.items()}
            self._shadows[storage] = Shadow(tensor.dtype, flat, history, is_input)
            return
        shadow = self.of(tensor)
        if shadow is None:
            wide = whole_storage(tensor).to(values[Lane.WIDE].dtype, copy=True)
            shadow = self._shadows[storage] = Shadow(tensor.dtype, {Lane.WIDE: wide}, history)
        elif is_whole or not shadow.history.origin:
            shadow.history = replace(history, merge=history.merge or shadow.history.merge)
        for lane in values.keys() - shadow.lanes.keys():
            shadow.lanes[lane] = shadow.lanes[Lane.WIDE].clone()
        for lane, flat in shadow.lanes.items():
            _like(flat, tensor).copy_(values.get(lane, values[Lane.WIDE]))

    def forget(self, tensor: Any) -> None:
        """Take a tensor, and all that shares its storage, as exact from here on."""
        if is_plain(tensor):
            self._shadows.pop(tensor.untyped_storage(), None)

    def do_not_keep(self, storage: Any) -> None:
        if shadow := self._shadows.get(storage):
            shadow.is_input = False

    def keep_only_inputs(self) -> None:
        for storage, shadow in list(self._shadows.items()):
            if shadow.is_input:
                shadow.lanes = {Lane.WIDE: shadow.lanes[Lane.WIDE]}
            else:
                del self._shadows[storage]

    def clear(self) -> None:
        self._shadows.clear()
