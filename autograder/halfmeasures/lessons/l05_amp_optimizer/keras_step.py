"""The check of `scaled-step`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import MOMENTUM, relative_gap
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt, difference

TOLERANCE = 0.05


class Bench:
    """One model and optimizer, whose scale and loss are changed from step to step.

    They are built beforehand and reused, so that a traced answer is traced once.
    """

    def __init__(self, context: Context) -> None:
        tf, keras = tensorflow.load(), tensorflow.load_keras()
        self.rng = context.rng()
        self.shape = (int(self.rng.integers(12, 20)), int(self.rng.integers(4, 9)))
        self.model, self.twin = (self._model(policy) for policy in ("mixed_float16", "float32"))
        self.inner = keras.optimizers.SGD(0.1, momentum=MOMENTUM)
        self.optimizer = keras.optimizers.LossScaleOptimizer(self.inner, initial_scale=2.0**9)
        self.optimizer.build(self.model.trainable_weights)
        self.loss_weight = tf.Variable(1.0, trainable=False)
        self.velocity = np.zeros_like(_flat(self.model.get_weights()))

        def loss_fn(y: Any, prediction: Any) -> Any:
            # Not symmetric, so that swapped arguments show.
            errors = tf.cast(prediction, "float32") - 2 * tf.cast(y, "float32")
            return self.loss_weight * tf.reduce_mean(errors**2)

        self.loss_fn: Callable[[Any, Any], Any] = loss_fn

    def _model(self, policy: str) -> Any:
        keras = tensorflow.load_keras()
        return keras.Sequential(
            [
                keras.Input(self.shape[1:]),
                keras.layers.Dense(12, activation="tanh", dtype=policy),
                keras.layers.Dense(3, dtype=policy),
                keras.layers.Activation("linear", dtype="float32"),
            ]
        )

    def prepare(self, scale: float, loss_weight: float) -> tuple[Any, Any, float, NDArray[Any]]:
        """Set a step up. Return its batch, and its loss and update in float32."""
        tf, rate = tensorflow.load(), float(self.rng.uniform(0.05, 0.15)) / loss_weight
        self.optimizer.dynamic_scale.assign(scale)
        self.loss_weight.assign(loss_weight)
        self.inner.learning_rate = rate
        x = tf.constant(self.rng.normal(size=self.shape), "float32")
        y = tf.constant(self.rng.normal(1, 1, (self.shape[0], 3)), "float32")
        self.twin.set_weights(self.model.get_weights())
        with tf.GradientTape() as tape:
            loss = self.loss_fn(y, self.twin(x))
        gradient = _flat(tape.gradient(loss, self.twin.trainable_weights))
        return x, y, float(loss), MOMENTUM * self.velocity - rate * gradient

    def step(self, train_step: Any, x: Any, y: Any, situation: str) -> tuple[Any, NDArray[Any]]:
        """What the answer returned, and how it moved the weights."""
        before = _flat(self.model.get_weights())
        advice = "Does this Keras have that method, and did the tape see all of the scaled loss?"
        with attempt(situation, advice):
            returned = train_step(self.model, self.optimizer, self.loss_fn, x, y)
        self.velocity = _flat(self.model.get_weights()) - before
        return returned, self.velocity


def _flat(arrays: list[Any]) -> NDArray[np.float64]:
    return np.concatenate([as_float64(array).ravel() for array in arrays])


def check(train_step: Any, context: Context) -> str:
    bench = Bench(context)
    low, high = (float(2 ** bench.rng.integers(*powers)) for powers in ((2, 7), (20, 24)))
    for scale, loss_weight in ((2.0**9, 1.0), (low, 1.0), (high, 1e-8)):
        situation = (
            f"At scale {scale:,.0f}, with {'a tiny' if loss_weight < 1 else 'an ordinary'} loss,"
        )
        x, y, loss, update = bench.prepare(scale, loss_weight)
        coasting = MOMENTUM * bench.velocity
        returned, moved = bench.step(train_step, x, y, situation)
        _require_step(moved - coasting, update - coasting, scale, situation)
        _require_loss(returned, loss, scale, situation)
    _require_skip(bench, train_step)
    return "The step matches float32's at every scale, and an overflow is skipped."


def _require_step(moved: NDArray[Any], right: NDArray[Any], scale: float, situation: str) -> None:
    gap, size = relative_gap(moved, right)
    if gap <= TOLERANCE:
        return
    saw = f"{situation} the gradient moved the weights {size:.3g} times as far as in float32."
    # First, since at a large scale float32's own rounding can pass for 1 over the scale.
    if size < 1e-4:
        advice = "The gradients rounded to 0, or overflowed so that the step was skipped. The "
        raise NotYet("no-step", saw, advice + "loss must be scaled before the backward pass, once.")
    if np.isclose(size * scale, 1, rtol=0.2):
        advice = "That is 1 over the scale: something divides by it once more than it multiplies."
        raise NotYet("step-too-small", saw, advice)
    if np.isclose(size / scale, 1, rtol=0.2):
        advice = "That is the scale itself: it is multiplied in, and never divided out."
        raise NotYet("step-too-large", saw, advice)
    raise NotYet(
        "wrong-step",
        saw,
        "It should be one step down loss_fn(y, prediction). The scale changes as training goes "
        "on, so it must come from the optimizer each time.",
    )


def _require_loss(returned: Any, loss: float, scale: float, situation: str) -> None:
    if returned is None or isinstance(returned, tuple | dict):
        raise NotYet("no-loss", f"It returned {type(returned).__name__}, and not the loss.")
    value = as_float64(returned).squeeze()
    # The allowance is one step of float16's subnormals, for a loss that comes back narrowed.
    if not (gap := difference(value, loss, 0.02, 6e-8)):
        return
    if not difference(value, loss * scale, 0.02):
        advice = "That is the scaled loss, which would jump in the logs whenever the scale does."
        raise NotYet("returns-scaled-loss", f"{situation} the loss is wrong: {gap}.", advice)
    raise NotYet("wrong-loss", f"{situation} the step is right, but not the loss: {gap}.")


def _require_skip(bench: Bench, train_step: Any) -> None:
    scale, situation = 2.0**40, "At a scale so large that the gradients overflow,"
    x, y, _, _ = bench.prepare(scale, 1.0)
    _, moved = bench.step(train_step, x, y, situation)
    if moved.any() or not float(bench.optimizer.dynamic_scale) < scale:
        raise NotYet(
            "no-skip",
            f"{situation} it should leave the weights alone and lower the scale.",
            "The LossScaleOptimizer does both, if it is given the gradients as they are.",
        )
