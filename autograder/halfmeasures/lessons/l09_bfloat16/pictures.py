"""Lesson 09's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from halfmeasures.lessons.torch_calls import as_float64
from halfmeasures.plotting import BLUE, GREEN, GREY, ORANGE, Picture, loss_curves, new_figure


def losses(runs: Mapping[str, Sequence[float]]) -> Picture:
    return loss_curves("With its weights in bfloat16, the net stops learning", runs)


def cured(runs: Mapping[str, Sequence[float]]) -> Picture:
    return loss_curves("How the last digit is rounded decides whether the net learns", runs)


def moved(before: Any, after: Any, rate: float) -> Picture:
    """Each weight's change against its size at the start."""
    sizes, changes = np.abs(as_float64(before)), np.abs(as_float64(after) - as_float64(before))
    title = "Only the smallest weights have moved"
    figure, axes = new_figure(title, size=(8, 3))
    axes.plot(sizes.ravel(), changes.ravel(), ".", color=ORANGE, markersize=2)
    edge = 2 ** np.ceil(np.log2(256 * rate))
    axes.axvline(edge, color=GREY, linestyle=":", label="the power of two above 256 × the rate")
    axes.set(xlabel="size of a weight at the start", ylabel="how far it moved")
    axes.legend(frameon=False)
    return Picture(figure, title)


def averages(lines: Mapping[str, Sequence[float]]) -> Picture:
    title = "A bfloat16 average stops far short of what it follows"
    figure, axes = new_figure(title, size=(8, 2.8))
    looks = ((BLUE, "-"), (ORANGE, "--"), (GREEN, "-."))
    for (name, values), (colour, style) in zip(lines.items(), looks, strict=False):
        axes.plot(values, style, color=colour, label=name)
    axes.set(xlabel="step", ylabel="the average")
    axes.legend(frameon=False)
    return Picture(figure, title)


def positions(numbers: Any, lines: Mapping[str, Any]) -> Picture:
    title = "In bfloat16, whole runs of positions get the same angle"
    figure, axes = new_figure(title, size=(8, 2.8))
    for (name, values), look in zip(lines.items(), ((BLUE, "-"), (ORANGE, "--")), strict=True):
        axes.plot(as_float64(numbers), as_float64(values), look[1], color=look[0], label=name)
    axes.set(xlabel="position", ylabel="cosine of its angle")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return Picture(figure, title)
