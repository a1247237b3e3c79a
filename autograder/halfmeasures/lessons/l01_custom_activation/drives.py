"""Lesson 01's drives."""

import inspect
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, call
from halfmeasures.training import data


def arelu(answer: Any, inputs: dict[str, Any], context: Context) -> Seen:
    tf, seen, settings = tensorflow.load(), Seen(), inputs["settings"]
    modest = {dtype: tf.constant(x) for dtype, x in inputs["modest"].items()}
    seen["runs"] = {dtype: call(answer, x) for dtype, x in modest.items()}
    with tensorflow.policy("mixed_float16"):
        seen["runs under the policy"] = call(answer, modest["float16"])
    if any(each.error for each in seen["runs"].values()):
        return seen
    for dtype, values in inputs["x"].items():
        x = tf.constant(values)
        seen[dtype, "default"] = call(answer, x)
        seen[dtype, "set"] = [call(answer, x, alpha=alpha, beta=beta) for alpha, beta in settings]
        seen[dtype, "traced"] = call(_traced, answer, x, *settings[0])
        seen[dtype, "gradient"] = call(_gradients, lambda x: answer(x, *settings[0]), x)
        if dtype != "float32":
            seen[dtype, "made"] = call(_tensors_made, answer, x)
            seen[dtype, "made eagerly"] = call(_tensors_made, answer, x, tf_tensors.eager_tensors)
    for policy in inputs["policies"]:
        with tensorflow.policy(policy):
            seen[policy] = call(answer, tf.constant(inputs["x"]["float32"]))
    return seen


def _traced(function: Any, x: Any, *settings: float) -> Any:
    tf = tensorflow.load()
    any_batch = tf.TensorSpec((None, *x.shape[1:]), x.dtype)
    return tf.function(partial(function)).get_concrete_function(any_batch, *settings)(x)


def _gradients(function: Callable[[Any], Any], x: Any, *weights: Any) -> Any:
    with tensorflow.load().GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, [x, *weights])


def _tensors_made(
    function: Callable[[Any], Any], x: Any, find: Callable[..., Any] = tf_tensors.traced_tensors
) -> list[tuple[str, str, int]]:
    return [(made.name, made.dtype, made.size) for made in find(function, x)]


def arelu_layer(layer_class: Any, inputs: dict[str, Any], context: Context) -> Seen:
    seen, layer_type = Seen(), tensorflow.load_keras().layers.Layer
    seen["is a layer"] = isinstance(layer_class, type) and issubclass(layer_class, layer_type)
    if seen["is a layer"]:
        with _without_arelu(layer_class) as calls:
            for policy, case in inputs["cases"].items():
                with tensorflow.policy(policy), Seen() as seen[policy]:
                    _use_layer(layer_class, case, inputs["alpha"], seen[policy])
        seen["calls arelu"] = bool(calls)
    return seen


def _use_layer(layer_class: Any, case: dict[str, Any], first_alpha: float, seen: Seen) -> None:
    x, layer = tensorflow.load().constant(case["x"]), layer_class()
    seen["y"] = layer(x)
    seen["dtypes"] = [weight.dtype for weight in layer.weights]
    seen["starts"] = [weight.numpy() for weight in layer.trainable_weights]
    seen["gradients"] = _gradients(layer, x, *layer.trainable_weights)
    for number, (alpha, beta) in enumerate(case["settings"]):
        for weight, start in zip(layer.trainable_weights, seen["starts"], strict=True):
            is_alpha = np.isclose(start, first_alpha, 1e-3)
            weight.assign(np.where(is_alpha, alpha, beta).astype("float32"))
        seen["y", number] = layer(x)
    if x.dtype.name != "float32":
        seen["made"] = _tensors_made(layer, x)
    if x.dtype.name == "float16":
        seen["loaded"] = _saved_and_loaded(layer, x)(x)


def _saved_and_loaded(layer: Any, x: Any) -> Any:
    keras, layer_class = tensorflow.load_keras(), type(layer)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(keras.saving.get_custom_objects(), {layer_class.__name__: layer_class}),
    ):
        path = Path(folder) / "model.keras"
        keras.Sequential([keras.Input(x.shape[1:]), layer]).save(path)
        return keras.saving.load_model(path)


@contextmanager
def _without_arelu(layer_class: Any) -> Iterator[list[object]]:
    """Each exercise is judged on its own answer, so the earlier one is put out of reach."""

    def refuse(*args: object, **kwargs: object) -> None:
        calls.append(args)
        raise NotImplementedError

    calls: list[object] = []
    names = getattr(inspect.unwrap(layer_class.call), "__globals__", {})
    earlier = names.get("arelu")
    if earlier is not None:
        names["arelu"] = refuse
    try:
        yield calls
    finally:
        if earlier is not None:
            names["arelu"] = earlier


def classifier(build: Any, inputs: dict[str, Any], context: Context) -> Seen:
    seen, x = Seen(), data.images(inputs["pixels"])
    for policy in inputs["policies"]:
        with tensorflow.policy(policy), Seen() as seen[policy]:
            model = _build_and_call(build, x, seen[policy])
    with seen:
        seen["made"] = _tensors_made(model, x)
        seen["compiled"] = model.compiled and None not in (model.optimizer, model.loss)
        constant = tensorflow.load().constant
        seen["output"] = output = model(x)
        seen["losses"] = _losses(model, x, constant(inputs["labels"]), output)
        given = tensorflow.load_keras().activations.softmax(constant(inputs["logits"]))
        seen["given losses"] = _losses(model, x, constant(inputs["labels"]), given)
    return seen


def _losses(model: Any, x: Any, labels: Any, output: Any) -> list[float]:
    """The model's own loss, for each example alone."""
    penalty = sum(map(float, model.losses))
    return [
        float(model.compute_loss(x, labels, output, sample_weight=only * len(x))) - penalty
        for only in np.eye(len(x), dtype="float32")
    ]


def _build_and_call(build: Any, x: Any, seen: Seen) -> Any:
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    activated: list[str] = []

    def activation(inputs: Any) -> Any:
        activated.append(inputs.dtype.name if tf.is_tensor(inputs) else inputs.dtype)
        return keras.ops.tanh(inputs)

    model = build(activation)
    seen["type"], seen["is a model"] = type(model).__name__, isinstance(model, keras.Model)
    model(x)
    activated.clear()
    with tf_tensors.layer_outputs(model) as layers:
        seen["output"] = model(x)
    seen["activated"] = activated
    seen["hidden"] = [(made.name, made.dtype) for made in tf_tensors.hidden_activations(layers)]
    seen["weights"] = [(w.path, w.dtype, len(w.shape)) for w in model.trainable_weights]
    return model
