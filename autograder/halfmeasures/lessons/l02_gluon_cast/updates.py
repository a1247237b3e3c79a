"""The checks of `trainer` and `train-epoch`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import mx as mxnet
from halfmeasures.lessons.l02_gluon_cast import nets
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, difference, mismatch


def check_trainer(make_trainer: Any, context: Context) -> str:
    rng = context.rng()
    rate = round(float(rng.uniform(0.1, 0.4)), 3)
    # Few large steps tell plain SGD from its relatives. Many tiny ones must then add up.
    moved, expected = _descend(make_trainer, rate, rng.uniform(-1, 1, (1, 6)), context)
    if gap := difference(moved, expected, rtol=0.02, atol=0.002):
        raise NotYet(
            "wrong-step",
            f"After one step at rate {rate}, for the change in a weight: {gap}.",
            "Plain SGD subtracts the rate that it was given times the gradient.",
        )
    gradients = np.concatenate([rng.uniform(-1, 1, (2, 6)), np.zeros((80, 6))])
    moved, expected = _descend(make_trainer, rate, gradients, context, bias=False)
    if gap := difference(moved, expected, rtol=0, atol=0.003):
        raise NotYet(
            "not-plain-sgd",
            f"The first step is right, but weights go on moving when the gradient is 0: {gap}.",
            "Momentum and weight decay change the optimizer. They do not widen its weights.",
        )
    rate = float(rng.uniform(1, 2) * 1e-4)
    moved, expected = _descend(make_trainer, rate, rng.uniform(0.5, 1, (200, 6)), context)
    if gap := difference(moved, expected, rtol=0, atol=0.003):
        raise NotYet(
            "loses-updates",
            f"After 200 steps of about {rate:.0e}, for the change in a weight near 1.5: {gap}.",
            "Each step is under half of float16's spacing there. Where could they add up?",
        )
    return "Plain SGD, and 200 updates below the spacing all arrived."


def _descend(
    make_trainer: Any, rate: float, gradients: NDArray[Any], context: Context, bias: bool = True
) -> tuple[NDArray[Any], NDArray[Any]]:
    """How far the trainer moves each weight on these gradients, and how far it should."""
    mx = mxnet.load()
    net = nets.linear(np.full((1, 6), 1.5), "float16", context)
    before = nets.weights_of(net)
    with attempt("Training a float16 net,"):
        trainer = make_trainer(net, rate)
        nets.require_dtype(net, "float16")
        for gradient in gradients:
            with mx.autograd.record():  # The gradient of w . x by w is x; by the bias it is 1.
                output = net(mx.nd.array(gradient[None], dtype="float16"))
            output.backward()
            trainer.step(1)
        moved = nets.weights_of(net) - before
    expected = -rate * np.append(gradients.sum(axis=0), len(gradients))
    return (moved, expected) if bias else (moved[:-1], expected[:-1])


def check_epoch(train_epoch: Any, context: Context) -> str:
    rng = context.rng()
    _require_epoch(train_epoch, 10, [int(rng.integers(20, 40)), 50, 3], context)
    _require_epoch(train_epoch, 4200, [int(rng.integers(8, 16)), 9], context)
    _require_epoch(train_epoch, 10, [int(rng.integers(60, 70))] * 150, context)
    return "It trains on the right labels, and its mean loss is the true one."


def _require_epoch(train_epoch: Any, classes: int, sizes: list[int], context: Context) -> None:
    mx, rng, total = mxnet.load(), context.rng(len(sizes)), sum(sizes)
    rate = 0.3 if len(sizes) < 10 else 0.003
    weight = rng.normal(0, 0.5, (classes, 4)).astype(np.float16)
    x = rng.normal(0, 1 if len(sizes) < 10 else 8, (total, 4))
    x[-3:] *= 4  # The short last batch has the highest losses.
    x = x.astype(np.float16)
    labels = rng.integers(classes // 2 if classes > 2048 else 0, classes, total) | (classes > 2048)
    net = nets.linear(weight, "float16", context)
    options = {"learning_rate": rate, "multi_precision": True}
    trainer, before = mx.gluon.Trainer(net.collect_params(), "sgd", options), nets.weights_of(net)
    advice = "Each array that meets another must have its dtype."
    with mismatch("With a float16 net and float32 batches", advice):
        got = nets.require_number(train_epoch(net, trainer, nets.in_batches(x, labels, sizes)))
        moved = nets.weights_of(net) - before
    nets.require_dtype(net, "float16")

    after, losses = _reference_epoch(weight, x, labels, sizes, rate)
    if not np.linalg.norm(moved - (after - before)) <= 0.05 * np.linalg.norm(after - before):
        if classes > 2048:
            raise NotYet(
                "float16-labels",
                f"With 10 classes it trains. With {classes:,} it pushes up the wrong classes.",
                f"As a float16, label {labels[0]} is {np.float16(labels[0]):.0f}.",
            )
        raise NotYet(
            "wrong-step",
            f"The weights moved {np.linalg.norm(moved):.3g} in all, and should have moved "
            f"{np.linalg.norm(after - before):.3g}, in the direction of the gradient.",
            "Keep the starter's step: one a batch, on the batch's mean loss.",
        )
    expected = np.concatenate(losses).mean()
    if not (gap := difference(got, expected, rtol=0.003)):
        return
    saw = f"For the mean loss of {total:,} examples in {len(sizes)} batches: {gap}."
    if len(sizes) > 10:
        raise NotYet("float16-total", saw, "It is right for a short epoch. What holds the total?")
    if not difference(got, np.mean([each.mean() for each in losses]), rtol=0.003):
        raise NotYet("mean-of-means", saw, "A small batch should count for less than a large one.")
    raise NotYet("wrong-mean", saw, "It is the sum of each example's loss, over their number.")


def _reference_epoch(
    weight: NDArray[Any], x: NDArray[Any], labels: NDArray[Any], sizes: list[int], rate: float
) -> tuple[NDArray[Any], list[NDArray[Any]]]:
    """The same epoch in float64: the final weights and bias, and each batch's losses."""
    weight, bias, losses = weight.astype(np.float64), np.zeros(len(weight)), []
    for rows in np.split(np.arange(len(x)), np.cumsum(sizes)[:-1]):
        logits = x[rows] @ weight.T + bias
        p = np.exp(logits - logits.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        at_label = (np.arange(len(rows)), labels[rows])
        losses.append(-np.log(p[at_label]))
        p[at_label] -= 1
        weight -= rate * p.T @ x[rows] / len(rows)
        bias -= rate * p.mean(axis=0)
    return np.append(weight, bias), losses
