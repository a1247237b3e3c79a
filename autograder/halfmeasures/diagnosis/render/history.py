"""Draw the loss and the loss scale over the whole run."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.diagnosis.render.marks import FIRST_BREAK
from halfmeasures.diagnosis.render.sheet import INK, LINE, MARGIN, Sheet, text_width
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.plotting import BLUE, RED

Values = NDArray[np.float64]
_HEIGHT, _Y_LABELS, _X_OVERHANG = 110, 62, 26
_FEW_POINTS = 40
_EXPLODED = 1000  # A loss that grows by this factor would flatten the rest on a linear axis.
_HEADROOM = 0.25  # Above the line, for the crosses.


def _number(value: float) -> str:
    if 1000 <= abs(value) < 1e6:
        return f"{value:,.0f}"
    if 1e-3 <= abs(value) < 1000:
        return f"{value:.3g}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.2g}")


def _log_axis(axes: Any, values: Values, base: int) -> Values:
    """Label the axis with powers of `base`, and return the values' exponents."""
    from matplotlib.ticker import MaxNLocator

    powers: Values = np.log(np.where(values > 0, values, np.nan)) / np.log(base)
    if not np.isnan(powers).all():
        low, high = np.nanmin(powers) - 1, np.nanmax(powers) + 1
        axes.set_ylim(low, high + _HEADROOM * (high - low))
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_formatter(lambda power, _: _number(float(base) ** min(power, 300)))
    return powers


def _linear_axis(axes: Any, values: Values) -> Values:
    """An axis that takes in 0, so that noise does not look like learning."""
    from matplotlib.ticker import MaxNLocator

    low, high = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    axes.set_ylim(low, high + _HEADROOM * (high - low or 1))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter(lambda value, _: _number(value))
    return values


def _plot(axes: Any, name: str, points: list[float], stride: int) -> str:
    """Draw one series, each point in the middle of its steps. Returns its heading."""
    steps = np.arange(len(points)) * stride + (stride + 1) / 2
    values = np.where(np.isfinite(points), points, np.nan)
    finite = values[~np.isnan(values)]
    is_scale = name == "loss scale"
    details = [f"{'lowest' if is_scale else 'mean'} of each {stride:,} steps"] if stride > 1 else []
    if is_scale:
        heights = _log_axis(axes, values, 2)
    elif finite.size and finite.min() > 0 and finite.max() / _EXPLODED > finite[0]:
        heights = _log_axis(axes, values, 10)
        details.append("log axis")
    else:
        heights = _linear_axis(axes, values)
    drawn = np.pad(~np.isnan(heights), 1)
    alone = ~drawn[:-2] & ~drawn[2:]  # A point with no neighbour makes no line.
    dots = list(np.flatnonzero(alone | (len(points) < _FEW_POINTS)))
    style = "steps-mid" if is_scale else "default"
    axes.plot(steps, heights, ".-", color=BLUE, markevery=dots, drawstyle=style, gid=name)
    if not drawn.any():
        axes.set_yticks([])
    fates = [("x", "×: inf or NaN", np.isnan(values), 0.92)]
    if is_scale:
        fates.append(("v", "▼: 0", values <= 0, 0.05))
    for marker, meaning, where, level in fates:
        if where.any():
            along = axes.get_xaxis_transform()
            axes.plot(steps[where], [level] * where.sum(), marker, color=RED, transform=along)
            details.append(meaning)
    return ", ".join(details)


def draw_histories(sheet: Sheet, trace: Trace, top: float) -> float:
    """Draw each series that has more than one point, side by side. Returns their lower edge."""
    from matplotlib.ticker import MaxNLocator

    series = {"loss": trace.losses, "loss scale": trace.scales}
    series = {name: points for name, points in series.items() if len(points) > 1}
    if not series:
        return top
    first = trace.first_break
    last_step = max(max(map(len, series.values())) * trace.stride, first.step if first else 0)
    room = sheet.room / len(series)
    width = room - _Y_LABELS - _X_OVERHANG
    axes_top = top + LINE + 4 + (LINE if first else 0)
    for index, (name, points) in enumerate(series.items()):
        left = MARGIN + index * room + _Y_LABELS
        axes = sheet.axes(left, axes_top, width, _HEIGHT)
        details = _plot(axes, name, points, trace.stride)
        sheet.text(left, top, name, bold=True)
        sheet.text(left + text_width(name, bold=True) + 8, top, details)
        sheet.text(left + width / 2, axes_top + _HEIGHT + LINE + 3, "step", ha="center")
        axes.set_xlim(0.5, last_step + 0.5)
        ticks = MaxNLocator(
            6 if last_step < 1e6 else 4, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1
        )
        axes.xaxis.set_major_locator(ticks)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        if first:
            axes.axvline(first.step, color=INK, linewidth=1.3, dashes=(4, 2), gid="first break")
            words = f"{FIRST_BREAK.words}: step {first.step:,}"
            at, length = left + width * (first.step - 0.5) / last_step, text_width(words, bold=True)
            start = max(left, min(at - length / 2, left + width - length - 8))
            sheet.tag(start, axes_top - LINE, words, fill=FIRST_BREAK.fill, ink=FIRST_BREAK.ink)
    return axes_top + _HEIGHT + 2 * LINE + 10
