"""The check of `arelu-layer`."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference, mismatch
from halfmeasures.judges.l01_custom_activation import formula
from halfmeasures.lessons.seen import Seen

POLICIES = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16", "float32": "float32"}
_ON_LOADING = "Keras rebuilds a layer from its config, and passes name, trainable and dtype to it."


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    def case(dtype: str) -> dict[str, Any]:
        alphas = (rng.uniform(1.2, 2), rng.uniform(-1, -0.2), rng.uniform(0.2, 0.6))
        settings = [(alpha, rng.uniform(-1, 0.5)) for alpha in alphas]
        return {"x": formula.sample(rng, dtype, decades=0.5), "settings": settings}

    return {"alpha": formula.ALPHA, "cases": {name: case(to) for name, to in POLICIES.items()}}


def judge(inputs: dict[str, Any], seen: Seen) -> str:
    if not seen["is a layer"]:
        raise NotYet("not-a-layer", "AReLU must be a subclass of keras.layers.Layer.")
    if seen["calls arelu"]:
        raise NotYet(
            "calls-arelu",
            "AReLU calls arelu, and the contract asks it not to: each exercise stands alone.",
            "Write the formula out in call.",
        )
    for policy, case in inputs["cases"].items():
        with attempt(f"Under {policy}"):
            _require_layer(seen[policy], case, f"Under {policy}")
    return "Its weights are float32, they train, and they survive saving and loading."


def _require_layer(seen: Seen, case: dict[str, Any], situation: str) -> None:
    x = case["x"]
    with mismatch(situation, "Does Keras know about your variables, to autocast them?"):
        y = seen["y"]
    is_alpha = _require_weights(seen, situation)
    formula.require_output(y, x, formula.ALPHA, formula.BETA, situation)
    _require_gradients(seen["gradients"], is_alpha, x)
    for number, (alpha, beta) in enumerate(case["settings"]):
        y = seen["y", number]
        formula.require_output(y, x, alpha, beta, f"{situation}, with new weights")
    if x.dtype.name != "float32":
        formula.require_no_wider_copy(seen["made"], x)
    if x.dtype.name == "float16":
        with attempt("Saved in a model and loaded again,", _ON_LOADING, turn="does-not-load"):
            loaded = seen["loaded"]
        if gap := difference(loaded, y, rtol=1e-3):
            raise NotYet("forgets-weights", f"After saving and loading, its output changed: {gap}.")


def _require_weights(seen: Seen, situation: str) -> list[Any]:
    """Return, for each trainable weight, where it holds alpha and not beta."""
    weights = seen["starts"]
    if not seen["dtypes"]:
        raise NotYet(
            "no-weights",
            "It runs, but layer.weights is empty, so alpha and beta would never train or be saved.",
            "Keras 3 tracks neither Python numbers nor a bare tf.Variable.",
        )
    if narrow := [dtype for dtype in seen["dtypes"] if dtype != "float32"]:
        raise NotYet(
            "narrow-weights",
            f"{situation} a weight is stored in {narrow[0]}, and it should be float32.",
            "Just above 2, float16 values are 0.002 apart: a smaller update to beta is lost.",
        )
    starts = np.array([value for weight in weights for value in as_float64(weight).flat])
    is_alpha, is_beta = (np.isclose(starts, x, 1e-3) for x in (formula.ALPHA, formula.BETA))
    if not (is_alpha | is_beta).all():
        raise NotYet(
            "wrong-start",
            f"Its weights start at {np.unique(starts).round(3)[:4].tolist()}. "
            "They should start at alpha = 0.9 and beta = 2.0.",
        )
    if not (is_alpha.any() and is_beta.any()):
        name = "beta" if is_alpha.any() else "alpha"
        raise NotYet("not-trainable", f"{name} is not among layer.trainable_weights.")
    return [np.isclose(as_float64(weight), formula.ALPHA, 1e-3) for weight in weights]


def _require_gradients(gradients: list[Any], is_alpha: list[Any], x: Any) -> None:
    if any(gradient is None for gradient in gradients):
        raise NotYet(
            "no-gradient",
            "No gradient reaches the input or one of the weights, so training would stop there.",
            "Reading a weight as a Python or NumPy number takes it off the tape.",
        )
    if x.dtype != np.float32:
        return  # A 16-bit sum over the whole input is too coarse to compare.
    values, slope = as_float64(x), formula.sigmoid(formula.BETA)
    pairs = list(zip(map(as_float64, gradients[1:]), is_alpha, strict=True))
    compared = {
        "x": (gradients[0], formula.slopes(x, formula.ALPHA, formula.BETA)),
        "alpha": (sum((g * mask).sum() for g, mask in pairs), values.clip(max=0).sum()),
        "beta": (
            sum((g * ~mask).sum() for g, mask in pairs),
            values.clip(min=0).sum() * slope * (1 - slope),
        ),
    }
    for name, (got, expected) in compared.items():
        if gap := difference(got, expected, rtol=0.01):
            raise NotYet("wrong-gradient", f"For the gradient of its sum by {name}: {gap}.")
