"""Lesson 00's figures."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.diagnosis import range_picture
from halfmeasures.numerics import BFLOAT16, FLOAT16, FLOAT32
from halfmeasures.plotting import DTYPE_COLOURS, GREY, ORANGE, SKY, Picture, new_figure

_STYLES = {"float32": "-", "float16": "--", "bfloat16": "-."}


def bits(*values: float) -> Picture:
    """Each value's sixteen bits, with each field read as a whole number."""
    title = "A float16 is a sign, 5 bits of exponent and 10 bits of mantissa"
    figure, axes = new_figure(title, size=(8, 0.8 + 0.8 * len(values)))
    fields = (("sign", "#CCCCCC"), ("exponent", SKY), ("mantissa", ORANGE))
    for row, value in enumerate(values):
        start = 0.0
        for digits, (name, colour) in zip(FLOAT16.bits(value).split(), fields, strict=True):
            for place, digit in enumerate(digits):
                axes.barh(row, 0.92, 0.5, left=start + place, color=colour)
                axes.text(start + place + 0.46, row, digit, ha="center", va="center")
            middle = start + len(digits) / 2
            axes.text(middle, row + 0.3, f"{name} {int(digits, 2)}", ha="center", va="top", size=9)
            start += len(digits) + 0.4
        axes.text(-0.5, row, f"{value:g}", ha="right", va="center", size=12)
    axes.set(xlim=(-2, 17), ylim=(len(values) - 0.4, -0.4))
    axes.axis("off")
    return Picture(figure, title)


def ladder(values: ArrayLike) -> Picture:
    """The lowest float16 values, as the notebook listed them."""
    title = "Subnormals fill the gap between 0 and the smallest normal number"
    figure, axes = new_figure(title, size=(8, 2.2))
    shown = np.asarray(values, dtype=np.float64) * 1e5
    low = shown < FLOAT16.smallest_normal * 1e5
    axes.vlines(shown[low], 0, 0.7, color=ORANGE, label="exponent 0: subnormal")
    axes.vlines(shown[~low], 0, 1, color=GREY, label="exponents 1, 2 and 3: normal")
    axes.set(xlabel="value × 100,000 (every 64th float16 is drawn)", yticks=[], ylim=(0, 1.6))
    axes.grid(visible=False)
    axes.spines["left"].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="upper left")
    return Picture(figure, title)


def totals(runs: Mapping[str, ArrayLike]) -> Picture:
    title = "A narrow running total stops growing, and nothing warns you"
    figure, axes = new_figure(title, size=(7, 3))
    for name, run in runs.items():
        axes.plot(run, _STYLES[name], color=DTYPE_COLOURS[name], label=name)
    axes.set(xlabel="times that 1 was added", ylabel="total")
    axes.legend(frameon=False)
    return Picture(figure, title)


def formats() -> Picture:
    title = "bfloat16 has float32's range; float16 has more digits in a narrow one"
    figure, axes = new_figure(title)
    x = np.logspace(-12, 12, 4000)
    for each in (FLOAT32, BFLOAT16, FLOAT16):
        held = (x >= each.smallest_subnormal) & (x <= each.max)
        digits = np.where(held, np.log10(x / each.spacing(x)), 0)
        axes.plot(x, digits, _STYLES[each.name], color=DTYPE_COLOURS[each.name], label=each.name)
    axes.set(xscale="log", xlabel="size of the number", ylabel="decimal digits kept", ylim=(0, 8))
    axes.legend(frameon=False, ncols=3, loc="center", bbox_to_anchor=(0.5, 0.62))
    return Picture(figure, title)


def squares(arrays: Mapping[str, ArrayLike]) -> Picture:
    return range_picture(arrays, title="Values that fit in float16 have squares that do not")
