"""Models with one precision fault each, and their fixed twins. Causes are model-labelled."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops, optimizers

from diagnosis.kit import Apply, LossIn, compiled, dense, line, noise, out, start, stepping, whole


@dataclass
class Failure:
    make: Callable
    cause: str
    where: str
    policy: str
    error: Callable | None
    """How wrong a trained model is, where its own loss does not show it."""

    def build(self, fixed=False, policy=None):
        start(policy or self.policy)
        return self.make(fixed)


FAILURES = {}


def failure(cause, where="suspect", policy="mixed_float16", error=None):
    def register(make):
        FAILURES[make.__name__] = Failure(make, cause, where, policy, error)

    return register


def narrow_unless(fixed):
    return "float32" if fixed else keras.config.dtype_policy().compute_dtype


def wide_if(fixed):
    return "float32" if fixed else None


def mixed_if(fixed):
    if fixed:
        start(f"mixed_{keras.config.dtype_policy().name}")


def around(function, data=None, **options):
    return compiled([dense(), Apply(function, **options), out()]), *(data or line())


@failure("dtype-mismatch")
def constant_in_a_tf_function(fixed):
    return around(tf.function(lambda h: h + tf.ones(12, h.dtype if fixed else "float32")))


@failure("dtype-mismatch", policy="mixed_bfloat16")
def recurrent_state(fixed):
    class Cell(layers.Layer):
        state_size = 4

        def __init__(self):
            super().__init__()
            self.mix = layers.Dense(4, "tanh")

        def build(self, shape):
            self.mix.build((None, shape[-1] + 4))

        def call(self, h, states):
            leak = tf.fill([4], tf.constant(0.5, h.dtype if fixed else "float32"))
            state = self.mix(tf.concat([h, states[0] * leak], 1))
            return state, [state]

    x = noise(192, 3, 2)
    return compiled([layers.RNN(Cell(), name="suspect"), out()]), x, x[:, -1, :1]


@failure("dtype-mismatch", "loss")
def targets_in_a_train_step(fixed):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.head = out(dtype=wide_if(fixed))

        def call(self, x):
            return self.head(x)

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return tf.reduce_mean(tf.square(y - y_pred))

    return compiled(Net(), loss=None), *line()


@failure("dtype-mismatch")
def branches_that_differ_only_when_traced(fixed):
    def gate(h):
        dtype = h.dtype if fixed else "float32"
        return tf.cond(tf.reduce_max(h) < 5, lambda: h, lambda: tf.zeros(tf.shape(h), dtype))

    return around(gate)


@failure("dtype-mismatch")
def custom_gradient(fixed):
    @tf.custom_gradient
    def damp(h):
        return h, lambda g: g * tf.constant(0.5, g.dtype if fixed else "float32")

    return around(damp)


@failure("dtype-mismatch")
def op_with_no_half_kernel(fixed):
    return around(lambda h: tf.math.real(tf.signal.rfft(h)), dtype=wide_if(fixed))


@failure("forward-overflow")
def softmax_by_hand(fixed):
    def softmax(h):
        h = h * 3 + 11
        grown = tf.exp(h - tf.reduce_max(h, -1, keepdims=True) if fixed else h)
        return grown / tf.reduce_sum(grown, -1, keepdims=True)

    return around(softmax)


@failure("forward-overflow")
def attention_scores_in_a_nested_model(fixed):
    def attend(h):
        scores = tf.matmul(h, h, transpose_b=True) / 400
        return tf.reduce_mean(tf.matmul(tf.nn.softmax(scores), h), 1) / 200

    x = noise(192, 3, 6) * 200
    inner = keras.Sequential([Apply(attend, dtype=wide_if(fixed))], name="encoder")
    return compiled([inner, out()]), x, x[:, :, :1].mean(1) / 100


@failure("forward-overflow")
def one_large_sample_late_in_a_dict(fixed):
    x, y = line(4000)
    price = np.abs(x[:, :1]) * 1000
    price[3777] = 3e5
    inputs = {"x": keras.Input((6,), name="x"), "price": keras.Input((1,), name="price")}
    logged = Apply(tf.math.log1p, dtype=wide_if(fixed))(inputs["price"])
    joined = layers.Concatenate()([inputs["x"], logged])
    return compiled(keras.Model(inputs, out()(joined))), {"x": x, "price": price}, y


@failure("forward-overflow")
def inputs_past_the_range(fixed):
    x, y = line()
    parts = [layers.Rescaling(1 if fixed else 1e-5, name="suspect"), dense(), out()]
    return compiled(parts), x if fixed else x * 1e5, y


@failure("forward-overflow", "loss")
def squared_error(fixed):
    x, y = line()
    loss = keras.losses.MeanSquaredError(dtype=narrow_unless(fixed))
    return compiled([out(dtype=None)], optimizers.SGD(0.05), loss), x, y * 300


@failure("dtype-mismatch", "loss")
def activity_penalty(fixed):
    x, y = line()
    penalty = keras.regularizers.L2(1e-7)
    first = dense(
        name="suspect", activation=None, activity_regularizer=penalty, dtype=wide_if(fixed)
    )
    return compiled([first, layers.Rescaling(0.01), out()]), x * 100, y


@failure("forward-overflow")
def divergence_term_in_add_loss(fixed):
    class Latent(layers.Layer):
        def call(self, h):
            self.add_loss(1e-7 * tf.cast(tf.reduce_mean(tf.exp(h + 11.5)), "float32"))
            return h

    return compiled([dense(), Latent(name="suspect", dtype=wide_if(fixed)), out()]), *line()


@failure("forward-overflow")
def overflow_after_many_steps(fixed):
    x, y = line()
    squash = Apply(lambda h: tf.math.log1p(tf.exp(h)), dtype=wide_if(fixed))
    return compiled([layers.Dense(1), squash], optimizers.Adam(0.2)), x, y + 14


@failure("forward-overflow")
def cube_that_breaks_only_the_backward_pass(fixed):
    x, y = line()
    gate = Apply(lambda h: h * (1 + tf.tanh(h + tf.pow(h, 3) / 20)) / 600, dtype=wide_if(fixed))
    return compiled([dense(activation=None), gate, out()]), x * 300, y


@failure("forward-overflow")
def stock_normalisation_of_large_features(fixed):
    x, y = line()
    scaled = layers.Normalization(mean=0, variance=900**2, name="suspect", dtype=wide_if(fixed))
    return compiled([keras.Input((6,)), scaled, dense(), out()]), x * 900, y


@failure("epsilon-underflow", "loss")
def log_of_a_probability(fixed):
    x, y = line()
    loss = LossIn(lambda t, p: -tf.reduce_sum(t * tf.math.log(p + 1e-8), -1), narrow_unless(fixed))
    labels = np.eye(2, dtype="float32")[(y[:, 0] > 0).astype(int)]
    return compiled([out(2, activation="softmax")], optimizers.Adam(0.05), loss), x * 8, labels


@failure("epsilon-underflow", "loss", "mixed_bfloat16")
def clipping_just_below_one(fixed):
    def entropy(t, p):
        p = tf.clip_by_value(p, 1e-7, 1 - 1e-7)
        return -t * tf.math.log(p) - (1 - t) * tf.math.log(1 - p)

    x, y = line()
    loss = LossIn(entropy, narrow_unless(fixed))
    return compiled([out(activation="sigmoid")], optimizers.Adam(0.1), loss), x, 1.0 * (y > 0)


@failure("epsilon-underflow")
def root_of_zero_in_the_backward_pass(fixed):
    return around(lambda h: tf.sqrt(tf.square(tf.nn.relu(h)) + (1e-4 if fixed else 1e-10)))


@failure("epsilon-underflow")
def guard_rounded_beforehand(fixed):
    guard = tf.constant(1e-3 if fixed else 1e-9, narrow_unless(False))
    x, y = line()
    x[::5], y[::5] = 0, 0
    share = Apply(lambda h: h / (tf.reduce_sum(tf.abs(h), -1, keepdims=True) + guard))
    return compiled([share, dense(), out()]), x, y


@failure("epsilon-underflow")
def stock_unit_normalisation(fixed):
    x, y = line()
    x[::5], y[::5] = 0, 0
    unit = Apply(lambda h: tf.math.l2_normalize(h, -1), dtype=wide_if(fixed))
    return compiled([unit, dense(), out()]), x, y


@failure("precision-loss")
def integer_ids_with_no_input_layer(fixed):
    ids = whole(9000, 9024, 192, 1)
    parts = [layers.Embedding(9024, 2, name="suspect"), layers.Flatten(), out()]
    return compiled([keras.Input((1,), dtype="int32")] * fixed + parts), ids, ids % 2.0


@failure("precision-loss")
def ids_that_round_within_the_table(fixed):
    ids = whole(2100, 2120, 192, 1)
    parts = [Apply(lambda h: h, dtype=wide_if(fixed)), layers.Embedding(2200, 2), layers.Flatten()]
    return compiled(_functional(*parts, width=1)), ids, ids % 2.0


@failure("precision-loss", "out", "mixed_bfloat16")
def outputs_far_from_zero(fixed):
    x, y = line()
    head = out(dtype=wide_if(fixed), bias_initializer=keras.initializers.Constant(3000.0))
    return compiled([head]), x, y + 3000


@failure("precision-loss", policy="mixed_bfloat16")
def positions_made_in_a_layer(fixed):
    def encode(h):
        positions = ops.cast(ops.arange(3000, 3012), "float32" if fixed else h.dtype)
        return h * ops.cast(ops.cos(positions * np.pi), h.dtype)

    x = noise(192, 12)
    pool = Apply(lambda h: tf.reduce_sum(h, -1, keepdims=True), "pool")
    return compiled([Apply(encode), pool, out()]), x, x @ np.float32([[0.3], [-0.3]] * 6)


@failure("precision-loss", policy="mixed_bfloat16")
def timestamps(fixed):
    x, y = line()
    centre = layers.Rescaling(1.0, -5000.5, name="suspect", dtype=wide_if(fixed))
    return compiled(_functional(centre, dense())), x + 5000.5, y


def _functional(*parts, width=6):
    """A Sequential would cast its inputs before the first layer had a say."""
    h = inputs = keras.Input((width,))
    for part in (*parts, out()):
        h = part(h)
    return keras.Model(inputs, h)


@failure(
    "precision-loss", "loss", "mixed_bfloat16", lambda m, x, y: np.mean(np.argmax(m(x), 1) != y)
)
def sparse_labels(fixed):
    kinds = whole(0, 8, 192)
    loss = keras.losses.SparseCategoricalCrossentropy(True, dtype=narrow_unless(fixed))
    return compiled([out(1100)], optimizers.Adam(0.1), loss), np.eye(8)[kinds], kinds + 1030


@failure("precision-loss", policy="mixed_bfloat16")
def variance_as_a_difference(fixed):
    def spread(h):
        h = h + 60
        return tf.reduce_mean(h * h, -1, keepdims=True) - tf.reduce_mean(h, -1, keepdims=True) ** 2

    x, _ = line()
    model = compiled([Apply(spread, dtype=wide_if(fixed)), out()], optimizers.Adam(0.05))
    return model, x, x.var(1, keepdims=True)


@failure("lost-update", policy="float16")
def small_steps_on_large_weights(fixed):
    mixed_if(fixed)
    x, _ = line()
    start_at = keras.initializers.Constant(40.0)
    layer = layers.Dense(1, use_bias=False, kernel_initializer=start_at, name="suspect")
    return compiled([layer], optimizers.Adam(0.01, epsilon=1e-4)), x, x.sum(1, keepdims=True) * 41


@failure("lost-update", policy="mixed_bfloat16", error=lambda m, *_: 40 - m.get_weights()[0].min())
def running_mean_read_in_sixteen_bits(fixed):
    class Centre(layers.Layer):
        def build(self, shape):
            self.mean = self.add_weight(
                (6,), keras.initializers.Constant(32), trainable=False, autocast=not fixed
            )

        def call(self, h):
            seen = ops.cast(ops.mean(h, 0), self.mean.value.dtype)
            self.mean.assign(self.mean + 0.01 * (seen - self.mean))
            return h - ops.cast(self.mean, h.dtype)

    x, _ = line()
    x = x + 40
    parts = [Centre(name="suspect"), Apply(tf.nn.relu, "relu"), out(use_bias=False)]
    return compiled(parts), x, np.maximum(x[:, :1] - 40, 0)


@failure(
    "lost-update", policy="bfloat16", error=lambda m, *_: float(m.get_weights()[0][0, 0]) - 0.6
)
def weight_decay(fixed):
    mixed_if(fixed)
    layer = layers.Dense(1, use_bias=False, kernel_initializer="ones", name="suspect")
    model = compiled([layer], optimizers.SGD(0.01, weight_decay=0.15), lambda t, p: 0 * p)
    return model, *line()


@failure("optimizer-state", "optimizer", "bfloat16")
def beta_2_rounds_to_one(fixed):
    mixed_if(fixed)
    return compiled([dense(), out(dtype=None)]), *line()


@failure("optimizer-state", "optimizer", "float16")
def default_epsilon(fixed):
    adam = optimizers.Adam(0.01, epsilon=1e-4 if fixed else 1e-7)
    x, y = line()
    return compiled([dense(), out(dtype=None)], adam, loss_weights=[0.01]), x, y


@failure("optimizer-state", "optimizer", "float16")
def adagrad_accumulator(fixed):
    mixed_if(fixed)
    x, y = line()
    return compiled([out(dtype=None)], optimizers.Adagrad(1.0)), x * 4, y * 25


@failure("optimizer-state", "optimizer", "mixed_bfloat16")
def step_counter(fixed):
    class Warmup(optimizers.SGD):
        def build(self, variables):
            super().build(variables)
            self.seen = self.add_variable((), dtype=narrow_unless(fixed))

        def update_step(self, gradient, variable, learning_rate):
            self.assign_add(self.seen, 1)
            warm = ops.cast(ops.cast(self.seen, "float32") > 270, "float32")
            self.assign_sub(variable, gradient * learning_rate * warm)

    return compiled([out()], Warmup(0.05)), *line()


@failure("optimizer-state", "optimizer")
def schedule_that_casts_the_step(fixed):
    dtype = narrow_unless(fixed)

    class Decay(optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 15 * tf.math.rsqrt(tf.cast(step + 90_000, dtype))

        def get_config(self):
            return {}

    return compiled([dense(), out()], optimizers.SGD(Decay())), *line()


def scaled(optimizer, loss):
    return optimizer.scale_loss(loss)


def applied(optimizer, gradients, weights):
    optimizer.apply(gradients, weights)


def with_step(scale, apply, optimizer=None, **options):
    parts, optimizer = [dense(), out()], optimizer or optimizers.SGD(0.05)
    return compiled(parts, optimizer, kind=stepping(scale, apply), **options), *line()


@failure("loss-scale-misuse", "optimizer")
def scaled_twice(fixed):
    return with_step(scaled if fixed else lambda o, loss: scaled(o, scaled(o, loss)), applied)


@failure("loss-scale-misuse", "optimizer")
def never_unscaled(fixed):
    def past_the_wrapper(optimizer, gradients, weights):
        applied(getattr(optimizer, "inner_optimizer", optimizer), gradients, weights)

    return with_step(scaled, applied if fixed else past_the_wrapper)


@failure("loss-scale-misuse", "optimizer")
def unscaled_twice(fixed):
    def unscale_too(optimizer, gradients, weights):
        applied(optimizer, [each / scaled(optimizer, 1.0) for each in gradients], weights)

    return with_step(scaled, applied if fixed else unscale_too)


@failure("loss-scale-misuse", "optimizer")
def clipped_while_scaled(fixed):
    def clip(optimizer, gradients, weights):
        limit = scaled(optimizer, 1.0) if fixed else 1.0
        applied(optimizer, tf.clip_by_global_norm(gradients, limit)[0], weights)

    return with_step(scaled, clip)


@failure("loss-scale-misuse", "optimizer")
def term_added_after_scaling(fixed):
    def scale(optimizer, loss):
        if fixed:
            return scaled(optimizer, 1.0001 * loss)
        return scaled(optimizer, 1e-4 * loss) + loss

    return with_step(scale, applied)


@failure("loss-scale-misuse", "optimizer")
def clipped_inside_the_scaler(fixed):
    class Clipping(optimizers.LossScaleOptimizer):
        def apply(self, gradients, weights):
            limit = self.scale_loss(1.0) if fixed else 1.0
            super().apply([tf.clip_by_value(each, -limit, limit) for each in gradients], weights)

    sgd = optimizers.SGD(0.05)
    return compiled(
        [dense(), out()], sgd if narrow_unless(0) == "float32" else Clipping(sgd)
    ), *line()


@failure("loss-scale-misuse", "optimizer")
def scaled_by_hand_and_left_so(fixed):
    factor = 1.0 if narrow_unless(False) == "float32" else 512.0

    def apply(optimizer, gradients, weights):
        applied(optimizer, [each / (factor if fixed else 1) for each in gradients], weights)

    return with_step(lambda _, loss: loss * factor, apply, auto_scale_loss=False)


@failure("loss-scale-misuse", "optimizer")
def static_scale_too_large(fixed):
    sgd = optimizers.SGD(0.05, loss_scale_factor=128.0 if fixed else 2.0**24)
    return compiled([dense(), out()], sgd, auto_scale_loss=False), *line()


@failure("loss-scale-misuse", "optimizer")
def second_optimizer_forgotten(fixed):
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [out(dtype=None), layers.Dense(1)]
            self.rules = [optimizers.SGD(0.05) for _ in self.parts]
            if self.compute_dtype == "float16":
                self.rules = [optimizers.LossScaleOptimizer(rule, 1024.0) for rule in self.rules]

        def call(self, x):
            return [part(x) for part in self.parts]

        def train_step(self, data):
            total = 0
            for index, (part, rule) in enumerate(zip(self.parts, self.rules, strict=True)):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean(tf.square(tf.cast(part(data[0]), "float32") - data[1]))
                    target = rule.scale_loss(loss) if fixed or index == 0 else loss
                weights = part.trainable_weights
                rule.apply_gradients(zip(tape.gradient(target, weights), weights, strict=True))
                total += loss
            return {"total_loss": total}

    return compiled(Pair(), loss=None), *line()


@failure("gradient-underflow", "optimizer")
def static_scale_too_small(fixed):
    sgd = optimizers.SGD(5e6, loss_scale_factor=2.0**20 if fixed else 2.0)
    parts = [dense(), out(dtype=None)]
    return compiled(parts, sgd, loss_weights=[1e-8], auto_scale_loss=False), *line()


@failure("gradient-underflow", "optimizer")
def only_the_first_layer_starves(fixed):
    x = noise(192, 2)
    damped = Apply(lambda h: tf.stop_gradient(h) + (h - tf.stop_gradient(h)) * 1e-3, "damp")
    parts = [
        dense(3),
        damped,
        out(trainable=False),
        Apply(lambda h: h * 3, "gain", dtype="float32"),
    ]
    adam = optimizers.Adam(0.02, epsilon=1e-14)
    return compiled(parts, adam, loss_weights=[2e-5], auto_scale_loss=fixed), x, x[:, :1] / 2
