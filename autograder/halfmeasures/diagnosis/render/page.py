"""A report as HTML, for a notebook's output or as a page of its own."""

import base64
from importlib import resources
from typing import TYPE_CHECKING

from halfmeasures.diagnosis.render.picture import draw, notes
from halfmeasures.diagnosis.render.text import effect
from halfmeasures.diagnosis.trace import COLUMNS, FLOAT8_COLUMNS, dtype_table

if TYPE_CHECKING:
    from halfmeasures.diagnosis.report import Report


def render(report: "Report", *, whole_page: bool) -> str:
    import jinja2

    source = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    picture = draw(report.trace, accused=[finding.where for finding in report.findings])
    narrow = {column for row in report.trace.rows for column in row.narrow}
    page: str = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        report=report,
        whole_page=whole_page,
        png=base64.b64encode(picture.png).decode(),
        alt=picture.alt,
        columns=[each for each in COLUMNS if each not in FLOAT8_COLUMNS or each in narrow],
        dtypes=dtype_table(report.trace.rows),
        notes=notes,
        effect=effect,
    )
    return page
