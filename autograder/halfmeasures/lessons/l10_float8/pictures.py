"""Lesson 10's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from halfmeasures.lessons.torch_calls import as_float64
from halfmeasures.numerics import FLOAT8_E5M2
from halfmeasures.plotting import BLUE, GREEN, GREY, ORANGE, RED, Picture, new_figure

_ROUNDS_DOWN = FLOAT8_E5M2.smallest_overflow / FLOAT8_E5M2.max


def sweep(sizes: Sequence[int], accuracies: Mapping[str, Sequence[float]]) -> Picture:
    title = "With no scale, each format fails once the gradients are small enough"
    figure, axes = new_figure(title, size=(8, 3))
    looks = ((ORANGE, "s--"), (GREEN, "^-."), (BLUE, "o-"))
    for (name, values), (colour, style) in zip(accuracies.items(), looks, strict=True):
        axes.plot(range(len(sizes)), values, style, color=colour, label=name)
    axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes])
    axes.set(xlabel="examples that the loss is a mean over", ylabel="accuracy", ylim=(0, 1))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, title)


def lag(largest: Sequence[float]) -> Picture:
    """`largest` is a tensor's largest magnitude at each step."""
    now, before = np.array(largest[1:]), np.array(largest[:-1])
    steps, is_over = np.arange(len(now)) + 2, now > before * _ROUNDS_DOWN
    title = f"In {is_over.mean():.0%} of the steps, the gradient overflows the last step's scale"
    figure, axes = new_figure(title, size=(8, 3))
    room = before * _ROUNDS_DOWN
    axes.step(steps, room, where="mid", color=GREY, label="what the scale has room for")
    axes.plot(steps[~is_over], now[~is_over], "o", color=BLUE, markersize=4, label="fits")
    axes.plot(steps[is_over], now[is_over], "x", color=RED, label="overflows")
    axes.set(xlabel="training step", ylabel="largest gradient")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, title)


def images(rows: Mapping[str, Any], title: str) -> Picture:
    """The first images of each batch. Ordinary pixels are grey, and outliers orange."""
    from matplotlib import colormaps

    greys = colormaps["gray"].with_extremes(over=ORANGE)
    figure, grid = new_figure(title, len(rows), 8, size=(8, 0.7 + len(rows)), squeeze=False)
    for line, (name, batch) in zip(grid, rows.items(), strict=True):
        for axes, pixels in zip(line, as_float64(batch), strict=False):
            whole = np.pad(pixels, (196 - len(pixels), 0)).reshape(14, 14)
            axes.imshow(whole, cmap=greys, vmin=0, vmax=1.2)
            axes.set(xticks=[], yticks=[])
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    figure.supxlabel("Orange pixels are a million times too bright.", fontsize=9, color=GREY)
    return Picture(figure, title)


def one_scale(rows: Mapping[str, Any]) -> Picture:
    return images(rows, "One scale fits the outlier, and every other image becomes zeros")


def row_scales(rows: Mapping[str, Any]) -> Picture:
    return images(rows, "With an outlier in every row, a scale for each row saves nothing")


def kept(rows: Mapping[str, Any]) -> Picture:
    return images(rows, "With your block scales, an outlier wipes out only its own block")
