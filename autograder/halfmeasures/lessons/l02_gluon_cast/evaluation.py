"""The check of `evaluate`."""

from typing import Any

import numpy as np

from halfmeasures.lessons.l02_gluon_cast import nets
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import mismatch


def check(evaluate_accuracy: Any, context: Context) -> str:
    rng = context.rng()
    odd = 2 * int(rng.integers(20, 60)) + 1
    uneven, many, huge = [odd, 2 * odd, 7], [odd] * (6000 // odd), [4000 + odd, 3]
    advice = {
        "float16": "Each array that meets another must have its dtype.",
        "float32": "It runs on a float16 net. Is float16 named in your code? Ask the net instead.",
    }
    for dtype, turn in (("float16", "mixes-dtypes"), ("float32", "names-float16")):
        for sizes in (uneven, many, huge):
            with mismatch(f"With a {dtype} net", advice[dtype], turn):
                _require_exact(evaluate_accuracy, dtype, sizes, rng, context)
    return "Exact for both dtypes, with small, uneven and huge batches."


def _require_exact(
    evaluate_accuracy: Any, dtype: str, sizes: list[int], rng: np.random.Generator, context: Context
) -> None:
    """The net names the largest of its ten inputs, so the number that it gets right is known."""
    total = sum(sizes)
    # Odd, so that no float16 above 2,048 holds it. The last batch is all wrong.
    right = int((total - sizes[-1]) * rng.uniform(0.7, 0.9)) | 1
    is_right = np.zeros(total, dtype=bool)
    is_right[rng.choice(total - sizes[-1], right, replace=False)] = True
    guesses = rng.integers(10, size=total)
    x = np.eye(10)[guesses] + rng.uniform(0, 0.5, (total, 10))
    labels = np.where(is_right, guesses, (guesses + rng.integers(1, 10, total)) % 10)
    net = nets.linear(np.eye(10), dtype, context, dropout=0.5)
    before, ran_in = nets.weights_of(net), set()
    net.register_forward_hook(lambda _block, _x, out: ran_in.add(np.dtype(out.dtype).name))

    result = evaluate_accuracy(net, nets.in_batches(x, labels, sizes))
    got = nets.require_number(result)
    nets.require_dtype(net, dtype)
    if ran_in - {dtype}:
        raise NotYet(
            "casts-net",
            f"It ran the {dtype} net in {(ran_in - {dtype}).pop()}, so it measured another net.",
            "Leave the net alone, and bring the batch to it.",
        )
    if not np.array_equal(before, nets.weights_of(net)):
        raise NotYet("changes-net", "Evaluating changed the net's weights.")
    if abs(got - right / total) < 1e-6:
        return
    saw = (
        f"A {dtype} net gets {right:,} of {total:,} right, in batches of up to {max(sizes):,}. "
        f"That is {right / total:.6f}, and it returned {got:.6f}."
    )
    batch_means = [part.mean() for part in np.split(is_right, np.cumsum(sizes)[:-1])]
    if total < 2048 and abs(got - np.mean(batch_means)) < 1e-3:
        raise NotYet("mean-of-means", saw, "A small batch should count for less than a large one.")
    if total < 2048 and abs(got - right / total) > 1e-3:
        raise NotYet(
            "wrong-share", saw, "It is the number right over the number seen, with no dropout."
        )
    raise NotYet("float16-count", saw, "A count or a share passed through float16 on the way.")
