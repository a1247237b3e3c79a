"""The result of a diagnosis, as objects, text, a picture and a web page."""

import base64
import functools
import os
import textwrap
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.render.picture import draw, notes
from halfmeasures.diagnosis.trace import COLUMNS, Trace, dtype_table
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.plotting import Picture


@dataclass(repr=False)
class Report:
    """What was found, the root cause first, and the measurements behind it."""

    findings: list[Finding]
    trace: Trace
    steps: int
    """How many training steps ran. A Gluon net gets a forward pass only, and 0."""
    float32_failure: str = ""
    """How the model fails in float32 too, if it does. Then there are no findings."""

    @property
    def status(self) -> str:
        """One of "healthy", "precision-fault" and "fails-in-float32"."""
        if self.float32_failure:
            return "fails-in-float32"
        return "precision-fault" if self.findings else "healthy"

    @property
    def headline(self) -> str:
        if self.float32_failure:
            return "This model fails in float32 too: its trouble is not precision."
        if self.findings:
            return f"Root cause: {self.findings[0].cause} in {self.findings[0].where}."
        if not self.steps:
            return "No precision fault found in one forward pass."
        return f"No precision fault found in {self.steps} training step{'s' * (self.steps > 1)}."

    @property
    def remark(self) -> str:
        """What to know when there are no findings."""
        losses = self.trace.losses
        if self.float32_failure:
            return (
                f"{self.float32_failure} Look for inf or NaN in the data, a learning rate that is "
                "too high, or a log, root or division with no guard."
            )
        if self.findings or len(losses) < 2:
            return ""
        return f"The loss went from {losses[0]:.3g} to {losses[-1]:.3g}."

    def picture(self, title: str | None = None) -> Picture:
        """Each layer's dtypes and ranges, with no verdict in it."""
        return draw(self.trace, title or f"Each layer's values against {self.trace.format.name}")

    def __str__(self) -> str:
        wrap = functools.partial(textwrap.fill, width=96, break_on_hyphens=False)
        lines = [self.headline, *filter(None, [wrap(self.remark)])]
        for number, finding in enumerate(self.findings, 1):
            lines += ["", f"{number}. {finding.cause} in {finding.where}"]
            for label in ("evidence", "fix", "lesson"):
                start = f"   {label.title() + ':':<10}"
                text = getattr(finding, label)
                lines.append(wrap(text, initial_indent=start, subsequent_indent=" " * len(start)))
        if not self.steps and self.trace.rows:
            names = ["layer", *(row.name for row in self.trace.rows)]
            dtypes = dtype_table(self.trace.rows)
            table = [[name, *cells] for name, cells in zip(names, dtypes, strict=True)]
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += ["", *("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)]
        return "\n".join(lines)

    __repr__ = __str__

    def _html(self, *, whole_page: bool) -> str:
        import jinja2

        source = (
            resources.files(__package__).joinpath("render/report.html").read_text(encoding="utf-8")
        )
        picture = self.picture()
        page: str = jinja2.Template(
            source, autoescape=True, undefined=jinja2.StrictUndefined
        ).render(
            report=self,
            whole_page=whole_page,
            png=base64.b64encode(picture.png).decode(),
            alt=picture.alt,
            columns=COLUMNS,
            dtypes=dtype_table(self.trace.rows),
            notes=notes,
        )
        return page

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the report as one HTML file that needs nothing else."""
        page, target = self._html(whole_page=True), Path(path)
        try:
            target.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            raise HalfMeasuresError(f"Cannot write {target}: {error.strerror}.") from None
        return target
