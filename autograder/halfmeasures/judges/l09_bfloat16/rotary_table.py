"""The check of `rotary-table`."""

from typing import Any

import numpy as np

from halfmeasures.judges import side_effects
from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.judges.l09_bfloat16.pairs import require_pair
from halfmeasures.lessons.seen import Seen

TOLERANCE = 0.02
_DTYPES = ("float32", "bfloat16", "float16")
"""float32 comes first: what is wrong there is the formula, and not the rounding."""


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    def case(dtype: str, positions: Any, frequencies: Any, which: str) -> dict[str, Any]:
        return {
            "dtype": dtype,
            "positions": positions.astype(np.int64),
            "frequencies": frequencies.astype(np.float32),
            "situation": f"In {dtype}, for {which},",
        }

    frequencies = np.append(rng.uniform(0.3, 3, 5), rng.uniform(0.001, 0.01, 2))
    cases = [
        case(dtype, np.arange(n, n + 40), frequencies, f"positions {n:,} to {n + 39:,}")
        for dtype in _DTYPES
        for n in (rng.integers(1000, 1900), rng.integers(8000, 9900), 0)
    ]
    for dtype in _DTYPES:
        positions = np.append(10 + rng.choice(9_990, 40, replace=False), [3, 10_000])
        others = np.append(rng.uniform(0, 3, 40), np.pi)
        cases.append(case(dtype, positions, others, "positions in no order, up to 10,000"))
    cases.append(case("bfloat16", np.arange(10_001), frequencies[:2], "positions 0 to 10,000"))
    cases.append(case("bfloat16", positions[:1], others[:1], "one position and one frequency"))
    return {"cases": cases}


def judge(inputs: dict[str, Any], calls: list[Seen]) -> str:
    for case, call in zip(inputs["cases"], calls, strict=True):
        situation, dtype = case["situation"], case["dtype"]
        with attempt(situation):
            table = require_pair(call["result"], "the cosines and the sines")
        for each in table:
            if each.dtype.name != dtype:
                raise NotYet(
                    "wrong-dtype",
                    f"{situation} it returns torch.{each.dtype}.",
                    "The table meets the model's activations, so it must be in the dtype "
                    "asked for.",
                )
        angles = np.outer(case["positions"], as_float64(case["frequencies"]))
        waves = {"cosine": np.cos(angles), "sine": np.sin(angles)}
        for got, (wave, expected) in zip(table, waves.items(), strict=True):
            if gap := difference(got, expected, rtol=0, atol=TOLERANCE):
                seen = f"{situation} its {wave} is wrong: {gap}."
                raise _fault(as_float64(got), expected, angles, seen, dtype)
    side_effects.require_none(calls)
    return "Every position has angles of its own, and only the finished table is rounded."


def _fault(got: Any, expected: Any, angles: Any, seen: str, dtype: str) -> NotYet:
    if got.shape != expected.shape:
        return NotYet("wrong-shape", seen, "It needs a row a position, and a column a frequency.")
    # Rounding an angle and its factors to 16 bits moves it by less than a 64th of its size.
    if (is_beyond := ~(np.abs(got - expected) <= TOLERANCE + angles / 64)).any():
        row, column = np.argwhere(is_beyond)[0]
        return NotYet(
            "wrong-formula",
            seen,
            "It should give the cosines and then the sines.",
            f"Row {row}, column {column} is for positions[{row}] * frequencies[{column}], which is "
            f"{angles[row, column]:.5g}. It holds {got[row, column]:.3f}, where "
            f"{expected[row, column]:.3f} is right.",
        )
    if dtype == "float32":
        return NotYet(
            "wrong-formula",
            seen,
            "Only large angles are far out. Asked for float32, nothing on the way should be in 16 "
            "bits.",
        )
    if (distinct := len(np.unique(got, axis=0))) < len(got):
        return NotYet(
            "positions-merge",
            seen,
            f"The {len(got)} positions have only {distinct} different rows between them.",
            "Once two positions or angles have been rounded to one, no cast can part them again.",
        )
    return NotYet(
        "coarse-angles",
        seen,
        "The positions are distinct, but an angle of thousands must be right to within 0.02.",
        "Rounding the angle, or either of its factors, to 16 bits is far too coarse for that.",
    )
