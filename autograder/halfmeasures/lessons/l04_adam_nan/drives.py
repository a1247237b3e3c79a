"""Lesson 04's drives."""

from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.lessons.l04_adam_nan import epsilon, network
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, call
from halfmeasures.training import data


def adam_epsilon(make_adam: Any, inputs: dict[str, Any], context: Context) -> Seen:
    """The optimizer for the last rate is the one that trains."""
    keras, outputs, made = tensorflow.load_keras(), Seen(), []
    for rate in inputs["rates"]:
        with Seen() as seen:
            optimizer = make_adam(rate)
            inner = getattr(optimizer, "inner_optimizer", optimizer)
            seen["type"] = type(inner).__name__
            seen["is an Adam"] = isinstance(inner, keras.optimizers.Adam)
            seen["rate"] = float(inner.learning_rate)
        made.append(seen)
    outputs["made"], images = made, data.images(inputs["pixels"])
    with outputs:
        ended = epsilon.train(optimizer, "float16", inputs["seed"], images)
        outputs["weights"], outputs["logits"] = ended
    return outputs


def adam_moments(answer: Any, inputs: list[dict[str, Any]], context: Context) -> list[Seen]:
    return [call(answer, list(case["gradients"]), case["epsilon"]) for case in inputs]


def batch_norm(answer: Any, inputs: list[dict[str, Any]], context: Context) -> list[Seen]:
    tf, outputs = tensorflow.load(), []
    for case in inputs:
        with Seen() as seen:
            returned = answer(*map(tf.constant, case["arguments"]), **case["options"])
            parts = returned if isinstance(returned, tuple | list) else []
            seen["length"] = len(parts)
            seen["parts"] = [tf.convert_to_tensor(part) for part in parts]
        outputs.append(seen)
    return outputs


def master_weights(build_model: Any, inputs: dict[str, Any], context: Context) -> Seen:
    seen, x = Seen(), data.images(inputs["pixels"])
    for policy in inputs["policies"]:
        with tensorflow.policy(policy), Seen() as seen[policy]:
            model = build_model()
            _note_layers(model, x, seen[policy])
    with seen:
        _take_a_step(model, x, inputs["labels"], seen)
        for weight in model.weights:
            for key in (tuple(weight.shape), (weight.name, *weight.shape)):
                if key in inputs["weights"]:
                    weight.assign(inputs["weights"][key])
        seen["output"] = model(x, training=False)
    return seen


def _note_layers(model: Any, x: Any, seen: Seen) -> None:
    seen["type"] = type(model).__name__
    seen["is a model"] = isinstance(model, tensorflow.load_keras().Model)
    model(x)
    with tf_tensors.layer_outputs(model) as outputs:
        seen["output"] = model(x)
    kinds = {"convolution": network.convolutions(model), "batch norm": network.norms(model)}
    for name, layers in kinds.items():
        seen[name] = {made.dtype for layer, made in outputs if layer in layers}
    seen["weights"] = [(weight.path, weight.dtype) for weight in model.weights]


def _take_a_step(model: Any, x: Any, y: Any, seen: Seen) -> None:
    loss_function, weights = network.loss_for(model, x), model.trainable_weights
    layers = tf_tensors.leaf_layers(model)
    seen["frozen"] = [layer.name for layer in layers if layer.weights and not layer.trainable]
    with tensorflow.load().GradientTape() as tape:
        loss = loss_function(y, model(x, training=True))
    gradients = tape.gradient(loss, weights)
    seen["gradients"] = [(w.path, g) for w, g in zip(weights, gradients, strict=True)]
    network.adam().apply(gradients, weights)
    seen["weights"] = model.get_weights()
