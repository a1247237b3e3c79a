"""The check of `layer-norm`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, difference
from halfmeasures.judges.l06_overflow import tensors
from halfmeasures.judges.l06_overflow.tensors import Array, Case
from halfmeasures.lessons.seen import Seen

EPSILON = 1e-3
LARGEST = 30_000
TOLERANCE = {"float16": 0.01, "bfloat16": 0.08, "float32": 0.005}
_UPSTREAM = 0.25
"""Small enough that its product with x fits in float16, as a loss scaler would make it."""


def inputs(rng: np.random.Generator) -> dict[str, dict[str, Case]]:
    return {dtype: _cases(rng, dtype) for dtype in tensors.DTYPES}


def _cases(rng: np.random.Generator, dtype: str) -> dict[str, Case]:
    def case(x: Array, situation: str, *epsilon: float) -> Case:
        return {"given": [tensors.rounded(x, dtype), *epsilon], "situation": situation}

    def with_gradient(x: Array, situation: str) -> Case:
        upstream = tensors.rounded(rng.uniform(-_UPSTREAM, _UPSTREAM, x.shape), dtype)
        return case(x, situation) | {"upstream": upstream}

    def small(x: Array, *epsilon: float) -> Case:
        """Rows whose variance is near epsilon, which is the default unless one is given."""
        named = f"epsilon={epsilon[0]}" if epsilon else f"the default epsilon of {EPSILON}"
        return case(x, f"With {dtype} values up to {x.max():.2g} and {named},", *epsilon)

    shape, size = (int(rng.integers(3, 6)), 5, int(rng.integers(8, 12))), rng.uniform(1500, 3000)
    unit = rng.permuted(np.broadcast_to(np.linspace(-0.4, 0.9, shape[-1]), shape), axis=-1)
    unit = (unit + rng.uniform(-0.1, 0.1, shape)) * rng.uniform(0.5, 1, (*shape[:-1], 1))
    levels = rng.integers(1, 5, (4, 1)) * [[0], [1], [-1], [0.25]]
    largest = f"{dtype} values up to {LARGEST:,},"
    return {
        "ordinary": with_gradient(unit * 40, f"With ordinary {dtype} values,"),
        "large": with_gradient(unit * size, f"With {dtype} values up to {size:,.0f},"),
        "largest": with_gradient(unit * LARGEST, f"With {largest}"),
        "small": small(unit * 0.05),
        "own epsilon": small(unit, round(rng.uniform(0.1, 0.5), 2)),
        "constant": case(levels * np.ones(16), f"With {dtype} rows whose values are all equal,"),
        "traced": case(unit[0] * LARGEST, f"Traced, with {largest}") | {"traced": True},
    }


def judge(inputs: dict[str, dict[str, Case]], outputs: dict[str, dict[str, Seen]]) -> str:
    requirements = {
        "ordinary": _require_ordinary,
        "small": _require_small,
        "own epsilon": _require_small,
        "constant": _require_constant,
    }
    for dtype, cases in inputs.items():
        for name, case in cases.items():
            y = tensors.output_of(case, outputs[dtype][name])
            requirements.get(name, _require_large)(y, case)
            if "upstream" in case:
                _require_gradient(case, outputs[dtype][name])
    return "Right for small rows, constant rows and rows in the tens of thousands."


def _expected(x: Any, epsilon: float = EPSILON) -> Array:
    values = as_float64(x)
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(values.var(axis=-1, keepdims=True) + epsilon))


def _gap(y: Array, case: Case) -> str | None:
    tolerance = TOLERANCE[case["given"][0].dtype.name]
    return difference(y, _expected(*case["given"]), tolerance, tolerance)


def _require_ordinary(y: Array, case: Case) -> None:
    if gap := _gap(y, case):
        raise NotYet(
            "wrong-values",
            f"{case['situation']} an output is wrong: {gap}.",
            "Hold your formula against the lesson's. Each row along the last axis has its own "
            "mean and variance, the variance divides by n, and epsilon stays as it was given.",
        )


def _require_large(y: Array, case: Case) -> None:
    gap, situation = _gap(y, case), case["situation"]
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


def _require_small(y: Array, case: Case) -> None:
    if gap := _gap(y, case):
        raise NotYet(
            "wrong-when-small",
            f"{case['situation']} an output is wrong: {gap}.",
            "Here epsilon matters: add it as given, to the true variance, under the root. "
            "And if you scale x down, small squares must not underflow.",
        )


def _require_constant(y: Array, case: Case) -> None:
    if gap := _gap(y, case):
        raise NotYet(
            "constant-row",
            f"{case['situation']} an output is wrong: {gap}.",
            "Their variance is 0, so only epsilon stands between them and 0 / 0.",
        )


def _require_gradient(case: Case, call: Seen) -> None:
    [x], upstream, size = case["given"], case["upstream"], _UPSTREAM
    dtype, gradient = x.dtype.name, tensors.gradient_of(case, call)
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
