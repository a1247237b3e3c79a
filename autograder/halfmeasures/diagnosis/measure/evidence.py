"""What watching a training run leaves behind: numbers, never tensors."""

import enum
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from halfmeasures.diagnosis.measure.run_log import RunLog
from halfmeasures.numerics import Format

Framework = Literal["keras", "torch", "gluon"]

Phase = Literal["forward", "backward", "between", "optimizer"]
"""The phase "between" is the loop's own arithmetic on gradients, such as clipping."""

Kind = Literal["overflow", "pole", "flush", "merge", "drift", "cancel", "stall", "stale"]
"""How a value parts from float32.

overflow: the result is too large. pole: an input rounded onto a point, such as 0, at which the op
is undefined. flush: the result is too small. merge: distinct values rounded together. drift: the
op's own roundings add up, as in a long sum. cancel: the op magnifies earlier rounding. stall: a
total is too large for what is added to it. stale: the value is an old copy of a weight.
"""


class Role(enum.Enum):
    """What an op does, as far as the rules and the advice care. Each backend maps its own names."""

    CAST = enum.auto()
    CONSTANT = enum.auto()
    STORED = enum.auto()
    """No op: a value that was rounded before it was first seen."""
    BUFFER = enum.auto()
    """Whatever op read a buffer that is stored in 16 bits."""
    MOVE = enum.auto()
    """It rearranges or copies values, and computes nothing."""
    STEEP = enum.auto()
    """Steep or undefined near 0: a root, a logarithm or a division."""
    GROWTH = enum.auto()
    """Its result can be far larger than its inputs: a matrix product, a sum, a power or exp."""
    MULTIPLY = enum.auto()
    DIFFERENCE = enum.auto()
    CHOICE = enum.auto()
    """It picks entries by their size, as argmin does."""
    RESULT = enum.auto()
    """Whatever op made a model's output, where that output is itself too large."""
    OTHER = enum.auto()


@dataclass(eq=False)
class Place:
    """A layer, a model's own code, the loss or the optimizer."""

    name: str
    is_model: bool = False
    """A Keras model, whose own ops are mostly casts on behalf of its layers."""
    custom_class: type | None = None
    """The layer's class, unless it is one of the framework's own."""
    kind: str = ""
    """The name of the layer's class."""

    @property
    def label(self) -> str:
        """The name, in words. A layer that has only a number is known by its class too."""
        if self.kind and self.name.rpartition(".")[2].isdigit():
            return f"{self.name} ({self.kind})"
        return self.name or "the model's own forward"


LOSS = Place("loss")
STEP = Place("loss")  # The loop's own arithmetic, outside any layer or loss.
OPTIMIZER = Place("optimizer")


@dataclass(frozen=True)
class Site:
    """Where an op runs. A backward op has the place and source of the op that it differentiates."""

    place: Place
    phase: Phase
    sublayer: str = ""
    forward_op: str = ""
    forward_role: Role = Role.OTHER
    source: str = ""


@dataclass(eq=False)
class Origin:
    """The op at which a value first parted from its float32 shadow."""

    kind: Kind
    site: Site
    op: str
    format: Format
    detail: str
    size: float = 0.0
    """The largest float32 magnitude among the values that parted."""
    role: Role = Role.OTHER
    provisional: bool = False
    """A model cast its input, so the place is that of the first layer to use the result."""
    exact: bool = False
    """Whole numbers changed, so any later difference in an index is a wrong index."""
    blur: float = 0.0
    """For a merge, the rounding error against the spread of the whole tensor."""
    escaped: bool = False
    """A layer's output, or an index, was far off because of it."""
    broke_at: Site | None = None
    """Where it first made inf or NaN."""
    order: int = field(default_factory=itertools.count().__next__)

    def describe(self, when: str) -> str:
        """One sentence on what happened. `when` is such as "In step 3"."""
        subject = self.op if self.role in (Role.CONSTANT, Role.STORED) else f"op {self.op}"
        if self.site.phase == "backward":
            subject += f", in the gradient of {self.site.forward_op or 'a custom op'},"
        inside = f" in {self.site.sublayer}" if self.site.sublayer else ""
        return f"{when}{inside}, {subject} {self.detail}."


