"""The check of `adam-epsilon`, and its float32 run in NumPy."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges import held_out
from halfmeasures.judges.judging import NotYet, as_float64, attempt
from halfmeasures.lessons.l04_adam_nan import epsilon
from halfmeasures.lessons.seen import Seen
from halfmeasures.training import data

# How far the held-out loss may end above float32's. It lies between what epsilons of 1e-6 and
# 1e-2 give, so that no power of ten is near it.
MARGIN = 0.5
# Every run has one start and one order of batches. Were they secret, an epsilon near the edge of
# the window could pass for the learner and fail for the grader.
SEED = 0


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    rates = [round(rng.uniform(0.002, 0.009), 4), epsilon.LEARNING_RATE]
    return held_out.digit_inputs(rng) | {"rates": rates, "seed": SEED}


def judge(inputs: dict[str, Any], seen: Seen) -> str:
    for rate, made in zip(inputs["rates"], seen["made"], strict=True):
        with attempt(f"Called with the rate {rate:g},"):
            _require_adam(made, rate)
    with attempt("Training the float16 net,"):
        half = epsilon.measured(seen["weights"], seen["logits"], inputs["withheld"])
    if not np.isfinite([half.loss, half.largest_weight]).all():
        raise NotYet(
            "nan",
            "The float16 net ended with inf or NaN in its weights or its loss.",
            "Where the second moment is 0, epsilon is all that the update is divided by.",
        )
    weights = _float32_weights()
    _, logits = _forward(weights, data.images(inputs["pixels"]).reshape(-1, 784))
    twin = epsilon.measured(weights, logits, inputs["withheld"])
    saw = (
        f"Held-out loss {half.loss:.2f} and accuracy {half.accuracy:.0%}, "
        f"against {twin.loss:.2f} and {twin.accuracy:.0%} in float32."
    )
    if half.loss <= twin.loss + MARGIN:
        return saw
    sizes = f"Its largest weight is {half.largest_weight:.2g}, against {twin.largest_weight:.2g}."
    if half.largest_weight > 3 * twin.largest_weight:
        advice = "Some steps are far too large. What limits a step once the second moment is 0?"
        raise NotYet("steps-too-large", saw, sizes, advice)
    advice = "It is stable but slow. An epsilon above the gradients' own size shrinks every step."
    raise NotYet("steps-too-small", saw, sizes, advice)


def _require_adam(seen: Seen, rate: float) -> None:
    if not seen["is an Adam"]:
        raise NotYet("not-adam", f"It returned {seen['type']}, not a Keras Adam.")
    if not np.isclose(got := float(as_float64(seen["rate"])), rate, rtol=1e-3):
        raise NotYet(
            "wrong-rate",
            f"Asked for the rate {rate:g}, it made an Adam at {got:g}.",
            "The rate is the caller's choice. Change something else.",
        )


def _forward(weights: list[NDArray[Any]], x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    hidden = np.maximum(x @ weights[0] + weights[1], 0)
    return hidden, hidden @ weights[2] + weights[3]


@functools.cache
def _float32_weights() -> list[NDArray[Any]]:
    """Where Keras's default Adam takes the same net, on the same batches."""
    weights = [values.astype(np.float32) for values in epsilon.starting_weights(SEED)]
    moments = [(np.zeros_like(weight), np.zeros_like(weight)) for weight in weights]
    for step, (images, labels) in enumerate(epsilon.batches(SEED), 1):
        x = images.reshape(-1, 784)
        hidden, logits = _forward(weights, x)
        by_logit = np.exp(logits - logits.max(axis=1, keepdims=True))
        by_logit /= by_logit.sum(axis=1, keepdims=True) * len(x)
        by_logit[np.arange(len(x)), labels] -= 1 / len(x)
        by_hidden = by_logit @ weights[2].T * (hidden > 0)
        gradients = (x.T @ by_hidden, by_hidden.sum(0), hidden.T @ by_logit, by_logit.sum(0))
        rate = epsilon.LEARNING_RATE * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for weight, (m, v), gradient in zip(weights, moments, gradients, strict=True):
            m += 0.1 * (gradient - m)
            v += 0.001 * (gradient**2 - v)
            weight -= rate * m / (np.sqrt(v) + 1e-7)
    return weights
