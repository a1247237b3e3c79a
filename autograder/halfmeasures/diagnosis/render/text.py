"""A report as plain text."""

import functools
import textwrap
from typing import TYPE_CHECKING

from halfmeasures.diagnosis.trace import Row, dtype_table

if TYPE_CHECKING:
    from halfmeasures.diagnosis.report import Report

_wrap = functools.partial(textwrap.fill, width=96, break_on_hyphens=False, break_long_words=False)
_MOST_TABLE_ROWS = 60


def render(report: "Report") -> str:
    if not report.steps and 0 < len(report.trace.rows) <= _MOST_TABLE_ROWS:
        return "\n".join([summarise(report), "", *_dtypes(report.trace.rows)])
    return summarise(report)


def summarise(report: "Report") -> str:
    lines = [report.headline, *filter(None, [_wrap(report.remark)])]
    for number, finding in enumerate(report.findings, 1):
        lines += ["", f"{number}. {finding.cause} in {finding.place}"]
        if finding.source:
            lines.append(f"   {'Source:':<10}{finding.source}")
        for label in ("evidence", "fix", "lesson"):
            start = f"   {label.title() + ':':<10}"
            said = getattr(finding, label)
            lines.append(_wrap(said, initial_indent=start, subsequent_indent=" " * len(start)))
    return "\n".join(lines)


def _dtypes(rows: list[Row]) -> list[str]:
    names = ["layer", *(row.name or "(model)" for row in rows)]
    table = [[name, *cells] for name, cells in zip(names, dtype_table(rows), strict=True)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
