"""Lesson 06's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.plotting import (
    BLUE,
    DTYPE_COLOURS,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    Picture,
    new_figure,
)


def training(
    title: str, float32_losses: Sequence[float], losses: Sequence[float], scales: Sequence[float]
) -> Picture:
    """A float16 run's loss beside float32's, and its loss scale."""
    figure, (loss, scale) = new_figure(title, 1, 2, size=(8, 3))
    steps = np.arange(1, len(losses) + 1)
    label = "float16: NaN at every step" if np.isnan(losses).all() else "float16"
    loss.plot(steps, float32_losses[: len(steps)], color=BLUE, label="float32")
    loss.plot(steps, losses, "--", color=ORANGE, label=label)
    loss.set(xlabel="training step", ylabel="training loss", ylim=(0, 5))
    loss.legend(frameon=False, loc="upper right")
    scale.step(steps, scales, color=ORANGE, where="post")
    scale.set(xlabel="training step", ylabel="loss scale", yscale="log")
    scale.set_ylim(min(1, *scales), 1e5)
    return Picture(figure, title)


def spreads(sizes: ArrayLike, versions: Mapping[str, ArrayLike]) -> Picture:
    """`versions` maps a name to the spread of its output at each size of input."""
    title = "None of the three quick fixes normalises a large input"
    figure, axes = new_figure(title)
    axes.axhline(1, color=GREY, linestyle=":", label="a layer norm should give 1")
    looks = ((ORANGE, "-", 6), (BLUE, "--", 2), (PURPLE, "-.", 2), (GREEN, ":", 3))
    for (name, spread), (colour, style, width) in zip(versions.items(), looks, strict=False):
        axes.plot(sizes, spread, style, color=colour, linewidth=width, label=name)
    axes.set(xscale="log", ylim=(-0.2, 4))
    axes.set(xlabel="spread of the input (standard deviation)", ylabel="spread of the output")
    axes.legend(frameon=False, loc="upper left")
    return Picture(figure, title)


def rows_read(ids: ArrayLike, rows: ArrayLike) -> Picture:
    """Which row of the table each id was given."""
    title = "Above 2,048, neighbouring words are given the same row"
    figure, axes = new_figure(title, size=(6.5, 3.2))
    asked, read = np.asarray(ids), np.asarray(rows)
    axes.plot(asked, asked, ":", color=GREY)
    axes.plot(asked[asked == read], read[asked == read], "o", color=BLUE, label="its own row")
    axes.plot(asked[asked != read], read[asked != read], "X", color=RED, label="another word's")
    axes.set(xlabel="int32 id that went in", ylabel="row that came out")
    axes.set(xticks=asked[::4], yticks=asked[::4])
    axes.legend(frameon=False)
    return Picture(figure, title)


def formats(accuracies: Mapping[str, Mapping[str, float]], float32: float) -> Picture:
    """`accuracies` maps each fault to the held-out accuracy that it leaves in each dtype."""
    title = "bfloat16 cures both overflows, and merges more ids"
    figure, axes = new_figure(title, size=(8, 3.2))
    places = np.arange(len(accuracies))
    for dtype, offset, hatch in (("float16", -0.2, "//"), ("bfloat16", 0.2, "")):
        shares = [100 * each[dtype] for each in accuracies.values()]
        bars = axes.bar(
            places + offset,
            shares,
            0.38,
            label=dtype,
            hatch=hatch,
            color=DTYPE_COLOURS[dtype],
            edgecolor="white",
        )
        axes.bar_label(bars, fmt="%.0f%%", padding=3)
    axes.axhline(100 * float32, color=BLUE, linestyle=":", label="float32")
    axes.set_xticks(places, list(accuracies))
    axes.set(
        xlabel="the fault that is left unmended", ylabel="held-out accuracy (%)", ylim=(0, 115)
    )
    figure.legend(frameon=False, loc="outside right center")
    return Picture(figure, title)


def first_run(
    float32_losses: Sequence[float], losses: Sequence[float], scales: Sequence[float]
) -> Picture:
    title = "The scale halves at every step, and it never helps"
    return training(title, float32_losses, losses, scales)
