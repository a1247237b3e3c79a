"""The check of `small-updates`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, difference
from halfmeasures.judges.l00_float16.results import float16_result


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    cases = []
    for count, size in ((3, 0.25), (int(rng.integers(6000, 8000)), 2e-4)):
        width = int(rng.integers(4, 9))
        weights = rng.uniform(1, 4, width).astype(np.float16)
        updates = (rng.uniform(0.5, 1.5, (count, width)) * size).astype(np.float16)
        updates[:, 0] *= -0.25
        cases.append({"arguments": [weights, updates], "size": size})
    return cases


def judge(inputs: list[dict[str, Any]], outputs: list[Any]) -> str:
    for case, output in zip(inputs, outputs, strict=True):
        weights, updates = case["arguments"]
        situation = f"After {len(updates):,} updates of about {case['size']:g}"
        got = float16_result(case, output, situation)
        expected = as_float64(weights) + as_float64(updates).sum(axis=0)
        if not (gap := difference(got, expected, rtol=0.002, atol=0.002)):
            continue
        if len(updates) == 3:
            turn, advice = "wrong-values", "Each row of updates is added to the weights."
        elif np.array_equal(got, weights):
            turn, advice = "loses-updates", "No weight moved: each update was rounded away at once."
        else:
            turn = "stalls"
            advice = "They moved, then stalled. A float16 running total loses updates too."
        raise NotYet(turn, f"{situation}: {gap}.", advice)
    return "Thousands of updates, each below the spacing, all add up."
