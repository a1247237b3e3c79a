"""Compare what a step wrote to weights, statistics and optimizer state with what float32 would."""

import itertools
import math
import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from halfmeasures.diagnosis.measure import writes
from halfmeasures.diagnosis.measure.evidence import (
    OPTIMIZER,
    Evidence,
    Phase,
    Probe,
    Role,
    Site,
    Weight,
    Write,
)
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import History
from halfmeasures.diagnosis.torch import tensors
from halfmeasures.diagnosis.torch.lanes import Lane, Lanes, fills_its_storage
from halfmeasures.diagnosis.torch.modules import Modules, Variable
from halfmeasures.diagnosis.torch.tensors import FORMATS

_LONG_AGO = 32
"""In this many steps, updates that are saved up have come to something."""


@dataclass(frozen=True)
class _Before:
    """A tensor that is about to be written, and a sample of it."""

    tensor: Any
    values: Array
    was_finite: bool
    phase: Phase
    source: str
    slope: Array | None = None

    @classmethod
    def of(cls, tensor: Any, phase: Phase, source: str) -> "_Before":
        has_slope = tensor.is_leaf and tensors.floats_in(tensor.grad) and phase != "forward"
        slope = tensors.sample(tensor.grad) if has_slope else None
        return cls(tensor, tensors.sample(tensor), tensors.is_finite(tensor), phase, source, slope)


