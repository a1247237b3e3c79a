"""The check of `attention-mask`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l06_overflow import tensors
from halfmeasures.lessons.l06_overflow.tensors import Array
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, difference

LARGEST_SCORE = 11_900  # Inside the contract's 12,000, with room for noise and rounding.
TOLERANCE = {"float16": 0.005, "bfloat16": 0.04, "float32": 0.005}
Mask = NDArray[np.bool_]


def check(masked_softmax: Any, context: Context) -> str:
    tf, rng = tensorflow.load(), context.rng()
    for dtype in tensors.DTYPES:
        shape = (int(rng.integers(3, 6)), 6, int(rng.integers(7, 12)))
        real, noise = _mask(rng, shape), rng.normal(0, 2, shape)
        ordinary = tensors.tensor(noise, dtype)
        _require_weights(masked_softmax, ordinary, real, f"With ordinary {dtype} scores,")

        some_empty = real & (np.arange(shape[1]) % 2 == 0)[:, None]
        for level in (0, -rng.uniform(40, 90), -LARGEST_SCORE, LARGEST_SCORE):
            scores = tensors.tensor(noise + level, dtype)
            situation = f"With {dtype} scores near {level:,.0f},"
            _require_weights(masked_softmax, scores, some_empty, situation)
            _require_gradient(masked_softmax, scores, some_empty, rng)

        for level, padding in ((-LARGEST_SCORE, 0), (-LARGEST_SCORE, LARGEST_SCORE)):
            scores = tensors.tensor(noise + np.where(real, level, padding), dtype)
            situation = f"With {dtype} scores near {level:,} for words and {padding:,} for padding,"
            _require_weights(masked_softmax, scores, real, situation)

        graph = tensors.traced(masked_softmax, ordinary[0], tf.constant(real[0]))
        _require_weights(graph, ordinary[0], real[0], f"Traced, with {dtype} scores,")
    return "Padding gets no attention, and nothing is NaN, even in a row with no real word."


def _mask(rng: np.random.Generator, shape: tuple[int, ...]) -> Mask:
    """Each row has at least two real words and one place of padding, anywhere in it."""
    counts = rng.integers(2, shape[-1], (*shape[:-1], 1))
    return rng.permuted(np.arange(shape[-1]) < counts, axis=-1)


def _expected(scores: Any, real: Mask) -> Array:
    """The weights in float64. Those of a row with no real word mean nothing."""
    masked = np.where(real, as_float64(scores), -1e30)
    powers = np.exp(masked - masked.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def _require_weights(function: Any, scores: Any, real: Mask, situation: str) -> None:
    weights = tensors.output_of(function, situation, scores, tensorflow.load().constant(real))
    has_words = real.any(axis=-1)
    if not np.isfinite(weights[has_words]).all():
        raise NotYet(
            "not-finite",
            f"{situation} the weights of real words are NaN or inf.",
            "Follow each step in that dtype. Does every constant and every exp fit? "
            "0 * inf, inf - inf and 0 / 0 are all NaN.",
        )
    if not np.isfinite(weights).all():
        raise NotYet(
            "empty-row",
            f"{situation} a row that is all padding gives NaN or inf, which would reach the loss.",
            "A softmax of nothing but -inf is NaN, and so is 0 / 0. And a constant that fits may "
            "not fit once a score is added to it.",
        )
    leak = np.abs(np.where(real, 0, weights)[has_words]).sum(axis=-1).max()
    if leak > 1e-6:
        is_extreme = np.abs(as_float64(scores)).max() > 1000
        raise NotYet(
            "mask-too-weak" if is_extreme else "attends-to-padding",
            f"{situation} the padding in one row gets a weight of {leak:.3g}, and it should get 0.",
            "A softmax sees only differences: padding must end up far below every real score."
            if is_extreme
            else "`real` is True for a word. And a score of 0 is not a weight of 0: exp(0) is 1.",
        )
    expected = _expected(scores, real)[has_words]
    if gap := difference(weights[has_words], expected, 0, TOLERANCE[scores.dtype.name]):
        raise NotYet(
            "wrong-weights",
            f"{situation} a real word's weight is wrong: {gap}.",
            "The real words share a total of 1, by the softmax of their own scores, unchanged.",
        )


def _require_gradient(function: Any, scores: Any, real: Mask, rng: np.random.Generator) -> None:
    dtype, has_words = scores.dtype.name, real.any(axis=-1)
    upstream = tensors.tensor(rng.uniform(-1, 1, real.shape), dtype)
    gradient = tensors.gradient_of(function, upstream, scores, tensorflow.load().constant(real))
    if not np.isfinite(gradient).all():
        raise NotYet(
            "gradient-not-finite",
            f"The weights are right, but the {dtype} gradient holds NaN or inf.",
            "A NaN that is hidden after it was made comes back in the backward pass, and the loss "
            "scaler would skip every such step.",
        )
    weights, flowing = _expected(scores, real), as_float64(upstream)
    expected = weights * (flowing - (weights * flowing).sum(axis=-1, keepdims=True))
    if gap := difference(gradient[has_words], expected[has_words], 0, 2 * TOLERANCE[dtype]):
        raise NotYet(
            "wrong-gradient", f"The weights are right, but for the {dtype} gradient: {gap}."
        )
