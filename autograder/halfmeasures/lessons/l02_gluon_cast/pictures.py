"""Lesson 02's figures."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.plotting import BLUE, DTYPE_COLOURS, GREY, ORANGE, RED, Picture, new_figure


def running_mean(single: ArrayLike, half: ArrayLike) -> Picture:
    title = "A float16 total makes a model that learns nothing look as if it does"
    figure, axes = new_figure(title, size=(7.5, 3))
    axes.plot(single, color=BLUE, label="float32 total")
    axes.plot(half, "--", color=ORANGE, label="float16 total")
    axes.set(xlabel="batches added up", ylabel="reported mean loss", ylim=(0, 3))
    axes.legend(frameon=False, loc="lower left")
    return Picture(figure, title)


def updates(ratios: ArrayLike) -> Picture:
    """`ratios` are each weight's update over its spacing."""
    title = "Most of one step's updates are too small to move a float16 weight"
    figure, axes = new_figure(title, size=(7.5, 3))
    values = np.asarray(ratios, dtype=np.float64)
    bins = 0.5 * 10 ** np.linspace(-4, 3, 57)
    axes.hist(values[values < 0.5], bins, color=RED, hatch="//", label="rounds away")
    axes.hist(values[values >= 0.5], bins, color=BLUE, label="moves the weight")
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set(xscale="log", xlabel="update ÷ the spacing at its weight", ylabel="weights")
    axes.legend(frameon=False)
    return Picture(figure, title)


def step_times(seconds: Mapping[str, float], device: str) -> Picture:
    faster = seconds["float16"] < 0.8 * seconds["float32"]
    verdict = "faster" if faster else "not much faster, if at all"
    title = f"On this {device.upper()}, float16 is {verdict}"
    figure, axes = new_figure(title, size=(6.5, 2))
    colours = [DTYPE_COLOURS[name] for name in seconds]
    bars = axes.barh(list(seconds), [1000 * value for value in seconds.values()], color=colours)
    axes.bar_label(bars, fmt=" %.1f")
    axes.margins(x=0.12)
    axes.set(xlabel="milliseconds for one training step, by your timer")
    return Picture(figure, title)
