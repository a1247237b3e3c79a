"""How one check went."""

from dataclasses import dataclass, field
from typing import Any

from halfmeasures.plotting import Image

NEEDS_ANSWERS, DOES_NOT_CONVERGE = "needs-answers", "does-not-converge"


@dataclass(frozen=True)
class Verdict:
    """`turn` names the wrong turn, and is None for a pass. `details` reach report.json."""

    message: str = ""
    turn: str | None = None
    pictures: tuple[Image, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return self.turn is None
