"""A probe of one step: run it beside its shadow, and measure what reaches the weights."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from halfmeasures.diagnosis.measure.evidence import LOSS, STEP, Evidence, Place, Probe, Role, Site
from halfmeasures.diagnosis.measure.origins import PARTED, History, OpOutput, Suspects, wrong_report
from halfmeasures.diagnosis.measure.outputs import FEW
from halfmeasures.diagnosis.measure.table import PHASE_COLUMNS, RowTotals
from halfmeasures.diagnosis.torch import modes, ops, tensors
from halfmeasures.diagnosis.torch.assignments import Assignments
from halfmeasures.diagnosis.torch.casts import Casts
from halfmeasures.diagnosis.torch.float8 import Float8Casts
from halfmeasures.diagnosis.torch.gradients import Gradients
from halfmeasures.diagnosis.torch.inference import Inference
from halfmeasures.diagnosis.torch.modules import Modules
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.diagnosis.torch.shadow import Shadows
from halfmeasures.diagnosis.torch.sites import Sites
from halfmeasures.diagnosis.torch.successions import Successions
from halfmeasures.diagnosis.torch.tensors import FORMATS, floats_in, unseen
from halfmeasures.numerics import FLOAT16

_MOST_REPORTS = 8
_SCALE_CONTROLS = 3
"""How many probes also compute the step at a loss scale of 1, which is half as much work again."""
_DRAWN_CALLS = 4
"""A probe of inference may span many calls, and the picture is made from the first few."""


def _measuring(method: Callable[..., None]) -> Callable[..., None]:
    """For our own arithmetic in a probe. If it fails, the probe is given up and the run goes on."""

    @functools.wraps(method)
    def guarded(self: "Recorder", *args: Any) -> None:
        if self.probe and not self.shadows.given_up:
            try:
                with unseen():
                    method(self, *args)
            except Exception as error:
                self.shadows.give_up(error)

    return guarded


class Recorder:
    """Takes probes, and keeps the evidence."""

    def __init__(self, model: Any) -> None:
        self.table, self.sites = RowTotals(), Sites()
        self.modules = Modules(model, self.table)
        self.float8 = Float8Casts(self.sites, self.table)
        self.shadows = Shadows(self, self.sites, self.float8)
        self.lanes = self.shadows.lanes
        self.evidence = Evidence(FLOAT16, "torch", weights=self.table.weights, saw_narrow=False)
        self.assignments = Assignments(self.modules, self.lanes, self.evidence)
        self.successions = Successions(self.assignments)
        self.casts = Casts(self.lanes, self.sites)
        self.probe: Probe | None = None
        """The probe that is under way."""
        self.gradients, self.inference = self._gradients(Probe(0)), Inference(Probe(0), self.lanes)
        self.guard: Callable[[Op, list[Any]], None] | None = None
        """In a replay, it is shown each op, with the tensors and generators it will change."""
        self._pushed, self._is_pushed = ExitStack(), False
        self._last_number: Any = None
        self.is_updating: Callable[[], bool] = bool
        """Whether an optimizer's step is running. One that raised has not said that it is over."""

    def _gradients(self, probe: Probe) -> Gradients:
        tried = sum(bool(each.scale_controls) for each in self.evidence.probes)
        return Gradients(probe, self.shadows, self.modules, try_unscaled=tried < _SCALE_CONTROLS)

    @property
    def can_probe(self) -> bool:
        """A mode must be left in the order in which it was entered, so ours goes under no other."""
        return _get_current_dispatch_mode() in (None, self.shadows)

    def attend(self) -> None:
        """Have the ops come to us while a probe is under way, and only then."""
        if self._is_pushed != (self.probe is not None) and self.can_probe:
            self._push(not self._is_pushed)

    def route_ops(self) -> None:
        modes.route_ops(is_probing=self._is_pushed)

    @contextmanager
    def in_another_thread(self) -> Iterator[None]:
        """A mode sees only its own thread's ops, and DataParallel runs each replica in another."""
        torch._C._push_on_torch_dispatch_stack(self.shadows)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)

    def _push(self, wanted: bool) -> None:
        if wanted:
            self._pushed.enter_context(self.shadows)
            for name in ("numpy", "data_ptr"):
                self._pushed.enter_context(patch.object(torch.Tensor, name, self._lending(name)))
        else:
            self._pushed.close()
            self.lanes.clear()
        self._is_pushed = wanted
        self.route_ops()

    def _lending(self, name: str) -> Callable[..., Any]:
        original = getattr(torch.Tensor, name)

        def lend(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            self.shadows.lent(tensor)
            return original(tensor, *args, **kwargs)

        return lend

    def begin(self, step: int, suspects: Suspects) -> Probe:
        probe = self.probe = Probe(step, training=False)
        shadows = self.shadows
        shadows.suspects, shadows.refusal, shadows.broken_lanes = suspects, None, set()
        shadows.given_up, shadows.traces_outputs, shadows.originals.are_supposed = "", True, False
        shadows.scales.clear()
        self.gradients, self.inference = self._gradients(probe), Inference(probe, self.lanes)
        self.sites.begin_probe()
        self.find_variables()
        return probe

    @_measuring
    def find_variables(self) -> None:
        self.assignments.begin_probe()

    def end(self, *, has_optimizer: bool) -> Probe:
        """End the probe. Call `attend` next, after beginning another if one follows at once."""
        probe, shadows = self.probe, self.shadows
        assert probe
        self._finish_measuring(probe, has_optimizer)
        self.inference.end_probe()
        self.evidence.returns_breaks |= self.inference.has_meant_breaks
        for report in probe.wrong_reports + probe.doubtful_outputs:
            shadows.originals.own_up(report.origin)
        probe.stale = self.casts.end_probe(
            lambda weight: probe.training and self.modules.key(weight) not in probe.gradients
        )
        probe.float8_casts = self.float8.end_probe()
        if shadows.format and not self.evidence.saw_narrow:
            self.evidence.format, self.evidence.saw_narrow = shadows.format, True
        self.table.end_step(self.evidence.format)
        self.assignments.clear()
        self.lanes.keep_only_inputs()
        shadows.originals.read_in.clear()
        self.probe = self._last_number = None
        return probe

    @_measuring
    def _finish_measuring(self, probe: Probe, has_optimizer: bool) -> None:
        if self._last_number is not None and probe.loss is None:
            self._note_number("loss", self._last_number)
        self.assignments.end_probe(probe, self.successions.end_probe(), has_optimizer=has_optimizer)

    def call(self, module: Any, run: Callable[[], Any], arguments: Any) -> Any:
        """Call a module, and note what went in and what came out."""
        caller = self.sites.caller
        place = self.modules.place(module, caller)
        row = self.table.enter(place)
        weights = list(module._parameters.values())
        is_listed = place is not caller and (weights or not len(module._modules))
        if is_listed:
            row.input_dtypes = tensors.dtypes(arguments)
            row.weight_dtypes = tensors.dtypes(weights)
        if self.sites.phase == "between" or not (caller or self.is_updating()):
            self.sites.phase = "forward"
        with self.sites.inside(place):
            outputs = run()
        if is_listed:
            row.output_dtypes = tensors.dtypes(outputs)
        self._left(place, outputs, is_listed)
        return outputs

    @_measuring
    def _left(self, place: Place, outputs: Any, is_listed: bool) -> None:
        for tensor in floats_in(outputs):
            history = self.lanes.history(tensor)
            if history.origin and history.error > PARTED:
                history.origin.escaped = True
            if is_listed and self._draws and not self.lanes.of(tensor):
                dtype = tensors.dtype_name(tensor)
                self.table.add(place, "activations", dtype, tensors.sample(tensor))

    @property
    def _draws(self) -> bool:
        return (
            bool(self.probe and self.probe.calls < _DRAWN_CALLS) or not self.shadows.traces_outputs
        )

    @_measuring
    def note_outputs(self, module: Any, outputs: Any) -> None:
        """Compare what the loop got from a module with its shadow."""
        is_model = self.modules.is_model(module)
        for tensor in floats_in(outputs) if is_model else ():
            origin, format = self.lanes.history(tensor).origin, FORMATS.get(tensor.dtype)
            overflowed = origin and origin.kind == "overflow" and origin.role is not Role.STORED
            if origin and overflowed and format and self.lanes.value(tensor).max() > format.max:
                origin.role = Role.RESULT
        if self.shadows.traces_outputs:
            self.inference.returned(self.modules.place(module), outputs, is_model=is_model)

    def _note_number(self, name: str, tensor: Any) -> None:
        probe, history = self.probe, self.lanes.history(tensor)
        if probe and history.origin and len(probe.wrong_reports) < _MOST_REPORTS:
            ours, theirs = tensors.array(tensor), tensors.array(self.lanes.value(tensor))
            probe.wrong_reports += filter(None, [wrong_report(name, ours, theirs, history)])

    @_measuring
    def note_loss(self, loss: Any) -> None:
        probe = self.probe
        assert probe
        wide = float(self.lanes.value(loss))
        probe.loss, probe.wide_loss = (probe.loss or 0) + float(loss), (probe.wide_loss or 0) + wide
        self._note_number("loss", loss)
        self.table.row(LOSS).output_dtypes = tensors.dtypes(loss)
        if not math.isfinite(wide):
            probe.wide_finite = False
            probe.inherited_a_break |= bool(self.shadows.format and not self.lanes.of(loss))
            probe.wide_break = probe.wide_break or self.lanes.history(loss).wide_break

    @contextmanager
    def backward(self, roots: list[Any]) -> Iterator[None]:
        """Measure each gradient as it arrives, before any other process has added its own."""
        assert self.probe
        self.probe.training, self.shadows.traces_outputs = True, False
        weights = self.modules.parameters()
        self._before_backward(roots, weights)
        with ExitStack() as stack:
            stack.callback(setattr, self.sites, "phase", "between")
            stack.enter_context(modes.on_this_thread())
            for weight in weights:
                hook = weight.register_post_accumulate_grad_hook(
                    lambda each: self.note_gradient(each, each.grad)
                )
                stack.enter_context(hook)
            yield

    @_measuring
    def _before_backward(self, roots: list[Any], weights: list[Any]) -> None:
        self.gradients.before_backward(roots, weights)

    @_measuring
    def note_gradient(self, weight: Any, gradient: Any) -> None:
        if floats_in(gradient):
            self.assignments.gradients.add(gradient.untyped_storage())
            self.gradients.measure(weight, gradient)

    @_measuring
    def note_scale(self, scale: Any, old: Any = None) -> None:
        """A scaler has this scale. After a change, gradients that wait keep the `old` one."""
        assert self.probe
        if old is None:
            self.probe.scale = float(scale)
            self.shadows.scales.add(float(scale))
        else:
            self.lanes.forget(scale)
        self.gradients.follow_scale(scale, 1.0 if old is None else float(scale) / (float(old) or 1))

    @_measuring
    def before_update(self, optimizer: Any) -> None:
        probe = self.probe
        assert probe
        groups = optimizer.param_groups
        weights = [w for g in groups for w in floats_in(g["params"]) if floats_in(w.grad)]
        probe.update_source = ops.SOURCES.here()
        self.sites.phase = "optimizer"
        self.evidence.compensates |= not type(optimizer).__module__.startswith("torch.optim.")
        self.gradients.hand_over(optimizer, weights)
        self.assignments.before_update(optimizer, weights, probe.update_source)

    @_measuring
    def after_update(self, optimizer: Any) -> None:
        assert self.probe
        self.assignments.after_update(optimizer, self.probe)
        self.sites.phase = "forward"

    # What the shadows tell us.

    def will_run(self, op: Op, inputs: list[Any], changed: list[Any]) -> None:
        if self.guard:
            self.guard(op, changed)
        for tensor in inputs:
            if tensor.dtype in FORMATS and tensors.is_plain(tensor):
                self.casts.used(tensor)

    def will_follow(self, op: Op, inputs: list[Any], written: list[Any], site: Site) -> None:
        self.inference.used(inputs)
        for tensor in written:
            self.assignments.will_write(tensor, site)
        if not written:
            self.successions.will_compute(inputs, site)
        elif site.phase == "between" and any(
            each.untyped_storage() in self.assignments.gradients for each in floats_in(written)
        ):
            self.gradients.will_change(op, inputs[len(written) :], site)

    def followed(self, op: Op, inputs: list[Any], results: list[Any], site: Site) -> None:
        assert self.probe
        for tensor in results if op.written else ():
            self.assignments.wrote(tensor, op.role, self.probe)
        if not op.written:
            self.successions.computed(inputs, results, site)

    def cast(self, weight: Any, copy: Any) -> None:
        if copy.dtype in FORMATS:
            self.casts.made(weight, copy)

    def read(self, tensor: Any) -> None:
        if tensor.is_floating_point():
            self._note_number("number that the loop reads", tensor)

    def name_of(self, tensor: Any) -> str:
        return self.assignments.name_of(tensor)

    def saw(self, tensor: Any, result: OpOutput, history: History) -> None:
        site, wide, probe = result.site, result.wide, self.probe
        assert probe
        if self.shadows.traces_outputs and site.phase == "forward":
            self.inference.saw(result, history)
        is_the_loss = site.place in (LOSS, STEP) and site.forward_op.startswith("clamp")
        if is_the_loss and result.op in ("ge", "le") and wide.size >= FEW:
            probe.tipped[site.source] = probe.tipped.get(site.source, 0) + history.error**2
        if not tensor.is_floating_point():
            return
        self.assignments.made(tensor, site)
        is_broken = history.error == math.inf
        if site.phase == "forward" and wide.size == 1 and not history.is_gradient:
            self._last_number = tensor
        can_overflow = site.phase == "forward" and result.role is Role.GROWTH
        if is_broken and can_overflow and tensor.dtype in FORMATS:
            probe.too_large += [site.place] * bool(result.format.max < abs(wide).max() < math.inf)
        if site.phase in PHASE_COLUMNS and (self._draws or is_broken):
            dtype = tensors.dtype_name(tensor)
            self.table.add(site.place, PHASE_COLUMNS[site.phase], dtype, wide, peak=is_broken)
