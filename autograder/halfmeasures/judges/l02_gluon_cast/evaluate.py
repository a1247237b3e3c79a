"""The check of `evaluate`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, mismatch
from halfmeasures.judges.l02_gluon_cast import results
from halfmeasures.lessons.seen import Seen

# For a net of each dtype: the advice and the wrong turn, where two dtypes clash.
_ON_MISMATCH = {
    "float16": ("Each array that meets another must have its dtype.", "mixes-dtypes"),
    "float32": (
        "It runs on a float16 net. Is float16 named in your code? Ask the net instead.",
        "names-float16",
    ),
}


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    odd = 2 * int(rng.integers(20, 60)) + 1
    uneven, many, huge = [odd, 2 * odd, 1, 7], [odd] * (6000 // odd), [4000 + odd, 3]
    return [_case(rng, dtype, sizes) for dtype in _ON_MISMATCH for sizes in (uneven, many, huge)]


def _case(rng: np.random.Generator, dtype: str, sizes: list[int]) -> dict[str, Any]:
    """The net shuffles its ten inputs, of which one is by far the largest."""
    total = sum(sizes)
    # Odd, so that no float16 above 2,048 holds it. The last batch is all wrong.
    right = int((total - sizes[-1]) * rng.uniform(0.7, 0.9)) | 1
    is_right = np.zeros(total, dtype=bool)
    is_right[rng.choice(total - sizes[-1], right, replace=False)] = True
    weight, guesses = rng.permutation(np.eye(10)), rng.integers(10, size=total)
    return {
        "dtype": dtype,
        "sizes": sizes,
        "weight": weight,
        "x": (weight[guesses] + rng.uniform(0, 0.5, (total, 10))).astype(np.float16),
        "labels": np.where(is_right, guesses, (guesses + rng.integers(1, 10, total)) % 10),
    }


def judge(inputs: list[dict[str, Any]], outputs: list[Seen]) -> str:
    for case, seen in zip(inputs, outputs, strict=True):
        with mismatch(f"With a {case['dtype']} net", *_ON_MISMATCH[case["dtype"]]):
            got = results.require_number(seen["result"])
            _require_same_net(case, seen)
        _require_exact(case, got)
    return "Exact for both dtypes, with small, uneven and huge batches."


def _require_same_net(case: dict[str, Any], seen: Seen) -> None:
    dtype = case["dtype"]
    results.require_dtype(seen["parameters"], dtype)
    if others := set(seen["ran in"]) - {dtype}:
        raise NotYet(
            "casts-net",
            f"It ran the {dtype} net in {min(others)}, so it measured another net.",
            "Leave the net alone, and bring the batch to it.",
        )
    if results.moved(seen["parameters"], case["weight"]).any():
        raise NotYet("changes-net", "Evaluating changed the net's weights.")
    if others := set(seen["grad_req"]) - {"write"}:
        raise NotYet(
            "changes-net",
            f"It left a parameter's grad_req at {min(others)!r}, so the net trains differently.",
            "Outside autograd.record() no gradient is taken, so there is nothing to switch off.",
        )


def _require_exact(case: dict[str, Any], got: float) -> None:
    sizes, is_right = case["sizes"], (case["x"] @ case["weight"].T).argmax(1) == case["labels"]
    right, total = int(is_right.sum()), len(is_right)
    if abs(got - right / total) < 1e-6:
        return
    saw = (
        f"A {case['dtype']} net gets {right:,} of {total:,} right, in batches of up to "
        f"{max(sizes):,}. That is {right / total:.6f}, and it returned {got:.6f}."
    )
    batch_means = [part.mean() for part in np.split(is_right, np.cumsum(sizes)[:-1])]
    if total < 2048 and abs(got - np.mean(batch_means)) < 1e-3:
        raise NotYet("mean-of-means", saw, "A small batch should count for less than a large one.")
    if total < 2048 and abs(got - right / total) > 1e-3:
        raise NotYet(
            "wrong-share", saw, "It is the number right over the number seen, with no dropout."
        )
    raise NotYet("float16-count", saw, "A count or a share passed through float16 on the way.")
