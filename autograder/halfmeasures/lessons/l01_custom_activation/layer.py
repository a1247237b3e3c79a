"""The check of `arelu-layer`."""

import inspect
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l01_custom_activation import formula
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt, difference, mismatch

POLICIES = {"mixed_float16": "float16", "mixed_bfloat16": "bfloat16", "float32": "float32"}


def check(layer_class: Any, context: Context) -> str:
    keras, rng = tensorflow.load_keras(), context.rng()
    if not (isinstance(layer_class, type) and issubclass(layer_class, keras.layers.Layer)):
        raise NotYet("not-a-layer", "AReLU must be a subclass of keras.layers.Layer.")
    with _without_arelu(layer_class):
        for policy, dtype in POLICIES.items():
            x, situation = formula.sample(rng, dtype, decades=0.5), f"Under {policy}"
            with tensorflow.policy(policy), attempt(situation):
                layer = layer_class()
                with mismatch(situation, "Does Keras know about your variables, to autocast them?"):
                    y = layer(x)
                is_alpha = _require_weights(layer, situation)
                formula.require_output(y, x, formula.ALPHA, formula.BETA, situation)
                _require_gradients(layer, is_alpha, x)
                for alpha in (rng.uniform(1.2, 2), rng.uniform(-1, -0.2), rng.uniform(0.2, 0.6)):
                    beta = rng.uniform(-1, 0.5)
                    for weight, mask in zip(layer.trainable_weights, is_alpha, strict=True):
                        weight.assign(np.where(mask, alpha, beta).astype("float32"))
                    formula.require_output(
                        layer(x), x, alpha, beta, f"{situation}, with new weights"
                    )
                if dtype == "float16":
                    formula.require_no_wider_copy(layer, x)
                    _require_round_trip(layer, x)
    return "Its weights are float32, they train, and they survive saving and loading."


@contextmanager
def _without_arelu(layer_class: Any) -> Iterator[None]:
    """Each exercise is judged on its own answer, so the earlier one is put out of reach."""

    def refuse(*args: object, **kwargs: object) -> None:
        used.append(True)
        raise NotImplementedError

    used: list[bool] = []
    names = getattr(inspect.unwrap(layer_class.call), "__globals__", {})
    earlier = names.get("arelu")
    if earlier is not None:
        names["arelu"] = refuse
    try:
        yield
    except NotYet:
        if not used:
            raise
        raise NotYet(
            "calls-arelu",
            "AReLU calls arelu, and the contract asks it not to: each exercise stands alone.",
            "Write the formula out in call.",
        ) from None
    finally:
        if earlier is not None:
            names["arelu"] = earlier


def _require_weights(layer: Any, situation: str) -> list[Any]:
    """Return, for each trainable weight, where it holds alpha and not beta."""
    weights = layer.trainable_weights
    if not layer.weights:
        raise NotYet(
            "no-weights",
            "It runs, but layer.weights is empty, so alpha and beta would never train or be saved.",
            "Keras 3 tracks neither Python numbers nor a bare tf.Variable.",
        )
    if narrow := [weight for weight in layer.weights if weight.dtype != "float32"]:
        raise NotYet(
            "narrow-weights",
            f"{situation} a weight is stored in {narrow[0].dtype}, and it should be float32.",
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


def _require_gradients(layer: Any, is_alpha: list[Any], x: Any) -> None:
    tf = tensorflow.load()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    gradients = tape.gradient(y, [x, *layer.trainable_weights])
    if any(gradient is None for gradient in gradients):
        raise NotYet(
            "no-gradient",
            "No gradient reaches the input or one of the weights, so training would stop there.",
            "Reading a weight as a Python or NumPy number takes it off the tape.",
        )
    if x.dtype != tf.float32:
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


def _require_round_trip(layer: Any, x: Any) -> None:
    keras, layer_class = tensorflow.load_keras(), type(layer)
    advice = "Keras rebuilds a layer from its config, and passes name, trainable and dtype to it."
    with (
        tempfile.TemporaryDirectory() as folder,
        attempt("Saved in a model and loaded again,", advice, turn="does-not-load"),
        mock.patch.dict(keras.saving.get_custom_objects(), {layer_class.__name__: layer_class}),
    ):
        path = Path(folder) / "model.keras"
        keras.Sequential([keras.Input(x.shape[1:]), layer]).save(path)
        after = keras.saving.load_model(path)(x)
    if gap := difference(after, layer(x), rtol=1e-3):
        raise NotYet("forgets-weights", f"After saving and loading, its output changed: {gap}.")
