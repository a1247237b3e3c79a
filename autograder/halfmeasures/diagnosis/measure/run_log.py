"""What is noted at every step of a run, however long, in a fixed amount of memory."""

import math
from dataclasses import dataclass, field
from statistics import fmean

_MOST_POINTS = 1024


@dataclass
class Series:
    """One number a step. When it fills up, neighbours merge, and `stride` doubles."""

    points: list[float] = field(default_factory=list)
    stride: int = 1
    _in_last: int = 0

    def add(self, value: float, *, keep_lowest: bool = False) -> None:
        if self._in_last == 0 and len(self.points) == _MOST_POINTS:
            merge = min if keep_lowest else lambda a, b: (a + b) / 2
            self.points = list(map(merge, self.points[::2], self.points[1::2]))
            self.stride *= 2
        if self._in_last == 0:
            self.points.append(value)
        elif keep_lowest:
            self.points[-1] = min(self.points[-1], value)
        else:
            self.points[-1] = (self.points[-1] * self._in_last + value) / (self._in_last + 1)
        self._in_last = (self._in_last + 1) % self.stride


@dataclass
class RunLog:
    """The loss, the loss scale and the learning rate, and which steps were skipped."""

    steps: int = 0
    applied: int = 0
    skipped: int = 0
    skipping: int = 0
    """How many of the latest steps were skipped in a row."""
    stuck: int = 0
    """The longest run of skipped steps in which the scale did not fall."""
    losses: Series = field(default_factory=Series)
    scales: Series = field(default_factory=Series)
    scale: float | None = None
    first_broken: int | None = None
    """The first step whose loss was inf or NaN, counting from 0."""
    first_loss: float | None = None
    highest_loss: float = -math.inf
    """The highest loss before any was inf or NaN."""
    rate: float | None = None
    highest_rate: float = 0.0
    warming_up: bool = False
    _stuck_now: int = 0

    def note(
        self,
        loss: float | None,
        scale: float | None = None,
        *,
        skipped: bool = False,
        applied: bool = True,
        rate: float | None = None,
    ) -> None:
        """Count one step. `applied` is false for one that never reached an optimizer."""
        if loss is not None:
            self.losses.add(loss)
            if self.first_broken is None and not math.isfinite(loss):
                self.first_broken = self.steps
            elif self.first_broken is None:
                self.highest_loss = max(self.highest_loss, loss)
                self.first_loss = loss if self.first_loss is None else self.first_loss
        has_not_fallen = scale is not None and scale >= (self.scale or math.inf)
        self._stuck_now = (self._stuck_now if has_not_fallen else 0) + 1 if skipped else 0
        self.stuck = max(self.stuck, self._stuck_now)
        if scale is not None:
            self.scales.add(scale, keep_lowest=True)
            self.scale = scale
        if rate is not None:
            self.warming_up = self.rate is not None and rate > max(self.rate, self.highest_rate)
            self.rate, self.highest_rate = rate, max(self.highest_rate, rate)
        self.steps += 1
        self.skipped += skipped
        self.applied += applied and not skipped
        self.skipping = self.skipping + 1 if skipped else 0

    @property
    def lowest_scale(self) -> float:
        return min(self.scales.points, default=1.0)

    @property
    def loss_left(self) -> float:
        """The last losses as a share of the first, or 1 where that means nothing."""
        losses = [loss for loss in self.losses.points if math.isfinite(loss)]
        window = max(1, min(8, len(losses) // 2))
        first, last = (fmean(part or [0]) for part in (losses[:window], losses[-window:]))
        return 1 + (last - first) / abs(first) if first else 1.0
