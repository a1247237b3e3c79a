"""The check of `trainer`. The net is w . x + b, so the gradient by w is x, and by b it is 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.judges.l02_gluon_cast import results
from halfmeasures.lessons.seen import Seen


def inputs(rng: np.random.Generator) -> dict[str, dict[str, Any]]:
    """Few large steps tell plain SGD from its relatives. Many tiny ones must then add up."""

    def case(rate: float, batches: NDArray[Any]) -> dict[str, Any]:
        weight = rng.uniform(1.45, 1.55, (1, 6)).astype(np.float16)
        return {"rate": rate, "weight": weight, "batches": batches.astype(np.float16)}

    rate, steep = round(rng.uniform(0.25, 0.4), 3), rng.uniform(-1, 1, (1, 1, 6))
    steep[..., 0] = rng.uniform(20, 30)  # A clipped gradient shows here.
    coasting = np.concatenate([rng.uniform(-1, 1, (2, 1, 6)), np.zeros((200, 1, 6))])
    return {
        "one": case(rate, steep),
        "coasting": case(rate, coasting),
        "tiny": case(rng.uniform(1, 2) * 1e-4, rng.uniform(0.5, 1, (200, 1, 6))),
        "batch": case(rate, rng.uniform(0.2, 1, (1, int(rng.integers(3, 8)), 6))),
    }


def judge(inputs: dict[str, dict[str, Any]], outputs: dict[str, Seen]) -> str:
    def changes(name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        return _changes(inputs[name], outputs[name])

    if gap := difference(*changes("one"), rtol=0.02, atol=0.002):
        raise NotYet(
            "wrong-step",
            f"After one step at rate {inputs['one']['rate']}, for the change in a weight: {gap}.",
            "Plain SGD subtracts the rate that it was given times the gradient.",
        )
    moved, expected = changes("coasting")
    if gap := difference(moved[:-1], expected[:-1], rtol=0, atol=0.003):
        raise NotYet(
            "not-plain-sgd",
            f"The first step is right, but weights go on moving when the gradient is 0: {gap}.",
            "Momentum and weight decay change the optimizer. They do not widen its weights.",
        )
    if gap := difference(*changes("tiny"), rtol=0, atol=0.003):
        rate = inputs["tiny"]["rate"]
        raise NotYet(
            "loses-updates",
            f"After 200 steps of about {rate:.0e}, for the change in a weight near 1.5: {gap}.",
            "Each step is under half of float16's spacing there. Where could they add up?",
        )
    if gap := difference(*changes("batch"), rtol=0.02, atol=0.002):
        size = inputs["batch"]["batches"].shape[1]
        raise NotYet(
            "ignores-batch-size",
            f"step(1) is right. After step({size}), for the change in a weight: {gap}.",
            "The gradients are sums over the batch, and step(n) divides them by n.",
        )
    return "Plain SGD, and 200 updates below the spacing all arrived."


def _changes(case: dict[str, Any], seen: Seen) -> tuple[NDArray[Any], NDArray[Any]]:
    """How far the trainer moved each weight and the bias, and how far it should have."""
    with attempt("Training a float16 net,"):
        results.require_dtype(seen["at first"], "float16")
        results.require_dtype(seen["at last"], "float16")
    gradients = as_float64(case["batches"]).mean(axis=1)
    expected = -case["rate"] * np.append(gradients.sum(axis=0), len(gradients))
    return results.moved(seen["at last"], case["weight"]), expected
