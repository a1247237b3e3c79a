"""The check of `arelu`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, attempt, difference, raised
from halfmeasures.judges.l01_custom_activation import formula
from halfmeasures.judges.l01_custom_activation.formula import ALPHA, BETA, require_output
from halfmeasures.lessons.seen import Seen

DTYPES = ("float16", "bfloat16", "float32")


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    modest = {dtype: formula.sample(rng, dtype) for dtype in DTYPES}
    alphas = (rng.uniform(0.1, 0.7), rng.uniform(1.2, 2), rng.uniform(-1, -0.2))
    betas = (rng.uniform(-2, -0.5), rng.uniform(0.2, 1), rng.uniform(3, 5))
    return {
        "modest": modest,
        # Values that only float16 cannot hold show a detour through it.
        "x": modest | {"bfloat16": formula.sample(rng, "bfloat16", decades=9)},
        "settings": np.round([alphas, betas], 3).T.tolist(),
        "policies": ["mixed_float16", "mixed_bfloat16"],
    }


def judge(inputs: dict[str, Any], seen: Seen) -> str:
    _require_it_runs(seen)
    settings = inputs["settings"]
    first_alpha, first_beta = settings[0]
    for dtype, x in inputs["x"].items():
        situation = f"With {dtype} input"
        with attempt(situation):
            require_output(seen[dtype, "default"]["result"], x, ALPHA, BETA, situation)
            for (alpha, beta), call in zip(settings, seen[dtype, "set"], strict=True):
                require_output(call["result"], x, alpha, beta, situation)
        situation = f"Traced by tf.function, with {dtype} input of any batch size,"
        with attempt(
            situation, "Keras traces it to train, so use tensor ops on x.", turn="eager-only"
        ):
            require_output(seen[dtype, "traced"]["result"], x, first_alpha, first_beta, situation)
        _require_gradient(seen[dtype, "gradient"], x, first_alpha, first_beta)
    for dtype in ("float16", "bfloat16"):
        for how in ("made", "made eagerly"):
            formula.require_no_wider_copy(seen[dtype, how]["result"], inputs["x"][dtype])
    for policy in inputs["policies"]:
        situation = f"With float32 input under the policy {policy}"
        with attempt(situation, turn="follows-policy"):
            require_output(seen[policy]["result"], inputs["x"]["float32"], ALPHA, BETA, situation)
    return "Right in all three dtypes, eager and traced, with no wider copy of x."


def _require_it_runs(seen: Seen) -> None:
    errors = {dtype: seen["runs"][dtype].error for dtype in DTYPES}
    works = [dtype for dtype, error in errors.items() if error is None]
    dtype, error = next(((d, e) for d, e in errors.items() if e), ("", None))
    if error is None:
        return
    lines = raised(f"With {dtype} input", error)
    if not works:
        raise NotYet("raises", *lines)
    lines.insert(0, f"With {' or '.join(works)} input it runs.")
    if "float16" in works:
        advice = "It looks as if a dtype is named in your code. Which one should the slopes follow?"
        raise NotYet("names-float16", *lines, advice)
    if not seen["runs under the policy"].error:
        advice = "It follows the global policy, but a layer may have a policy of its own."
        raise NotYet("follows-policy", *lines, advice)
    raise NotYet("mixes-dtypes", *lines, "A float32 tensor still meets a float16 one.")


def _require_gradient(call: Seen, x: Any, alpha: float, beta: float) -> None:
    dtype = x.dtype.name
    with attempt(f"Taking its gradient in {dtype},"):
        [gradient] = call["result"]
    if gradient is None:
        raise NotYet("no-gradient", "No gradient reaches x, so the layers before it cannot learn.")
    expected = formula.slopes(x, alpha, beta)
    if gap := difference(gradient, expected, rtol=0, atol=formula.TOLERANCE[dtype]):
        raise NotYet(
            "wrong-gradient", f"The values are right, but for the {dtype} gradient: {gap}."
        )
