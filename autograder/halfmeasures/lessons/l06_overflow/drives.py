"""Lesson 06's drives."""

from collections.abc import Callable
from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen


def calls(answer: Any, inputs: dict[str, dict[str, Any]], context: Context) -> dict[str, Any]:
    """For `attention-mask` and `layer-norm`, which are both functions of tensors."""
    return {
        dtype: {name: _call(answer, case) for name, case in cases.items()}
        for dtype, cases in inputs.items()
    }


def _call(function: Callable[..., Any], case: dict[str, Any]) -> Seen:
    tf = tensorflow.load()
    x, *others = (each if isinstance(each, float) else tf.constant(each) for each in case["given"])
    with Seen() as seen:
        if case.get("traced"):
            function = _traced(function, x, *others)
        seen["ready"] = True
        seen["result"] = function(x, *others)
        if "upstream" in case:
            with tf.GradientTape() as tape:
                tape.watch(x)
                y = function(x, *others)
            gradient = tape.gradient(y, x, output_gradients=tf.constant(case["upstream"]))
            seen["gradient"] = None if gradient is None else tf.convert_to_tensor(gradient)
    return seen


def _traced(function: Callable[..., Any], *examples: Any) -> Any:
    """The function as `fit` runs it: in a graph that does not know the batch size."""
    tf = tensorflow.load()
    signature = [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in examples]
    graph = tf.function(lambda *inputs: function(*inputs), input_signature=signature)
    return graph.get_concrete_function()


def token_ids(build_embedder: Any, inputs: dict[str, Any], context: Context) -> Seen:
    seen = Seen()
    for policy, case in inputs.items():
        with Seen() as seen[policy]:
            _embed(build_embedder, policy, case["ids"], case["table"], seen[policy])
    return seen


def _embed(build_embedder: Any, policy: str, ids: Any, rows: Any, seen: Seen) -> None:
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    (size, width), length = rows.shape, ids.shape[1]
    with tensorflow.policy(policy):
        embedder = build_embedder(size, length, width)
        seen["type"] = type(embedder).__name__
        seen["is a layer"] = isinstance(embedder, keras.layers.Layer)
        embedder(tf.constant(ids))
        seen["weights"] = [(tuple(each.shape), each.dtype) for each in embedder.trainable_weights]
        [table] = (each for each in embedder.trainable_weights if tuple(each.shape) == rows.shape)
        table.assign(rows)
        with tf.GradientTape() as tape:
            vectors = embedder(tf.constant(ids))
        seen["vectors"] = vectors
        seen["has a gradient"] = tape.gradient(vectors, table) is not None
    inputs = keras.Input((length,), dtype="int32")
    larger = keras.Model(inputs, embedder(inputs))
    signature = [tf.TensorSpec((None, length), "int32")]
    seen["traced"] = tf.function(larger, input_signature=signature, autograph=False)(ids)
