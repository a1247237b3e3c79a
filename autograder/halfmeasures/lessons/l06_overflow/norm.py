"""The check of `layer-norm`."""

from typing import Any

import numpy as np

from halfmeasures.lessons.l06_overflow import tensors
from halfmeasures.lessons.l06_overflow.tensors import Array
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, difference

EPSILON = 1e-3
LARGEST = 30_000
TOLERANCE = {"float16": 0.01, "bfloat16": 0.08, "float32": 0.005}


def check(layer_norm: Any, context: Context) -> str:
    rng = context.rng()
    for dtype in tensors.DTYPES:
        shape = (int(rng.integers(3, 6)), 5, int(rng.integers(8, 12)))
        unit = rng.permuted(np.broadcast_to(np.linspace(-0.4, 0.9, shape[-1]), shape), axis=-1)
        unit = (unit + rng.uniform(-0.1, 0.1, shape)) * rng.uniform(0.5, 1, (*shape[:-1], 1))
        ordinary = tensors.tensor(unit * 40, dtype)
        _require_ordinary(layer_norm, ordinary, f"With ordinary {dtype} values,")
        _require_gradient(layer_norm, ordinary, rng)
        for size in (rng.uniform(1500, 3000), LARGEST):
            large = tensors.tensor(unit * size, dtype)
            _require_large(layer_norm, large, f"With {dtype} values up to {size:,.0f},")
            _require_gradient(layer_norm, large, rng)
        _require_small(layer_norm, tensors.tensor(unit * 0.05, dtype))
        _require_small(layer_norm, tensors.tensor(unit, dtype), round(rng.uniform(0.1, 0.5), 2))
        levels = rng.integers(1, 5, (4, 1)) * [[0], [1], [-1], [0.25]]
        _require_constant(layer_norm, tensors.tensor(levels * np.ones(16), dtype))
        graph = tensors.traced(layer_norm, large[0])
        _require_large(graph, large[0], f"Traced, with {dtype} values up to {LARGEST:,},")
    return "Right for small rows, constant rows and rows in the tens of thousands."


def _expected(x: Any, epsilon: float = EPSILON) -> Array:
    values = as_float64(x)
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(values.var(axis=-1, keepdims=True) + epsilon))


def _gap(y: Array, x: Any, epsilon: float = EPSILON) -> str | None:
    tolerance = TOLERANCE[x.dtype.name]
    return difference(y, _expected(x, epsilon), tolerance, tolerance)


def _require_ordinary(function: Any, x: Any, situation: str) -> None:
    if gap := _gap(tensors.output_of(function, situation, x), x):
        raise NotYet(
            "wrong-values",
            f"{situation} an output is wrong: {gap}.",
            "Hold your formula against the lesson's. Each row along the last axis has its own "
            "mean and variance, the variance divides by n, and epsilon stays as it was given.",
        )


def _require_large(function: Any, x: Any, situation: str) -> None:
    y = tensors.output_of(function, situation, x)
    gap = _gap(y, x)
    if gap is None:
        return
    if not np.isfinite(y).all():
        raise NotYet(
            "not-finite",
            f"{situation} the output holds NaN or inf.",
            "The input fits and so does the answer, so a sum or a square between them does not.",
        )
    if not y.any(axis=-1).all():
        raise NotYet(
            "variance-overflows",
            f"{situation} whole rows come out as 0, where each should have a spread of 1.",
            "That is a division by a variance of inf. Once it is inf, neither a larger epsilon "
            "nor a wider dtype brings it back. Which ops still make or hold it in float16?",
        )
    if (spread := y.std(axis=-1).max()) > 1.2:
        raise NotYet(
            "clamps-variance",
            f"{situation} a row comes out with a spread of {spread:.3g}, where it should be 1.",
            "It was divided by too little. A clamped variance is finite, but it is not the "
            "variance.",
        )
    raise NotYet(
        "wrong-when-large",
        f"{situation} an output is wrong: {gap}.",
        "Ordinary values work. Are large ones clipped? That loses the differences between them.",
    )


def _require_small(function: Any, x: Any, *epsilon: float) -> None:
    """Rows whose variance is near epsilon, which is the default unless one is given."""
    named = f"epsilon={epsilon[0]}" if epsilon else f"the default epsilon of {EPSILON}"
    situation = f"With {x.dtype.name} values up to {as_float64(x).max():.2g} and {named},"
    y = tensors.output_of(lambda x: function(x, *epsilon), situation, x)
    if gap := _gap(y, x, *epsilon):
        raise NotYet(
            "wrong-when-small",
            f"{situation} an output is wrong: {gap}.",
            "Here epsilon matters: add it as given, to the true variance, under the root. "
            "And if you scale x down, small squares must not underflow.",
        )


def _require_constant(function: Any, x: Any) -> None:
    situation = f"With {x.dtype.name} rows whose values are all equal,"
    if gap := _gap(tensors.output_of(function, situation, x), x):
        raise NotYet(
            "constant-row",
            f"{situation} an output is wrong: {gap}.",
            "Their variance is 0, so only epsilon stands between them and 0 / 0.",
        )


def _require_gradient(function: Any, x: Any, rng: np.random.Generator) -> None:
    # Small enough that its product with x fits in float16, as a loss scaler would make it.
    dtype, size = x.dtype.name, 0.25
    upstream = tensors.tensor(rng.uniform(-size, size, x.shape), dtype)
    gradient = tensors.gradient_of(function, upstream, x)
    y, flowing = _expected(x), as_float64(upstream)
    unit = size / np.sqrt(as_float64(x).var(axis=-1, keepdims=True) + EPSILON)
    along = flowing.mean(axis=-1, keepdims=True) + y * (flowing * y).mean(axis=-1, keepdims=True)
    expected = (flowing - along) / size * unit
    if gap := difference(gradient, expected, 0, 2 * TOLERANCE[dtype] * unit.max()):
        raise NotYet(
            "wrong-gradient",
            f"For {dtype} values up to {as_float64(x).max():,.0f} the output is right, but for "
            f"its gradient: {gap}.",
            "It must flow back through the mean and the variance too, and stay in range there.",
        )
