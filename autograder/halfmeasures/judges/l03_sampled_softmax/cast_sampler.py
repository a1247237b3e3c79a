"""The check of `cast-sampler`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, attempt, difference
from halfmeasures.lessons.seen import Seen

# One rounding in each format.
TOLERANCE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-22, "float64": 2**-22}
COUNTS = ("true_expected_count", "sampled_expected_count")


def inputs(rng: np.random.Generator) -> dict[str, list[Any]]:
    def draw() -> list[Any]:
        size, drawn = int(rng.integers(20_000, 40_000)), int(rng.integers(100, 140))
        # No 16-bit float holds an odd id this large, so a detour through one shows.
        ids = np.append(rng.choice(size // 2, drawn - 1, replace=False), size // 2 * 2 - 1)
        shapes = ((int(rng.integers(4, 12)), 1), drawn)
        return [ids, *(np.float32(10 ** rng.uniform(-3.5, 0, shape)) for shape in shapes)]

    return {dtype: draw() for dtype in TOLERANCE}


def judge(inputs: dict[str, list[Any]], outputs: Seen) -> str:
    for dtype, (ids, *counts) in inputs.items():
        situation = f"Asked for {dtype},"
        with attempt(situation):
            got_ids, *got_counts = _three_tensors(outputs[dtype])
        _require_ids(got_ids, ids, situation)
        for name, got, given in zip(COUNTS, got_counts, counts, strict=True):
            _require_counts(name, got, given, dtype, situation)
    return "The counts follow dtype, and the ids are untouched."


def _three_tensors(seen: Seen) -> list[Any]:
    if (length := seen["length"]) != 3:
        raise NotYet(
            "not-three-parts",
            f"It returned {f'{length} parts' if length else seen['type']}.",
            "The loss unpacks three: the ids, the labels' counts, and the samples' counts.",
        )
    return list(seen["parts"])


def _require_ids(got: Any, ids: Any, situation: str) -> None:
    if got.dtype.name != "int64":
        raise NotYet(
            "casts-ids",
            f"{situation} it returned the ids as {got.dtype.name}, and they should stay int64.",
            "They are row numbers, not amounts. In float16, word 2,049 becomes word 2,048.",
        )
    if gap := difference(got, ids, rtol=0):
        raise NotYet(
            "changes-ids",
            f"{situation} it changed the ids: {gap}.",
            "An id that has been through a 16-bit float may come back as another word.",
        )


def _require_counts(name: str, got: Any, given: Any, dtype: str, situation: str) -> None:
    if got.dtype.name != dtype:
        is_unchanged = got.dtype == given.dtype
        raise NotYet(
            "count-not-cast" if is_unchanged else "ignores-dtype",
            f"{situation} it returned {name} as {got.dtype.name}.",
            "The loss subtracts the logarithm of both counts from its logits, so both must match."
            if is_unchanged
            else "The caller chose the dtype. Is one named in your code?",
        )
    if gap := difference(got, given, rtol=TOLERANCE[dtype]):
        raise NotYet(
            "changes-counts",
            f"{situation} in the place of {name}: {gap}.",
            "Keep the three parts in their order, and change nothing but the dtype.",
        )
