"""`watch` for PyTorch: hook into the calls that any training loop makes, and tell `Loop`."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch._dynamo import eval_frame
from torch.optim import optimizer as optimizers
from torch.utils._python_dispatch import _get_current_dispatch_mode

from halfmeasures.diagnosis.checks import conclusion
from halfmeasures.diagnosis.measure.evidence import Probe
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.torch import modes, ops, refusals, tensors
from halfmeasures.diagnosis.torch.loop import Loop
from halfmeasures.diagnosis.torch.recorder import Recorder
from halfmeasures.diagnosis.torch.shadow import Shadows
from halfmeasures.diagnosis.torch.sites import backward_pass

_COMPILED = (
    "In the steps that were probed, torch.compile was switched off. So a fault in its own "
    "kernels was not seen, and those steps may round differently."
)
_GRAPHED = (
    "The loop replayed a CUDA graph, whose ops cannot be seen. Watch it again without the graph."
)


def _leave_our_modes() -> None:
    """A DataLoader's worker may be forked during a probe, and has no use for it."""
    if isinstance(_get_current_dispatch_mode(), Shadows):
        torch._C._pop_torch_dispatch_stack(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_our_modes)


class TorchWatcher:
    """`model` may be None, and then the first module that the loop calls is taken for it."""

    def __init__(self, model: Any) -> None:
        self.recorder = Recorder(model)
        self.loop = Loop(self.recorder)
        self._patches, self._eager = ExitStack(), ExitStack()
        self._thread, self._process = threading.get_ident(), os.getpid()
        self._is_in_module = self._is_in_backward = self._is_eager = False
        self._stepping: FrameType | None = None
        """The frame of the outermost optimizer step that has begun, and has not returned."""
        self.recorder.is_updating = self._is_in_step
        self._updates = 0
        self._has_compiled = self._has_replayed_a_graph = self._is_capturing = False

    def start(self) -> None:
        enter, scaler = self._patches.enter_context, torch.amp.GradScaler
        enter(patch.object(torch.nn.Module, "__call__", self._module_call()))
        self._wrap(torch.Tensor, "backward", self._backward)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch.optim.Optimizer, "zero_grad", self._zero_grad)
        self._wrap(torch.nn.Module, "zero_grad", self._zero_grad)
        self._wrap(torch.autograd, "_engine_run_backward", self._differentiate)
        self._wrap(
            torch.nn.Module, "_replicate_for_data_parallel", self._replicate, in_replays=True
        )
        self._wrap(eval_frame, "_callback_from_stance", self._enter_compiled)
        self._wrap(scaler, "__init__", self._make_scaler)
        self._wrap(scaler, "scale", self._scale)
        self._wrap(scaler, "step", self._scaler_step)
        self._wrap(scaler, "update", self._scaler_update)
        self._wrap(scaler, "get_scale", self._get_scale)
        self._wrap(torch.inference_mode, "__enter__", self._rerouting, in_replays=True)
        self._wrap(torch.inference_mode, "__exit__", self._rerouting, in_replays=True)
        self._wrap(torch._C, "_ForceDispatchKeyGuard", self._keeping_modes_on)
        self._wrap(torch.cuda.CUDAGraph, "capture_begin", self._begin_capture)
        enter(patch.object(torch.cuda.CUDAGraph, "capture_end", self._end_capture()))
        self._wrap(torch.cuda.CUDAGraph, "replay", self._replay_graph)
        enter(optimizers.register_optimizer_step_pre_hook(self._before_step))
        enter(optimizers.register_optimizer_step_post_hook(self._after_step))
        self._patches.callback(self._eager.close)
        self.loop.begin()
        self._choose_stance()

    def finish(self, error: BaseException | None) -> Report:
        recorder, loop, judged = self.recorder, self.loop, None
        when = Probe(loop.log.steps).when
        if not (loop.step.has_forward or loop.step.backwards) and loop.step.calls:
            when = Probe(loop.log.steps, training=False).when
        try:
            loop.tape.pause()
            loop.end_step(has_raised=isinstance(error, Exception))
        except Exception as failure:  # After an assert on a GPU, no tensor can be read.
            recorder.shadows.give_up(failure)
            recorder.evidence.given_up.append(recorder.shadows.given_up)
        finally:
            recorder.probe = None
            recorder.attend()
            self._patches.close()
        recorder.evidence.places = recorder.modules.places
        if isinstance(error, Exception):
            judged = refusals.recognise(recorder, error, when)
        judged = judged or conclusion.judge_a_watched_run(recorder.evidence, error)
        if self._has_replayed_a_graph and not self._has_compiled:  # A probe runs that eagerly.
            judged = replace(judged, float32_failure="", doubt=_GRAPHED)
        rows = recorder.table.finished_rows(recorder.modules.places)
        return conclusion.report(recorder.evidence, rows, judged, self._notes())

    def _notes(self) -> list[str]:
        told = [_COMPILED] if self._has_compiled else []
        if opaque := ", ".join(sorted(self.recorder.shadows.opaque)):
            told.append(f"These ops could not be run in float32, and were not judged: {opaque}.")
        return told

    def _is_ours(self) -> bool:
        """Whether a call is the loop's. Its backward passes may run on other threads."""
        if torch.compiler.is_compiling() or self._is_capturing:
            return False
        is_ours = threading.get_ident() == self._thread or backward_pass() >= 0
        return is_ours and os.getpid() == self._process

    def _wrap(
        self, owner: Any, name: str, hook: Callable[..., Any], *, in_replays: bool = False
    ) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._is_ours() and (in_replays or not self.loop.is_replaying):
                return hook(original, *args, **kwargs)
            return original(*args, **kwargs)

        self._patches.enter_context(patch.object(owner, name, wrapper))

    def _choose_stance(self) -> None:
        """Compiled code hides its ops and modules, so it runs eagerly in a step that is wanted."""
        is_wanted = self.recorder.probe is not None or self.loop.schedule.wants_step
        if is_wanted != self._is_eager:
            self._is_eager = is_wanted
            self._eager.close()
            if is_wanted:
                self._eager.enter_context(torch.compiler.set_stance("force_eager"))

    def _module_call(self) -> Callable[..., Any]:
        original, recorder, loop = torch.nn.Module.__call__, self.recorder, self.loop

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or (self._is_in_module and recorder.probe is None):
                return original(module, *args, **kwargs)
            if _is_plumbing(module) or self._is_capturing or os.getpid() != self._process:
                return original(module, *args, **kwargs)
            # In a replay, a module's hooks have had their turn.
            function = module.forward if loop.is_replaying else functools.partial(original, module)
            run = functools.partial(function, *args, **kwargs)
            if not self._is_ours():
                if not (recorder.probe and (self._is_in_module or loop.is_replaying)):
                    return run()
                with nullcontext() if recorder.sites.caller else recorder.in_another_thread():
                    return recorder.call(module, run, (args, kwargs))
            if self._is_in_module or loop.is_replaying or backward_pass() >= 0:
                return recorder.call(module, run, (args, kwargs)) if recorder.probe else run()

            def run_inside() -> Any:
                self._choose_stance()
                self._is_in_module = True
                try:
                    return run()
                finally:
                    self._is_in_module = False

            return loop.forward(module, run_inside, args, kwargs)

        return call

    def _backward(self, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_backward or self._is_in_module:
            return call(*args, **kwargs)
        roots = tensors.tensors_in(args[0] if args else kwargs.get("tensors"))
        self._is_in_backward = True
        try:
            return self.loop.backward(lambda: call(*args, **kwargs), roots)
        finally:
            self._is_in_backward = False

    def _differentiate(self, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Both `backward` and `torch.autograd.grad` come here."""
        if not kwargs.get("accumulate_grad"):
            self.loop.differentiates(args[4] if len(args) > 4 else ())
        if not self.recorder.probe:
            return call(*args, **kwargs)
        with modes.on_this_thread():
            return call(*args, **kwargs)

    def _replicate(self, call: Any, module: Any) -> Any:
        replica = call(module)
        self.recorder.modules.add_replica(replica, module)
        return replica

    def _enter_compiled(self, call: Any, compiler: Any) -> Any:
        self._has_compiled |= bool(compiler) and self._is_eager
        return call(compiler)

    def _begin_capture(self, call: Any, /, *args: Any, **kwargs: Any) -> None:
        """To read one value while a CUDA graph is being captured would ruin the capture."""
        self._stand_aside()
        call(*args, **kwargs)
        self._is_capturing = True

    def _end_capture(self) -> Callable[[Any], None]:
        original = torch.cuda.CUDAGraph.capture_end

        def end(graph: Any) -> None:
            self._is_capturing = False
            original(graph)

        return end

    def _replay_graph(self, call: Any, graph: Any) -> None:
        self._stand_aside()
        self._has_replayed_a_graph = True
        call(graph)

    def _stand_aside(self) -> None:
        self.loop.tape.pause()
        if self.recorder.probe:
            self.recorder.shadows.give_up("the loop used a CUDA graph")

    def _make_scaler(self, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        self.recorder.evidence.scalers[ops.SOURCES.here()] += 1
        return call(*args, **kwargs)

    def _zero_grad(self, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It often stands before `backward`, where the tape would stop at every weight."""
        was_listening = self.loop.tape.pause()
        try:
            return call(*args, **kwargs)
        finally:
            if was_listening:
                self.loop.tape.listen()

    def _scale(self, call: Any, scaler: Any, outputs: Any) -> Any:
        if scaler._enabled:
            self.loop.will_scale(scaler, outputs)
        return call(scaler, outputs)

    def _scaler_step(
        self, call: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self.loop.tape.pause()
        updates = self._updates
        result = call(scaler, optimizer, *args, **kwargs)
        was_called = self._updates > updates
        # Only a fused optimizer is called for a step that is skipped. Knowing that saves a wait.
        is_fused = getattr(optimizer, "_step_supports_amp_scaling", False)
        if scaler._enabled and (is_fused or not was_called):
            with tensors.unseen():
                found = tensors.read_all([*scaler._found_inf_per_device(optimizer).values()])
            if any(found):
                self.loop.skipped(optimizer, was_called=was_called)
        return result

    def _scaler_update(self, call: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if not scaler._enabled:
            return call(scaler, *args, **kwargs)
        return self.loop.rescaled(scaler, lambda: call(scaler, *args, **kwargs))

    def _get_scale(self, call: Any, scaler: Any) -> Any:
        self.recorder.shadows.scale_was_read = True
        return call(scaler)

    def _rerouting(self, call: Any, /, *args: Any) -> Any:
        result = call(*args)
        self.recorder.route_ops()
        return result

    @contextmanager
    def _keeping_modes_on(self, guard: Any, *keys: Any) -> Iterator[None]:
        was_probing = bool(self.recorder.probe)
        try:
            with guard(*keys):
                yield
        finally:
            if bool(self.recorder.probe) != was_probing:
                self.recorder.route_ops()

    def _is_in_step(self) -> bool:
        """Whether an optimizer's step is running. One that raised never came to its post hook."""
        frame = sys._getframe() if self._stepping else None
        while frame and frame is not self._stepping:
            frame = frame.f_back
        return frame is not None

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if not self._is_ours() or self._is_in_backward:
            return None
        if self._is_in_step():  # One optimizer wraps another, or calls its base class.
            return None
        self._stepping = sys._getframe(1)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            self.loop.before_update(optimizer)
            return None

        def _closure() -> Any:
            self.recorder.sites.phase = "forward"
            loss = closure()
            self.loop.before_update(optimizer)
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": _closure}
        return (args[0], _closure, *args[2:]), kwargs

    def _after_step(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if self._stepping is sys._getframe(1):
            self._stepping = None
            self._updates += 1
            self.loop.after_update(optimizer)
            self._choose_stance()


def _is_plumbing(module: Any) -> bool:
    """A wrapper that talks to other processes, or a graph that the compiler has traced."""
    is_traced = isinstance(module, torch.fx.GraphModule) and "dynamo_compile_id" in module.meta
    return is_traced or isinstance(module, torch.nn.parallel.DistributedDataParallel)
