"""Lesson 04's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from halfmeasures.diagnosis import range_picture
from halfmeasures.lessons.l04_adam_nan.epsilon import Trial
from halfmeasures.plotting import BLUE, ORANGE, Picture, new_figure

_STYLES = ((BLUE, "-"), (ORANGE, "--"))


def steps(title: str, gradients: ArrayLike, sizes: Mapping[str, ArrayLike]) -> Picture:
    """`sizes` has, for a float32 and a float16 optimizer, the step that each gradient got."""
    figure, axes = new_figure(title, size=(7.5, 3.3))
    for (name, values), (colour, style) in zip(sizes.items(), _STYLES, strict=True):
        axes.loglog(gradients, values, style, color=colour, label=name)
    axes.set(xlabel="size of the gradient", ylabel="first step ÷ learning rate")
    axes.legend(frameon=False)
    return Picture(figure, title)


def sweep(trials: Mapping[float, Trial], twin: Trial) -> Picture:
    """How the float16 net ended at each epsilon."""
    title = "In float16, epsilon is one more setting to tune"
    figure, panels = new_figure(title, 1, 2)
    epsilons = np.array(list(trials))
    for axes, field, label, scale in (
        (panels[0], "accuracy", "held-out accuracy", "linear"),
        (panels[1], "largest_weight", "largest weight", "log"),
    ):
        values = np.array([getattr(each, field) for each in trials.values()])
        axes.axhline(getattr(twin, field), color=BLUE, label="float32")
        axes.plot(epsilons, values, "o--", color=ORANGE, label="float16")
        axes.set(xscale="log", yscale=scale, xlabel="epsilon", ylabel=label, xticks=epsilons)
    panels[1].legend(frameon=False)
    return Picture(figure, title)


def moving_mean(histories: Mapping[str, ArrayLike]) -> Picture:
    title = "A float16 moving mean stops short of a constant 5"
    figure, axes = new_figure(title, size=(7, 2.8))
    for (name, values), (colour, style) in zip(histories.items(), _STYLES, strict=True):
        axes.plot(values, style, color=colour, label=f"{name}: ends at {np.ravel(values)[-1]:.2f}")
    axes.set(xlabel="training step", ylabel="moving mean")
    axes.legend(frameon=False, loc="lower right")
    return Picture(figure, title)


def variance(arrays: Mapping[str, ArrayLike]) -> Picture:
    return range_picture(arrays, title="This time the squares leave by the top")
