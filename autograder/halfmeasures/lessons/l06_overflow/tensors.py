"""What the checks of `attention-mask` and `layer-norm` both ask of a function of tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.model import NotYet
from halfmeasures.lessons.probing import as_float64, attempt

DTYPES = ("float16", "bfloat16", "float32")
Array = NDArray[np.float64]


def tensor(values: ArrayLike, dtype: str) -> Any:
    tf = tensorflow.load()
    return tf.cast(tf.constant(values, "float32"), dtype)


def output_of(function: Callable[..., Any], situation: str, x: Any, *others: Any) -> Array:
    """The values of `function(x, *others)`, which must be a tensor of x's dtype and shape."""
    with attempt(situation):
        y = function(x, *others)
    if not tensorflow.load().is_tensor(y):
        raise NotYet("not-a-tensor", f"{situation} it returned {type(y).__name__}, not a tensor.")
    if y.dtype != x.dtype:
        raise NotYet(
            "wrong-dtype",
            f"{situation} it returned {y.dtype.name}, and it should return {x.dtype.name}.",
            "The next layer expects the dtype that came in. Is there a cast with no cast back, a "
            "dtype named in your code, or a Keras layer that follows the global policy?",
        )
    if y.shape != x.shape:
        raise NotYet("wrong-shape", f"{situation} it returned shape {y.shape}, not {x.shape}.")
    return as_float64(y)


def traced(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """The function as `fit` runs it: in a graph that does not know the batch size."""
    tf = tensorflow.load()
    signature = [tf.TensorSpec((None, *each.shape[1:]), each.dtype) for each in examples]
    advice = "Keras traces it to train, so use tensor ops, and tf.shape for the batch size."
    with attempt("Traced by tf.function, for any batch size,", advice, turn="eager-only"):
        graph = tf.function(lambda *inputs: function(*inputs), input_signature=signature)
        concrete: Callable[..., Any] = graph.get_concrete_function()
    return concrete


def gradient_of(function: Callable[..., Any], upstream: Any, x: Any, *others: Any) -> Array:
    """The gradient that reaches x when `upstream` flows back into `function(x, *others)`."""
    tf = tensorflow.load()
    with attempt(f"Taking its gradient in {x.dtype.name},"):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x, *others)
        gradient = tape.gradient(y, x, output_gradients=upstream)
    if gradient is None:
        raise NotYet(
            "no-gradient", "No gradient reaches its input, so the layers before it cannot learn."
        )
    return as_float64(tf.convert_to_tensor(gradient))
