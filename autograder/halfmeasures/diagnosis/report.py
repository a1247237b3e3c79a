"""The result of a diagnosis."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.render import page, text
from halfmeasures.diagnosis.render.picture import draw
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.plotting import Picture

JSON_FORMAT = 1
_MOST_TABLE_ROWS = 60
_OFFER = "To have fixes tried on this model, and the smallest proved, ask for report.remedy."


@dataclass(repr=False)
class Report:
    """What was found, the root cause first, and the measurements behind it."""

    findings: list[Finding]
    trace: Trace
    steps: int
    """How many training steps ran. A Gluon net gets a forward pass only, and 0."""
    float32_failure: str = ""
    """How the model fails in float32 too, if it does. Then there are no findings."""
    doubt: str = ""
    """Why the run cannot be called healthy, though nothing was found."""
    skipped_steps: int = 0
    """How many of `steps` a loss scaler skipped."""
    notes: list[str] = field(default_factory=list)
    """What else to know, such as what could not be seen."""
    proved: list[Remedy] = field(default_factory=list)
    """The remedies that are known so far."""
    search: "Callable[[], Report] | None" = None
    """The trials that `diagnose` leaves until a remedy is asked for, since they take a while."""
    error: float | None = None
    """How far the run was from float32's, if that was measured: by `find_fix`, or in inference."""
    trials: int = 0
    """How many times `find_fix` ran it."""

    @property
    def remedies(self) -> list[Remedy]:
        """The changes that were run and cured it, the cheapest first."""
        if self.search:
            found, self.search = self.search(), None
            self.proved, self.error, self.trials = found.proved, found.error, found.trials
            self.notes += filter(
                None, [f"No remedy was proved. {found.remark}" * (not found.proved)]
            )
        return self.proved

    @property
    def remedy(self) -> Remedy | None:
        return next(iter(self.remedies), None)

    @property
    def status(self) -> str:
        """One of "healthy", "precision-fault", "fails-in-float32" and "inconclusive"."""
        if self.float32_failure:
            return "fails-in-float32"
        if self.findings:
            return "precision-fault"
        return "inconclusive" if self.doubt else "healthy"

    @property
    def headline(self) -> str:
        if self.float32_failure:
            return "This model fails in float32 too: its trouble is not precision."
        if self.findings:
            return f"Root cause: {self.findings[0].cause} in {self.findings[0].place}."
        if self.doubt:
            return "Inconclusive: this run cannot show whether its low precision is sound."
        if self.trials or self.error is not None:
            return "No precision fault: the run agrees with float32."
        if not self.steps:
            return "No precision fault found in one forward pass."
        return f"No precision fault found in {self.steps:,} training step{'s' * (self.steps > 1)}."

    @property
    def remark(self) -> str:
        """What to know besides the findings."""
        losses, told = self.trace.losses, [self.float32_failure or self.doubt]
        if self.status == "healthy" and len(losses) > 1:
            told.append(f"The loss went from {losses[0]:.3g} to {losses[-1]:.3g}.")
        return " ".join(filter(None, [*told, *self.notes]))

    @property
    def summary(self) -> str:
        """The conclusion and the findings as text, with no table of layers."""
        told = text.summarise(self.headline, self.remark, self.findings, self.proved)
        return f"{told}\n\n{_OFFER}" if self.search else told

    def picture(self, title: str | None = None) -> Picture:
        """Each layer's dtypes and ranges, with no conclusion in it."""
        return draw(self.trace, title)

    def __str__(self) -> str:
        if not (self.steps or self.trials) and 0 < len(self.trace.rows) <= _MOST_TABLE_ROWS:
            return f"{self.summary}\n\n{text.dtypes(self.trace.rows)}"
        return self.summary

    __repr__ = __str__

    def _repr_html_(self, *, whole_page: bool = False) -> str:
        remark = f"{self.remark} {_OFFER}" if self.search and not whole_page else self.remark
        return page.render(
            self.headline, remark, self.findings, self.proved, self.trace, whole_page=whole_page
        )

    def as_dict(self) -> dict[str, Any]:
        """What `save_json` writes."""
        return {
            "format": JSON_FORMAT,
            "status": self.status,
            "headline": self.headline,
            "remark": self.remark,
            "steps": self.steps,
            "skipped_steps": self.skipped_steps,
            "findings": [finding.as_dict() for finding in self.findings],
            "remedies": [remedy.as_dict() for remedy in self.proved],
        }

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the report as one HTML file that needs nothing else."""
        return _write(Path(path), self._repr_html_(whole_page=True))

    def save_json(self, path: str | os.PathLike[str]) -> Path:
        """Write the conclusion and the findings as JSON."""
        return _write(Path(path), json.dumps(self.as_dict(), indent=2) + "\n")


def _write(target: Path, content: str) -> Path:
    target = target.expanduser()
    try:
        target.write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise HalfMeasuresError(f"Cannot write {target}: {error.strerror}.") from None
    return target