@dataclass(frozen=True)
class WideBreak:
    """The first op whose float32 shadow holds inf or NaN too."""

    site: Site
    op: str
    unseen: bool = False
    """What it was handed had been rounded out of our sight, so this says nothing about float32."""
    stored: Origin | None = None
    """It met a value that was stored in 16 bits, whose float32 original is gone."""


@dataclass(frozen=True)
class Gradient:
    """One weight's gradient beside its shadow."""

    count: int
    norm: float
    gap: float
    flushed: float
    origin: Origin | None
    control_gap: float | None = None
    """The gap in the control: the same step in 16 bits, but with the suspects in float32."""


@dataclass(frozen=True)
class Reported:
    """A loss, a metric or a prediction that the user's code received, and that is wrong."""

    effect: str
    origin: Origin


@dataclass(frozen=True)
class ReceivedGradients:
    """The shadow gradients as an optimizer received them, less its own loss scale."""

    norm: float
    tape_norm: float
    loss_factor: float
    """The largest factor that the loss carried into the backward pass."""
    step_factor: float
    """The same, counting only what was applied outside the loss."""
    divisor: float
    source: str = ""


@dataclass(frozen=True)
class ScaleControl:
    """Each gradient's norm where the update rule gets it, in float32, at two loss scales."""

    scale: float
    at_scale: dict[int, float]
    at_one: dict[int, float]
    site: Site = Site(OPTIMIZER, "optimizer")
    scale_was_read: bool = False
    """The loop has the scale as a Python number, whose uses the control may have missed."""
    is_clipped: bool = False
    """`site` clips the gradients while they are still scaled."""


@dataclass(frozen=True)
class ScaledReport:
    """The loss that the first step returned, at its own loss scale and at 1."""

    at_scale: float
    at_one: float
    scale: float
    source: str


@dataclass(frozen=True)
class Write:
    """One assignment to a variable, beside the change that float32 would have made."""

    variable: int
    phase: Phase
    count: int
    format: Format | None
    """The narrow format that the new value passed through, if any."""
    finite: bool
    origin: Origin | None
    value: float = 0.0
    """The mean magnitude before."""
    intended: float = 0.0
    """The mean magnitude of the float32 change."""
    intended_norm: float = 0.0
    actual_norm: float = 0.0
    lost: float = 0.0
    """The share of the float32 change that fell on values which did not move."""
    too_fine: float = 0.0
    """The share that the format would lose even from exact arithmetic."""
    flushed: float = 0.0
    """The share of the new values that are 0, but not in float32."""
    is_decay: bool = False
    """Every value should have shrunk by the same factor."""
    total: float = 0.0
    """The sum of the float32 result."""
    previous_total: float = 0.0
    gain: float = 0.0
    """By how much the change lowers the loss, going by the gradient."""
    intended_gain: float = 0.0
    source: str = ""


@dataclass(frozen=True)
class SpoiledState:
    """Second moments that were loaded as 0 or inf, and the update that was made from them."""

    step: int
    share: float
    longest_step: float
    """The largest change in one of their weights, in learning rates."""
    overflowed: bool
    source: str


@dataclass(frozen=True)
class Float8Cast:
    """What one cast to float8 did to a tensor. Shares are of its values other than 0."""

    site: Site
    format: Format
    largest: float
    """The largest finite magnitude, before any clamp to the format's range."""
    flushed: float
    too_large: float
    error: float
    """The relative error, or inf where the cast made inf or NaN out of finite values."""
    control_error: float
    """The same with a scale for each row, which leaves only float8's ordinary rounding."""
    has_zero_scale: bool = False
    """It was given NaN, from a division by a scale of 0 or a product with one of inf."""


