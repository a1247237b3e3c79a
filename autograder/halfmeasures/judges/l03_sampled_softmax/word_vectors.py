"""The check of `word-vectors`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, attempt
from halfmeasures.lessons.l03_sampled_softmax.tables import NAMES
from halfmeasures.lessons.seen import Seen


def inputs(rng: np.random.Generator) -> dict[str, tuple[int, int]]:
    return {
        policy: (int(rng.integers(200, 800)), int(rng.integers(8, 48)))
        for policy in ("float32", "mixed_bfloat16", "mixed_float16")
    }


def judge(inputs: dict[str, tuple[int, int]], outputs: Seen) -> str:
    for policy, (size, width) in inputs.items():
        situation = f"Called with ({size}, {width}) while the global policy is {policy},"
        with attempt(situation):
            tables = _three_tables(seen := outputs[policy])
        shapes = ((size, width), (size, width), (size,))
        notes = zip(NAMES, tables, shapes, seen["are variables"], seen["trainable"], strict=True)
        for name, table, shape, is_variable, is_trainable in notes:
            _require_variable(name, table, is_variable)
            _require_table(name, table, shape, is_trainable, situation)
        if seen["distinct"] != len(NAMES):
            raise NotYet("shared-table", "embeddings and weights are one and the same variable.")
        if not any(np.ptp(as_float64(table), axis=1).any() for table in tables[:2]):
            raise NotYet(
                "cannot-learn",
                "Both embeddings and weights start as constants.",
                "Each one's gradient is made of the other's values, so no dimension ever comes "
                "to differ from the rest. Keep the random start.",
            )
    values = size * (2 * width + 1)
    return (
        f"For {size:,} words of {width} numbers: {2 * values:,} trainable bytes, "
        f"where float32 takes {4 * values:,}."
    )


def _three_tables(seen: Seen) -> list[Any]:
    if (length := seen["length"]) != len(NAMES):
        count = "" if length is None else f" of {length}"
        raise NotYet(
            "not-three-tables",
            f"It returned {seen['type']}{count}, not (embeddings, weights, biases).",
        )
    return list(seen["tables"])


def _require_variable(name: str, table: Any, is_variable: bool) -> None:
    if not is_variable:
        raise NotYet(
            "not-a-variable",
            f"{name} is of type {type(table).__name__}, but optimizers can only update variables.",
            "The cast of a variable is a copy of its value at that moment, and no more.",
        )


def _require_table(
    name: str, table: Any, shape: tuple[int, ...], is_trainable: bool, situation: str
) -> None:
    if table.shape != shape:
        raise NotYet("wrong-shape", f"{situation} {name} has shape {table.shape}, not {shape}.")
    if table.dtype.name != "float16":
        raise NotYet(
            "not-float16",
            f"{situation} {name} is stored in {table.dtype.name}, and it should be float16.",
            "A mixed policy narrows the arithmetic. Here the memory is in what is stored.",
        )
    if not is_trainable:
        raise NotYet("not-trainable", f"{name} is not trainable, so no gradient tape watches it.")
    if not np.isfinite(as_float64(table)).all():
        raise NotYet("not-finite", f"{name} starts with inf or NaN in it.")
