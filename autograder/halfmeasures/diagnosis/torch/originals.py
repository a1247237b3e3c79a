"""Give a shadow to a 16-bit tensor that was rounded before the probe, and has no original left.

Such a buffer or input is tested by moving it as far as rounding typically does.
"""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import Origin, Place, Role, Site, WideBreak
from halfmeasures.diagnosis.measure.origins import History, OpOutput
from halfmeasures.diagnosis.torch import tensors
from halfmeasures.diagnosis.torch.lanes import Lane, Lanes, whole_storage
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.numerics import FLOAT16

_MOST_VALUES = 2**24
"""A batch may be a view of the whole data set, which is too large to copy."""


class Originals:
    def __init__(self, lanes: Lanes, name_of: Callable[[Any], str]) -> None:
        self.lanes, self.name_of = lanes, name_of
        self.are_supposed = False
        """Whether buffers and inputs are moved, to see if the outputs depend on their rounding."""
        self.made_here: weakref.WeakSet[Any] = weakref.WeakSet()
        """Storage that has no shadow, though it is new."""
        self.read_in: dict[Place, tuple[str, bool]] = {}
        """The name of a moved tensor that each place has read, and whether it holds a 0 or a 1."""

    def adopt(self, tensor: Any, op: Op, site: Site) -> None:
        is_float16 = tensor.dtype is torch.float16
        if is_float16 and not tensors.is_finite(tensor):
            self._bring_into_range(whole_storage(tensor), self.name_of(tensor), op, site)
        elif site.phase != "forward" or op.written or tensor.requires_grad:
            return
        elif is_float16 and tensor.numel() == 1 and tensor.item() == 0:  # It may have been a guard.
            self.lanes.store(tensor, {Lane.WIDE: tensor.float() + 1e-12}, History())
        elif self.are_supposed and not tensors.is_weight(
            tensor._base if tensor._is_view() else tensor
        ):
            self._move(whole_storage(tensor), self.name_of(tensor), site)

    def _bring_into_range(self, tensor: Any, name: str, op: Op, site: Site) -> None:
        subject, largest = f"the stored {name}" if name else "an input", FLOAT16.max
        detail = f"is inf already, so past {largest:.0f}"
        origin = Origin("overflow", site, subject, FLOAT16, detail, role=Role.STORED)
        history = History(math.inf, origin)
        if tensor.isnan().any():
            history = History(wide_break=WideBreak(site, op.name, unseen=True))
        wide = tensor.float().clamp(-2 * largest, 2 * largest)
        self.lanes.store(tensor, {Lane.WIDE: wide}, history)

    def _move(self, tensor: Any, name: str, site: Site) -> None:
        """Move each value by as much as rounding typically moves one. Round numbers stay."""
        if tensor.untyped_storage() in self.made_here or tensor.numel() > _MOST_VALUES:
            return
        wide, last_bits = tensor.float(), tensor.view(torch.int16) & 3
        eps = torch.finfo(tensor.dtype).eps
        is_round = (last_bits == 0) | ((wide == wide.round()) & (wide.abs() <= 2 / eps))
        if not is_round.all():
            has_pole = bool(name and ((wide == 0) | (wide == 1)).any())
            if name or site.place not in self.read_in:
                self.read_in[site.place] = name or "an input", has_pole
            moved = wide * (1 + torch.where(last_bits == 2, eps, -eps) / 4)
            self.lanes.store(tensor, {Lane.WIDE: wide.where(is_round, moved)}, History())

    def wide_break(self, result: OpOutput) -> WideBreak:
        """The shadow of a buffer that was stored as 0 or 1 breaks an op just as the buffer does."""
        name, has_pole = self.read_in.get(result.site.place, ("", False))
        stored = None
        if has_pole and result.role is Role.STEEP:
            detail = (
                f"is undefined at a value that comes from {name}. That is stored in "
                f"{result.format.name}, which has rounded whatever lay near 0 or 1 onto it"
            )
            stored = Origin("pole", result.site, result.op, result.format, detail, role=Role.BUFFER)
        return WideBreak(result.site, result.op, unseen=bool(name), stored=stored)

    def own_up(self, origin: Origin) -> None:
        """Say in an origin that the rounding which it magnifies may be a supposed one."""
        name = self.read_in.get(origin.site.place, ("",))[0]
        if name and origin.kind == "cancel" and origin.role is not Role.BUFFER:
            origin.role = Role.BUFFER
            origin.detail += (
                f". This code reads {name}, which is stored in {origin.format.name}. Its float32 "
                "original is gone, so the shadow supposes one that is a typical rounding away"
            )
