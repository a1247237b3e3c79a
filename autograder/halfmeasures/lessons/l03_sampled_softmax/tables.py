"""The check of `word-vectors`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt

NAMES = ("embeddings", "weights", "biases")


def unpack(returned: Any) -> list[Any]:
    """What `build_tables` returned, as TensorFlow objects: the two matrices, then the biases."""
    keras = tensorflow.load_keras()
    parts = list(returned.values()) if isinstance(returned, Mapping) else returned
    if not isinstance(parts, tuple | list) or len(parts) != len(NAMES):
        count = f" of {len(parts)}" if isinstance(parts, tuple | list) else ""
        raise NotYet(
            "not-three-tables",
            f"It returned {type(returned).__name__}{count}, not (embeddings, weights, biases).",
        )
    tables = [part.value if isinstance(part, keras.Variable) else part for part in parts]
    return sorted(tables, key=lambda table: len(getattr(table, "shape", ())) == 1)


def check(build_tables: Any, context: Context) -> str:
    rng = context.rng()
    for policy in ("float32", "mixed_bfloat16", "mixed_float16"):
        size, width = int(rng.integers(300, 3000)), int(rng.integers(8, 48))
        situation = f"Called with ({size}, {width}) while the global policy is {policy},"
        with tensorflow.policy(policy), attempt(situation):
            tables = unpack(build_tables(size, width))
        shapes = ((size, width), (size, width), (size,))
        for name, table, shape in zip(NAMES, tables, shapes, strict=True):
            _require_table(name, table, shape, situation)
        if tables[0] is tables[1]:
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


def _require_table(name: str, table: Any, shape: tuple[int, ...], situation: str) -> None:
    if not isinstance(table, tensorflow.load().Variable):
        raise NotYet(
            "not-a-variable",
            f"{name} is of type {type(table).__name__}, but optimizers can only update variables.",
            "The cast of a variable is a copy of its value at that moment, and no more.",
        )
    if tuple(table.shape) != shape:
        raise NotYet("wrong-shape", f"{situation} {name} has shape {table.shape}, not {shape}.")
    if table.dtype.name != "float16":
        raise NotYet(
            "not-float16",
            f"{situation} {name} is stored in {table.dtype.name}, and it should be float16.",
            "A mixed policy narrows the arithmetic. Here the memory is in what is stored.",
        )
    if not table.trainable:
        raise NotYet("not-trainable", f"{name} is not trainable, so no gradient tape watches it.")
    if not np.isfinite(as_float64(table)).all():
        raise NotYet("not-finite", f"{name} starts with inf or NaN in it.")
