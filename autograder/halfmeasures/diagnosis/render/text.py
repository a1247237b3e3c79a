"""A report as plain text."""

import functools
import math
import textwrap
from collections.abc import Sequence

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.render.labels import plain
from halfmeasures.diagnosis.trace import Row, dtype_table

_wrap = functools.partial(textwrap.fill, width=96, break_on_hyphens=False, break_long_words=False)


def summarise(
    headline: str, remark: str, findings: Sequence[Finding], remedies: Sequence[Remedy]
) -> str:
    lines = [headline, *filter(None, [_wrap(remark)])]
    for number, finding in enumerate(findings, 1):
        lines += ["", f"{number}. {finding.cause} in {finding.place}"]
        if finding.source:
            lines.append(f"   {'Source:':<10}{finding.line}")
        for label in ("evidence", *advice_beside(remedies), "lesson"):
            start = f"   {label.title() + ':':<10}"
            said = getattr(finding, label)
            lines.append(_wrap(said, initial_indent=start, subsequent_indent=" " * len(start)))
    for number, remedy in enumerate(remedies):
        lines += ["", _wrap(f"{'Or' if number else 'Fix'}: {remedy.summary} {effect(remedy)}"), ""]
        lines.append(textwrap.indent(remedy.code.rstrip(), "    "))
    return "\n".join(lines)


def advice_beside(remedies: Sequence[Remedy]) -> list[str]:
    """Which of a finding's texts to show. A remedy in plain code and the same format needs none."""
    if any(not (each.changes_format or "halfmeasures" in each.code) for each in remedies):
        return []
    return ["edit" if remedies else "fix"]


def share(error: float) -> str:
    """An error in words that can follow "it is"."""
    return f"{float(f'{100 * error:.2g}'):,g}% off" if error < math.inf else "broken"


def effect(remedy: "Remedy") -> str:
    before = f"{share(remedy.error_before)} before" if remedy.error_before < math.inf else ""
    return (
        f"Run with that, it is {share(remedy.error_after)} ({before or 'it broke before'}), and "
        f"{math.floor(1000 * remedy.low_precision_share) / 10:g}% of the work of its matrix "
        "products stays in low precision."
    )


def dtypes(rows: list[Row]) -> str:
    names = ["layer", *(plain(row.name) for row in rows)]
    table = [[name, *cells] for name, cells in zip(names, dtype_table(rows), strict=True)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