class Assignments:
    """All the ops that change one tensor in one step count as one write."""

    def __init__(self, modules: Modules, lanes: Lanes, evidence: Evidence) -> None:
        self.modules, self.lanes, self.evidence = modules, lanes, evidence
        self.table = modules.table
        self.gradients: weakref.WeakSet[Any] = weakref.WeakSet()
        """The storages of gradients, which are written at every step and are no statistics."""
        self._named: dict[Any, list[tuple[Variable, Any]]] = {}
        """For each storage, the variables that it held when the probe began, and their values."""
        self._unnamed: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        """Narrow tensors that the loop keeps, each with a key and the probe that first wrote it."""
        self._sources: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._keys = itertools.count(1)
        self._probes = 0
        self._statistics: set[int] = set()
        self._nudges: dict[int, float] = {}
        self._before: dict[int, _Before] = {}
        self._unchanged: dict[Any, _Before] = {}
        """By storage, the weights that the running optimizer has yet to touch."""
        self._earlier: dict[int, tuple[int, Array]] = {}
        self._stepping: list[tuple[Any, _Before, dict[str, _Before]]] = []

    def begin_probe(self) -> None:
        self._probes += 1
        self._named.clear()
        for variable in self.modules.variables():
            tensor = variable.tensor.detach()
            self.lanes.forget(tensor)
            self._named.setdefault(tensor.untyped_storage(), []).append((variable, tensor))
            if variable.key in self._statistics:
                self._nudge(variable.key, tensor)

    def _nudge(self, key: int, tensor: Any) -> None:
        """Start a statistic from another value in one lane, to see how much of that it keeps."""
        if tensors.is_finite(tensor):
            wide = tensor.to(torch.float32, copy=True)
            self._nudges[key] = 1 + float(wide.abs().mean())
            nudged = wide + self._nudges[key]
            self.lanes.store(tensor, {Lane.WIDE: wide, Lane.NUDGED: nudged}, History())

    def _variable(self, tensor: Any) -> Variable | None:
        sharing = self._named.get(tensor.untyped_storage(), [])
        starts = [each for each in sharing if each[1].storage_offset() <= tensor.storage_offset()]
        return max(starts, key=lambda each: each[1].storage_offset())[0] if starts else None

    def name_of(self, tensor: Any) -> str:
        return variable.name if (variable := self._variable(tensor)) else ""

    def will_write(self, tensor: Any, site: Site) -> None:
        if site.phase in ("backward", "optimizer") or not tensors.floats_in(tensor):
            return
        storage = tensor.untyped_storage()
        if variable := self._variable(tensor):
            key, tensor = variable.key, variable.tensor
        elif (
            tensor.dtype in FORMATS and fills_its_storage(tensor) and storage not in self.gradients
        ):
            key, first_probe = self._unnamed.setdefault(storage, (next(self._keys), self._probes))
            if first_probe == self._probes:
                return  # Most never see a second step.
            if key not in self._before and not tensor.requires_grad:
                self.follow(key, tensor, site)
        else:
            return
        if key not in self._before and tensors.floats_in(tensor):
            self._before[key] = _Before.of(tensor, site.phase, site.source)

    def follow(self, key: int, tensor: Any, site: Site) -> None:
        """Take a tensor that no module holds for a statistic, which is about to change."""
        name, dtype = "A tensor that the loop keeps", tensors.dtype_name(tensor)
        self.table.weights.setdefault(key, Weight(name, site.place, dtype, False))
        self._before[key] = _Before.of(tensor, site.phase, site.source)
        self._nudge(key, tensor)

    def wrote(self, tensor: Any, role: Role, probe: Probe) -> None:
        """An update that begins by multiplying its weight is decaying it, which counts apart."""
        found = self._unchanged.pop(tensor.untyped_storage(), None)
        if found and role is Role.MULTIPLY and found.tensor.shape == tensor.shape:
            key = self.modules.key(found.tensor)
            write = self._compare(key, replace(found, slope=None), tensor)[0]
            probe.writes += [write] if write.is_decay else []

    def has_written(self, keys: Any) -> bool:
        return not self._before.keys().isdisjoint(keys)

    def before_update(self, optimizer: Any, parameters: list[Any], source: str) -> None:
        self._stepping = []
        for weight in parameters:
            key, dtype = self.modules.key(weight), tensors.dtype_name(weight)
            self.table.weights.setdefault(key, Weight("a parameter", OPTIMIZER, dtype, True))
            state = _float_state(optimizer, weight)
            slots = {name: _Before.of(each, "optimizer", source) for name, each in state.items()}
            before = _Before.of(weight, "optimizer", source)
            self._stepping.append((weight, before, slots))
            self._unchanged[weight.untyped_storage()] = before

    def after_update(self, optimizer: Any, probe: Probe) -> None:
        for weight, before, slots in self._stepping:
            key = self.modules.key(weight)
            for name, tensor in _float_state(optimizer, weight).items():
                earlier = slots.get(name)
                if earlier is None or earlier.tensor.shape != tensor.shape:
                    earlier = _Before.of(torch.zeros_like(tensor), "optimizer", before.source)
                probe.writes.append(self._compare(hash((key, name)), earlier, tensor)[0])
                if tensor.ndim and probe.finite_gradients:
                    wide = tensors.sample(self.lanes.value(tensor))
                    self.table.add(key, "optimizer state", tensors.dtype_name(tensor), wide)
            self._file(probe, key, before, weight)
            if self.evidence.compensates and weight.dtype in FORMATS:
                probe.writes[-1] = self._allow_for_carrying(probe.writes[-1], before, probe.step)
        self._unchanged.clear()
        for weight, _, _ in self._stepping:
            for tensor in (weight, *_float_state(optimizer, weight).values()):
                self.lanes.forget(tensor)
        self._stepping = []

    def _allow_for_carrying(self, write: Write, before: _Before, step: int) -> Write:
        """An optimizer may save small updates up, so a weight that has since moved lost none."""
        since, earlier = self._earlier.get(write.variable, (step, before.values))
        if not 0 < step - since < _LONG_AGO:
            self._earlier[write.variable] = (step, before.values)
        if step - since < _LONG_AGO or earlier.shape != before.values.shape:
            return replace(write, lost=0.0)
        return replace(write, lost=min(write.lost, float(np.mean(earlier == before.values))))

    def end_probe(self, probe: Probe, replaced: dict[int, Any], *, has_optimizer: bool) -> None:
        now = {key: replaced.get(key, before.tensor) for key, before in self._before.items()}
        for storage, sharing in self._named.items():
            for variable, old in sharing:
                new = variable.tensor
                is_rebound = (
                    isinstance(new, torch.Tensor)
                    and tensors.floats_in(new)
                    and (new.shape, new.dtype) == (old.shape, old.dtype)
                    and new.untyped_storage() is not storage
                    and (variable.is_registered or tensors.is_finite(new))
                )
                if is_rebound:
                    source = self._sources.get(new.untyped_storage(), "")
                    self._before.setdefault(variable.key, _Before.of(old, "forward", source))
                    now[variable.key] = new
        for key, tensor in now.items():
            # Outside its optimizer, a trained weight is only clipped or copied from a master copy.
            is_routine = has_optimizer and key in probe.gradients and tensors.is_finite(tensor)
            if key in self.table.weights and not is_routine:
                self._file(probe, key, self._before[key], tensor)
                if tensor.dtype in FORMATS and key not in probe.gradients:
                    self._note_statistic(key, tensor)
        for tensor in now.values():
            self.lanes.forget(tensor)
        self.clear()

    def clear(self) -> None:
        for held in (self._named, self._before, self._nudges, self._stepping, self._unchanged):
            held.clear()

    def made(self, tensor: Any, site: Site) -> None:
        """Note the line that made a tensor, in case a module comes to keep it."""
        if self._statistics:
            self._sources[tensor.untyped_storage()] = site.source

    def _note_statistic(self, key: int, tensor: Any) -> None:
        self._statistics.add(key)
        if key in self._nudges:
            kept = self.lanes.value(tensor, Lane.NUDGED) - self.lanes.value(tensor)
            share = float(kept.mean()) / self._nudges[key]
            self.evidence.memory[key] = share if math.isfinite(share) else 0.0

    def _file(self, probe: Probe, key: int, before: _Before, tensor: Any) -> None:
        write, intended, stuck = self._compare(key, before, tensor)
        probe.writes.append(write)
        if probe.finite_gradients or before.phase != "optimizer":
            self.table.add(key, "updates", tensors.dtype_name(tensor), intended)
            if write.format:
                self.table.count_updates(write, intended, stuck)

    def _compare(self, key: int, before: _Before, tensor: Any) -> tuple[Write, Array, Array]:
        old, new = before.values, tensors.sample(tensor)
        values = (old, new, old.astype(np.float64), tensors.sample(self.lanes.value(tensor)))
        origin = self.lanes.history(tensor).origin
        write, intended, stuck = writes.summarise(
            key, before.phase, values, origin, None, before.slope, before.source
        )
        whole = tensor.numel() / new.size
        write = replace(
            write,
            count=tensor.numel(),
            finite=tensors.is_finite(tensor) or not before.was_finite,
            gain=write.gain * whole,
            intended_gain=write.intended_gain * whole,
        )
        return write, intended, stuck


def _float_state(optimizer: Any, weight: Any) -> dict[str, Any]:
    state = optimizer.state.get(weight, {})
    return {
        name: value
        for name, value in (state.items() if isinstance(state, dict) else ())
        if isinstance(value, torch.Tensor) and tensors.floats_in(value)
    }
