"""Ordinary models that train well in 16 bits."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, optimizers

from diagnosis.kit import compiled, dense, line, noise, out, stepping, whole

CLASSES = "sparse_categorical_crossentropy"
HEALTHY = {}


def healthy(make):
    HEALTHY[make.__name__] = make


def tokens():
    ids = whole(1, 30, 192, 6)
    ids[::2, 4:] = 0
    ids[5] = 0
    return ids, ids[:, 0] % 3


@healthy
def convolutional():
    x = noise(192, 8, 8, 1)
    parts = [
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.Dropout(0.3),
        layers.Flatten(),
        out(2, activation="softmax"),
    ]
    return compiled(parts, loss=CLASSES, metrics=["accuracy"]), x, x[:, :4].sum((1, 2, 3)) > 0


@healthy
def masked_lstm():
    parts = [keras.Input((6,), dtype="int32"), layers.Embedding(30, 4, mask_zero=True)]
    return compiled([*parts, layers.LSTM(6), out(3, activation="softmax")], loss=CLASSES), *tokens()


@healthy
def bidirectional_gru():
    x = noise(192, 3, 2)
    parts = [layers.Bidirectional(layers.GRU(4, dropout=0.1)), out()]
    return compiled(parts, optimizers.RMSprop(0.01)), x, x[:, 0, :1]


@healthy
def masked_attention():
    ids = keras.Input((6,), dtype="int32")
    h = layers.Embedding(30, 8, mask_zero=True)(ids)
    attended = layers.MultiHeadAttention(2, 4, dropout=0.1)(h, h, use_causal_mask=True)
    h = layers.LayerNormalization()(layers.Add()([h, attended]))
    probabilities = out(3, activation="softmax")(layers.GlobalAveragePooling1D()(h[:, :1]))
    adam = optimizers.AdamW(0.01, global_clipnorm=1.0)
    return compiled(keras.Model(ids, probabilities), adam, CLASSES), *tokens()


@healthy
def harmless_infinite_mask():
    def attend(h):
        hidden = tf.cast(tf.constant([0.0] * 10 + [-1e9] * 2), h.dtype)
        return tf.nn.softmax(h + hidden) * 8

    return compiled([dense(), layers.Activation(attend), out()]), *line()


@healthy
def shared_tower_with_two_outputs():
    left, right, tower = keras.Input((6,)), keras.Input((6,)), dense(activation="gelu")
    h = layers.Subtract()([tower(left), tower(right)])
    model = keras.Model([left, right], [out()(h), layers.Dense(1, "sigmoid")(h)])
    x, y = line()
    losses = ["huber", "binary_crossentropy"]
    return compiled(model, loss=losses, loss_weights=[1, 0.01]), [x, x[::-1]], [y, y > 0]


@healthy
def dead_relus_and_saturated_softmax():
    x, y = line()
    dead = dense(activation="relu", bias_initializer=keras.initializers.Constant(-8.0))
    parts = [dead, layers.Dense(2, "softmax")]
    return compiled(parts, loss=CLASSES), x * 10, y[:, 0] > 0


@healthy
def scaler_that_starts_far_too_high():
    x, y = line()
    return compiled([dense(), out(dtype=None)], optimizers.Adam(0.5)), x, y * 100 + 500


@healthy
def heavily_weighted_loss_in_a_train_step():
    kind = stepping(lambda o, loss: o.scale_loss(loss * 784), lambda o, g, w: o.apply(g, w))
    return compiled([dense(), layers.GaussianNoise(0.1), out()], kind=kind), *line()


@healthy
def tight_clipping_at_the_true_scale():
    def clip(optimizer, gradients, weights):
        limit = optimizer.scale_loss(0.01)
        optimizer.apply([tf.clip_by_norm(each, limit) for each in gradients], weights)

    return compiled([out()], kind=stepping(lambda o, loss: o.scale_loss(loss), clip)), *line()


@healthy
def accumulation_and_averaging():
    sgd = optimizers.SGD(0.05, 0.9, use_ema=True, gradient_accumulation_steps=2)
    return compiled([dense(kernel_regularizer="l2"), out()], sgd), *line()


@healthy
def deep_sigmoid_stack():
    parts = [dense(8, f"deep{index}", activation="sigmoid") for index in range(5)]
    return compiled([*parts, layers.BatchNormalization(), out()]), *line()


@healthy
def counts_as_features():
    x = whole(0, 5000, 192, 6).astype("float32")
    scaled = layers.Normalization(mean=2500, variance=1400**2, dtype="float32")
    return compiled([scaled, dense(), out()]), x, x[:, :1] / 2500 - 1


@healthy
def adversarial_pair():
    class Gan(keras.Model):
        def __init__(self):
            super().__init__()
            self.maker = keras.Sequential([keras.Input((2,)), layers.Dense(6)])
            self.critic = keras.Sequential([keras.Input((6,)), dense(4), out()])
            self.rules = {
                part: optimizers.LossScaleOptimizer(optimizers.Adam(0.003), 256.0)
                for part in ("maker", "critic")
            }

        def train_step(self, real):
            with tf.GradientTape(persistent=True) as tape:
                fake = self.critic(self.maker(tf.random.normal((tf.shape(real)[0], 2))))
                losses = {
                    "maker": tf.reduce_mean(tf.nn.softplus(-fake)),
                    "critic": tf.reduce_mean(tf.nn.softplus([fake, -self.critic(real)])),
                }
                targets = {part: self.rules[part].scale_loss(losses[part]) for part in losses}
            for part, target in targets.items():
                weights = getattr(self, part).trainable_weights
                self.rules[part].apply(tape.gradient(target, weights), weights)
            return losses

    return compiled(Gan(), loss=None), line()[0], None


@healthy
def fitted_already():
    x, _ = line()
    head = out(dtype=None, kernel_initializer=keras.initializers.Constant(0.3))
    return compiled([head], optimizers.SGD(0.01)), x, x.sum(1, keepdims=True) * np.float32(0.3)
