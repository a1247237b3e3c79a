"""`Net` in float64, and the measure by which a step or a gradient is held against a right one."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import as_float64
from halfmeasures.lessons.l05_amp_optimizer import net
from halfmeasures.training import data

# Rounding may still flip a few ReLUs, which moves a gradient by a few per cent.
TOLERANCE = 0.2
Arrays = dict[str, NDArray[Any]]
_digits = functools.cache(data.digits)


def starts(rng: np.random.Generator) -> Arrays:
    values = net.starting_values(rng, width=int(rng.integers(24, 48)))
    return {name: value.astype(np.float32) for name, value in values.items()}


def batch(rng: np.random.Generator, values: Arrays) -> tuple[NDArray[Any], NDArray[Any]]:
    """Digits for which, at these starting values, no ReLU is so near 0 that rounding flips it."""
    digits = _digits()
    while True:
        rows = rng.choice(len(digits.x_train), 64, replace=False)
        product = digits.x_train[rows].reshape(len(rows), -1) @ values["hidden/kernel"]
        if np.abs(product - product.mean(axis=0)).min() > 6e-4:
            return digits.x_train[rows], digits.y_train[rows]


def gradients(values: Arrays, images: NDArray[Any], labels: NDArray[Any]) -> tuple[Arrays, Arrays]:
    """Those of the cross-entropy, and the statistics that the moving ones head for."""
    x, gamma = as_float64(images).reshape(len(images), -1), values["batch_norm/gamma"]
    product = x @ values["hidden/kernel"]
    mean, variance = product.mean(axis=0), product.var(axis=0)
    deviation = np.sqrt(variance + net.EPSILON)
    normal = (product - mean) / deviation
    hidden = np.maximum(gamma * normal + values["batch_norm/beta"], 0)
    odds = np.exp(hidden @ values["logits/kernel"] + values["logits/bias"])
    by_logit = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(x)
    by_hidden = by_logit @ values["logits/kernel"].T * (hidden > 0)
    by_gamma, by_beta = (by_hidden * normal).sum(axis=0), by_hidden.sum(axis=0)
    by_product = gamma / deviation * (by_hidden - (by_beta + normal * by_gamma) / len(x))
    by_variable = {
        "hidden/kernel": x.T @ by_product,
        "batch_norm/gamma": by_gamma,
        "batch_norm/beta": by_beta,
        "logits/kernel": hidden.T @ by_logit,
        "logits/bias": by_logit.sum(axis=0),
    }
    return by_variable, {"batch_norm/moving_mean": mean, "batch_norm/moving_variance": variance}


def relative_gap(got: NDArray[Any], expected: NDArray[Any]) -> tuple[float, float]:
    """How far `got` is from `expected`, and how large it is, both as shares of `expected`."""
    yours, size = as_float64(got).reshape(expected.shape), np.linalg.norm(expected)
    return float(np.linalg.norm(yours - expected) / size), float(np.linalg.norm(yours) / size)
