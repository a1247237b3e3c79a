"""Take a close look at a pass that is over, by running its tape again. It leaves no trace."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch

from halfmeasures.diagnosis.measure.evidence import Probe
from halfmeasures.diagnosis.measure.origins import Suspects
from halfmeasures.diagnosis.torch import tensors
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.diagnosis.torch.recorder import Recorder
from halfmeasures.diagnosis.torch.tape import (
    Entry,
    Tape,
    TapedTensor,
    outputs_of,
    random_state,
    set_random_state,
)


class _Communicates(Exception):
    """The other processes are not replaying, so they would never answer."""


def replay(recorder: Recorder, tape: Tape, step: int, loss: Any = None, root: Any = None) -> Probe:
    """Run the tape beside its shadow. `root` is what the loop differentiated, made from `loss`."""
    entries, made = tape.entries, dict[int, Any]()
    loss_at, root_at = tape.number_of(loss), tape.number_of(root)
    with torch.inference_mode(False), _leaving_no_trace(recorder):
        recorder.begin(step, Suspects())
        try:
            recorder.attend()
            # What the loop's own call raised, this raises too, and the shadows have noted why.
            with suppress(Exception):
                for entry in entries:
                    _run(recorder, entry, made, is_evaluation=root is None)
                if loss_at is not None:
                    recorder.note_loss(made[loss_at])
                if root_at is not None:
                    _differentiate(recorder, made[root_at])
        finally:
            probe = recorder.end(has_optimizer=True)
            recorder.attend()
            recorder.sites.source = ""
    calls = [entry for entry in entries if isinstance(entry.function, torch.nn.Module)]
    probe.training = root is not None or any(entry.with_gradients for entry in calls)
    # The pass had written its buffers once already, so only their breaking means anything.
    probe.writes = [write for write in probe.writes if not write.finite]
    return probe


def _run(recorder: Recorder, entry: Entry, made: dict[int, Any], *, is_evaluation: bool) -> None:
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
    if is_evaluation and isinstance(entry.function, torch.nn.Module):
        recorder.note_outputs(result)


def _differentiate(recorder: Recorder, root: Any) -> None:
    """Unlike `backward`, `grad` leaves the weights' own gradients and hooks alone."""
    weights = recorder.modules.parameters()
    found = torch.autograd.grad(root, weights, allow_unused=True)
    with tensors.unseen():
        for weight, gradient in zip(weights, found, strict=True):
            if tensors.floats_in(gradient):
                recorder.gradients.measure(weight, gradient)


@contextmanager
def _leaving_no_trace(recorder: Recorder) -> Iterator[None]:
    modules = [module for root in recorder.modules.roots for module in root.modules()]
    tables = [table for m in modules for table in (vars(m), m._buffers, m._parameters)]
    tables = [table for table in tables if isinstance(table, dict)]  # TorchScript's are not.
    contents = [dict(table) for table in tables]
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
            table.update(content)
        for generator, state in reversed(generators):
            generator.set_state(state)
        set_random_state(streams[0])
        random.setstate(streams[1])
        np.random.set_state(streams[2])
