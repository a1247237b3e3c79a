"""One run of the user's work: what was changed for it, and what came of it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.report import Report

Kind = Literal[
    "module", "line", "weight", "cast", "dtype", "loss-scaler", "no-scaler", "fresh-casts", "nudge"
]


class Change(NamedTuple):
    """`name` is a module's, a weight's, a `file:line` or a dtype, as its kind needs.

    A nudge is no remedy: it moves the weights by one rounding, to show how much that alone matters.
    """

    kind: Kind
    name: str = ""


Changes = frozenset[Change]
SCALER, NO_SCALER, FRESH_CASTS = Change("loss-scaler"), Change("no-scaler"), Change("fresh-casts")
IN_FLOAT32: Changes = frozenset({Change("dtype", "float32")})


@dataclass
class PlaceSurvey:
    """What was seen at a module or a line. Modules of one `family` differ only in numbering."""

    family: Hashable
    work: float = 0.0
    """Its share of the matrix products' multiplications."""
    is_narrow: bool = False
    largest: float = 0.0
    """The largest magnitude in a module's output."""
    inside: set[str | None] = field(default_factory=set)
    """The modules in whose own code a line ran. None is among them if it ran outside any."""
    is_part_of_a_module: bool = False
    """It is a line that ran only in modules that are places themselves."""


@dataclass(frozen=True)
class ModelCall:
    """A sample of a model's outputs. Calls with equal ids among their inputs have the same `key`.

    `is_prompt` means that it was given whole sequences, so it does not rest on earlier calls.
    """

    key: Hashable
    is_prompt: bool
    outputs: list[NDArray[Any]]
    are_logits: list[bool]


@dataclass
class Outcome:
    returned: Any = None
    error: Exception | None = None
    error_line: str = ""
    losses: list[float] = field(default_factory=list)
    """Those that were differentiated. There are none in inference."""
    trains: bool = False
    uses_a_scaler: bool = False
    caches_casts: bool = False
    """It used autocast, which keeps its 16-bit copies of weights."""
    updates: int = 0
    readings: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The last numbers that each line took out of a tensor: what a script has for a result."""
    calls: list[ModelCall] = field(default_factory=list)
    formats: set[str] = field(default_factory=set)
    """The dtypes of under 32 bits that it computed in."""
    low_precision_share: float = 1.0
    places: dict[Change, PlaceSurvey] = field(default_factory=dict)
    """Where it did arithmetic, and its narrow weights. Only a survey lists them."""
    unseen_ops: str = ""
    """Why trials cannot change some of its ops, if they cannot."""
    has_rounded_weights: bool = False
    """Some weights were narrow before it began."""
    kept_narrow: str = ""
    """A line that wrote to a narrow tensor which was made before the run."""
    rounded_layer: str = ""
    """A Keras layer that holds a constant in a narrow dtype."""

    @property
    def may_change_weights(self) -> bool:
        return bool(self.trains or self.error or self.kept_narrow)


@dataclass(frozen=True)
class Score:
    """An outcome against float32's. The strict error also sees the last digits of a small loss."""

    error: float
    strict_error: float
    has_the_same_labels: bool
    low_precision_share: float
    error_line: str


class OutOfTime(BaseException):
    """The budget has ended. It is no `Exception`, so that the user's code does not catch it."""


class DeviceLost(Exception):
    """A trial has left the GPU unusable, so that no other can follow."""


class Subject(Protocol):
    """The user's work in one framework. Each trial starts from the same state, and leaves it."""

    draws_differ: bool
    """The first trial's random numbers were not those of the later ones."""

    def trial(self, changes: Changes, *, survey: bool = False) -> Outcome: ...

    def reference(self) -> Outcome | None:
        """The user's own float32 run, if they gave one."""

    def watched(self) -> Report:
        """What `watch` says of the unchanged run."""

    def describe(self, changes: Changes) -> str: ...

    def wordings(self, changes: Changes) -> list[Remedy]:
        """Ways to write these changes in a program, the plainest first. The last is exact."""

    def prove(self, remedy: Remedy) -> Outcome:
        """A trial under `remedy.applied()`."""
