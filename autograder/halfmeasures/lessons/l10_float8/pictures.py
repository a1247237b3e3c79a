"""Lesson 10's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from halfmeasures.lessons.probing import as_float64
from halfmeasures.plotting import BLUE, GREEN, GREY, ORANGE, RED, Picture, new_figure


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
    steps, is_over = np.arange(len(now)) + 2, now > before
    title = f"In {is_over.mean():.0%} of the steps, the gradient outgrows the step before"
    figure, axes = new_figure(title, size=(8, 3))
    axes.step(steps, before, where="mid", color=GREY, label="what the scale has room for")
    axes.plot(steps[~is_over], now[~is_over], "o", color=BLUE, markersize=4, label="fits")
    axes.plot(steps[is_over], now[is_over], "x", color=RED, label="does not fit")
    axes.set(xlabel="training step", ylabel="largest gradient")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, title)


def images(rows: Mapping[str, Any], title: str) -> Picture:
    """The first images of each batch, each drawn from black to its own brightest pixel."""
    figure, grid = new_figure(title, len(rows), 8, size=(8, 0.7 + len(rows)), squeeze=False)
    for line, (name, batch) in zip(grid, rows.items(), strict=True):
        for axes, pixels in zip(line, as_float64(batch), strict=False):
            whole = np.pad(pixels, (196 - len(pixels), 0)).reshape(14, 14)
            axes.imshow(whole, cmap="gray", vmin=0, vmax=whole.max() or 1)
            axes.set(xticks=[], yticks=[])
        line[0].set_ylabel(name, rotation=0, ha="right", va="center")
    for axes, label in zip(grid[-1], ["the outlier"], strict=False):
        axes.set_xlabel(label)
    return Picture(figure, title)


def wiped(rows: Mapping[str, Any]) -> Picture:
    return images(rows, "One scale fits the outlier, and every other image becomes zeros")


def kept(rows: Mapping[str, Any]) -> Picture:
    return images(rows, "With a scale for each block, every image survives")
