"""The check of `cast-sampler`."""

from typing import Any

import numpy as np

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, difference

# One rounding in each format.
TOLERANCE = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 2**-22}


def check(cast_sampled_values: Any, context: Context) -> str:
    tf, rng = tensorflow.load(), context.rng()
    for dtype in TOLERANCE:
        size = int(rng.integers(20_000, 40_000))
        labels = rng.integers(0, size, (int(rng.integers(4, 12)), 1))
        drawn = tf.random.log_uniform_candidate_sampler(
            labels, 1, int(rng.integers(100, 140)), True, size
        )
        # No 16-bit float holds an odd id this large, so a detour through one shows.
        ids = np.append(drawn.sampled_candidates.numpy()[1:], size // 2 * 2 - 1)
        drawn = drawn._replace(sampled_candidates=tf.constant(ids, "int64"))
        situation = f"Asked for {dtype},"
        with attempt(situation):
            parts = _three_tensors(cast_sampled_values(drawn, tf.as_dtype(dtype)))
        _require_ids(parts[0], ids, situation)
        for name, got, given in zip(drawn._fields[1:], parts[1:], drawn[1:], strict=True):
            _require_counts(name, got, given, dtype, situation)
    return "The counts follow dtype, and the ids are untouched."


def _three_tensors(returned: Any) -> list[Any]:
    is_sequence = hasattr(returned, "__iter__") and not isinstance(returned, dict | str)
    parts = list(returned) if is_sequence else []
    if len(parts) != 3:
        raise NotYet(
            "not-three-parts",
            f"It returned {f'{len(parts)} parts' if parts else type(returned).__name__}.",
            "The loss unpacks three: the ids, the labels' counts, and the samples' counts.",
        )
    return [tensorflow.load().convert_to_tensor(part) for part in parts]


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
