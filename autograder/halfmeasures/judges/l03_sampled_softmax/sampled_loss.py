"""The check of `sampled-loss`."""

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.judges.l03_sampled_softmax import formula
from halfmeasures.judges.l03_sampled_softmax.formula import Case
from halfmeasures.lessons.seen import Seen, Tensor

# Logits near 20 are 0.016 apart in float16, and an answer may add several.
RTOL, ATOL = 0.01, 0.08


def inputs(rng: np.random.Generator) -> dict[str, Case]:
    return {
        "plain": _case(rng),
        "hits": _case(rng, hits=True),
        "tiny": _case(rng, tiny=True),
        "both": _case(rng, hits=True, tiny=True),
    }


def _case(rng: np.random.Generator, hits: bool = False, tiny: bool = False) -> Case:
    """Unless asked, no drawn word is a label, and every count fits in float16."""
    size, width = int(rng.integers(5000, 7000)), int(rng.integers(8, 14))
    batch, drawn = int(rng.integers(14, 19)), int(rng.integers(8, 13))
    labels, ids = np.split(rng.choice(size, batch + drawn, replace=False), [batch])
    counts = 10 ** rng.uniform(-2, 0, size)
    if hits:  # Two of them are the same word, and each has a logit that counts.
        labels[[1, 4, 5, 8]] = ids[[6, 2, 2, 0]]
        counts[ids[[6, 2, 0]]] = 0.003
    if tiny:  # On both sides of float16's floor, beside a few of ordinary size.
        counts = 10 ** rng.uniform(-8, -6.5, size)
        counts[[labels[0], ids[1]]] = 1e-8
        counts[[labels[2], ids[3]]] = 0.5
    return {
        "weights": rng.normal(0, 0.4, (size, width)).astype(np.float16),
        "biases": rng.normal(0, 0.5, size).astype(np.float16),
        "inputs": rng.normal(0, 0.7, (batch, width)).astype(np.float16),
        "labels": labels[:, None],
        "drawn": [ids, np.float32(counts[labels, None]), np.float32(counts[ids])],
    }


def judge(inputs: dict[str, Case], seen: Seen) -> str:
    calls = seen["losses"]
    _require_plain(calls["plain"], inputs["plain"])
    _require_hits_removed(calls["hits"], inputs["hits"])
    for name in ("tiny", "both"):
        _require_tiny_counts(calls[name], inputs[name])
    for name, case in inputs.items():
        _require_gradients(seen["gradients"][name], case)
    _require_narrow_tables(seen["made"]["result"], inputs["plain"])
    if (dtype := calls["plain"]["result"].dtype.name) not in ("float16", "float32"):
        raise NotYet(
            "wrong-dtype",
            f"It returned the losses in {dtype}, and they should be float16 or float32.",
            "float32 has room for the mask and for every count, and float64 is slow on a GPU.",
        )
    if seen["calls cast_sampled_values"]:
        raise NotYet(
            "calls-cast-sampler",
            "It calls cast_sampled_values, and the contract asks it not to: each exercise stands "
            "alone. In which dtype do the counts arrive?",
        )
    return "It matches float32, with hits and with tiny counts, and no table is widened."


def _losses(call: Seen, case: Case, situation: str) -> NDArray[np.float64]:
    with attempt(situation):
        returned = call["result"]
    if not isinstance(returned, Tensor):
        raise NotYet("not-a-tensor", f"It returned {type(returned).__name__}, not a tensor.")
    batch, losses = len(case["labels"]), as_float64(returned)
    if losses.shape not in ((batch,), (batch, 1)):
        raise NotYet(
            "wrong-shape",
            f"For {batch} examples it returned shape {losses.shape}, and it should be ({batch},).",
            "Return one loss an example, and leave the mean to the caller.",
        )
    return losses.ravel()


def _require_plain(call: Seen, case: Case) -> None:
    situation = "With no accidental hit and ordinary counts,"
    losses = _losses(call, case, situation)
    if not (gap := difference(losses, formula.losses(case), RTOL, ATOL)):
        return
    saw = f"{situation} it differs from the float32 loss: {gap}."
    if not difference(losses, formula.losses(case, use_counts=False), RTOL, ATOL):
        raise NotYet(
            "ignores-counts",
            saw,
            "The expected counts play no part in it, so words that are often drawn are punished.",
        )
    raise NotYet("wrong-values", saw, "Does it use the biases, and the draw that it was given?")


def _require_hits_removed(call: Seen, case: Case) -> None:
    situation = "Where a drawn word is also the label,"
    losses = _losses(call, case, situation)
    if not (gap := difference(losses, formula.losses(case), RTOL, ATOL)):
        return
    if not np.isfinite(losses).all():
        raise NotYet(
            "nan-on-hit",
            f"{situation} the loss is not finite: {gap}.",
            "The number that masks such a hit does not fit the dtype in which it is added.",
        )
    if not difference(losses, formula.losses(case, remove_hits=False), RTOL, ATOL):
        raise NotYet(
            "keeps-hits",
            f"{situation} it still counts as a wrong answer: {gap}.",
            "The label then competes with itself, and its loss can never fall below log 2.",
        )
    raise NotYet(
        "wrong-on-hit",
        f"{situation} it differs from the float32 loss: {gap}.",
        "A hit should drop out of that example's softmax, and nothing else should change.",
    )


def _require_tiny_counts(call: Seen, case: Case) -> None:
    situation = "With expected counts down to 1e-8,"
    losses = _losses(call, case, situation)
    if not (gap := difference(losses, formula.losses(case), RTOL, ATOL)):
        return
    if not np.isfinite(losses).all():
        raise NotYet(
            "nan-on-tiny-count",
            f"{situation} the loss is not finite: {gap}.",
            "In float16 such a count is 0, and 1 over it is inf. Its logarithm would have fitted.",
        )
    raise NotYet(
        "alters-tiny-counts",
        f"{situation} the loss is finite but wrong: {gap}.",
        "Clipping a count, adding to it, or hiding a NaN changes what the model learns.",
    )


def _require_gradients(call: Seen, case: Case) -> None:
    with attempt("Taking its gradients,"):
        yours = call["result"]
    right = formula.gradients(case)
    for name, got, expected in zip(("weights", "biases", "inputs"), yours, right, strict=True):
        if got is None:
            raise NotYet(
                "no-gradient",
                f"The loss is right, but no gradient reaches {name}, so a table cannot learn.",
                "A cast passes gradients on. NumPy, a new variable and stop_gradient do not.",
            )
        if gap := difference(got, expected, 0, 0.06 * np.abs(expected).max()):
            raise NotYet(
                "wrong-gradient", f"The loss is right, but its gradient by {name} is not: {gap}."
            )


def _require_narrow_tables(made: list[tuple[str, int]], case: Case) -> None:
    size, used = len(case["biases"]), len(case["labels"]) + len(case["drawn"][0])
    if wide := [n for dtype, n in made if n >= size and dtype in ("float32", "float64")]:
        raise NotYet(
            "widens-table",
            f"The loss is right, but it makes a wide tensor of {max(wide):,} values, to use "
            f"{used} of the {size:,} words.",
            "A float32 copy beside the float16 table costs more than float32 did. "
            "Which tensors here do not grow with the vocabulary?",
        )
