"""The picture of a trace. It shows measurements only, so that a reader can reason from it."""

import math
from typing import Any

from halfmeasures.diagnosis.render.strips import (
    draw_strips,
    finish,
    key,
    label_rows,
    losses,
    percent,
    shorten,
)
from halfmeasures.diagnosis.trace import COLUMNS, Row, Trace, dtype_table
from halfmeasures.plotting import BLUE, DTYPE_COLOURS, GREY, RED, Picture, new_figure

_ROOMY, _MOST_ROWS = 20, 160
_BRIEF = {"bfloat": "bf", "float": "f", "int": "i"}


def notes(row: Row, column: str) -> list[str]:
    """What the format does to one layer's values of one kind."""
    if column == "updates" and row.stretch > 3:
        return [f"up to {row.stretch:,.0f} × float32's"]
    if column == "updates" and row.lost_updates:
        return [f"{percent(row.lost_updates / row.updates)} lost"]
    if column in row.narrow:
        return losses(row.narrow[column])
    wide = row.wide.get(column)
    return [note for note in losses(wide) if "NaN" in note] if wide else []


def _grouped(rows: list[Row]) -> list[Row]:
    """Neighbouring layers share a row where there are too many to draw."""
    size = math.ceil(len(rows) / _MOST_ROWS)
    if size <= 1:
        return rows
    groups = []
    for start in range(0, len(rows), size):
        members = rows[start : start + size]
        group = Row(f"{shorten(members[0].name, 13)} … {shorten(members[-1].name, 13)}")
        for name in ("input_dtypes", "weight_dtypes", "output_dtypes"):
            setattr(group, name, tuple(sorted({d for row in members for d in getattr(row, name)})))
        group.compute_dtype = "+".join(sorted({row.compute_dtype for row in members} - {""}))
        for row in members:
            group.raised |= row.raised
            group.stretch = max(group.stretch, row.stretch)
            group.updates += row.updates
            group.lost_updates += row.lost_updates
            for narrow, ranges in ((True, row.narrow), (False, row.wide)):
                for column, summary in ranges.items():
                    group.add(column, summary, narrow=narrow)
        groups.append(group)
    return groups


