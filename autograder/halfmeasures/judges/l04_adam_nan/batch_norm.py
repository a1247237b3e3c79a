"""The check of `batch-norm`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.lessons.seen import Seen

DEFAULT_EPSILON = 1e-3
AXES = (0, 1, 2)


def inputs(rng: np.random.Generator) -> list[dict[str, Any]]:
    def case(deviation: float, **options: float) -> dict[str, Any]:
        channels = int(rng.integers(3, 6))
        shape = (int(rng.integers(10, 14)), 6, 7, channels)
        centres, spreads = rng.uniform(-3, 3, channels), rng.uniform(0.8, 1.5, channels)
        x = (deviation * rng.normal(centres, spreads, shape)).astype(np.float16)
        gamma = rng.uniform(1.3, 2, channels).astype(np.float32)
        beta = (rng.uniform(0.4, 1, channels) * rng.choice([-1, 1], channels)).astype(np.float32)
        return {"deviation": deviation, "arguments": [x, gamma, beta], "options": options}

    epsilon = round(rng.uniform(0.03, 0.09), 3)
    return [case(2), case(400), case(2000), case(0.03), case(0.2, epsilon=epsilon)]


def judge(inputs: list[dict[str, Any]], outputs: list[Seen]) -> str:
    for case, seen in zip(inputs, outputs, strict=True):
        deviation, (x, gamma, beta), options = case["deviation"], case["arguments"], case["options"]
        situation = f"With inputs of deviation {deviation:g}"
        situation += "".join(f" and {name}={value:g}" for name, value in options.items()) + ","
        with attempt(situation):
            if seen["length"] != 3:
                raise NotYet(
                    "not-three-parts", "It should return three things: (y, mean, variance)."
                )
            y, mean, variance = seen["parts"]
        values, epsilon = as_float64(x), options.get("epsilon", DEFAULT_EPSILON)
        _require_statistic("mean", mean, values.mean(AXES), 2e-3 * deviation, situation)
        _require_statistic("variance", variance, values.var(AXES), 0, situation)
        normal = (values - values.mean(AXES)) / np.sqrt(values.var(AXES) + epsilon)
        _require_output(y, gamma * normal + beta, situation)
    return "Right for large and small inputs, with float32 statistics and a float16 output."


def _require_statistic(
    name: str, got: Any, expected: NDArray[np.float64], atol: float, situation: str
) -> None:
    values = as_float64(got).squeeze()
    if got.dtype.name != "float32":
        raise NotYet(
            "narrow-statistics" if got.itemsize < 4 else "wrong-dtype",
            f"It returned the {name} in {got.dtype.name}, and it should be float32.",
            "A variance outgrows float16 once the deviation passes 256.",
        )
    if values.shape != expected.shape:
        raise NotYet(
            "wrong-axes",
            f"For {len(expected)} channels its {name} has shape {got.shape}.",
            "There is one value a channel, taken over the batch, the height and the width.",
        )
    if not np.isfinite(values).all():
        raise NotYet(
            "overflows",
            f"{situation} its {name} is inf or NaN.",
            "Something was squared or summed in float16, which ends at 65,504.",
        )
    if (values == values.astype(np.float16)).all() and (values != expected).any():
        raise NotYet(
            "widens-too-late",
            f"Its {name} is float32, but the values in it were rounded to float16 first.",
            "A cast cannot bring back digits or range: the statistics must be computed wide.",
        )
    # The unbiased variance of 420 values or more is within 0.3% of the biased one.
    if gap := difference(values, expected, 0.01, atol):
        raise NotYet("wrong-statistics", f"{situation} its {name} is wrong: {gap}.")


def _require_output(y: Any, expected: NDArray[np.float64], situation: str) -> None:
    if y.dtype.name != "float16":
        raise NotYet(
            "wide-output",
            f"It returned y in {y.dtype.name}, and it should be float16.",
            "y is as large as x, and the next layer keeps it. Normalised values fit with ease.",
        )
    if gap := difference(y, expected, 0.01, 0.04):
        raise NotYet(
            "wrong-output",
            f"{situation} the statistics are right, but y is not: {gap}.",
            "Does it use gamma, beta and epsilon as the formula does, and is the variance still "
            "float32 when its root is taken?",
        )
