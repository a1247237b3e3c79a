"""The short training run behind `adam-epsilon`, and behind the notebook's sweep of epsilons."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.training import data

BATCH_SIZE, STEPS, LEARNING_RATE = 64, 125, 0.001


class Trial(NamedTuple):
    """How the 784-64-10 net ended, on held-out digits."""

    loss: float
    accuracy: float
    largest_weight: float


def starting_weights(seed: int) -> list[NDArray[np.float64]]:
    rng = np.random.default_rng(seed)
    return [
        values
        for inputs, units in ((784, 64), (64, 10))
        for values in (
            rng.uniform(-1, 1, (inputs, units)) * np.sqrt(6 / (inputs + units)),
            np.zeros(units),
        )
    ]


def batches(seed: int) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    digits = data.digits()
    return data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, seed)


def train(optimizer: Any, dtype: str, seed: int, images: NDArray[Any]) -> tuple[list[Any], Any]:
    """Train the 784-64-10 net, all in `dtype`. Return its weights, and its logits for `images`."""
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    weights = [keras.Variable(each.astype(dtype), dtype=dtype) for each in starting_weights(seed)]
    optimizer.build(weights)

    def logits(x: Any) -> Any:
        hidden = tf.nn.relu(tf.cast(tf.reshape(x, (-1, 784)), dtype) @ weights[0] + weights[1])
        return tf.cast(hidden @ weights[2] + weights[3], "float32")

    @tf.function(autograph=False)
    def step(x: Any, y: Any) -> None:
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits(x))
            loss = optimizer.scale_loss(tf.reduce_mean(losses))
        optimizer.apply(tape.gradient(loss, weights), weights)

    for batch in batches(seed):
        step(*batch)
    return [weight.numpy() for weight in weights], logits(images).numpy()


def measured(weights: list[Any], logits: Any, labels: NDArray[Any]) -> Trial:
    with np.errstate(all="ignore"):
        scores = np.asarray(logits, np.float64).reshape(len(labels), 10)
        scores = scores - scores.max(axis=1, keepdims=True)
        losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(labels)), labels]
    largest = np.max([np.abs(weight).max() for weight in weights])
    return Trial(float(losses.mean()), float(np.mean(scores.argmax(1) == labels)), float(largest))


def trial(optimizer: Any, dtype: str, seed: int = 0) -> Trial:
    """One run for the notebook, from weights and batches that depend on `seed` alone."""
    digits = data.digits()
    weights, logits = train(optimizer, dtype, seed, digits.x_test)
    return measured(weights, logits, digits.y_test)
