"""The check of `attention-mask`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, difference
from halfmeasures.judges.l06_overflow import tensors
from halfmeasures.judges.l06_overflow.tensors import Array, Case
from halfmeasures.lessons.seen import Seen

LARGEST_SCORE = 11_900  # Inside the contract's 12,000, with room for noise and rounding.
TOLERANCE = {"float16": 0.005, "bfloat16": 0.04, "float32": 0.005}
Mask = NDArray[np.bool_]


def inputs(rng: np.random.Generator) -> dict[str, dict[str, Case]]:
    return {dtype: _cases(rng, dtype) for dtype in tensors.DTYPES}


def _cases(rng: np.random.Generator, dtype: str) -> dict[str, Case]:
    def case(scores: Array, real: Mask, situation: str) -> Case:
        return {"given": [tensors.rounded(scores, dtype), real], "situation": situation}

    shape = (int(rng.integers(3, 6)), 6, int(rng.integers(7, 12)))
    real, noise = _mask(rng, shape), rng.normal(0, 2, shape)
    cases = {"ordinary": case(noise, real, f"With ordinary {dtype} scores,")}

    some_empty = real & (np.arange(shape[1]) % 2 == 0)[:, None]
    for level in (0, -rng.uniform(40, 90), -LARGEST_SCORE, LARGEST_SCORE):
        situation = f"With {dtype} scores near {level:,.0f},"
        upstream = tensors.rounded(rng.uniform(-1, 1, shape), dtype)
        cases[f"near {level}"] = case(noise + level, some_empty, situation) | {"upstream": upstream}

    for level, padding in ((-LARGEST_SCORE, 0), (-LARGEST_SCORE, LARGEST_SCORE)):
        situation = f"With {dtype} scores near {level:,} for words and {padding:,} for padding,"
        scores = noise + np.where(real, level, padding)
        cases[f"padding near {padding}"] = case(scores, real, situation)

    end = 11_968 if dtype == "bfloat16" else 12_000  # bfloat16 would round 12,000 up.
    situation = f"With {dtype} scores of {-end:,} for words and {end:,} for padding,"
    cases["both ends"] = case(np.where(real, -end, end), real, situation)

    cases["traced"] = case(noise[0], real[0], f"Traced, with {dtype} scores,") | {"traced": True}
    one_or_all = np.arange(shape[-1]) < np.array([[1], [shape[-1]]])
    situation = f"With {dtype} rows of one word, and with no padding,"
    return cases | {"one or all": case(noise[0, :2], one_or_all, situation)}


def judge(inputs: dict[str, dict[str, Case]], outputs: dict[str, dict[str, Seen]]) -> str:
    for dtype, cases in inputs.items():
        for name, case in cases.items():
            _require_weights(case, outputs[dtype][name])
            if "upstream" in case:
                _require_gradient(case, outputs[dtype][name])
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


def _require_weights(case: Case, call: Seen) -> None:
    (scores, real), situation = case["given"], case["situation"]
    weights = tensors.output_of(case, call)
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
    _require_last_axis(weights, situation)
    leak = np.abs(np.where(real, 0, weights)[has_words]).sum(axis=-1).max()
    if leak > 1e-6:
        seen = (
            f"{situation} the padding in one row gets a weight of {leak:.3g}, and it should get 0."
        )
        raise _leak(seen, as_float64(scores), real, weights)
    expected = _expected(scores, real)[has_words]
    if gap := difference(weights[has_words], expected, 0, TOLERANCE[scores.dtype.name]):
        raise NotYet(
            "wrong-weights",
            f"{situation} a real word's weight is wrong: {gap}.",
            "The real words share a total of 1, by the softmax of their own scores, unchanged.",
        )


def _require_last_axis(weights: Array, situation: str) -> None:
    *others, last = (np.allclose(weights.sum(axis=n), 1, atol=0.05) for n in range(weights.ndim))
    if any(others) and not last:
        raise NotYet(
            "wrong-axis",
            f"{situation} of shape {weights.shape}, its weights add up to 1 along axis "
            f"{others.index(True)}.",
            "Each row lies along the last axis, and it is a row's weights that should add up to 1.",
        )


def _leak(seen: str, scores: Array, real: Mask, weights: Array) -> NotYet:
    if np.abs(scores).max() > 1000:
        advice = "A softmax sees only differences: padding must end up far below every real score."
        return NotYet("mask-too-weak", seen, advice)
    if np.abs(weights[real]).max() < 1e-6:
        return NotYet("attends-to-padding", seen, "The words get none. `real` is True for a word.")
    if np.allclose(weights, _expected(scores * real, real | True), atol=0.04):
        return NotYet("attends-to-padding", seen, "A score of 0 is not a weight of 0: exp(0) is 1.")
    return NotYet("attends-to-padding", seen)


def _require_gradient(case: Case, call: Seen) -> None:
    (scores, real), upstream = case["given"], case["upstream"]
    dtype, has_words = scores.dtype.name, real.any(axis=-1)
    gradient = tensors.gradient_of(case, call)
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
