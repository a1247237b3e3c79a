"""The lesson's graph-mode classifier."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow

LOSS_WEIGHT, MOMENTUM, EPSILON = 1e-6, 0.9, 1e-3


def _fenced(variable: Any) -> Any:
    """A variable's value, whose gradient leaves the rewritten part of the graph as float32.

    The rewrite may also narrow an op that directly follows a matrix product. That would take in
    the division which unscales a gradient, and fail a right answer. It does not cross a DeepCopy.
    """
    tf = tensorflow.load()

    @tf.custom_gradient
    def fence(value: Any) -> tuple[Any, Any]:
        return tf.identity(value), lambda gradient: tf.raw_ops.DeepCopy(x=gradient)

    return fence(tf.convert_to_tensor(variable))


def starting_values(rng: np.random.Generator, width: int = 32) -> dict[str, NDArray[Any]]:
    return {
        "hidden/kernel": rng.normal(0, 0.05, (784, width)),
        "batch_norm/gamma": np.ones(width),
        "batch_norm/beta": np.zeros(width),
        "logits/kernel": rng.normal(0, 0.2, (width, 10)),
        "logits/bias": np.zeros(10),
    }


class Net:
    """Dense, batch norm, ReLU, dense, all float32, added to the graph being built.

    `loss` is `cross_entropy` times `loss_weight`. `scores` use batch norm's moving statistics,
    which change only when the ops in the `UPDATE_OPS` collection run.
    """

    def __init__(
        self,
        seed: int = 0,
        loss_weight: float = LOSS_WEIGHT,
        starts: dict[str, NDArray[Any]] | None = None,
    ) -> None:
        tf, starts = tensorflow.load(), starts or starting_values(np.random.default_rng(seed))
        v1, width = tf.compat.v1, len(starts["batch_norm/gamma"])
        self.variables = [tf.Variable(v, name=name, dtype="float32") for name, v in starts.items()]
        self.moving = [
            tf.Variable(tf.fill([width], start), name=f"batch_norm/moving_{name}", trainable=False)
            for name, start in (("mean", 0.0), ("variance", 1.0))
        ]
        kernel, gamma, beta, head, bias = map(_fenced, self.variables)
        self.x = v1.placeholder("float32", (None, 28, 28, 1), name="images")
        self.y = v1.placeholder("int64", (None,), name="labels")
        product = tf.matmul(tf.reshape(self.x, (-1, 784)), kernel, name="hidden_product")

        def finish(mean: Any, variance: Any, name: str) -> tuple[Any, Any]:
            normal = tf.nn.batch_normalization(product, mean, variance, beta, gamma, EPSILON)
            hidden = tf.nn.relu(normal, name=name)
            return hidden, tf.matmul(hidden, head) + bias

        statistics = tf.nn.moments(product, axes=[0])
        for moving, batch, name in zip(self.moving, statistics, ("mean", "variance"), strict=True):
            step = (1 - MOMENTUM) * (moving - batch)
            update = moving.assign_sub(step, name=f"update_moving_{name}", read_value=False)
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update)
        self.hidden, logits = finish(statistics[0], statistics[1], "hidden_relu")
        self.activations = (product.op.name, self.hidden.op.name)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(self.y, logits)
        self.cross_entropy = tf.reduce_mean(losses)
        self.loss = self.cross_entropy * loss_weight
        _, self.scores = finish(self.moving[0], self.moving[1], "inference_relu")

    def feed(self, x: NDArray[Any], y: NDArray[Any]) -> dict[Any, NDArray[Any]]:
        """One batch, as `Session.run` takes it."""
        return {self.x: x, self.y: y}
