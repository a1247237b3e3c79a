"""Lesson 03's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.diagnosis import range_picture
from halfmeasures.plotting import BLUE, RED, Picture, new_figure


def hits(labels: ArrayLike, losses: ArrayLike, drawn: ArrayLike) -> Picture:
    """Each example's loss against its label, with a line at each word that was drawn."""
    ranks, values = np.ravel(labels) + 1, np.asarray(losses, dtype=np.float64)
    finite = np.isfinite(values)
    title = f"The loss is NaN for {np.mean(~finite):.0%} of this batch. Which examples?"
    figure, axes = new_figure(title, size=(8.5, 3.8))
    top = 1.15 * values[finite].max(initial=1)
    axes.grid(visible=False)
    axes.vlines(np.ravel(drawn) + 1, 0, top, color="#BBBBBB", linewidth=0.8, label="a drawn word")
    axes.plot(ranks[finite], values[finite], ".", color=BLUE, label="an example's loss")
    axes.plot(ranks[~finite], np.full(np.sum(~finite), top), "x", color=RED, label="NaN")
    axes.set(xscale="log", xlabel="the label's id + 1 (common words first)", ylabel="loss")
    figure.legend(frameon=False, loc="outside lower center", ncols=3)
    return Picture(figure, title)


def expected_counts(counts: Mapping[str, ArrayLike]) -> Picture:
    return range_picture(counts, title="Expected counts sink out of float16 as the catalogue grows")
