"""The check of `token-ids`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.lessons.seen import Seen

POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    return {policy: _case(rng) for policy in POLICIES}


def _case(rng: np.random.Generator) -> dict[str, Any]:
    # The last id is exact in both 16-bit formats, so that none rounds off the table's end.
    size = 64 * int(rng.integers(80, 150)) + 1
    length, width = int(rng.integers(4, 10)), int(rng.integers(6, 15))
    return {
        "ids": np.resize(rng.permutation(size), (size // length + 1, length)).astype(np.int32),
        "table": rng.uniform(-1, 1, (size, width)).astype(np.float32),
    }


def judge(inputs: dict[str, Any], outputs: Seen) -> str:
    for policy, case in inputs.items():
        seen, ids, table = outputs[policy], case["ids"], case["table"]
        situation = f"Called while the global policy is {policy},"
        with attempt(situation):
            if not seen["is a layer"]:
                raise NotYet("not-a-model", f"It returned {seen['type']}, not a Keras model.")
            _require_table(seen["weights"], *table.shape)
            _require_vectors(seen["vectors"], ids, table, situation)
            if not seen["has a gradient"]:
                raise NotYet("no-gradient", "No gradient reaches the table, so it cannot learn.")
        situation = "Inside a larger model, traced as fit traces it,"
        with attempt(situation, turn="eager-only"):
            vectors = seen["traced"]
        _require_vectors(vectors, ids, table, situation)
    return "Every id reaches its own row of the table, whatever the global policy was."


def _require_table(weights: list[tuple[tuple[int, ...], str]], size: int, width: int) -> None:
    dtypes = [dtype for shape, dtype in weights if shape == (size, width)]
    if len(dtypes) != 1:
        shapes = [shape for shape, _ in weights]
        raise NotYet(
            "no-table",
            f"For {size} words and a width of {width}, its trainable weights have shapes {shapes}.",
            "It needs one trainable table, with a row for every word.",
        )
    if dtypes[0] != "float32":
        raise NotYet(
            "narrow-weights",
            f"The table is stored in {dtypes[0]}, where small updates round away.",
            "Keep it in float32. The ids go wrong before they get there.",
        )


def _require_vectors(vectors: Any, ids: Any, table: Any, situation: str) -> None:
    rows = as_float64(table) * np.sqrt(table.shape[1])
    expected = rows[ids]
    if tuple(vectors.shape) != expected.shape:
        raise NotYet(
            "wrong-shape",
            f"For ids of shape {ids.shape} it gave shape {vectors.shape}, not {expected.shape}.",
        )
    if vectors.dtype.name != "float16":
        raise NotYet(
            "not-float16",
            f"{situation} it gives {vectors.dtype.name} vectors, and they should be float16.",
            "The vectors are the large tensor, and worth narrowing. Only the ids must stay exact.",
        )
    got = as_float64(vectors)
    gap = difference(got, expected, rtol=0.01, atol=1e-3)
    if gap is None:
        return
    _, first = np.unique(ids, return_index=True)
    by_id = got.reshape(ids.size, -1)[first]
    merged = np.flatnonzero((by_id[1:] == by_id[:-1]).all(axis=1))
    if len(merged):
        raise NotYet(
            "ids-merge",
            f"{situation} it gives ids {merged[0]:,} and {merged[0] + 1:,} the same vector, and "
            f"tells only {len(np.unique(by_id, axis=0)):,} of {len(rows):,} ids apart.",
            "They came in as int32, and were rounded on the way to the table. A cast back to "
            "integers is too late. What dtype does the model take its input to be?",
        )
    raise NotYet(
        "wrong-vectors",
        f"{situation} a vector is wrong: {gap}.",
        "Id i should give row i of the table, times the square root of the width.",
    )
