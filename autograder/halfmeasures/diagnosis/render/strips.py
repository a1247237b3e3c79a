"""Draw range summaries as rows of log2 histograms against a format's limits."""

import math
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import FLOAT16, Format, RangeSummary
from halfmeasures.numerics.ranges import EXPONENTS
from halfmeasures.plotting import BLUE, GREY, RED, SKY, Picture, new_figure

_DECADE = math.log10(2)
_TICK_STEPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30)
_TICK_PITCH, _TICK_CHARACTER, _TICK_OVERHANG = 41, 7.5, 3  # In pixels.


def percent(share: float) -> str:
    """A share as a percentage that never rounds to "none" or "all" unless it is."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def shorten(name: str, width: int) -> str:
    """A name on one line, with its middle left out if it is too long."""
    name = " ".join(name.split())
    half = (width - 1) // 2
    return name if len(name) <= width else f"{name[:half]}…{name[-half:]}"


def losses(summary: RangeSummary) -> list[str]:
    """What the format does to the values, such as "12% → 0"."""
    format = summary.format
    too_large = "→ inf" if format.width > 8 else f"> {format.max:g}"  # There it may saturate.
    shares = {
        "→ 0": summary.flushed_share,
        too_large: summary.overflowed_share,
        "NaN": summary.nan_share,
    }
    return [f"{percent(share)} {fate}" for fate, share in shares.items() if share]


def _window(summaries: Sequence[RangeSummary], format: Format) -> tuple[float, float]:
    """The decades to show: the values, and the format's limits where those are near."""
    seen = [s for s in summaries if s.largest]
    low = min((math.log10(s.smallest) for s in seen), default=-3.0)
    high = max((math.log10(s.largest) for s in seen), default=3.0)
    floor, ceiling = math.log10(format.smallest_subnormal), math.log10(format.max)
    if ceiling < 12:
        low, high = max(min(low, floor - 2), floor - 12), min(max(high, ceiling + 1), ceiling + 12)
    return min(max(low, -48.0), 0.0) - 1, max(min(high, 42.0), 0.0) + 1


def draw_strips(
    axes: Any,
    rows: Sequence[RangeSummary | None],
    format: Format,
    *,
    bases: Sequence[float],
    height: float,
    stub: float,
    spared: Container[int] = (),
) -> None:
    """One histogram a row, standing on its base, with y running down. Bars out of range are red.

    No bar is shorter than `stub`, so that one stray value shows.
    The rows in `spared` are not stored in the format, and are drawn pale.
    """
    from matplotlib.collections import PolyCollection

    low, high = _window([row for row in rows if row is not None], format)
    floor, ceiling = math.log10(format.smallest_subnormal / 2), math.log10(format.max)
    bars, colours = [], []
    for y, row in enumerate(rows):
        if row is None:
            continue
        # Magnitudes beyond the window pile up at its edge, so that none goes unseen.
        shown = np.clip(EXPONENTS, math.ceil(low / _DECADE), math.floor(high / _DECADE) - 1)
        counts = np.bincount(shown - EXPONENTS[0], row.histogram, len(EXPONENTS))
        for index in np.flatnonzero(counts):
            left, base = EXPONENTS[index] * _DECADE, bases[y]
            top = base - stub - (height - stub) * counts[index] / counts.max()
            bars.append([(left, base), (left, top), (left + _DECADE, top), (left + _DECADE, base)])
            fits = floor < left + _DECADE / 2 < ceiling
            colours.append(SKY if y in spared else BLUE if fits else RED)
    axes.add_collection(PolyCollection(bars, color=colours, linewidths=0.5, zorder=2))
    for start, end in ((low, floor), (ceiling, high)):
        if start < end:
            axes.axvspan(start, end, color=RED, alpha=0.09, linewidth=0)
    axes.axvspan(floor, math.log10(format.smallest_normal), color=GREY, alpha=0.1, linewidth=0)
    axes.set_xlim(low, high)


def tick_decades(axes: Any, pixels: float) -> None:
    """Label as many powers of ten as fit in axes this wide, and none that would stick out."""
    low, high = axes.get_xlim()
    decade = pixels / (high - low)
    step = next((step for step in _TICK_STEPS if step * decade >= _TICK_PITCH), 40)
    labels = {}
    for power in range(math.ceil(low / step) * step, math.floor(high) + 1, step):
        label = f"1e{power}" if power else "1"
        room = min(power - low, high - power) * decade + _TICK_OVERHANG
        if room >= len(label) * _TICK_CHARACTER / 2:
            labels[power] = label
    axes.set_xticks(list(labels), list(labels.values()))


def span(format: Format) -> str:
    return f"{format.name} holds {format.smallest_subnormal:.1g} to {format.max:.5g}."


def key(format: Format) -> str:
    """What the shading means."""
    return (
        f"{span(format)} "
        f"Red: out of range. Grey: subnormal (below {format.smallest_normal:.1g}), fewer digits."
    )


def finish(figure: Any, alt: str) -> Picture:
    """Render a figure that holds the user's own words."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return Picture(figure, alt)


def range_picture(
    arrays: Mapping[str, ArrayLike], format: Format = FLOAT16, *, title: str
) -> Picture:
    """One row an array: its magnitudes against the format's limits, and the share it would lose.

    Pass the values as they are before rounding: what is 0 already cannot be seen to flush.
    Shares are of the values other than 0.
    """
    if not isinstance(arrays, Mapping) or not arrays:
        raise HalfMeasuresError('range_picture needs named arrays, such as {"weights": weights}.')
    if not isinstance(format, Format):
        raise HalfMeasuresError(f"format must be a Format, such as FLOAT16, not {format!r}.")
    rows = [RangeSummary.of(values, format) for values in arrays.values()]
    notes = [
        ", ".join(losses(row)) or ("all fit" if row.largest else "all 0" if row.count else "empty")
        for row in rows
    ]
    figure, axes = new_figure(
        title, size=(8.5, 1.4 + len(rows) * (0.5 if len(rows) < 12 else 0.25))
    )
    bases = [y + 0.4 for y in range(len(rows))]
    draw_strips(axes, rows, format, bases=bases, height=0.78, stub=0.08)
    tick_decades(axes, pixels=400)  # About what long names and notes leave.
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_yticks(range(len(rows)), [shorten(str(n), 36) for n in arrays], parse_math=False)
    axes.tick_params(labelsize=9)
    axes.tick_params(axis="y", length=0)
    axes.grid(visible=False, axis="y")
    for y, (row, note) in enumerate(zip(rows, notes, strict=True)):
        colour = RED if losses(row) else GREY
        beside = axes.get_yaxis_transform()
        axes.text(1.02, y, note, transform=beside, va="center", fontsize=9, color=colour)
    axes.set_xlabel("magnitude", fontsize=9)
    figure.supxlabel(key(format), fontsize=9, color=GREY)
    told = "; ".join(f"{name}: {note}" for name, note in zip(arrays, notes, strict=True))
    return finish(figure, f"{title}. In {format.name}, {told}.")
