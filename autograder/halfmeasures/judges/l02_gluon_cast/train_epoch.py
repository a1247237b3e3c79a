"""The check of `train-epoch`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, difference, mismatch
from halfmeasures.judges.l02_gluon_cast import results
from halfmeasures.lessons.seen import Seen


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    return [
        _case(rng, 10, [int(rng.integers(20, 40)), int(rng.integers(200, 300)), 3]),
        _case(rng, 4200, [int(rng.integers(8, 16)), 9]),
        # Random labels cost about 2.3 each at best, so this total is beyond float16.
        _case(rng, 10, [int(rng.integers(220, 260))] * 150),
    ]


def _case(rng: np.random.Generator, classes: int, sizes: list[int]) -> dict[str, Any]:
    total, is_short = sum(sizes), len(sizes) < 10
    weight = rng.normal(0, 0.5, (classes, 4))
    x = rng.normal(0, 1 if is_short else 8, (total, 4))
    if classes > 2048:
        labels = rng.integers(classes // 2, classes, total) | 1  # No float16 holds one of these.
    else:
        # The last examples have the highest losses, so that a mean of means is far out.
        labels = rng.integers(0, classes, total)
        x[-3:] *= 8 / np.linalg.norm(x[-3:], axis=1, keepdims=True)
        labels[-3:] = (x[-3:] @ weight.T).argmin(axis=1)
    return {
        "weight": weight.astype(np.float16),
        "x": x.astype(np.float16),
        "labels": labels,
        "sizes": sizes,
        "rate": rng.uniform(0.25, 0.35) * (1 if is_short else 0.01),
    }


def judge(inputs: list[dict[str, Any]], outputs: list[Seen]) -> str:
    advice = "Each array that meets another must have its dtype."
    for case, seen in zip(inputs, outputs, strict=True):
        with mismatch("With a float16 net and float32 batches", advice):
            got, parameters = results.require_number(seen["result"]), seen["parameters"]
        results.require_dtype(parameters, "float16")
        expected, losses = _epoch(case)
        _require_steps(case, results.moved(parameters, case["weight"]), expected)
        _require_mean(got, losses)
    return "It trains on the right labels, and its mean loss is the true one."


def _require_steps(case: dict[str, Any], moved: NDArray[Any], expected: NDArray[Any]) -> None:
    if np.linalg.norm(moved - expected) <= 0.05 * np.linalg.norm(expected):
        return
    classes, label = len(case["weight"]), case["labels"][0]
    if classes > 2048:
        raise NotYet(
            "float16-labels",
            f"With 10 classes it trains. With {classes:,} it pushes up the wrong classes.",
            f"As a float16, label {label} is {np.float16(label):.0f}.",
        )
    raise NotYet(
        "wrong-step",
        f"The weights moved {np.linalg.norm(moved):.3g} in all, and should have moved "
        f"{np.linalg.norm(expected):.3g}, in the direction of the gradient.",
        "Keep the starter's step: one a batch, on the batch's mean loss.",
    )


def _require_mean(got: float, losses: list[NDArray[Any]]) -> None:
    every = np.concatenate(losses)
    if not (gap := difference(got, every.mean(), rtol=0.003)):
        return
    saw = f"For the mean loss of {len(every):,} examples in {len(losses)} batches: {gap}."
    if len(losses) > 10:
        raise NotYet("float16-total", saw, "It is right for a short epoch. What holds the total?")
    if not difference(got, np.mean([each.mean() for each in losses]), rtol=0.003):
        raise NotYet("mean-of-means", saw, "A small batch should count for less than a large one.")
    raise NotYet("wrong-mean", saw, "It is the sum of each example's loss, over their number.")


def _epoch(case: dict[str, Any]) -> tuple[NDArray[Any], list[NDArray[Any]]]:
    """The same epoch in float64: how far the weights and the bias move, and each batch's losses."""
    weight, x, rate = as_float64(case["weight"]), as_float64(case["x"]), case["rate"]
    bias, losses = np.zeros(len(weight)), []
    for rows in np.split(np.arange(len(x)), np.cumsum(case["sizes"])[:-1]):
        logits = x[rows] @ weight.T + bias
        p = np.exp(logits - logits.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        at_label = (np.arange(len(rows)), case["labels"][rows])
        losses.append(-np.log(p[at_label]))
        p[at_label] -= 1
        weight -= rate * p.T @ x[rows] / len(rows)
        bias -= rate * p.mean(axis=0)
    return results.moved([weight, bias], case["weight"]), losses
