"""ARelu in float64, and the tests that both the function and the layer must pass."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, difference
from halfmeasures.lessons.seen import Tensor

ALPHA, BETA = 0.9, 2.0
# A few roundings in each format.
TOLERANCE = {"float16": 2**-8, "bfloat16": 2**-5, "float32": 2**-18}
BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}


def sigmoid(beta: float) -> float:
    return float(1 / (1 + np.exp(-beta)))


def slopes(x: Any, alpha: float, beta: float) -> NDArray[np.float64]:
    """ARelu's slope at each x, which is also its gradient there."""
    return np.where(as_float64(x) > 0, 1 + sigmoid(beta), np.clip(alpha, 0.01, 0.99))


def sample(rng: np.random.Generator, dtype: str, decades: float = 3) -> Any:
    """An array of both signs and many sizes, with no value near 0."""
    shape = (int(rng.integers(3, 7)), 5, int(rng.integers(7, 12)))
    values = rng.choice([-1, 1], shape) * 10 ** rng.uniform(-2, decades, shape)
    return values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def require_output(y: Any, x: Any, alpha: float, beta: float, situation: str) -> None:
    """The right values, in x's dtype."""
    dtype = x.dtype.name
    if not isinstance(y, Tensor):
        raise NotYet("not-a-tensor", f"{situation} it returned {type(y).__name__}, not a tensor.")
    if y.dtype != x.dtype:
        wider = BYTES.get(y.dtype.name, 0) > BYTES[dtype]
        raise NotYet(
            "returns-wider" if wider else "returns-other-dtype",
            f"{situation} it returned {y.dtype.name}, and it should return {dtype}.",
            "The large tensor was moved to the dtype of the small ones: twice the bytes."
            if wider
            else "The caller chose the dtype. Is one named in your code?",
        )
    if tuple(y.shape) != tuple(x.shape):
        raise NotYet("wrong-shape", f"{situation} it returned shape {y.shape} for x of {x.shape}.")
    values = as_float64(x)
    expected = values * slopes(x, alpha, beta)
    error = np.nan_to_num(np.abs(as_float64(y) - expected) / np.abs(values), nan=np.inf)
    if error.max() <= TOLERANCE[dtype]:
        return
    at = error.argmax()
    saw = (
        f"{situation} and alpha={alpha:g}, beta={beta:g}, at x={values.flat[at]:.5g} it gave "
        f"{as_float64(y).flat[at]:.7g}, and ARelu is {expected.flat[at]:.7g}."
    )
    if error.max() <= TOLERANCE["bfloat16"] / 8:
        raise NotYet("rounds-through-half", saw, "Something was rounded to 16 bits on the way.")
    if values.flat[at] < 0 and not difference(
        as_float64(y).flat[at], values.flat[at] * alpha, 0.02
    ):
        raise NotYet("alpha-not-clipped", saw, "The formula keeps alpha within 0.01 and 0.99.")
    raise NotYet("wrong-values", saw, "Hold your formula against the one in the lesson.")


def require_no_wider_copy(made: list[tuple[str, str, int]], x: Any) -> None:
    """`made` has the op, the dtype and the size of each tensor that one call makes."""
    dtype = x.dtype.name
    wide = [(op, to, n) for op, to, n in made if n >= x.size // 4 and BYTES.get(to, 0) > x.itemsize]
    if wide:
        raise NotYet(
            "widens-x",
            f"The result is right, but from a {dtype} x of {x.nbytes:,} bytes it makes "
            f"{sum(n * BYTES[to] for _, to, n in wide):,} bytes of {wide[0][1]} "
            f"on the way (first in a {wide[0][0]} op).",
            "Training keeps such tensors for the backward pass, so the saving is gone. "
            "Which side of each product is cheap to convert?",
        )
