# %% adam-epsilon right: the low end of the window
def make_adam(learning_rate):
    return keras.optimizers.Adam(learning_rate=learning_rate, epsilon=1e-5)


# %% adam-epsilon right: the high end of the window, with a constant schedule
def make_adam(learning_rate):
    schedule = keras.optimizers.schedules.ExponentialDecay(learning_rate, 100, 1.0)
    return tf.keras.optimizers.Adam(schedule, epsilon=1e-3)


# %% adam-epsilon right: inside a loss scaler
def make_adam(learning_rate):
    adam = keras.optimizers.Adam(learning_rate, epsilon=1e-4)
    return keras.optimizers.LossScaleOptimizer(adam, initial_scale=128.0)


# %% adam-epsilon right: an Adam with float32 moments, at epsilon 1e-8
class WideAdam(keras.optimizers.Adam):
    def build(self, variables):
        super().build(variables)
        self.wide = [[tf.Variable(tf.zeros(each.shape)) for _ in "mv"] for each in variables]

    def update_step(self, gradient, variable, learning_rate):
        m, v = self.wide[self._get_variable_index(variable)]
        g, t = tf.cast(gradient, "float32"), tf.cast(self.iterations + 1, "float32")
        m_hat = m.assign(0.9 * m + 0.1 * g) / (1 - 0.9**t)
        v_hat = v.assign(0.999 * v + 0.001 * g * g) / (1 - 0.999**t)
        step = m_hat / (tf.sqrt(v_hat) + self.epsilon) * learning_rate
        self.assign_sub(variable, tf.cast(step, variable.dtype))


def make_adam(learning_rate):
    return WideAdam(learning_rate, epsilon=1e-8)


# %% adam-epsilon wrong steps-too-large: far too large
def make_adam(learning_rate):
    return keras.optimizers.Adam(learning_rate, clipnorm=5.0)


# %% adam-epsilon wrong nan: all that the update is divided by
def make_adam(learning_rate):
    return keras.optimizers.Adam(learning_rate, epsilon=1e-8)


# %% adam-epsilon wrong steps-too-small: stable but slow
def make_adam(learning_rate):
    return keras.optimizers.Adam(learning_rate, epsilon=0.1)


# %% adam-epsilon wrong wrong-rate: the caller's choice
def make_adam(learning_rate):
    return keras.optimizers.Adam(epsilon=1e-4)


# %% adam-epsilon wrong not-adam: SGD, not a Keras Adam
def make_adam(learning_rate):
    return keras.optimizers.SGD(learning_rate, momentum=0.99)


# %% adam-moments right: weighted sums in float64, narrowed at the end
def adam_direction(gradients, epsilon):
    g = np.asarray(gradients, dtype=float)
    ages = np.arange(len(g))[::-1]
    m, v = np.average(g, 0, 0.9**ages), np.average(g**2, 0, 0.999**ages)
    return (m / (np.sqrt(v) + epsilon)).astype(np.float16)


# %% adam-moments right: TensorFlow, traced
@tf.function
def adam_direction(gradients, epsilon):
    g, t = tf.cast(tf.stack(gradients), "float32"), len(gradients)
    m = tf.foldl(lambda m, g: 0.9 * m + 0.1 * g, g, tf.zeros_like(g[0]))
    v = tf.foldl(lambda v, g: 0.999 * v + 0.001 * g * g, g, tf.zeros_like(g[0]))
    return m / (1 - 0.9**t) / (tf.sqrt(v / (1 - 0.999**t)) + epsilon)


# %% adam-moments right: Keras's own Adam over a float32 weight
def adam_direction(gradients, epsilon):
    weight, adam = tf.Variable(tf.zeros(gradients[0].shape)), keras.optimizers.Adam(1.0)
    adam.epsilon = epsilon
    for g in gradients:
        weight.assign(tf.zeros_like(weight))
        adam.apply([tf.cast(g, "float32")], [weight])
    return -weight


