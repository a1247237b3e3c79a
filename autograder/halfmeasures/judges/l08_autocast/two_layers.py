"""The small net of `accumulation` and `autocast-block`: linear, tanh, linear."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64

_INPUTS, _WIDTH, _CLASSES = 12, 16, 10


def weights(rng: np.random.Generator) -> list[Any]:
    shapes = [(_WIDTH, _INPUTS), (_WIDTH,), (_CLASSES, _WIDTH), (_CLASSES,)]
    return [rng.uniform(-0.27, 0.27, shape).astype(np.float32) for shape in shapes]


def batch(rng: np.random.Generator, size: int) -> tuple[Any, Any]:
    return rng.normal(size=(size, _INPUTS)).astype(np.float32), rng.integers(_CLASSES, size=size)


def loss_and_gradients(
    weights: list[Any], batches: list[Any], faintness: float = 1.0
) -> tuple[float, list[Any]]:
    """The mean cross-entropy of its scores times `faintness`, in float64."""
    first, first_bias, second, second_bias = map(as_float64, weights)
    x, y = map(np.concatenate, zip(*batches, strict=True))
    hidden = np.tanh(x @ first.T + first_bias)
    powers = np.exp((hidden @ second.T + second_bias) * faintness)
    chances, is_label = powers / powers.sum(axis=1, keepdims=True), np.eye(_CLASSES, dtype=bool)[y]
    outer = (chances - is_label) * faintness / len(y)
    inner = outer @ second * (1 - hidden**2)
    gradients = [inner.T @ x, inner.sum(axis=0), outer.T @ hidden, outer.sum(axis=0)]
    return float(-np.log(chances[is_label]).mean()), gradients


def require_state_kept(before: dict[str, Any], after: dict[str, Any]) -> None:
    if after["dtypes"] != before["dtypes"]:
        raise NotYet(
            "converts-the-model", "It changed the dtype of the model's weights. Leave them."
        )
    if after["trains"] != before["trains"]:
        raise NotYet(
            "changes-what-trains",
            "It leaves the model with other parameters trainable than before.",
            "Leave each `requires_grad` as it is. `torch.no_grad()` changes none of them.",
        )