def _draw_dtypes(axes: Any, rows: list[Row], font: float) -> None:
    heading, *table = dtype_table(rows)
    axes.set(xlim=(-0.5, len(heading) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xticks(range(len(heading)), heading, fontsize=8)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(visible=False)
    label_rows(axes, [shorten(row.name, 30) for row in rows], font=font + 1)
    for y, cells in enumerate(table):
        for x, text in enumerate(cells):
            colour = RED if text == "raised" else DTYPE_COLOURS.get(text, GREY)
            for long, short in _BRIEF.items() if "+" in text else ():
                text = text.replace(long, short)
            if text:
                alpha = 0.7 if text == "raised" else 0.25
                box = {"facecolor": colour, "alpha": alpha, "linewidth": 0, "pad": 1.5}
                axes.text(
                    x, y, text, ha="center", va="center", size=font, bbox=box, in_layout=False
                )


def _draw_column(axes: Any, rows: list[Row], column: str, trace: Trace, font: float) -> None:
    summaries = [row.narrow.get(column) or row.wide.get(column) for row in rows]
    roomy = len(rows) <= _ROOMY
    spared = {y for y, row in enumerate(rows) if column not in row.narrow}
    draw_strips(axes, summaries, trace.format, font=8, spared=spared, height=0.42 if roomy else 0.7)
    axes.set_title(column, fontsize=10)
    axes.tick_params(labeltop=len(rows) > 30)
    axes.hlines([y + 0.4 for y in range(len(rows))], *axes.get_xlim(), color="#DDD", linewidth=0.5)
    box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.8}
    for y, (row, summary) in enumerate(zip(rows, summaries, strict=True)):
        text = ", ".join(notes(row, column))
        if not text and summary and summary.count == summary.zeros:
            text = "all 0"
        if text:
            # With no room above the bars, stay clear of the end that went wrong.
            overflowed = bool(summary and summary.overflowed and column in row.narrow)
            at_left = overflowed != roomy
            axes.text(
                0.01 if at_left else 0.99,
                y - 0.32 * roomy,
                text,
                transform=axes.get_yaxis_transform(),
                ha="left" if at_left else "right",
                va="center",
                size=font,
                bbox=box,
                in_layout=False,
            )


def _draw_history(axes: Any, name: str, values: list[float]) -> None:
    from matplotlib.ticker import MaxNLocator

    steps = range(1, len(values) + 1)
    finite = [value if math.isfinite(value) else math.nan for value in values]
    if name == "loss scale":
        finite = [math.log2(value) if value > 0 else math.nan for value in finite]
        axes.set_ylim(min(*finite, math.inf) - 1, max(-math.inf, *finite) + 1)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_formatter(lambda power, _: f"{2.0**power:g}")
    axes.plot(steps, finite, color=BLUE, marker="." if len(values) < 40 else None)
    if name == "loss" and not any(value < 0 for value in finite):
        axes.set_ylim(
            0, axes.get_ylim()[1] * 1.1
        )  # From 0, so that noise does not look like learning.
    if broken := [step for step, value in zip(steps, finite, strict=True) if math.isnan(value)]:
        top = axes.get_xaxis_transform()
        axes.plot(broken, [0.9] * len(broken), "x", color=RED, transform=top)
        name += " (×: inf or NaN)"
        if len(broken) == len(values):
            axes.set_yticks([])
    axes.set_title(name, fontsize=10)
    axes.set_xlabel("step", fontsize=8)
    axes.set_xlim(0.5, len(values) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def draw(trace: Trace, title: str) -> Picture:
    """Dtypes and ranges a layer, with the loss and the loss scale underneath."""
    rows = _grouped(trace.rows) or [Row("")]
    columns = [c for c in COLUMNS if any(c in row.narrow or c in row.wide for row in rows)]
    raised = any(row.raised for row in rows)
    if raised:  # There was no backward pass, and float32's would only distract.
        columns = [column for column in columns if column == "activations"]
    series = {"loss": trace.losses, "loss scale": trace.scales}
    histories = {name: values for name, values in series.items() if len(values) > 1}
    font, pitch = (8, 0.4) if len(rows) <= _ROOMY else (7, 0.17)
    heights = [0.5 + pitch * len(rows), *([1.0] if histories else [])]
    width = min(10.5, 4.5 + 3.5 * max(len(columns), 1))
    figure, blank = new_figure(title, size=(width, sum(heights) + (1.9 if histories else 1.1)))
    blank.remove()
    widths = [1.25, *[max(1.0, 3 / len(columns)) for _ in columns]]
    grid = figure.add_gridspec(
        len(heights), len(widths), height_ratios=heights, width_ratios=widths
    )
    _draw_dtypes(figure.add_subplot(grid[0, 0]), rows, font)
    for index, column in enumerate(columns, 1):
        axes = figure.add_subplot(grid[0, index])
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.set_xlabel("magnitude", fontsize=8)
        _draw_column(axes, rows, column, trace, font)
    if histories:
        underneath = grid[1, min(1, len(columns)) :].subgridspec(1, 2)
        for index, (name, values) in enumerate(histories.items()):
            _draw_history(figure.add_subplot(underneath[index]), name, values)
    caption = (
        f"{key(trace.format)}\nBars count the values that float32 gives, inside each layer too. "
        f"Pale bars are stored in float32{', or were never reached' * raised}."
    )
    if any(row.lost_updates for row in rows):
        caption += " Lost: the weight did not move."
    if trace.scales and "gradients" in columns:
        caption += " Gradients include the loss scale."
    figure.supxlabel(caption, fontsize=8, color=GREY)
    told = [f"{row.name} raised" for row in rows if row.raised]
    told += [f"{r.name} {c}: {', '.join(n)}" for r in rows for c in columns if (n := notes(r, c))]
    return finish(figure, f"{title}. {'; '.join(told[:12]) or 'No value is out of range'}.")