# %% adam-moments wrong squares-underflow: is the square taken
def adam_direction(gradients, epsilon):
    m = v = np.zeros(gradients[0].shape, np.float32)
    for g in gradients:
        m, v = 0.9 * m + 0.1 * g.astype("float32"), 0.999 * v + 0.001 * (g * g).astype("float32")
    t = len(gradients)
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + epsilon)


# %% adam-moments wrong not-finite: divided by 0
def adam_direction(gradients, epsilon):
    m, v = np.float32(0), np.zeros_like(gradients[0])
    for g in gradients:
        m, v = 0.9 * m + 0.1 * g.astype(np.float32), 0.999 * v + 0.001 * g * g
    t = len(gradients)
    return m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + epsilon)


# %% adam-moments wrong no-epsilon: left out
def adam_direction(gradients, epsilon):
    g, ages = np.asarray(gradients, dtype=float), np.arange(len(gradients))[::-1]
    return np.average(g, 0, 0.9**ages) / np.sqrt(np.average(g**2, 0, 0.999**ages))


# %% adam-moments wrong no-bias-correction: must be scaled up
def adam_direction(gradients, epsilon):
    m = v = 0
    for g in np.float32(gradients):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
    return m / (np.sqrt(v) + epsilon)


# %% adam-moments wrong epsilon-under-root: under the square root
def adam_direction(gradients, epsilon):
    g, ages = np.asarray(gradients, dtype=float), np.arange(len(gradients))[::-1]
    return np.average(g, 0, 0.9**ages) / np.sqrt(np.average(g**2, 0, 0.999**ages) + epsilon)


# %% adam-moments wrong no-epsilon: not the one given
def adam_direction(gradients, epsilon):
    g, ages = np.asarray(gradients, dtype=float), np.arange(len(gradients))[::-1]
    return np.average(g, 0, 0.9**ages) / (np.sqrt(np.average(g**2, 0, 0.999**ages)) + 1e-8)


# %% adam-moments wrong wrong-values: against the formula
def adam_direction(gradients, epsilon):
    g = np.float32(gradients[-1])
    return g / (np.abs(g) + epsilon)


# %% batch-norm right: the fused op, whose variance is unbiased
@tf.function
def batch_norm(x, gamma, beta, epsilon=1e-3):
    return tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=epsilon)


# %% batch-norm right: wide statistics in one pass, and the large tensor kept narrow
def batch_norm(x, gamma, beta, epsilon=1e-3):
    wide = keras.ops.cast(x, "float32")
    mean = keras.ops.mean(wide, (0, 1, 2), keepdims=True)
    variance = keras.ops.mean(wide * wide, (0, 1, 2), keepdims=True) - mean * mean
    return [tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon), mean, variance]


# %% batch-norm right: NumPy
def batch_norm(x, gamma, beta, epsilon=1e-3):
    wide = np.asarray(x, np.float32)
    mean, variance = wide.mean((0, 1, 2)), wide.var((0, 1, 2), ddof=1)
    y = (wide - mean) / np.sqrt(variance + epsilon) * np.asarray(gamma) + np.asarray(beta)
    return y.astype(np.float16), mean, variance


# %% batch-norm wrong widens-too-late: rounded to float16 first
def batch_norm(x, gamma, beta, epsilon=1e-3):
    mean, variance = (tf.cast(each, "float32") for each in tf.nn.moments(x, [0, 1, 2]))
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon), mean, variance


# %% batch-norm wrong overflows: squared or summed in float16
def batch_norm(x, gamma, beta, epsilon=1e-3):
    mean = tf.reduce_mean(tf.cast(x, "float32"), [0, 1, 2])
    variance = tf.reduce_mean(tf.cast((x - tf.cast(mean, x.dtype)) ** 2, "float32"), [0, 1, 2])
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon), mean, variance


# %% batch-norm wrong wrong-output: deviation 400
def batch_norm(x, gamma, beta, epsilon=1e-3):
    mean, variance = tf.nn.moments(tf.cast(x, "float32"), [0, 1, 2])
    narrow = (tf.cast(each, "float16") for each in (mean, variance, beta, gamma))
    return tf.nn.batch_normalization(x, *narrow, epsilon), mean, variance


