"""What goes to a worker and what comes back. Both are plain values, so no disk need be shared."""

from dataclasses import dataclass, field
from typing import Any

from halfmeasures.classroom.workers.isolation.limits import KernelLimits
from halfmeasures.grading.runs import Settings

WORKER_LOST = "Every worker that ran it died. Run the command again."
MAX_OUTCOME = 32 * 2**20  # Bytes of JSON.


@dataclass(frozen=True)
class WorkerPlan:
    """What all the jobs of a run have in common. No kernel may see the paths in `hidden`.

    `other_user` runs each kernel as an unprivileged user, which takes a grader that is root.
    """

    settings: Settings = field(default_factory=Settings)
    limits: KernelLimits = field(default_factory=KernelLimits)
    sandbox: bool = True
    fork: bool = True
    hidden: tuple[str, ...] = ()
    other_user: bool = False


@dataclass(frozen=True)
class Job:
    """One notebook to grade. `mystery_keys` are those that its student may use in a capstone."""

    cache_key: str
    lesson: str
    content: bytes
    mystery_keys: list[str] | None = None
    files: dict[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True)
class JobOutcome:
    """A scored run, with the executed notebook as JSON, or else a `refusal`.

    `timed_out` means that points were lost in a run in which a cell passed its time limit.
    """

    refusal: str | None = None
    device: str | None = None
    exercises: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    notebook: str = ""
    reaches_in: list[str] = field(default_factory=list)
    timed_out: bool = False
