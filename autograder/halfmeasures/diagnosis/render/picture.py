"""The picture of a trace. Unless it is told whom a report accuses, it shows measurements only."""

from collections.abc import Sequence

from halfmeasures.diagnosis.render.folding import fold
from halfmeasures.diagnosis.render.grid import Grid, notes
from halfmeasures.diagnosis.render.history import draw_histories
from halfmeasures.diagnosis.render.labels import plain
from halfmeasures.diagnosis.render.marks import ACCUSED, FIRST_BREAK, LOSS, OPTIMIZER, Mark
from halfmeasures.diagnosis.render.sheet import LINE, MARGIN, NARROW, WIDE, Sheet, wrap
from halfmeasures.diagnosis.render.strips import finish, key, span
from halfmeasures.diagnosis.trace import COLUMNS, FLOAT8_COLUMNS, Row, Trace
from halfmeasures.numerics import Format
from halfmeasures.plotting import GREY, Picture

_TITLE_SIZE, _TITLE_LINE = 12, 22
_MOST_TOLD = 12


def _columns(trace: Trace) -> list[str]:
    shown = {column for row in trace.rows for column in (*row.narrow, *row.wide)}
    if shown & FLOAT8_COLUMNS.keys():  # There is no room for what is kept in float32.
        shown = {column for row in trace.rows for column in row.narrow}
    if any(row.raised for row in trace.rows):
        shown &= {"activations"}  # There was no backward pass, and float32's would only distract.
    if trace.first_break:
        shown.add(trace.first_break.column)
    return [column for column in COLUMNS if column in shown]


def _formats(trace: Trace, columns: Sequence[str]) -> list[Format]:
    return list(dict.fromkeys(map(trace.format_of, columns))) or [trace.format]


def _called(name: str) -> str:
    return f"the {name}" if name in (OPTIMIZER, LOSS) else plain(name)


def _marked(trace: Trace, accused: Sequence[str]) -> dict[Mark, str]:
    """What each mark stands on, in full: a row's label may be shortened, or missing."""
    marked = {}
    if accused:
        marked[ACCUSED] = ", ".join(map(_called, dict.fromkeys(accused)))
    if first := trace.first_break:
        where = f"the {first.column} of {_called(first.row)}"
        if (first.row, first.column) == (OPTIMIZER, "optimizer state"):
            where = "the optimizer's state"
        marked[FIRST_BREAK] = (
            f"at step {first.step:,}, in {where}" if trace.losses else f"in {where}"
        )
    return marked


def _draw_heading(sheet: Sheet, title: str, marked: dict[Mark, str]) -> float:
    top: float = MARGIN
    for line in wrap(title.split(), sheet.room, size=_TITLE_SIZE, bold=True):
        sheet.text(MARGIN, top + 2, line, size=_TITLE_SIZE, bold=True)
        top += _TITLE_LINE
    for mark, words in marked.items():
        top += 4
        left = mark.tag(sheet, MARGIN, top) + 6
        for line in wrap(words.split(), sheet.width - MARGIN - left):
            sheet.text(left, top, line)
            top += LINE
    return top + 10


def _caption(trace: Trace, columns: Sequence[str], *, folded: bool) -> str:
    raised = any(row.raised for row in trace.rows)
    sentences = [
        key(trace.format),
        "Bars show all that a layer computes, at the size that it has in float32.",
        f"Pale bars are stored in float32{', or were never reached' * raised}.",
    ]
    if FLOAT8_COLUMNS.keys() & columns:
        sentences = [
            *map(span, _formats(trace, columns)),
            "Red: out of range. Grey: subnormal, fewer digits.",
            "A cast's bars count the values that it was given, before any clamp to its range.",
        ]
    if "updates" in columns and any(row.lost_updates for row in trace.rows):
        sentences.append("Lost: the weight did not move.")
    if trace.scales and "gradients" in columns:
        sentences.append("Gradients include the loss scale.")
    if folded:
        sentences.append("A row in italics adds up neighbouring layers.")
    return " ".join(sentences)


def _alt(title: str, marked: dict[Mark, str], rows: list[Row], columns: Sequence[str]) -> str:
    told = [f"{plain(row.name)} raised" for row in rows if row.raised]
    told += [
        f"{plain(row.name)} {column}: {', '.join(found)}"
        for row in rows
        for column in columns
        if (found := notes(row, column))
    ]
    sentences = [title, *(f"{m.words[0].upper()}{m.words[1:]}: {on}" for m, on in marked.items())]
    if told or FIRST_BREAK not in marked:
        sentences.append("; ".join(told[:_MOST_TOLD]) or "No value is out of range")
    return ". ".join(sentences) + "."


def draw(trace: Trace, title: str | None = None, accused: Sequence[str] = ()) -> Picture:
    """Each layer's dtypes and ranges, with the loss and the loss scale underneath.

    `accused` holds row names, "optimizer" or "loss". Without it, the picture gives no conclusion.
    """
    columns, marked = _columns(trace), _marked(trace, accused)
    formats = " and ".join(each.name for each in _formats(trace, columns))
    title = title or f"Each layer's values against {formats}"
    keep = {LOSS, *accused, *([trace.first_break.row] if trace.first_break else [])}
    runs = fold(trace.rows or [Row("")], keep)
    sheet = Sheet(WIDE if len(columns) > 1 or len(trace.losses) > 1 or trace.scales else NARROW)
    top = _draw_heading(sheet, title, marked)
    grid = Grid(sheet, trace, runs, columns, accused)
    top = grid.draw(top)
    caption = _caption(trace, columns, folded=len(runs) < len(trace.rows))
    for line in wrap(caption.split(), sheet.room):
        sheet.text(MARGIN, top, line, color=GREY)
        top += LINE
    sheet.cut(draw_histories(sheet, trace, top + MARGIN))
    singles_first = sorted(zip(runs, grid.rows, strict=True), key=lambda pair: len(pair[0]) > 1)
    return finish(sheet.figure, _alt(title, marked, [row for _, row in singles_first], columns))
