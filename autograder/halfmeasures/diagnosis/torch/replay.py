"""Probe a pass that has failed, by running its tape again. No hook runs, and no trace is left."""

import random
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from halfmeasures.diagnosis.measure.evidence import Probe, Role
from halfmeasures.diagnosis.measure.origins import Suspects
from halfmeasures.diagnosis.torch import modes, tensors
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.diagnosis.torch.recorder import Recorder
from halfmeasures.diagnosis.torch.tape import (
    Entry,
    Pass,
    TapedTensor,
    is_stock_loss,
    outputs_of,
    random_state,
    set_random_state,
)


class _Communicates(BaseException):
    """The other processes are not replaying, so they would never answer."""


def replay(recorder: Recorder, taken: Pass, step: int, *, calls_modules: bool) -> Probe:
    """Run a pass beside its shadow.

    Without `calls_modules`, only PyTorch's own functions run, on what the modules had returned.
    """
    made = {} if calls_modules else dict(taken.outputs)
    entries = [
        e for e in taken.entries if calls_modules or not _is_module(e) or is_stock_loss(e.function)
    ]
    with torch.inference_mode(False), _leaving_no_trace(recorder, taken):
        recorder.begin(step, Suspects())
        try:
            recorder.attend()
            # What the loop's own call raised, this raises too, and the shadows have noted why.
            with suppress(Exception, _Communicates):
                for entry in entries:
                    _run(recorder, entry, made)
                if taken.loss is not None:
                    recorder.note_loss(made[taken.loss])
                    if calls_modules:
                        scale = 1 if taken.scale is None else taken.scale
                        _differentiate(recorder, made[taken.loss] * scale)
        finally:
            probe = recorder.end(has_optimizer=True)
            recorder.attend()
            recorder.sites.source = ""
    calls = filter(_is_module, taken.entries)
    probe.training = taken.loss is not None or any(entry.with_gradients for entry in calls)
    if not calls_modules:  # Why an output held inf was not seen, and it may be meant to.
        probe.wrong_reports = [r for r in probe.wrong_reports if r.origin.role is not Role.STORED]
        probe.doubtful_outputs = []
    # The pass had written its buffers once already, so only their breaking means anything.
    probe.writes = [write for write in probe.writes if not write.finite]
    return probe


def _is_module(entry: Entry) -> bool:
    return isinstance(entry.function, torch.nn.Module)


def _run(recorder: Recorder, entry: Entry, made: dict[int, Any]) -> None:
    def filled_in(value: Any) -> Any:
        if isinstance(value, TapedTensor):
            return made[value.number]
        if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
            with tensors.unseen():
                copy = value.clone()
            return copy.requires_grad_() if value.requires_grad and value.is_leaf else copy
        if type(value) is dict:
            return {name: filled_in(each) for name, each in value.items()}
        return type(value)(map(filled_in, value)) if type(value) in (tuple, list) else value

    args, kwargs = filled_in(entry.args), filled_in(entry.kwargs)
    recorder.sites.source = entry.source
    set_random_state(entry.random_state)
    with ExitStack() as stack:
        stack.enter_context(torch.set_grad_enabled(entry.with_gradients))
        for device in {"cpu", *entry.autocast}:
            dtype = entry.autocast.get(device)
            stack.enter_context(torch.autocast(device, dtype, bool(dtype), cache_enabled=False))
        result = entry.function(*args, **kwargs)
    made |= enumerate(outputs_of(entry.function, args, result), entry.first_output)
    if _is_module(entry):
        recorder.note_outputs(entry.function, result)


def _differentiate(recorder: Recorder, root: Any) -> None:
    """Unlike `backward`, `grad` leaves the weights' own gradients and hooks alone."""
    weights = recorder.modules.parameters()
    with modes.on_this_thread():
        found = torch.autograd.grad(root, weights, allow_unused=True)
    assert recorder.probe
    recorder.probe.training = True
    for weight, gradient in zip(weights, found, strict=True):
        recorder.note_gradient(weight, gradient)


@contextmanager
def _leaving_no_trace(recorder: Recorder, taken: Pass) -> Iterator[None]:
    roots = [*recorder.modules.roots, *(e.function for e in taken.entries if _is_module(e))]
    modules = {module for root in roots for module in root.modules()}
    # A module keeps its buffers, and a metric its samples, in a dict or a list of its own.
    tables = [each for m in modules for each in (vars(m), *vars(m).values())]
    tables = [table for table in tables if type(table) in (dict, OrderedDict, list)]
    contents = [table.copy() for table in tables]
    kept = [t for t in tensors.tensors_in(contents) if tensors.is_plain(t)]
    lasting = {tensor.untyped_storage() for tensor in kept}
    places = [(tensor, tensor.data) for tensor in kept]
    originals: dict[Any, Any] = {}

    generators: list[tuple[Any, Any]] = []

    def guard(op: Op, changed: list[Any]) -> None:
        if op.communicates:
            raise _Communicates
        for each in changed:
            if isinstance(each, torch.Generator):
                generators.append((each, each.get_state()))
            elif tensors.is_plain(each) and (storage := each.untyped_storage()) in lasting:
                lasting.remove(storage)
                originals[storage] = storage.clone()

    streams = random_state(), random.getstate(), np.random.get_state()
    recorder.guard = guard
    try:
        yield
    finally:
        recorder.guard = None
        for storage, original in originals.items():
            storage.copy_(original)
        for tensor, data in places:
            if tensor.data_ptr() != data.data_ptr():
                tensor.data = data
        for table, content in zip(tables, contents, strict=True):
            table.clear()
            (table.update if isinstance(table, dict) else table.extend)(content)
        for generator, state in reversed(generators):
            generator.set_state(state)
        set_random_state(streams[0])
        random.setstate(streams[1])
        np.random.set_state(streams[2])
