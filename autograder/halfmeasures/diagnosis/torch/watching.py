"""`watch` for PyTorch: hook into the calls that any training loop makes, and tell `Loop`."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.optim import optimizer as optimizers

from halfmeasures.diagnosis.checks import verdict
from halfmeasures.diagnosis.measure.evidence import Probe
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.torch import refusals, tensors
from halfmeasures.diagnosis.torch.loop import Loop
from halfmeasures.diagnosis.torch.recorder import Recorder
from halfmeasures.diagnosis.torch.sites import backward_pass

_COMPILED = (
    "In the steps that were looked at, torch.compile was switched off. So a fault in its own "
    "kernels was not seen, and those steps may round differently."
)


class TorchWatcher:
    """`model` may be None, and then the first module that the loop calls is taken for it."""

    def __init__(self, model: Any) -> None:
        self.recorder = Recorder(model)
        self.loop = Loop(self.recorder)
        self._patches, self._eager = ExitStack(), ExitStack()
        self._thread, self._process = threading.get_ident(), os.getpid()
        self._is_in_module = self._is_in_backward = self._is_eager = False
        self._stepping: list[Any] = []
        self._updates = 0
        self._has_compiled = False

    def start(self) -> None:
        enter, scaler = self._patches.enter_context, torch.amp.GradScaler
        enter(patch.object(torch.nn.Module, "__call__", self._module_call()))
        self._wrap(torch.Tensor, "backward", self._backward)
        self._wrap(torch.autograd, "backward", self._backward)
        self._wrap(torch.optim.Optimizer, "zero_grad", self._zero_grad)
        self._wrap(torch.nn.Module, "zero_grad", self._zero_grad)
        self._wrap(scaler, "scale", self._scale)
        self._wrap(scaler, "step", self._scaler_step)
        self._wrap(scaler, "update", self._scaler_update)
        self._wrap(scaler, "get_scale", self._get_scale)
        self._wrap(torch.inference_mode, "__enter__", self._enter_inference_mode)
        self._wrap(torch.inference_mode, "__exit__", self._exit_inference_mode)
        self._wrap(torch._C, "_ForceDispatchKeyGuard", self._keeping_modes_on)
        enter(optimizers.register_optimizer_step_pre_hook(self._before_step))
        enter(optimizers.register_optimizer_step_post_hook(self._after_step))
        self._patches.callback(self._eager.close)
        self._choose_stance()

    def finish(self, error: BaseException | None) -> Report:
        recorder, loop, judged = self.recorder, self.loop, None
        when = Probe(loop.log.steps).when
        if not (loop.step.has_forward or loop.step.backwards) and loop.step.calls:
            when = Probe(loop.log.steps, training=False).when
        try:
            loop.tape.pause()
            loop.tape.is_troubled |= isinstance(error, Exception)
            loop.end_step()
        finally:
            recorder.probe = None
            recorder.attend()
            self._patches.close()
        if isinstance(error, Exception):
            judged = refusals.recognise(recorder, error, when)
        judged = judged or verdict.judge_a_watched_run(recorder.evidence, error)
        rows = recorder.table.finished_rows(recorder.modules.places)
        return verdict.report(recorder.evidence, rows, judged, self._notes())

    def _notes(self) -> list[str]:
        from torch._dynamo.utils import counters

        told = [_COMPILED] if self._has_compiled or counters["stats"]["unique_graphs"] else []
        if opaque := ", ".join(sorted(self.recorder.shadows.opaque)):
            told.append(f"These ops could not be run in float32, and were not judged: {opaque}.")
        return told

    def _is_ours(self) -> bool:
        """Whether a call is the loop's. Its backward passes may run on other threads."""
        if torch.compiler.is_compiling():
            return False
        is_ours = threading.get_ident() == self._thread or backward_pass() >= 0
        return is_ours and os.getpid() == self._process

    def _wrap(self, owner: Any, name: str, hook: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if self._is_ours() and not self.loop.is_replaying:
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
            run = functools.partial(original, module, *args, **kwargs)
            if not self._is_ours() or _is_plumbing(module):
                return run()
            if self._is_in_module or loop.is_replaying or backward_pass() >= 0:
                is_seen = recorder.probe and not torch.is_inference_mode_enabled()
                return recorder.call(module, run, (args, kwargs)) if is_seen else run()
            self._has_compiled |= hasattr(type(module), "_opt_mod_attributes")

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

    def _zero_grad(self, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It often stands before `backward`, where the tape would stop at every weight."""
        was_listening = self.loop.tape.pause()
        try:
            return call(*args, **kwargs)
        finally:
            if was_listening:
                self.loop.tape.listen()

    def _scale(self, call: Any, scaler: Any, outputs: Any) -> Any:
        if not scaler._enabled:
            return call(scaler, outputs)
        return self.loop.scaled(scaler, lambda: call(scaler, outputs), outputs)

    def _scaler_step(
        self, call: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self.loop.tape.pause()
        updates = self._updates
        result = call(scaler, optimizer, *args, **kwargs)
        if scaler._enabled:
            with torch._C._DisableTorchDispatch():
                found = any(
                    each.item() for each in scaler._found_inf_per_device(optimizer).values()
                )
            if found:
                self.loop.skipped(optimizer, was_called=self._updates > updates)
        return result

    def _scaler_update(self, call: Any, scaler: Any, *args: Any, **kwargs: Any) -> Any:
        if not scaler._enabled:
            return call(scaler, *args, **kwargs)
        return self.loop.rescaled(scaler, lambda: call(scaler, *args, **kwargs))

    def _get_scale(self, call: Any, scaler: Any) -> Any:
        self.recorder.shadows.scale_was_read = True
        return call(scaler)

    def _enter_inference_mode(self, call: Any, mode: Any) -> Any:
        # On its way out, inference_mode restores which dispatch modes were on, so none may be.
        if not self._is_in_module:
            self.recorder.stand_back()
        return call(mode)

    def _exit_inference_mode(self, call: Any, mode: Any, *error: Any) -> Any:
        result = call(mode, *error)
        if not self._is_in_module:
            self.recorder.attend()
        return result

    @contextmanager
    def _keeping_modes_on(self, guard: Any, *keys: Any) -> Iterator[None]:
        """A compiled function puts back which dispatch keys were on, though a look began in it."""
        had_modes = bool(torch._C._len_torch_dispatch_stack())
        try:
            with guard(*keys):
                yield
        finally:
            if bool(torch._C._len_torch_dispatch_stack()) != had_modes:
                for key in (torch._C.DispatchKey.Python, torch._C.DispatchKey.PythonTLSSnapshot):
                    torch._C._dispatch_tls_set_dispatch_key_included(key, not had_modes)

    def _before_step(self, optimizer: Any, args: Any, kwargs: Any) -> Any:
        if not self._is_ours() or self._is_in_backward:
            return None
        self._stepping.append(optimizer)
        if len(self._stepping) > 1:  # One optimizer wraps another, or calls its base class.
            return None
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
        if self._is_ours() and self._stepping and self._stepping.pop() and not self._stepping:
            self._updates += 1
            self.loop.after_update(optimizer)
            self._choose_stance()


def _is_plumbing(module: Any) -> bool:
    """A wrapper that talks to other processes, or a graph that the compiler has traced."""
    is_traced = isinstance(module, torch.fx.GraphModule) and "dynamo_compile_id" in module.meta
    return is_traced or isinstance(module, torch.nn.parallel.DistributedDataParallel)
