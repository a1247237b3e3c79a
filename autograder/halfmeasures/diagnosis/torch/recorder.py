"""A close look at one step: run it beside its shadow, and measure what reaches the weights."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode

from halfmeasures.diagnosis.measure.evidence import LOSS, Evidence, Probe, Site
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import PARTED, History, Suspects, wrong_report
from halfmeasures.diagnosis.measure.table import PHASE_COLUMNS, RowTotals
from halfmeasures.diagnosis.torch import ops, tensors
from halfmeasures.diagnosis.torch.assignments import Assignments
from halfmeasures.diagnosis.torch.casts import Casts
from halfmeasures.diagnosis.torch.float8 import Float8Casts
from halfmeasures.diagnosis.torch.gradients import Gradients
from halfmeasures.diagnosis.torch.modules import Modules
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.diagnosis.torch.shadow import Shadows
from halfmeasures.diagnosis.torch.sites import Sites
from halfmeasures.diagnosis.torch.successions import Successions
from halfmeasures.diagnosis.torch.tensors import FORMATS, floats_in, unseen
from halfmeasures.numerics import FLOAT16

_MOST_REPORTS = 8
_SCALE_CONTROLS = 3
"""How many looks also compute the step at a loss scale of 1, which is half as much work again."""


class Recorder:
    """Takes close looks, and keeps the evidence."""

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
        """The look that is under way."""
        self.gradients = self._gradients(Probe(0))
        self.guard: Callable[[Op, list[Any]], None] | None = None
        """In a replay, it is shown each op, with the tensors and generators it will change."""
        self._pushed, self._is_pushed = ExitStack(), False
        self._last_number: Any = None

    def _gradients(self, probe: Probe) -> Gradients:
        tried = sum(bool(each.scale_controls) for each in self.evidence.probes)
        return Gradients(probe, self.shadows, self.modules, try_unscaled=tried < _SCALE_CONTROLS)

    @property
    def can_look(self) -> bool:
        """A mode must be left in the order in which it was entered, so ours goes under no other."""
        is_ours = _get_current_dispatch_mode() in (None, self.shadows)
        return is_ours and not torch.is_inference_mode_enabled()

    def attend(self) -> None:
        """Have the ops come to us while a look is under way, and only then."""
        if self.can_look and self._is_pushed != (self.probe is not None):
            self._push(not self._is_pushed)
        if not self.probe:
            self.lanes.clear()

    def stand_back(self) -> None:
        """Stop seeing ops until the next call of `attend`."""
        if self._is_pushed and self.can_look:
            self._push(False)

    def _push(self, wanted: bool) -> None:
        if wanted:
            self._pushed.enter_context(self.shadows)
            for name in ("numpy", "data_ptr"):
                self._pushed.enter_context(patch.object(torch.Tensor, name, self._lending(name)))
        else:
            self._pushed.close()
        self._is_pushed = wanted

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
        shadows.scales.clear()
        self.gradients = self._gradients(probe)
        self.sites.begin_look()
        with unseen():
            self.assignments.begin_look()
        return probe

    def end(self, *, has_optimizer: bool) -> Probe:
        """End the look. Call `attend` next, after beginning another if one follows at once."""
        probe, shadows = self.probe, self.shadows
        assert probe
        with unseen():
            if self._last_number is not None and probe.loss is None:
                self.note_output("loss", self._last_number)
            self.assignments.end_look(
                probe, self.successions.end_look(), has_optimizer=has_optimizer
            )
        probe.stale = self.casts.end_look(
            lambda weight: probe.training and self.modules.key(weight) not in probe.gradients
        )
        probe.float8_casts = self.float8.end_look()
        if shadows.format and not self.evidence.saw_narrow:
            self.evidence.format, self.evidence.saw_narrow = shadows.format, True
        self.table.end_step(self.evidence.format)
        self.lanes.keep_only_inputs()
        self.probe = self._last_number = None
        return probe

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
        self.sites.phase = "forward" if self.sites.phase == "between" else self.sites.phase
        with self.sites.inside(place):
            outputs = run()
        if is_listed:
            row.output_dtypes = tensors.dtypes(outputs)
        with unseen():
            for tensor in floats_in(outputs):
                history = self.lanes.history(tensor)
                if history.origin and history.error > PARTED:
                    history.origin.escaped = True
                if is_listed and not self.lanes.of(tensor):
                    dtype = tensors.dtype_name(tensor)
                    self.table.add(place, "activations", dtype, tensors.sample(tensor))
        return outputs

    def note_outputs(self, outputs: Any) -> None:
        """Compare what a model gave in evaluation with its shadow."""
        with unseen():
            for tensor in floats_in(outputs):
                if tensor.numel() == 1 or tensors.is_finite(tensor) or tensors.is_broken(tensor):
                    self.note_output("output", tensor)

    def note_output(self, name: str, tensor: Any) -> None:
        probe, history = self.probe, self.lanes.history(tensor)
        if probe and history.origin and len(probe.wrong_reports) < _MOST_REPORTS:
            ours, theirs = tensors.array(tensor), tensors.array(self.lanes.value(tensor))
            probe.wrong_reports += filter(None, [wrong_report(name, ours, theirs, history)])

    def note_loss(self, loss: Any) -> None:
        probe = self.probe
        assert probe
        with unseen():
            wide = float(self.lanes.value(loss))
            probe.loss, probe.wide_loss = (
                (probe.loss or 0) + float(loss),
                (probe.wide_loss or 0) + wide,
            )
            self.note_output("loss", loss)
        self.table.row(LOSS).output_dtypes = tensors.dtypes(loss)
        if not math.isfinite(wide):
            probe.wide_finite = False
            probe.inherited_a_break |= bool(self.shadows.format and not self.lanes.of(loss))
            probe.wide_break = probe.wide_break or self.lanes.history(loss).wide_break

    @contextmanager
    def backward(self, roots: list[Any]) -> Iterator[None]:
        """Measure each gradient as it arrives, before any other process has added its own."""
        assert self.probe
        self.probe.training = True

        def arrived(weight: Any) -> None:
            with unseen():
                for gradient in floats_in(weight.grad):
                    self.assignments.gradients.add(gradient.untyped_storage())
                    self.gradients.measure(weight, gradient)

        weights = self.modules.parameters()
        with unseen():
            self.gradients.before_backward(roots, weights)
        with ExitStack() as stack:
            for weight in weights:
                stack.enter_context(weight.register_post_accumulate_grad_hook(arrived))
            yield
        self.sites.phase = "between"

    def before_update(self, optimizer: Any) -> None:
        probe = self.probe
        assert probe
        groups = optimizer.param_groups
        weights = [w for g in groups for w in floats_in(g["params"]) if floats_in(w.grad)]
        probe.update_source = ops.SOURCES.here()
        self.sites.phase = "optimizer"
        self.evidence.compensates |= not type(optimizer).__module__.startswith("torch.optim.")
        with unseen():
            self.gradients.hand_over(optimizer, weights)
            self.assignments.before_update(optimizer, weights, probe.update_source)

    def after_update(self, optimizer: Any) -> None:
        assert self.probe
        with unseen():
            self.assignments.after_update(optimizer, self.probe)
        self.sites.phase = "forward"

    # What the shadows tell us.

    def will_run(self, op: Op, inputs: list[Any], changed: list[Any]) -> None:
        if self.guard:
            self.guard(op, changed)
        for tensor in inputs:
            if tensor.dtype in FORMATS and tensors.is_plain(tensor):
                self.casts.used(tensor)

    def will_write(self, tensor: Any, site: Site) -> None:
        self.assignments.will_write(tensor, site)

    def will_compute(self, inputs: list[Any], site: Site) -> None:
        self.successions.will_compute(inputs, site)

    def computed(self, inputs: list[Any], results: list[Any], site: Site) -> None:
        self.successions.computed(inputs, results, site)

    def wrote(self, tensor: Any, op: Op) -> None:
        if self.probe:
            self.assignments.wrote(tensor, op.role, self.probe)

    def cast(self, weight: Any, copy: Any) -> None:
        if copy.dtype in FORMATS:
            self.casts.made(weight, copy)

    def read(self, tensor: Any) -> None:
        if tensor.is_floating_point():
            self.note_output("number that the loop reads", tensor)

    def name_of(self, tensor: Any) -> str:
        return self.assignments.name_of(tensor)

    def saw(self, tensor: Any, site: Site, wide: Array, history: History) -> None:
        self.assignments.made(tensor, site)
        if site.phase == "backward":
            self.gradients.saw_backward(site, wide)
        elif site.phase == "forward" and wide.size == 1 and not history.is_gradient:
            self._last_number = tensor
        if site.phase in PHASE_COLUMNS:
            dtype, peak = tensors.dtype_name(tensor), history.error == math.inf
            self.table.add(site.place, PHASE_COLUMNS[site.phase], dtype, wide, peak=peak)
