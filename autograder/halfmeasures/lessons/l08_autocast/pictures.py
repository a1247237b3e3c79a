"""Lesson 08's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping, Sequence

import numpy as np

from halfmeasures.plotting import BLUE, ORANGE, Picture, loss_curves, new_figure


def losses_and_scales(losses: Sequence[float], scales: Sequence[float]) -> Picture:
    broken = np.count_nonzero(~np.isfinite(losses))
    title = f"The loss is inf or NaN in {broken} of {len(losses)} steps, however low the scale goes"
    figure, axes = new_figure(title, size=(8, 2.8))
    axes.plot(np.arange(len(scales)) + 1, scales, color=ORANGE, drawstyle="steps-post")
    axes.axhline(1, color=BLUE, linestyle=":", label="no scaling at all")
    axes.set(xlabel="training step", ylabel="loss scale", yscale="log")
    axes.legend(frameon=False)
    return Picture(figure, title)


def clipping(runs: Mapping[str, Sequence[float]]) -> Picture:
    return loss_curves("Clipping scaled gradients raises nothing, and stops the learning", runs)


def stale(runs: Mapping[str, Sequence[float]]) -> Picture:
    return loss_curves("Inside one long autocast block, the model never sees its updates", runs)
