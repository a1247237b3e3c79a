"""Detect step boundaries in the user's training loop, and decide which steps to probe or replay.

A step runs from a call of a module to the first such call after an update.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch

from halfmeasures.diagnosis.measure.evidence import Probe
from halfmeasures.diagnosis.schedule import Schedule
from halfmeasures.diagnosis.torch import resumed, tensors
from halfmeasures.diagnosis.torch.recorder import Recorder
from halfmeasures.diagnosis.torch.replay import replay
from halfmeasures.diagnosis.torch.tape import Pass, Tape

_MOST_CALLS, _MOST_EVAL_MODE_CALLS, _MOST_BACKWARDS = 256, 8, 128
"""A probe ends at these, since a loop may never get to a backward pass, or to an update."""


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
    uses_scaled_gradients: bool = False
    """Its loss was made from a scaled gradient, and so is inf whenever the scale is too high."""
    calls: dict[Any, int] = field(default_factory=dict)
    """How often each module has been called since the last backward pass."""


class Loop:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.evidence, self.log = recorder, recorder.evidence, recorder.evidence.log
        self.schedule, self.tape, self.step = Schedule(recorder.evidence), Tape(), Step()
        self.is_replaying = False
        self._optimizers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._updates_by_hand = self._has_begun = False
        self._weights: list[Any] = []
        self._versions: list[tuple[Any, int]] = []
        """How often each weight had been changed in place when the last backward pass ended."""
        self._unscaled_loss: Any = None
        self._scale: Any = None
        """The tensor in which this step's scaler keeps its scale."""
        self._broken: Pass | None = None
        """A pass whose gradients were inf or NaN. The loop may yet discard them."""
        self._check_resumed: Callable[[], Any] | None = None

    def begin(self) -> None:
        """Probe from the start, to see the first batch before it is cast to 16 bits."""
        if self.recorder.modules.roots and self.recorder.can_probe:
            self.recorder.begin(0, self.schedule.suspects_to_try)
            self.recorder.attend()

    def forward(self, module: Any, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """Call a module that the loop itself has called."""
        recorder, tape, is_training = self.recorder, self.tape, torch.is_grad_enabled()
        tape.pause()
        self._before_forward(module, is_training, (args, kwargs))
        self.evidence.calls += not self.log.steps and recorder.modules.is_model(module)
        if recorder.probe and recorder.can_probe:
            shadows, may_infer = recorder.shadows, not (is_training and module.training)
            shadows.traces_outputs = not self.step.backwards and (may_infer or not self.log.steps)
            is_first = not (self.log.steps or self.evidence.evaluations)
            shadows.originals.are_supposed = may_infer and is_first
            outputs = recorder.call(module, run, (args, kwargs))
            recorder.note_outputs(module, outputs)
            return outputs
        if self.schedule.settled or recorder.probe:
            return run()
        outputs = tape.call(module, run, args, kwargs)
        tape.listen()
        return outputs

    def _before_forward(self, module: Any, is_training: bool, arguments: Any) -> None:
        if self.step.is_updated or (self.step.backwards and self._was_updated_by_hand()):
            self.end_step()
        step = self.step
        if step.calls or self.recorder.probe:
            self._end_earlier_pass(module, is_training)
        opens_the_step = not step.has_forward and not step.backwards
        step.calls[module] = step.calls.get(module, 0) + 1
        step.has_forward |= is_training
        if not self._has_begun:
            self._meet(module)
        wants_probe = opens_the_step and self._wants_probe(module, is_training, arguments)
        if wants_probe and not self.recorder.probe:
            self._begin_probe(module)
        self.recorder.attend()

    def _meet(self, module: Any) -> None:
        """This is the first call. The loop may have loaded or cast its model before it."""
        recorder = self.recorder
        if recorder.shadows.given_up:
            self._end_probe()
        self._has_begun, recorder.shadows.work = True, 0
        recorder.modules.place(module)
        self.evidence.broken_weight = recorder.modules.broken_weight()
        recorder.find_variables()

    def _end_earlier_pass(self, module: Any, is_training: bool) -> None:
        """A module that is called again, with no backward pass in between, may begin a batch."""
        step, is_again = self.step, module in self.step.calls
        opens_the_step = not step.has_forward and not step.backwards
        is_troubled = self.tape.current.has_read_a_break
        may_infer = not (step.backwards or (is_training and module.training))
        if is_again and may_infer and self.evidence.is_inference:
            step.has_forward = False  # Gradients may be on, though the loop takes none.
            if not self._probe_goes_on():
                self._end_pass()
            return
        is_evaluation = opens_the_step and not is_training
        is_too_long = is_again and self._is_too_long(module)
        if is_again and (is_evaluation or is_too_long or is_troubled):
            self._end_pass()
            step.is_too_long |= is_too_long and not is_evaluation
        elif opens_the_step and is_training:
            # What came before was evaluation, maybe by a copy of the model, or a teacher's pass.
            if is_again or is_troubled or self.tape.current.has_failed():
                self._end_pass()
            elif not self.schedule.wants_step:
                self._end_probe()

    def _probe_goes_on(self) -> bool:
        """In inference one probe spans many passes, so that errors in a cache or a total add up."""
        recorder = self.recorder
        is_over = recorder.shadows.given_up or recorder.inference.is_harmed
        return bool(recorder.probe) and not is_over and self.schedule.goes_on(recorder.shadows.work)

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

    def _wants_probe(self, module: Any, is_training: bool, arguments: Any) -> bool:
        if is_training and (module.training or not self.evidence.is_inference):
            return self.schedule.wants_step and not self.step.is_too_long
        size = max((each.numel() for each in tensors.tensors_in(arguments)), default=0)
        return self.schedule.wants_evaluation(module, in_train_mode=module.training, size=size)

    def _begin_probe(self, module: Any) -> None:
        recorder = self.recorder
        recorder.modules.place(module)
        if recorder.can_probe:
            if self.tape.current.has_failed():
                self._end_pass()
            self.tape.take()
            probe = recorder.begin(self.log.steps, self.schedule.suspects_to_try)
            if self.log.first_broken is not None and recorder.modules.broken_weight():
                probe.inherited_a_break = self.schedule.settled = True

    def _was_updated_by_hand(self) -> bool:
        probe = self.recorder.probe
        if self._optimizers or self._scale is not None:
            return False
        if probe and not self._updates_by_hand:
            self._updates_by_hand = self.recorder.assignments.has_written(probe.gradients) or any(
                weight._version != version for weight, version in self._versions
            )
        self.step.is_updated = self._updates_by_hand
        return self._updates_by_hand

    def _end_probe(self) -> None:
        if probe := self.recorder.probe:
            step = self.step
            self.recorder.end(has_optimizer=bool(self._optimizers))
            probe.skipped, probe.rate = step.is_skipped, step.rate
            if self._has_begun or step.backwards:
                self.schedule.file(probe, self.recorder.shadows.given_up)
            self._weights = []

    def _end_pass(self, *, has_raised: bool = False) -> None:
        """End a batch that no backward pass followed."""
        self._end_probe()
        taken = self.tape.take()
        self.step.calls.clear()
        may_fail = not self.evidence.returns_breaks
        has_failed = may_fail and taken.has_failed() and not taken.was_given_a_break()
        has_failed |= has_raised and taken.is_unfinished
        if (has_failed or taken.has_read_a_break) and self.schedule.allows("evaluation"):
            is_traced = self._probe_again(taken, has_failed=has_failed)
            if has_failed and not (is_traced or has_raised or self.evidence.untraced):
                self.evidence.untraced = Probe(self.log.steps, training=False).when

    def end_step(self, *, has_raised: bool = False) -> None:
        step = self.step
        if step.backwards and not step.is_updated:
            self._was_updated_by_hand()
        if self.recorder.probe or step.calls:
            self._end_pass(has_raised=has_raised)
        if step.is_updated or step.backwards:
            if step.uses_scaled_gradients and step.is_skipped:
                step.loss = None
            self.log.note(
                step.loss,
                step.scale,
                skipped=step.is_skipped,
                applied=step.is_updated,
                rate=step.rate,
            )
            self.schedule.after_step(step.loss, max(len(self._optimizers), 1))
        self.step, self._scale, self._broken = Step(), None, None

    def _probe_again(self, taken: Pass, *, has_failed: bool) -> bool:
        """Look for where an inf or a NaN began, and say whether that was seen.

        Modules are the user's code, so they are called again only if the pass `has_failed`.
        A NaN that the loop's own arithmetic made, and that it drops, is no sign of that.
        """
        recorder = self.recorder
        recorder.attend()
        for entry in taken.entries:
            if isinstance(entry.function, torch.nn.Module):
                recorder.modules.place(entry.function)
        if recorder.modules.broken_weight():
            self.schedule.settled = True
        elif taken.entries:
            self.is_replaying = True
            try:
                with torch.compiler.set_stance("force_eager"):
                    probe = replay(recorder, taken, self.log.steps, calls_modules=has_failed)
            finally:
                self.is_replaying = False
            probe.scale = self.step.scale
            probe.skipped = probe.scale is not None and not probe.finite_gradients
            is_broken = probe.has_broken_output or not (
                probe.wide_finite and probe.finite_gradients
            )
            if probe.wrong_reports or probe.doubtful_outputs or (has_failed and is_broken):
                self.schedule.file(probe, recorder.shadows.given_up)
                return True
        self.schedule.probe_next(recorder.shadows.work)
        return False

    def will_scale(self, scaler: Any, loss: Any) -> None:
        """A GradScaler is about to scale a loss."""
        self.tape.pause()
        if scaler._scale is None and isinstance(loss, torch.Tensor):
            scaler._lazy_init_scale_growth_tracker(loss.device)
        if scaler._scale is not None:
            if self.step.is_updated and self.step.backwards:
                self._next_turn()
            self._scale = scaler._scale
            self.recorder.note_scale(scaler._scale)
        self._unscaled_loss = loss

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
        step, loss = self.step, loss if loss is not None and loss.numel() == 1 else None
        step.backwards += 1
        step.calls.clear()
        if recorder.probe:
            if loss is not None:
                recorder.note_loss(loss)
            step.uses_scaled_gradients |= (
                step.scale is not None and not recorder.probe.finite_gradients
            )
            with recorder.backward(roots):
                result = run()
            self._read_after_backward(loss, [])
            self._versions = [(each, each._version) for each in recorder.modules.parameters()]
            return result
        taken = tape.take(loss, self._scale)
        result = run()
        # A scaler checks the gradients itself, and there an overflow is routine.
        is_guarded = self._scale is not None or self.schedule.settled
        value, largest = self._read_after_backward(loss, [] if is_guarded else self._gradients())
        if not (math.isfinite(value + largest) or self.schedule.settled or loss is None):
            self._trace_a_break(taken, has_bad_gradients=not math.isfinite(largest))
        return result

    def _trace_a_break(self, taken: Pass, *, has_bad_gradients: bool) -> None:
        """Between probes, a loss or its gradients were inf or NaN."""
        step, has_failed = self.step, taken.has_failed()
        if step.backwards > 1 and self._scale is not None:
            # An adversarial step moves its inputs or its weights along the scaled gradients.
            is_moved = taken.was_given_a_break() or bool(self.recorder.modules.broken_weight())
            has_failed &= not is_moved
            step.uses_scaled_gradients |= is_moved
        if has_bad_gradients and not has_failed:
            self._broken = self._broken or taken
        elif not has_failed and self._scale is None and math.isnan(step.loss or 0):
            step.loss = None  # A batch with no labels gives NaN, and leaves the gradients sound.
        if (has_failed or not step.uses_scaled_gradients) and self.schedule.allows("NaN"):
            self._probe_again(taken, has_failed=has_failed)

    def differentiates(self, inputs: Any) -> None:
        """The loop has called `torch.autograd.grad` for these."""
        self.step.uses_scaled_gradients |= self._scale is not None
        self.evidence.differentiates |= any(map(tensors.is_weight, inputs))

    def _read_after_backward(self, loss: Any, gradients: list[Any]) -> tuple[float, float]:
        """Log the loss and its scale. Give the loss and the largest gradient, after one wait."""
        step, numbers = self.step, [each for each in (loss, self._scale) if each is not None]
        with torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():
            sizes = torch._foreach_norm(gradients, math.inf) if gradients else []
            if len(sizes) > 1:
                sizes = [torch.stack([each.to(sizes[0].device) for each in sizes]).max()]
            values = tensors.read_all([*numbers, *sizes])
        if loss is not None:
            step.loss = (step.loss or 0.0) + values[0]
        if self._scale is not None:
            step.scale = values[len(numbers) - 1]
        return values[0] if loss is not None else 0.0, values[-1] if sizes else 0.0

    def _gradients(self, weights: list[Any] | None = None) -> list[Any]:
        self._weights = self._weights or self.recorder.modules.parameters()
        found = (weight.grad for weight in weights or self._weights)
        return [each for each in found if each is not None and not each.is_sparse]

    def before_update(self, optimizer: Any) -> None:
        self.tape.pause()
        broken, self._broken = self._broken, None
        if broken and not self.schedule.settled:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            with tensors.unseen():
                is_ruin = not all(map(tensors.is_finite, self._gradients(weights)))
            if is_ruin:
                self._probe_again(broken, has_failed=True)
        if self._optimizers.get(optimizer) != id(optimizer.state):  # It is new, or has been loaded.
            self._optimizers[optimizer] = id(optimizer.state)
            self._check_resumed = resumed.check(optimizer, self.log.steps)
        self.recorder.before_update(optimizer)

    def after_update(self, optimizer: Any) -> None:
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
        """Have a GradScaler change its scale."""
        if not self.recorder.probe or scaler._scale is None:
            return update()
        with tensors.unseen():
            old = scaler._scale.clone()
        result = update()
        self.recorder.note_scale(scaler._scale, old)
        return result
