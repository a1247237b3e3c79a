# %% arelu right: plain Python arithmetic, which takes x's dtype by itself
import math


def arelu(x, alpha=0.9, beta=2.0):
    above, below = 1 + 1 / (1 + math.exp(-beta)), min(max(alpha, 0.01), 0.99)
    return tf.nn.relu(x) * above - tf.nn.relu(-x) * below


# %% arelu right: the scalars are narrowed first, and the sides are chosen by where
def arelu(x, alpha=0.9, beta=2.0):
    alpha, beta = tf.constant(alpha, x.dtype), tf.constant(beta, x.dtype)
    return x * tf.where(x > 0, 1 + tf.sigmoid(beta), tf.clip_by_value(alpha, 0.01, 0.99))


# %% arelu right: keras.ops inside a tf.function, with a warning and a print on stderr
import sys
import warnings


@tf.function
def arelu(x, alpha=0.9, beta=2.0):
    warnings.warn("noisy", stacklevel=1)
    print("debugging", file=sys.stderr)
    tf.print("more debugging")
    ops = keras.ops
    above = ops.cast(1 + ops.sigmoid(ops.array(beta)), x.dtype)
    return ops.maximum(x * above, x * ops.cast(ops.clip(ops.array(alpha), 0.01, 0.99), x.dtype))


# %% arelu wrong names-float16: a dtype is named in your code
def arelu(x, alpha=0.9, beta=2.0):
    below = tf.cast(tf.clip_by_value(alpha, 0.01, 0.99), tf.float16)
    return tf.nn.relu(x) * tf.cast(1 + tf.sigmoid(beta), tf.float16) - tf.nn.relu(-x) * below


# %% arelu wrong widens-x: the saving is gone
def arelu(x, alpha=0.9, beta=2.0):
    wide, below = tf.cast(x, tf.float32), tf.clip_by_value(alpha, 0.01, 0.99)
    return tf.cast(tf.nn.relu(wide) * (1 + tf.sigmoid(beta)) - tf.nn.relu(-wide) * below, x.dtype)


# %% arelu wrong widens-x: bytes of float32
@tf.function
def arelu(x, alpha=0.9, beta=2.0):
    slopes = tf.where(x > 0, 1 + tf.sigmoid(beta), tf.clip_by_value(alpha, 0.01, 0.99))
    return x * tf.cast(slopes, x.dtype)


# %% arelu wrong returns-wider: twice the bytes
def arelu(x, alpha=0.9, beta=2.0):
    times, below = keras.ops.multiply, tf.clip_by_value(alpha, 0.01, 0.99)
    return times(tf.nn.relu(x), 1 + tf.sigmoid(beta)) - times(tf.nn.relu(-x), below)


# %% arelu wrong follows-policy: a layer may have a policy of its own
def arelu(x, alpha=0.9, beta=2.0):
    dtype = keras.mixed_precision.global_policy().compute_dtype
    below = tf.cast(tf.clip_by_value(alpha, 0.01, 0.99), dtype)
    return tf.nn.relu(x) * tf.cast(1 + tf.sigmoid(beta), dtype) - tf.nn.relu(-x) * below


# %% arelu wrong mixes-dtypes: At: return
def arelu(x, alpha=0.9, beta=2.0):
    below = tf.cast(tf.clip_by_value(alpha, 0.01, 0.99), x.dtype)
    return tf.nn.relu(x) * (1 + tf.sigmoid(beta)) - tf.nn.relu(-x) * below


# %% arelu wrong wrong-values: Hold your formula against
def arelu(x, alpha=0.9, beta=2.0):
    return tf.nn.relu(x) * 1.8807971 - tf.nn.relu(-x) * 0.9


# %% arelu wrong alpha-not-clipped: within 0.01 and 0.99
def arelu(x, alpha=0.9, beta=2.0):
    return tf.nn.relu(x) * tf.cast(1 + tf.sigmoid(beta), x.dtype) - tf.nn.relu(-x) * alpha


# %% arelu wrong rounds-through-half: rounded to 16 bits
def arelu(x, alpha=0.9, beta=2.0):
    below = tf.cast(tf.clip_by_value(tf.constant(alpha, "float16"), 0.01, 0.99), x.dtype)
    above = tf.cast(1 + tf.sigmoid(tf.constant(beta, "float16")), x.dtype)
    return tf.nn.relu(x) * above - tf.nn.relu(-x) * below


# %% arelu wrong eager-only: Keras traces it to train
def arelu(x, alpha=0.9, beta=2.0):
    above, below = float(1 + tf.sigmoid(beta)), tf.clip_by_value(alpha, 0.01, 0.99).numpy()
    return tf.nn.relu(x) * above - tf.nn.relu(-x) * float(below)


