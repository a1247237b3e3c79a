"""A report as HTML, for a notebook's output or as a page of its own."""

import base64
import re
from collections.abc import Sequence
from importlib import resources

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.render.grid import notes
from halfmeasures.diagnosis.render.labels import plain
from halfmeasures.diagnosis.render.picture import draw
from halfmeasures.diagnosis.render.text import advice_beside, effect
from halfmeasures.diagnosis.trace import COLUMNS, FLOAT8_COLUMNS, Trace, dtype_table

_WHOLE = re.compile(r"(`[^`]+`|(?<![\w.-])-?\d[\d,.]*(?:e[-+]?\d+)?)")
"""Code in backticks, or a number."""


def render(
    headline: str,
    remark: str,
    findings: Sequence[Finding],
    remedies: Sequence[Remedy],
    trace: Trace,
    *,
    whole_page: bool,
) -> str:
    import jinja2

    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    picture = draw(trace, accused=[each.where for each in findings]) if trace.rows else None
    narrow = {column for row in trace.rows for column in row.narrow}
    shown = narrow | {column for row in trace.rows for column in row.wide} - FLOAT8_COLUMNS.keys()
    page: str = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        headline=headline,
        remark=remark,
        findings=findings,
        remedies=remedies,
        advice=advice_beside(remedies),
        rows=trace.rows,
        whole_page=whole_page,
        picture=picture,
        base64=base64.b64encode,
        columns=[each for each in COLUMNS if each in shown],
        dtypes=dtype_table(trace.rows),
        split=_WHOLE.split,
        plain=plain,
        notes=notes,
        effect=effect,
    )
    return page
