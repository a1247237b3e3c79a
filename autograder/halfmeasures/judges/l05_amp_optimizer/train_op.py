"""The check of `train-op`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, attempt, raised
from halfmeasures.judges.l05_amp_optimizer import reference
from halfmeasures.judges.l05_amp_optimizer.reference import TOLERANCE, Arrays, relative_gap
from halfmeasures.lessons.l05_amp_optimizer.net import MOMENTUM
from halfmeasures.lessons.seen import Raised, Seen

MOVING_STARTS = {"batch_norm/moving_mean": 0.0, "batch_norm/moving_variance": 1.0}


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    starts, weight = reference.starts(rng), rng.uniform(2e-7, 1e-6)
    return {
        "starts": starts,
        "batches": [reference.batch(rng, starts), reference.batch(rng, starts)],
        "loss weight": weight,
        "rate": rng.uniform(0.01, 0.03) / weight,
    }


def judge(inputs: dict[str, Any], seen: Seen) -> str:
    _require_an_op(seen)
    with attempt("Running its op,"):
        values = seen["values"]
    starts, ends = inputs["starts"] | MOVING_STARTS, _in_float64(inputs)
    yours = {name: as_float64(values[name]) - start for name, start in starts.items()}
    still = [name for name, change in yours.items() if not change.any()]
    if {"hidden/kernel", "logits/kernel"} <= set(still):
        raise NotYet(
            "gradients-vanish",
            "After two steps under the rewrite, neither kernel has moved. In float32 both do.",
            "Gradients that are not taken from the scaled loss round to 0. Does the op apply "
            "those that the optimizer made?",
        )
    if frozen := [name for name in still if "moving" not in name]:
        raise NotYet(
            "leaves-variables-out",
            f"These never changed: {', '.join(frozen)}.",
            "Every one of `variables` should train. A model still learns without them, only worse.",
        )
    if still:
        raise NotYet(
            "no-update-ops",
            f"The weights train, but these never changed: {', '.join(still)}.",
            "A session runs only what the fetched op depends on, and inference needs those values.",
        )
    for name, change in yours.items():
        gap, size = relative_gap(change, ends[name] - starts[name])
        if not gap <= TOLERANCE:
            raise NotYet(
                "wrong-step",
                f"In two steps {name} moved {size:.3g} times as far as in float32, and ended "
                f"{gap:.0%} of that distance away.",
                "Take one step a run. The optimizer scales and unscales by itself.",
            )
    return "Under the rewrite, every variable and both moving statistics move as in float32."


def _require_an_op(seen: Seen) -> None:
    try:
        is_none = seen["is None"]
    except Raised as error:
        lines = raised("Building the training op,", error)
        if "'NoneType' and 'float'" not in error.gist:
            raise NotYet("raises", *lines) from None
        advice = "The optimizer's loss scale is still None. Which of its methods makes it?"
        raise NotYet("no-scale", *lines, advice) from None
    if is_none:
        raise NotYet(
            "returns-nothing", "It returned None. Return the op that a session should run."
        )


def _in_float64(inputs: dict[str, Any]) -> Arrays:
    """Where momentum SGD leaves each variable, and each moving statistic."""
    values = {name: as_float64(each) for name, each in (inputs["starts"] | MOVING_STARTS).items()}
    velocities, rate = dict.fromkeys(values, np.zeros(())), inputs["rate"] * inputs["loss weight"]
    for batch in inputs["batches"]:
        gradients, statistics = reference.gradients(values, *batch)
        for name, gradient in gradients.items():
            velocities[name] = MOMENTUM * velocities[name] + gradient
            values[name] = values[name] - rate * velocities[name]
        for name, statistic in statistics.items():
            values[name] = MOMENTUM * values[name] + (1 - MOMENTUM) * statistic
    return values
