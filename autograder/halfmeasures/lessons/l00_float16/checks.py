"""Lesson 00's checks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt, difference

Half = NDArray[np.float16]


def check_decode(decode: Any, context: Context) -> str:
    rng = context.rng()
    for exponent in (*range(1, 31), 0):
        for mantissa in (*map(int, rng.integers(2, 1023, 3)), 1023, 1, 0):
            for sign in (0, 1):
                bits = np.uint16(sign << 15 | exponent << 10 | mantissa)
                call = f"decode({sign}, {exponent}, {mantissa})"
                with attempt(f"For {call}"):
                    got = float(decode(sign, exponent, mantissa))
                expected = float(bits.view(np.float16))
                if got != expected:
                    turn, advice = _decoding_mistake(got, expected, exponent)
                    raise NotYet(
                        turn, f"{call} gave {got:.8g}; NumPy reads {expected:.8g}.", advice
                    )
    return "Exact for normal numbers, subnormals and zero."


def _decoding_mistake(got: float, expected: float, exponent: int) -> tuple[str, str]:
    if got == -expected:
        return "loses-sign", "The size is right. Every kind of number has a sign."
    if exponent:
        return "wrong-normal", "The starter was right for exponents 1 to 30: keep that formula."
    if got == 0:
        return "flushes-subnormals", "Exponent 0 holds more than zero: it holds the subnormals."
    if got == expected / 2:
        return (
            "subnormals-halved",
            "That is half. Subnormals are spaced as exponent 1's values are.",
        )
    if abs(got) >= 2**-15 * (1 + abs(expected) * 2**14):
        return "keeps-leading-one", "With a leading 1 in every number, which pattern would be 0?"
    return "wrong-subnormal", "Exponent 0 should step evenly from 0 up to the smallest normal."


def _call(function: Any, situation: str, *arrays: Half) -> Any:
    """The float16 result of an answer that leaves its arguments alone."""
    given = [array.copy() for array in arrays]
    with attempt(situation):
        result = function(*given)
    if not all(np.array_equal(a, b) for a, b in zip(given, arrays, strict=True)):
        raise NotYet("changes-input", "It changed an array that belongs to its caller.")
    dtype = getattr(result, "dtype", type(result).__name__)
    if str(dtype) != "float16":
        raise NotYet(
            "not-float16",
            f"It returned {dtype}, and it should return float16.",
            "Work in any dtype that you like, and round once, at the end.",
        )
    return result


def check_length(length: Any, context: Context) -> str:
    rng = context.rng()
    cases = (("ordinary", 1, 12), ("large", 900, 40), ("small", 3e-5, 40), ("many", 4, 100_000))
    for kind, scale, count in cases:
        x = (rng.normal(size=count) * scale * rng.uniform(1, 2)).astype(np.float16)
        situation = f"For {count:,} values of about {scale:g}"
        got, expected = _call(length, situation, x), np.linalg.norm(as_float64(x))
        if not (gap := difference(got, expected, rtol=0.004)):
            continue
        if not np.isfinite(got).all():
            turn, advice = (
                "overflows",
                "The answer fits in float16. Which step on the way does not?",
            )
        elif kind == "small":
            turn, advice = "underflows", "The answer fits in float16. What becomes of the squares?"
        elif kind == "ordinary":
            turn, advice = "wrong-values", "It is the square root of the sum of the squares."
        else:
            turn, advice = "clips", "A value held at float16's limit is finite, and still wrong."
        raise NotYet(turn, f"{situation}: {gap}.", advice)
    if gap := difference(_call(length, "For all zeros", np.zeros(5, np.float16)), 0, rtol=0):
        raise NotYet("wrong-at-zero", f"For all zeros: {gap}.")
    return "Right for large, small and many values."


def check_updates(apply_updates: Any, context: Context) -> str:
    rng = context.rng()
    for count, size in ((3, 0.25), (int(rng.integers(6000, 8000)), 2e-4)):
        width = int(rng.integers(4, 9))
        weights = rng.uniform(1, 4, width).astype(np.float16)
        updates = (rng.uniform(0.5, 1.5, (count, width)) * size).astype(np.float16)
        updates[:, 0] *= -0.25
        situation = f"After {count:,} updates of about {size:g}"
        got = _call(apply_updates, situation, weights, updates)
        expected = as_float64(weights) + as_float64(updates).sum(axis=0)
        if not (gap := difference(got, expected, rtol=0.002, atol=0.002)):
            continue
        if count == 3:
            turn, advice = "wrong-values", "Each row of updates is added to the weights."
        elif np.array_equal(got, weights):
            turn, advice = "loses-updates", "No weight moved: each update was rounded away at once."
        else:
            turn = "stalls"
            advice = "They moved, then stalled. A float16 running total loses updates too."
        raise NotYet(turn, f"{situation}: {gap}.", advice)
    return "Thousands of updates, each below the spacing, all add up."
