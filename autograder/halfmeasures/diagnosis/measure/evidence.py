"""What watching a training step leaves behind: numbers, never tensors."""

import itertools
import math
from dataclasses import dataclass, field, replace
from typing import Literal

from halfmeasures.numerics import Format

Phase = Literal["forward", "backward", "between", "optimizer"]
"""The phase "between" is a train_step's own code after the gradients and outside the optimizer."""

Kind = Literal["overflow", "pole", "flush", "merge", "drift", "cancel"]
"""How a value parts from float32.

overflow: the result is too large. pole: an input rounded onto a point, such as 0, at which the op
is undefined. flush: the result is too small. merge: distinct values rounded together. drift: the
op's own roundings add up, as in a long sum. cancel: the op magnifies earlier rounding.
"""


@dataclass(eq=False)
class Place:
    """A layer, a model's own code, the loss or the optimizer."""

    name: str
    is_model: bool = False


LOSS = Place("loss")
STEP = Place("loss")  # A train_step's own arithmetic on the way to the gradients.
OPTIMIZER = Place("optimizer")


@dataclass(frozen=True)
class Site:
    """Where an op runs. A backward op belongs to the place of the op that it differentiates."""

    place: Place
    phase: Phase
    sublayer: str = ""
    forward_op: str = ""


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
    provisional: bool = False
    """A model cast its input, so the place is that of the first layer to use the result."""
    exact: bool = False
    """Whole numbers changed, so any later difference in an index is a wrong index."""
    blur: float = 0.0
    """For a merge, the rounding error against the spread of the whole tensor."""
    escaped: bool = False
    """A layer's output, or an index, was far off because of it."""
    order: int = field(default_factory=itertools.count().__next__)

    def describe(self, step: int) -> str:
        """One sentence on what happened."""
        subject = {"constant": "a constant", "input": "an input"}.get(self.op, f"op {self.op}")
        if self.site.phase == "backward":
            subject += f", in the gradient of {self.site.forward_op or 'a custom op'},"
        inside = f" in {self.site.sublayer}" if self.site.sublayer else ""
        return f"In step {step + 1}{inside}, {subject} {self.detail}."


@dataclass(frozen=True)
class Gradient:
    """One weight's gradient beside its shadow."""

    count: int
    norm: float
    gap: float
    flushed: float
    origin: Origin | None


@dataclass(frozen=True)
class Handover:
    """The shadow gradients as an optimizer received them, less its own loss scale."""

    norm: float
    tape_norm: float
    loss_factor: float
    """The largest factor that the loss carried into the backward pass."""
    step_factor: float
    """The same, counting only what was applied outside the loss."""
    divisor: float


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
    lost_decay: float = 0.0
    """Of the values that should have shrunk noticeably, the share that did not move."""
    flushed: float = 0.0
    """The share of the new values that are 0, but not in float32."""
    is_decay: bool = False
    """Every value should have shrunk by the same factor."""
    total: float = 0.0
    """The sum of the float32 result."""
    previous_total: float = 0.0


@dataclass
class Probe:
    """One training step, run beside its shadow."""

    step: int
    scale: float | None = None
    loss: float | None = None
    wide_loss: float | None = None
    wide_finite: bool = True
    skipped: bool = False
    log_origin: Origin | None = None
    """Why a value that the step reports is inf or NaN."""
    gradients: dict[int, Gradient] = field(default_factory=dict)
    handovers: list[Handover] = field(default_factory=list)
    received: dict[int, float] = field(default_factory=dict)
    """The norm of each shadow gradient where the update rule gets it, after all unscaling."""
    writes: list[Write] = field(default_factory=list)
    ops: int = 0
    elements: int = 0

    @property
    def ruined(self) -> bool:
        """Whether the step left inf or NaN in a weight or in optimizer state."""
        return not all(write.finite for write in self.writes)

    @property
    def finite_gradients(self) -> bool:
        return all(math.isfinite(gradient.gap) for gradient in self.gradients.values())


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
    early: list[Probe] = field(default_factory=list)
    late: list[Probe] = field(default_factory=list)
    weights: dict[int, Weight] = field(default_factory=dict)
    losses: list[float] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    rescaled: tuple[Probe, Probe] | None = None
    """The first step in float32, at its own loss scale and at a scale of 1."""
    scale_free: bool = False
    """The step was seen to give the same gradients at both of those scales."""
    memory: dict[int, float] = field(default_factory=dict)
    """For a running statistic, the share of its old value that one step keeps."""

    @property
    def probes(self) -> list[Probe]:
        return self.early + self.late

    def until(self, step: int) -> "Evidence":
        """The same evidence, without the probes of later steps."""
        early, late = ([p for p in each if p.step <= step] for each in (self.early, self.late))
        return replace(self, early=early, late=late)

    @property
    def loss_left(self) -> float:
        """The last losses as a share of the first, or 1 where that means nothing."""
        losses = [loss for loss in self.losses if math.isfinite(loss)]
        window = max(1, min(8, len(losses) // 2))
        first, last = sum(losses[:window]), sum(losses[-window:])
        return 1 + (last - first) / abs(first) if first else 1.0
