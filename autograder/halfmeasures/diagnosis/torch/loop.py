"""Tell the steps of someone else's loop apart, and decide which to look at or run again.

A step runs from a call of a module to the first such call after an update.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch

from halfmeasures.diagnosis.schedule import Schedule
from halfmeasures.diagnosis.torch import resumed, tensors
from halfmeasures.diagnosis.torch.recorder import Recorder
from halfmeasures.diagnosis.torch.replay import replay
from halfmeasures.diagnosis.torch.tape import Tape

_MOST_CALLS, _MOST_EVAL_MODE_CALLS, _MOST_BACKWARDS = 256, 8, 128
"""A look ends at these, since a loop may never get to a backward pass, or to an update."""


@dataclass
class Step:
    """What the loop has done since its last update."""

    has_forward: bool = False
    backwards: int = 0
    loss: float | None = None
    scale: float | None = None
    rate: float | None = None
    is_updated: bool = False
    is_skipped: bool = False
    is_too_long: bool = False
    calls: WeakKeyDictionary[Any, int] = field(default_factory=WeakKeyDictionary)
    """How often each module has been called since the last backward pass."""


class Loop:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.evidence, self.log = recorder, recorder.evidence, recorder.evidence.log
        self.schedule, self.tape, self.step = Schedule(recorder.evidence), Tape(), Step()
        self.is_replaying = False
        self._optimizers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._updates_by_hand = False
        self._weights: list[Any] = []
        self._versions: list[tuple[Any, int]] = []
        """How often each weight had been changed in place when the last backward pass ended."""
        self._unscaled_loss: Any = None
        self._owes_replay = False
        self._check_resumed: Callable[[], Any] | None = None

    def forward(self, module: Any, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """Call a module that the loop itself has called."""
        recorder, tape, is_training = self.recorder, self.tape, torch.is_grad_enabled()
        tape.pause()
        self._before_forward(module, is_training)
        if recorder.probe and recorder.can_look:
            outputs = recorder.call(module, run, (args, kwargs))
            if not is_training and not self.step.has_forward:
                recorder.note_outputs(outputs)
            return outputs
        if self.schedule.settled or recorder.probe:
            return run()
        outputs = tape.call(module, run, args, kwargs)
        if not is_training:
            with tensors.unseen():
                tape.is_troubled |= any(map(tensors.is_broken, tensors.floats_in(outputs)))
        tape.listen()
        return outputs

    def _before_forward(self, module: Any, is_training: bool) -> None:
        if self.step.is_updated or (self.step.backwards and self._was_updated_by_hand()):
            self.end_step()
        step = self.step
        opens_the_step = not step.has_forward and not step.backwards
        self._end_earlier_pass(module, is_training, opens_the_step)
        step.calls[module] = step.calls.get(module, 0) + 1
        step.has_forward |= is_training
        if opens_the_step and not self.recorder.probe and self._wants_look(module, is_training):
            self._begin_look(module, is_training)
        self.recorder.attend()

    def _end_earlier_pass(self, module: Any, is_training: bool, opens_the_step: bool) -> None:
        """A module that is called again, with no backward pass in between, may begin a batch."""
        step, is_again = self.step, module in self.step.calls
        is_evaluation = opens_the_step and not is_training
        is_too_long = is_again and self._is_too_long(module)
        if is_again and (is_evaluation or is_too_long or self.tape.is_troubled):
            self._end_pass()
            step.is_too_long |= is_too_long and not is_evaluation
        elif opens_the_step and is_training:
            # What came before was evaluation, maybe by a copy of the model, or a teacher's pass.
            if is_again or self._owes_replay or self.tape.is_troubled:
                self._end_pass()
            elif not self.schedule.wants_step:
                self._end_look()

    def _is_too_long(self, module: Any) -> bool:
        recorder, step = self.recorder, self.step
        most = _MOST_CALLS if module.training else _MOST_EVAL_MODE_CALLS
        if step.calls[module] >= most or step.backwards >= _MOST_BACKWARDS:
            return True
        # With `torch.autograd.grad`, weights change and no backward pass is ever seen.
        weights = recorder.modules.parameters() if recorder.probe and not step.backwards else []
        return bool(weights) and recorder.assignments.has_written(
            map(recorder.modules.key, weights)
        )

    def _wants_look(self, module: Any, is_training: bool) -> bool:
        if is_training:
            return self.schedule.wants_step and not self.step.is_too_long
        return self.schedule.wants_evaluation(module, in_train_mode=module.training)

    def _begin_look(self, module: Any, is_training: bool) -> None:
        recorder = self.recorder
        recorder.modules.place(module)
        if not (self.log.steps or self.evidence.evaluations):
            self.evidence.broken_weight = recorder.modules.broken_weight()
        if recorder.can_look:
            self.tape.clear()
            probe = recorder.begin(self.log.steps, self.schedule.suspects_to_try)
            if self.log.first_broken is not None and recorder.modules.broken_weight():
                probe.inherited_a_break = self.schedule.settled = True
        elif not is_training:
            self._owes_replay = True  # Under inference_mode, a look would switch autocast off.

    def _was_updated_by_hand(self) -> bool:
        probe = self.recorder.probe
        if self._optimizers:
            return False
        if probe and not self._updates_by_hand:
            self._updates_by_hand = self.recorder.assignments.has_written(probe.gradients) or any(
                weight._version != version for weight, version in self._versions
            )
        self.step.is_updated = self._updates_by_hand
        return self._updates_by_hand

    def _end_look(self) -> None:
        if probe := self.recorder.probe:
            step = self.step
            self.recorder.end(has_optimizer=bool(self._optimizers))
            probe.skipped, probe.rate = step.is_skipped, step.rate
            self.schedule.file(probe)
            self._weights = []

    def _end_pass(self) -> None:
        """End a batch that no backward pass followed."""
        self._end_look()
        if self._owes_replay or (self.tape.is_troubled and self.schedule.allows("evaluation")):
            self.look_again()
        self._owes_replay = False
        self.tape.clear()
        self.step.calls.clear()

    def end_step(self) -> None:
        step = self.step
        if step.backwards and not step.is_updated:
            self._was_updated_by_hand()
        self._end_pass()
        if step.is_updated or step.backwards:
            self.log.note(
                step.loss,
                step.scale,
                skipped=step.is_skipped,
                applied=step.is_updated,
                rate=step.rate,
            )
            self.schedule.after_step(step.loss, max(len(self._optimizers), 1))
        self.step = Step()

    def look_again(self, loss: Any = None, root: Any = None) -> None:
        """Look at the pass on the tape, or else at the next step."""
        recorder, tape = self.recorder, self.tape
        tape.pause()
        recorder.attend()
        for module in tape.modules:
            recorder.modules.place(module)
        if recorder.modules.broken_weight():
            self.schedule.settled = True
        elif not (tape.is_repeatable and tape.entries):
            self.schedule.look_next()
        else:
            self.is_replaying = True
            try:
                with torch.compiler.set_stance("force_eager"):
                    probe = replay(recorder, tape, self.log.steps, loss, root)
            finally:
                self.is_replaying = False
            probe.scale = self.step.scale
            probe.skipped = probe.scale is not None and not probe.finite_gradients
            self.schedule.file(probe)
        tape.clear()

    def scaled(self, scaler: Any, scale: Callable[[], Any], loss: Any) -> Any:
        """Have a GradScaler scale a loss."""
        if scaler._scale is None and isinstance(loss, torch.Tensor):
            scaler._lazy_init_scale_growth_tracker(loss.device)
        if scaler._scale is not None:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                value = float(scaler._scale)
            if self.step.is_updated and self.step.backwards:
                self._next_turn()
            self.step.scale = value
            if probe := self.recorder.probe:
                probe.scale = value
                self.recorder.shadows.scales.add(value)
                with tensors.unseen():
                    self.recorder.gradients.follow_scale(scaler._scale)
        self._unscaled_loss = loss
        if not (isinstance(loss, torch.Tensor) and self.tape.pause()):
            return scale()
        try:  # The tape would stop at each of the scaler's calls, and they come to one product.
            scaled = scale()
            self.tape.note(_times, (loss, scaler._scale), {}, scaled)
        finally:
            self.tape.listen()
        return scaled

    def _next_turn(self) -> None:
        """A backward pass follows an update, and no module was called in between."""
        if not self.recorder.probe:
            self.end_step()

    def backward(self, run: Callable[[], Any], roots: list[Any]) -> Any:
        recorder, tape = self.recorder, self.tape
        tape.pause()
        loss, self._unscaled_loss = self._unscaled_loss, None
        if not isinstance(loss, torch.Tensor):
            loss = roots[0] if len(roots) == 1 else None
            if self.step.is_updated:
                self._next_turn()
        step, value = self.step, 0.0
        if loss is not None and loss.numel() == 1:
            with torch._C._DisableTorchDispatch():
                value = float(loss.detach().item())
            step.loss = (step.loss or 0.0) + value
        else:
            loss = None
        step.backwards += 1
        step.calls.clear()
        if recorder.probe:
            if loss is not None:
                recorder.note_loss(loss)
            with recorder.backward(roots):
                result = run()
            self._versions = [(each, each._version) for each in recorder.modules.parameters()]
            return result
        result = run()
        is_sound = self.schedule.settled or (math.isfinite(value) and self._has_finite_gradients())
        if not is_sound and loss is not None and self.schedule.allows("inf or NaN"):
            self.look_again(loss, roots[0])
        tape.clear()
        return result

    def _has_finite_gradients(self) -> bool:
        """A scaler checks them itself, and there an overflow is routine."""
        if self.step.scale is not None:
            return True
        self._weights = self._weights or self.recorder.modules.parameters()
        gradients = [
            g for weight in self._weights if (g := weight.grad) is not None and not g.is_sparse
        ]
        if not gradients:
            return True
        with torch.no_grad(), torch._C._DisableAutocast():
            sizes = torch._foreach_norm(gradients, math.inf)
            device = sizes[0].device
            return math.isfinite(torch.stack([each.to(device) for each in sizes]).max().item())

    def before_update(self, optimizer: Any) -> None:
        self.tape.pause()
        if self._optimizers.get(optimizer) != id(optimizer.state):  # It is new, or has been loaded.
            self._optimizers[optimizer] = id(optimizer.state)
            self._check_resumed = resumed.check(optimizer, self.log.steps)
        if self.recorder.probe:
            self.recorder.before_update(optimizer)

    def after_update(self, optimizer: Any) -> None:
        if self.recorder.probe:
            self.recorder.after_update(optimizer)
        check, self._check_resumed = self._check_resumed, None
        if check and (spoiled := check()):
            self.evidence.spoiled_state = self.evidence.spoiled_state or spoiled
        rates = [float(group.get("lr") or 0) for group in optimizer.param_groups]
        self.step.rate, self.step.is_updated = max(self.step.rate or 0, *rates), True

    def skipped(self, optimizer: Any, *, was_called: bool) -> None:
        """A scaler has found inf or NaN. A fused optimizer is called even so."""
        self.step.is_skipped = True
        if not was_called:
            self.before_update(optimizer)
            if self._check_resumed:  # The state is still as it was loaded, so check again.
                self._check_resumed, self._optimizers[optimizer] = None, 0
            self.after_update(optimizer)

    def rescaled(self, scaler: Any, update: Callable[[], Any]) -> Any:
        """Have a GradScaler change its scale. Gradients that are waiting keep the old one."""
        if not self.recorder.probe or scaler._scale is None:
            return update()
        with tensors.unseen():
            old = float(scaler._scale)
        result = update()
        with tensors.unseen():
            self.recorder.lanes.forget(scaler._scale)
            self.recorder.gradients.follow_scale(scaler._scale, float(scaler._scale) / (old or 1))
        return result


def _times(loss: Any, scale: Any) -> Any:
    return loss * scale.to(loss.device)