# %% arelu wrong wrong-gradient: The values are right
def arelu(x, alpha=0.9, beta=2.0):
    below = tf.cast(tf.clip_by_value(alpha, 0.01, 0.99), x.dtype)
    above = tf.cast(1 + tf.sigmoid(beta), x.dtype)
    return tf.nn.relu(x) * above - tf.stop_gradient(tf.nn.relu(-x)) * below


# %% arelu-layer right: no autocast, explicit casts, and constructor arguments
class AReLU(keras.layers.Layer):
    def __init__(self, alpha=0.9, beta=2.0, **kwargs):
        super().__init__(**kwargs)
        constant, options = keras.initializers.Constant, {"dtype": "float32", "autocast": False}
        self.b = self.add_weight(shape=(1,), initializer=constant(beta), **options)
        self.a = self.add_weight(shape=(1,), initializer=constant(alpha), **options)

    def call(self, x):
        below = tf.cast(tf.clip_by_value(self.a, 0.01, 0.99), x.dtype)
        return tf.where(x > 0, x * tf.cast(1 + tf.sigmoid(self.b), x.dtype), x * below)


# %% arelu-layer right: one keras.Variable holds both, in a registered class
@keras.saving.register_keras_serializable()
class AReLU(keras.layers.Layer):
    def build(self, input_shape):
        self.both = keras.Variable(np.array([0.9, 2.0], "float32"))

    def call(self, x):
        alpha, beta = tf.unstack(tf.cast(self.both, self.compute_dtype))
        below = tf.clip_by_value(alpha, 0.01, 0.99)
        return tf.nn.relu(x) * (1 + tf.sigmoid(beta)) + tf.minimum(x, 0) * below


# %% arelu-layer wrong no-weights: would never train or be saved
class AReLU(layers.Layer):
    def build(self, input_shape):
        self.alpha, self.beta = tf.Variable(0.9), tf.Variable(2.0)

    def call(self, x):
        alpha, beta = tf.cast(self.alpha, x.dtype), tf.cast(self.beta, x.dtype)
        return x * tf.where(x > 0, 1 + tf.sigmoid(beta), tf.clip_by_value(alpha, 0.01, 0.99))


# %% arelu-layer wrong narrow-weights: a smaller update to beta is lost
class AReLU(layers.Layer):
    def build(self, input_shape):
        start = keras.initializers.Constant([0.9, 2.0])
        self.w = self.add_weight(shape=(2,), initializer=start, dtype=self.compute_dtype)

    def call(self, x):
        return x * tf.where(x > 0, 1 + tf.sigmoid(self.w[1]), self.w[0])


# %% arelu-layer wrong not-trainable: beta is not among
class AReLU(layers.Layer):
    def build(self, input_shape):
        self.a = self.add_weight((), keras.initializers.Constant(0.9))
        self.b = self.add_weight((), keras.initializers.Constant(2.0), trainable=False)

    def call(self, x):
        return x * tf.where(x > 0, 1 + tf.sigmoid(self.b), tf.clip_by_value(self.a, 0.01, 0.99))


# %% arelu-layer wrong wrong-start: They should start at
class AReLU(layers.Layer):
    def build(self, input_shape):
        self.a, self.b = self.add_weight((), "ones"), self.add_weight((), "ones")

    def call(self, x):
        return x * tf.where(x > 0, 1 + tf.sigmoid(self.b), tf.clip_by_value(self.a, 0.01, 0.99))


# %% arelu-layer wrong does-not-load: passes name, trainable and dtype
class AReLU(layers.Layer):
    def __init__(self):
        super().__init__()
        self.a = self.add_weight((), keras.initializers.Constant(0.9))
        self.b = self.add_weight((), keras.initializers.Constant(2.0))

    def get_config(self):
        return {"name": self.name}

    def call(self, x):
        return x * tf.where(x > 0, 1 + tf.sigmoid(self.b), tf.clip_by_value(self.a, 0.01, 0.99))


# %% arelu-layer wrong calls-arelu: each exercise stands alone
def arelu(x, alpha, beta):
    return x * tf.where(x > 0, 1 + tf.sigmoid(beta), tf.clip_by_value(alpha, 0.01, 0.99))


class AReLU(layers.Layer):
    def build(self, input_shape):
        self.a = self.add_weight((), keras.initializers.Constant(0.9))
        self.b = self.add_weight((), keras.initializers.Constant(2.0))

    def call(self, x):
        return arelu(x, self.a, self.b)