@dataclass
class Probe:
    """One probe: a training step, or a batch of evaluation, run beside its shadow."""

    step: int
    training: bool = True
    scale: float | None = None
    rate: float | None = None
    loss: float | None = None
    wide_loss: float | None = None
    wide_finite: bool = True
    wide_break: WideBreak | None = None
    inherited_a_break: bool = False
    """Its inf or NaN was made out of our sight, and so says nothing about float32."""
    skipped: bool = False
    wrong_reports: list[Reported] = field(default_factory=list)
    doubtful_outputs: list[Reported] = field(default_factory=list)
    """Ties, choices and the loop's own results. A model that is yet to learn has such."""
    has_broken_output: bool = False
    """A model returned NaN, and so did its shadow."""
    output_break: WideBreak | None = None
    distance: float | None = None
    """The relative error of the output that is furthest from its shadow."""
    calls: int = 0
    too_large: list[Place] = field(default_factory=list)
    """Where float32's results are past the format's range, also behind the first inf."""
    tipped: dict[str, float] = field(default_factory=dict)
    """For each line of the loss with a clamp, the share of values that rounding took across it."""
    stale: list[Origin] = field(default_factory=list)
    float8_casts: list[Float8Cast] = field(default_factory=list)
    gradients: dict[int, Gradient] = field(default_factory=dict)
    received_gradients: list[ReceivedGradients] = field(default_factory=list)
    scale_controls: list[ScaleControl] = field(default_factory=list)
    received: dict[int, float] = field(default_factory=dict)
    """The norm of each shadow gradient where the update rule gets it, after all unscaling."""
    writes: list[Write] = field(default_factory=list)
    update_source: str = ""
    """The line that called the optimizer."""
    ops: int = 0
    elements: int = 0

    @property
    def when(self) -> str:
        if self.training:
            return f"In step {self.step + 1:,}"
        return f"In evaluation after step {self.step:,}" if self.step else "In evaluation"

    @property
    def ruined(self) -> bool:
        """Whether the step left inf or NaN in a weight or in optimizer state."""
        return not all(write.finite for write in self.writes)

    @property
    def finite_gradients(self) -> bool:
        return all(math.isfinite(gradient.gap) for gradient in self.gradients.values())

    @property
    def controlled(self) -> bool:
        return any(gradient.control_gap is not None for gradient in self.gradients.values())


@dataclass(frozen=True)
class Weight:
    """A model's variable and the layer that owns it."""

    name: str
    place: Place
    dtype: str
    trainable: bool


@dataclass
class Evidence:
    """Everything measured on one model."""

    format: Format
    framework: Framework = "keras"
    early: list[Probe] = field(default_factory=list)
    late: list[Probe] = field(default_factory=list)
    evaluations: list[Probe] = field(default_factory=list)
    weights: dict[int, Weight] = field(default_factory=dict)
    log: RunLog = field(default_factory=RunLog)
    scale_free: bool = False
    """The step was seen to give the same gradients at its own loss scale and at 1."""
    scaled_report: ScaledReport | None = None
    memory: dict[int, float] = field(default_factory=dict)
    """For a running statistic, the share of its old value that one step keeps."""
    is_whole_run: bool = False
    """The log covers all of the training, and not a trial of a few steps."""
    saw_narrow: bool = True
    broken_weight: str = ""
    """A weight that held NaN before the first step."""
    spoiled_state: SpoiledState | None = None
    compensates: bool = False
    """The optimizer is not a stock one, and may carry a lost update over to later steps."""
    places: list[Place] = field(default_factory=list)
    calls: int = 0
    """How often a model was called with no backward pass to follow."""
    compared: int = 0
    distance: float | None = None
    """The furthest that an output was from its shadow, in the `compared` calls."""
    differentiates: bool = False
    """The loop took gradients of the weights, whether or not an update was seen."""
    returns_breaks: bool = False
    """A model's outputs hold inf or NaN on purpose."""
    untraced: str = ""
    """When a model returned inf or NaN in a pass that could not be probed."""
    given_up: list[str] = field(default_factory=list)
    """Why each probe that was given up had to be."""
    scalers: Counter[str] = field(default_factory=Counter)
    """How many loss scalers each line has made."""

    @property
    def labels(self) -> dict[str, str]:
        """Each place's name in words. Inference has no loss, so there that is the loop."""
        loop = {STEP.name: "the loop's own code"} if self.is_inference and self.places else {}
        return {place.name: place.label for place in self.places} | loop

    @property
    def is_inference(self) -> bool:
        return not (self.log.steps or self.early or self.differentiates)

    @property
    def probes(self) -> list[Probe]:
        """The probes of training steps."""
        return self.early + self.late

    @property
    def float8_casts(self) -> list[Float8Cast]:
        return [cast for probe in self.probes + self.evaluations for cast in probe.float8_casts]

    def until(self, step: int) -> "Evidence":
        """The same evidence, without the probes of later steps."""
        early, late, evaluations = (
            [probe for probe in each if probe.step <= step]
            for each in (self.early, self.late, self.evaluations)
        )
        return replace(self, early=early, late=late, evaluations=evaluations)