# %% batch-norm wrong wrong-output: epsilon=
def batch_norm(x, gamma, beta, epsilon=1e-3):
    return tf.compat.v1.nn.fused_batch_norm(x, gamma, beta)


# %% batch-norm wrong wide-output: should be float16
def batch_norm(x, gamma, beta, epsilon=1e-3):
    return tf.compat.v1.nn.fused_batch_norm(tf.cast(x, "float32"), gamma, beta, epsilon=epsilon)


# %% batch-norm wrong narrow-statistics: should be float32
def batch_norm(x, gamma, beta, epsilon=1e-3):
    parts = tf.compat.v1.nn.fused_batch_norm(x, gamma, beta, epsilon=epsilon)
    return [tf.cast(part, x.dtype) for part in parts]


# %% batch-norm wrong wrong-axes: one value a channel
def batch_norm(x, gamma, beta, epsilon=1e-3):
    mean, variance = tf.nn.moments(tf.cast(x, "float32"), [0])
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon), mean, variance


# %% master-weights right: the global policy, compiled, with a softmax and the default momentum
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    images = keras.Input((28, 28, 1))
    hidden = layers.BatchNormalization()(layers.Conv2D(8, 5, strides=2)(images))
    hidden = layers.Flatten()(layers.Activation("relu")(hidden))
    model = keras.Model(images, layers.Dense(10, activation="softmax")(hidden))
    model.compile(keras.optimizers.Adam(epsilon=1e-8), "sparse_categorical_crossentropy")
    return model


# %% master-weights right: a subclass, not yet built, with a float32 head
def build_model():
    class Net(keras.Model):
        def __init__(self):
            super().__init__(dtype="float32")
            policy = keras.DTypePolicy("mixed_float16")
            self.conv = layers.Conv2D(8, 5, strides=2, use_bias=False, dtype=policy)
            self.norm = layers.BatchNormalization(momentum=0.9, dtype=policy)
            self.flatten = layers.Flatten(dtype="float32")
            self.dense = layers.Dense(10, dtype="float32")

        def call(self, x, training=False):
            return self.dense(self.flatten(tf.nn.relu(self.norm(self.conv(x), training=training))))

    return Net()


# %% master-weights wrong narrow-weights: Adam's moments take the dtype
def build_model():
    keras.mixed_precision.set_global_policy("float16")
    hidden = [layers.Conv2D(8, 5, 2), layers.BatchNormalization(), layers.Flatten()]
    model = keras.Sequential([*hidden, layers.Dense(10)])
    model.compile(keras.optimizers.Adam(epsilon=1e-4), "sparse_categorical_crossentropy")
    return model


# %% master-weights wrong narrow-weights: kernel in float16
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(8, 5, 2), layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10, dtype="float16")])


# %% master-weights wrong not-float16-inside: convolution puts out float32
def build_model():
    hidden = [layers.Conv2D(8, 5, 2), layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10)])


# %% master-weights wrong not-float16-inside: batch norm puts out float32
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(8, 5, 2), layers.BatchNormalization(dtype="float32"), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10)])


# %% master-weights wrong missing-layer: no batch norm
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    return keras.Sequential([layers.Conv2D(8, 5, 2), layers.Flatten(), layers.Dense(10)])


# %% master-weights wrong does-not-train: is frozen
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(8, 5, 2), layers.BatchNormalization(trainable=False), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10)])


# %% master-weights wrong changes-layers: their sizes
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(16, 5, 2), layers.BatchNormalization(), layers.ReLU(), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10)])


# %% master-weights wrong changes-layers: Keep those layers
def build_model():
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(8, 5, 2), layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10)])


# %% master-weights right: another start, another epsilon in the batch norm, and a log-softmax
def build_model():
    options = {"dtype": "mixed_float16"}
    return keras.Sequential(
        [
            layers.Conv2D(8, 5, 2, bias_initializer="ones", **options),
            layers.BatchNormalization(epsilon=1e-5, gamma_initializer="random_uniform", **options),
            layers.Activation("relu", **options),
            layers.Reshape((-1,), **options),
            layers.Dense(10, **options),
            layers.Activation("log_softmax", dtype="float32"),
        ]
    )
