"""The check of `adam-epsilon`, and the short training run that it rests on."""

from typing import Any, NamedTuple

import numpy as np

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt
from halfmeasures.training import data

BATCH_SIZE, STEPS, LEARNING_RATE = 64, 125, 0.001
# How far the held-out loss may end above float32's. It lies between what epsilons of 1e-6 and
# 1e-2 give, so that the verdict on no power of ten turns on the seed.
MARGIN = 0.5


class Trial(NamedTuple):
    """How the 784-64-10 net ended, on held-out digits."""

    loss: float
    accuracy: float
    largest_weight: float


def trial(optimizer: Any, dtype: str, seed: int = 0) -> Trial:
    """Train the 784-64-10 net, all in `dtype`, from weights that depend on `seed` alone."""
    tf, keras, digits = tensorflow.load(), tensorflow.load_keras(), data.digits()
    rng = np.random.default_rng(seed)
    weights = [
        keras.Variable(values.astype(dtype), dtype=dtype)
        for inputs, units in ((784, 64), (64, 10))
        for values in (
            rng.uniform(-1, 1, (inputs, units)) * np.sqrt(6 / (inputs + units)),
            np.zeros(units),
        )
    ]
    optimizer.build(weights)

    def forward(x: Any, y: Any) -> tuple[Any, Any]:
        hidden = tf.nn.relu(tf.cast(tf.reshape(x, (-1, 784)), dtype) @ weights[0] + weights[1])
        logits = tf.cast(hidden @ weights[2] + weights[3], "float32")
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(y, logits)), logits

    @tf.function(autograph=False)
    def step(x: Any, y: Any) -> None:
        with tf.GradientTape() as tape:
            loss = optimizer.scale_loss(forward(x, y)[0])
        optimizer.apply(tape.gradient(loss, weights), weights)

    for batch in data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, seed):
        step(*batch)
    loss, logits = forward(digits.x_test, digits.y_test)
    largest = np.max([np.abs(weight.numpy()).max() for weight in weights])
    return Trial(float(loss), float(np.mean(np.argmax(logits, 1) == digits.y_test)), float(largest))


def check(make_adam: Any, context: Context) -> str:
    keras = tensorflow.load_keras()
    _made(make_adam, round(float(context.rng().uniform(0.002, 0.009)), 4))
    optimizer = _made(make_adam, LEARNING_RATE)
    with attempt("Training the float16 net,"):
        half = trial(optimizer, "float16", context.seed)
    if not np.isfinite([half.loss, half.largest_weight]).all():
        raise NotYet(
            "nan",
            "The float16 net ended with inf or NaN in its weights or its loss.",
            "Where the second moment is 0, epsilon is all that the update is divided by.",
        )
    twin = trial(keras.optimizers.Adam(LEARNING_RATE), "float32", context.seed)
    saw = (
        f"Held-out loss {half.loss:.2f} and accuracy {half.accuracy:.0%}, "
        f"against {twin.loss:.2f} and {twin.accuracy:.0%} in float32."
    )
    if half.loss <= twin.loss + MARGIN:
        return saw
    sizes = f"Its largest weight is {half.largest_weight:.2g}, against {twin.largest_weight:.2g}."
    if half.largest_weight > 3 * twin.largest_weight:
        advice = "Some steps are far too large. What limits a step once the second moment is 0?"
        raise NotYet("steps-too-large", saw, sizes, advice)
    advice = "It is stable but slow. An epsilon above the gradients' own size shrinks every step."
    raise NotYet("steps-too-small", saw, sizes, advice)


def _made(make_adam: Any, rate: float) -> Any:
    with attempt(f"Called with the rate {rate:g},"):
        optimizer = make_adam(rate)
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not isinstance(inner, tensorflow.load_keras().optimizers.Adam):
        raise NotYet("not-adam", f"It returned {type(inner).__name__}, not a Keras Adam.")
    if not np.isclose(float(inner.learning_rate), rate, rtol=1e-3):
        raise NotYet(
            "wrong-rate",
            f"Asked for the rate {rate:g}, it made an Adam at {float(inner.learning_rate):g}.",
            "The rate is the caller's choice. Change something else.",
        )
    return optimizer
