"""Lesson 05's figures. The notebook computes the numbers; these only draw them."""

from collections.abc import Mapping, Sequence

import numpy as np

from halfmeasures.plotting import BLUE, ORANGE, RED, Picture, new_figure


def curves(single: Sequence[float], rewritten: Sequence[float]) -> Picture:
    title = "With the rewrite and no loss scale, nothing fails and next to nothing is learnt"
    figure, axes = new_figure(title, size=(8, 2.9))
    axes.plot(single, color=BLUE, label="float32")
    axes.plot(rewritten, "--", color=ORANGE, label="rewritten to float16")
    axes.set(xlabel="training step", ylabel="cross-entropy", ylim=(0, None))
    axes.legend(frameon=False, loc="center right")
    return Picture(figure, title)


def sawtooth(runs: Mapping[str, tuple[Sequence[float], Sequence[bool]]]) -> Picture:
    """`runs` has, for each name, the scale of each step and whether that step was taken."""
    title = "A dynamic scale finds the ceiling by bumping into it"
    figure, panels = new_figure(title, 1, len(runs), (9, 3.4), sharey=True, squeeze=False)
    for axes, (name, (scales, taken)) in zip(panels[0], runs.items(), strict=True):
        skipped = np.flatnonzero(np.logical_not(taken))
        axes.plot(scales, color=BLUE, drawstyle="steps-post", linewidth=1, label="loss scale")
        axes.plot(skipped, np.take(scales, skipped), "x", color=RED, label="overflow: step skipped")
        axes.set_yscale("log", base=2)
        axes.set_title(f"{name}: {len(skipped) / len(taken):.0%} skipped", fontsize=10)
        axes.set(xlabel="training step")
    panels[0, 0].set(ylabel="loss scale")
    panels[0, -1].legend(frameon=False, loc="upper right")
    return Picture(figure, title)
