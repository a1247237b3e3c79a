"""Lesson 01's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.plotting import BLUE, DTYPE_COLOURS, GREY, ORANGE, Picture, new_figure


def curve(x: ArrayLike, y: ArrayLike) -> Picture:
    title = "ARelu is two straight lines, each with its own slope"
    figure, axes = new_figure(title, size=(6, 2.8))
    axes.plot(x, np.maximum(x, 0), ":", color=GREY, label="ReLU")
    axes.plot(x, y, color=BLUE, label="ARelu")
    axes.set(xlabel="x", ylabel="output")
    axes.legend(frameon=False)
    return Picture(figure, title)


def memory(versions: Mapping[str, Mapping[str, int]]) -> Picture:
    """`versions` maps a name to the bytes that it makes in each dtype."""
    title = "Casting x up makes more bytes than staying in float32"
    figure, axes = new_figure(title, size=(8, 2.6))
    ends = np.zeros(len(versions))
    for dtype, hatch in (("float32", ""), ("float16", "//")):
        sizes = np.array([made.get(dtype, 0) for made in versions.values()]) / 1e6
        bars = axes.barh(
            list(versions),
            sizes,
            left=ends,
            label=dtype,
            hatch=hatch,
            color=DTYPE_COLOURS[dtype],
            edgecolor="white",
        )
        ends += sizes
    axes.bar_label(bars, [f" {end:.1f} MB" for end in ends])
    axes.set(xlabel="megabytes of tensors made by one call", xlim=(0, ends.max() * 1.15))
    axes.invert_yaxis()
    axes.legend(frameon=False, loc="lower right")
    return Picture(figure, title)


def softmax(gaps: ArrayLike, half: ArrayLike, single: ArrayLike) -> Picture:
    """`half` and `single` hold the winner's and the loser's probability at each gap."""
    title = "A float16 softmax becomes certain long before the logits are"
    figure, (winner, loser) = new_figure(title, 1, 2)
    for name, values, colour, style in (
        ("float32", single, BLUE, "-"),
        ("float16", half, ORANGE, "--"),
    ):
        p = np.asarray(values, dtype=np.float64)
        winner.plot(gaps, 1 - p[:, 0], style, color=colour, label=name)
        loser.plot(gaps, p[:, 1], style, color=colour, label=name)
    for axes, label in (
        (winner, "1 − probability of the winner"),
        (loser, "probability of the loser"),
    ):
        axes.set(yscale="log", xlabel="gap between two logits", ylabel=label, ylim=(1e-11, 1))
        axes.set_title("a line drops off the chart where it is exactly 0", fontsize=9)
        axes.legend(frameon=False)
    return Picture(figure, title)
