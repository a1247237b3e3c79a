"""The check of `length`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, difference
from halfmeasures.judges.l00_float16.results import float16_result

_KINDS = (
    ("ordinary", 1, 12),
    ("large", 900, 40),
    ("small", 3e-5, 40),
    ("many", 4, 100_000),
    ("zeros", 0, 5),
    ("top", 10_000, 40),
)


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    vectors = [rng.normal(size=count) * scale * rng.uniform(1, 2) for _, scale, count in _KINDS]
    vectors[-1] *= rng.uniform(64_000, 65_000) / np.linalg.norm(vectors[-1])  # It only just fits.
    return [{"arguments": [x.astype(np.float16)]} for x in vectors]


def judge(inputs: list[dict[str, Any]], outputs: list[Any]) -> str:
    for (kind, scale, count), case, output in zip(_KINDS, inputs, outputs, strict=True):
        situation = f"For {count:,} values of about {scale:g}" if scale else "For all zeros"
        got = float16_result(case, output, situation)
        if not (gap := difference(got, np.linalg.norm(as_float64(*case["arguments"])), 0.004)):
            continue
        if kind == "zeros":
            raise NotYet("wrong-at-zero", f"{situation}: {gap}.")
        if not np.isfinite(got).all():
            turn = "overflows"
            advice = "The answer fits in float16. Which step on the way does not?"
        elif kind == "small":
            turn, advice = "underflows", "The answer fits in float16. What becomes of the squares?"
        elif kind == "ordinary":
            turn, advice = "wrong-values", "It is the square root of the sum of the squares."
        else:
            turn, advice = "clips", "A value held at float16's limit is finite, and still wrong."
        raise NotYet(turn, f"{situation}: {gap}.", advice)
    return "Right for large, small and many values."
