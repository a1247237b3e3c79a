"""Small parts from which the test models are put together."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def start(policy):
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(1)


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def whole(low, high, *shape):
    return np.random.default_rng(1).integers(low, high, size=shape).astype("int32")


def line(count=192):
    x = noise(count, 6)
    return x, x[:, :1] - x[:, 1:2] / 2


def dense(units=12, name="hidden", **options):
    return layers.Dense(units, options.pop("activation", "tanh"), name=name, **options)


def out(units=1, **options):
    return layers.Dense(units, name="out", **{"dtype": "float32", **options})


def compiled(parts, optimizer=None, loss="mse", kind=keras.Sequential, **options):
    model = kind(parts) if isinstance(parts, list) else parts
    model.compile(optimizer or keras.optimizers.Adam(0.02), loss, jit_compile=False, **options)
    return model


class Apply(layers.Layer):
    """A layer that is one function."""

    def __init__(self, function, name="suspect", **options):
        super().__init__(name=name, **options)
        self.function = function

    def call(self, h):
        return self.function(h)


class LossIn(keras.losses.Loss):
    """A loss that is one function, computed in the given dtype."""

    def __init__(self, function, dtype):
        super().__init__(dtype=dtype)
        self.function = function

    def call(self, truth, guess):
        return self.function(truth, guess)


def stepping(scale, apply):
    """A Sequential whose step uses `scale(optimizer, loss)` and `apply(optimizer, grads, ws)`."""

    class Stepper(keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
                target = scale(self.optimizer, loss)
            weights = self.trainable_weights
            apply(self.optimizer, tape.gradient(target, weights), weights)
            self.metrics[0].update_state(loss)
            return {"loss": loss}

    return Stepper