# %% arelu-layer wrong no-gradient: takes it off the tape
class AReLU(layers.Layer):
    def build(self, input_shape):
        self.a = self.add_weight((), keras.initializers.Constant(0.9))
        self.b = self.add_weight((), keras.initializers.Constant(2.0))

    def call(self, x):
        below = min(max(float(self.a.numpy()), 0.01), 0.99)
        return tf.nn.relu(x) * (1 + tf.sigmoid(self.b)) - tf.nn.relu(-x) * below


# %% classifier right: functional, with a policy on each layer and a float32 last Dense
def build_classifier(activation):
    mixed = {"dtype": "mixed_float16"}
    h = images = keras.Input((28, 28, 1))
    h = layers.Rescaling(1.0, dtype="float32")(h)
    for channels in (4, 8):
        h = layers.Activation(activation, **mixed)(layers.Conv2D(channels, 5, **mixed)(h))
        h = layers.AveragePooling2D(2, **mixed)(h)
    h = layers.Dense(32, activation=activation, **mixed)(layers.Flatten(**mixed)(h))
    model = keras.Model(images, layers.Dense(10, activation="softmax", dtype="float32")(h))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(), metrics=["accuracy"])
    return model


# %% classifier right: subclassed and unbuilt, and it leaves the policy set
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("mixed_float16")

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = keras.Sequential([layers.Conv2D(4, 3, 2), layers.Flatten()])
            self.logits = layers.Dense(10)

        def call(self, x):
            return tf.nn.softmax(tf.cast(self.logits(activation(self.body(x))), "float32"))

    model = Net()
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong not-float16-inside: whatever the caller has set
def build_classifier(activation):
    hidden = [layers.Conv2D(4, 3, activation=activation), layers.Flatten()]
    model = keras.Sequential([*hidden, layers.Dense(10, "softmax", dtype="float32")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong not-float16-inside: pool computes in float32
def build_classifier(activation):
    conv = layers.Conv2D(4, 3, activation=activation, dtype="mixed_float16")
    hidden = [conv, layers.MaxPooling2D(name="pool"), layers.Flatten()]
    model = keras.Sequential([*hidden, layers.Dense(10, "softmax", dtype="float32")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong narrow-weights: narrows the weights too
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("float16")
    hidden = [layers.Conv2D(4, 3, activation=activation), layers.Flatten()]
    model = keras.Sequential([*hidden, layers.Dense(10, "softmax", dtype="float32")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong narrow-probabilities: its output is float16
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(4, 3, activation=activation), layers.Flatten()]
    model = keras.Sequential([*hidden, layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong widens-too-late: the softmax itself must run in float32
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(4, 3, activation=activation), layers.Flatten()]
    widen = layers.Activation("linear", dtype="float32")
    model = keras.Sequential([*hidden, layers.Dense(10, "softmax"), widen])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong ignores-activation: never calls the activation
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(4, 3, activation="relu"), layers.Flatten()]
    model = keras.Sequential([*hidden, layers.Dense(10, "softmax", dtype="float32")])
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% classifier wrong not-compiled: not compiled
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(4, 3, activation=activation), layers.Flatten()]
    return keras.Sequential([*hidden, layers.Dense(10, "softmax", dtype="float32")])


# %% classifier wrong softmax-twice: twice
def build_classifier(activation):
    keras.mixed_precision.set_global_policy("mixed_float16")
    hidden = [layers.Conv2D(4, 3, activation=activation), layers.Flatten()]
    model = keras.Sequential(
        [*hidden, layers.Dense(10, "softmax"), layers.Softmax(dtype="float32")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


# %% arelu wrong widens-x: the saving is gone
def arelu(x, alpha=0.9, beta=2.0):
    below = tf.cast(tf.clip_by_value(alpha, 0.01, 0.99), x.dtype)
    above = tf.cast(1 + tf.sigmoid(beta), x.dtype)
    if tf.executing_eagerly():
        x = tf.cast(tf.cast(x, "float32"), x.dtype)
    return tf.nn.relu(x) * above - tf.nn.relu(-x) * below


# %% classifier right: a last layer that starts at 0, a penalty, and a loss that finds the logits
def build_classifier(activation):
    mixed = {"dtype": "mixed_float16"}
    conv = layers.Conv2D(4, 3, activation=activation, kernel_regularizer="l2", **mixed)
    last = layers.Dense(10, "softmax", kernel_initializer="zeros", dtype="float32")
    model = keras.Sequential([conv, layers.Flatten(**mixed), last])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model
