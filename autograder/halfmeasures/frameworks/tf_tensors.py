"""See what TensorFlow code really computes: the tensors of a traced function, or of each layer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks.devices import label_of


@dataclass(frozen=True)
class SeenTensor:
    """A tensor that an op or a layer made. `size` is 0 where its shape is not known."""

    name: str
    dtype: str
    size: int
    device: str = ""


def traced_tensors(function: Callable[..., Any], *args: Any) -> list[SeenTensor]:
    """Every tensor that `function(*args)` makes when traced, named by op type, at any depth."""
    tf = tensorflow.load()
    concrete = tf.function(partial(function)).get_concrete_function(*args)  # Never a cached trace.
    graph = concrete.graph.as_graph_def(add_shapes=True)
    made = [
        SeenTensor(op.type, output.dtype.name, output.shape.num_elements() or 0)
        for op in concrete.graph.get_operations()
        for output in op.outputs
    ]
    # Nested functions and the branches of conditionals are only in the graph's library.
    for definition in graph.library.function:
        for node in definition.node_def:
            key = next((key for key in ("DstT", "dtype", "T") if key in node.attr), None)
            if key and node.attr[key].type and "_output_shapes" in node.attr:
                dtype = tf.as_dtype(node.attr[key].type).name
                made += [
                    SeenTensor(node.op, dtype, tf.TensorShape(shape).num_elements() or 0)
                    for shape in node.attr["_output_shapes"].list.shape
                ]
    return made


def eager_tensors(function: Callable[..., Any], *args: Any) -> list[SeenTensor]:
    """Every tensor that the ops of an eager `function(*args)` make, named by op type."""
    from tensorflow.python.framework import op_callbacks

    made: list[SeenTensor] = []

    def record(op_type: str, inputs: Any, attrs: Any, outputs: Any, *_: Any, **__: Any) -> None:
        made.extend(SeenTensor(op_type, o.dtype.name, o.shape.num_elements() or 0) for o in outputs)

    op_callbacks.add_op_callback(record)
    try:
        function(*args)
    finally:
        op_callbacks.remove_op_callback(record)
    return made


def leaf_layers(model: Any) -> list[Any]:
    """The model's layers, with nested models opened up."""
    leaves = []
    for layer in model.layers:
        leaves += leaf_layers(layer) if hasattr(layer, "layers") else [layer]
    return list({id(layer): layer for layer in leaves}.values())


@contextmanager
def layer_outputs(model: Any) -> Iterator[list[tuple[Any, SeenTensor]]]:
    """Record each layer with its floating-point outputs, in the order of the calls in the block.

    Sizes count one example. Only an eager call tells the device.
    """
    tf = tensorflow.load()
    seen: list[tuple[Any, SeenTensor]] = []

    def recording(layer: Any) -> Callable[..., Any]:
        call = layer.call

        def record(*args: Any, **kwargs: Any) -> Any:
            outputs = call(*args, **kwargs)
            for output in tf.nest.flatten(outputs):
                if isinstance(output, tf.Tensor) and output.dtype.is_floating:
                    size = output.shape[1:].num_elements() or 0
                    device = label_of(output.device) if tf.executing_eagerly() else ""
                    seen.append((layer, SeenTensor(layer.name, output.dtype.name, size, device)))
            return outputs

        return record

    layers = leaf_layers(model)
    own = [vars(layer).get("call") for layer in layers]
    for layer in layers:
        vars(layer)["call"] = recording(layer)
    try:
        yield seen
    finally:
        for layer, call in zip(layers, own, strict=True):
            del vars(layer)["call"]
            if call is not None:
                vars(layer)["call"] = call


def hidden_activations(seen: list[tuple[Any, SeenTensor]]) -> list[SeenTensor]:
    """From the first layer with trained weights on, the outputs wider than the model's own.

    That leaves out preprocessing, logits and probabilities, all of which may be float32.
    """
    if not seen:
        return []
    first = next((i for i, (layer, _) in enumerate(seen) if layer.trainable_weights), len(seen))
    before = {id(layer) for layer, _ in seen[:first]}  # They come round again with each batch.
    return [
        made for layer, made in seen if id(layer) not in before and made.size > seen[-1][1].size
    ]
