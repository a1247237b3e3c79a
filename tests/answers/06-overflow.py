# %% attention-mask right: the starter in float32, cast back
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, "float32")
    return tf.cast(tf.nn.softmax(tf.cast(scores, "float32") + padding * -1e9), scores.dtype)


# %% attention-mask right: additive, with half the minimum
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(scores + padding * (scores.dtype.min / 2))


# %% attention-mask right: Keras's own layer
def masked_softmax(scores, real):
    return layers.Softmax(dtype=scores.dtype.name)(scores, mask=real)


# %% attention-mask right: keras.ops inside a tf.function, with zeros for an empty row
@tf.function
def masked_softmax(scores, real):
    ops = keras.ops
    weights = ops.softmax(ops.where(real, scores, ops.full_like(scores, -3e4)))
    return weights * ops.cast(real, scores.dtype)


# %% attention-mask right: -inf, with the empty rows unmasked
def masked_softmax(scores, real):
    keep = real | ~tf.reduce_any(real, axis=-1, keepdims=True)
    return tf.nn.softmax(tf.where(keep, scores, tf.constant(-np.inf, scores.dtype)))


# %% attention-mask right: -inf, with the NaNs replaced afterwards
def masked_softmax(scores, real):
    weights = tf.nn.softmax(tf.where(real, scores, tf.constant(-np.inf, scores.dtype)))
    return tf.where(tf.math.is_nan(weights), tf.zeros_like(weights), weights)


# %% attention-mask right: the popular fix, clamped after the sum
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(tf.maximum(scores + padding * scores.dtype.min, scores.dtype.min))


# %% attention-mask right: multiplied out, so that no score is added to the constant
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(scores * (1 - padding) + padding * scores.dtype.min)


# %% attention-mask right: a softmax by hand
def masked_softmax(scores, real):
    masked = tf.where(real, scores, scores.dtype.min)
    powers = tf.exp(masked - tf.stop_gradient(tf.reduce_max(masked, -1, keepdims=True)))
    return powers / tf.reduce_sum(powers, -1, keepdims=True)


# %% attention-mask right: a constant just below the row's lowest score
def masked_softmax(scores, real):
    lowest = tf.stop_gradient(tf.reduce_min(scores, -1, keepdims=True)) - 1000
    return tf.nn.softmax(tf.where(real, scores, lowest))


# %% attention-mask wrong not-finite: 0 * inf
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(scores + padding * tf.cast(-1e9, scores.dtype))


# %% attention-mask wrong empty-row: once a score is added to it
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(scores + padding * scores.dtype.min)


# %% attention-mask wrong empty-row: all padding
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores, tf.cast(-1e9, scores.dtype)))


# %% attention-mask wrong empty-row: scores near -11,900
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(scores + padding * -6e4)


# %% attention-mask wrong mask-too-weak: far below every real score
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores, tf.constant(-1e4, scores.dtype)))


# %% attention-mask wrong mask-too-weak: far below every real score
def masked_softmax(scores, real):
    padding = 1 - tf.cast(real, scores.dtype)
    return tf.nn.softmax(scores + padding * -1e4)


# %% attention-mask wrong attends-to-padding: exp(0) is 1
def masked_softmax(scores, real):
    return tf.nn.softmax(scores * tf.cast(real, scores.dtype))


# %% attention-mask wrong attends-to-padding: True for a word
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores.dtype.min, scores))


# %% attention-mask wrong wrong-weights: share a total of 1
def masked_softmax(scores, real):
    return tf.nn.softmax(scores) * tf.cast(real, scores.dtype)


# %% attention-mask wrong wrong-weights: unchanged
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, tf.clip_by_value(scores, -15, 15), scores.dtype.min))


# %% attention-mask wrong wrong-dtype: no cast back
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, tf.cast(scores, "float32"), -1e9))


# %% attention-mask wrong raises: With ordinary bfloat16 scores
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores, tf.constant(-6e4, "float16")))


# %% attention-mask wrong gradient-not-finite: comes back in the backward pass
def masked_softmax(scores, real):
    weights = tf.nn.softmax(scores + tf.math.log(tf.cast(real, scores.dtype)))
    return tf.where(tf.math.is_nan(weights), tf.zeros_like(weights), weights)


# %% attention-mask wrong no-gradient: cannot learn
def masked_softmax(scores, real):
    return tf.cast(
        tf.nn.softmax(np.where(real, np.float32(scores), np.float32(-1e9))), scores.dtype
    )


# %% attention-mask wrong eager-only: any batch size
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores, tf.ones(scores.shape, scores.dtype) * -6e4))


# %% layer-norm right: Keras's own layer
def layer_norm(x, epsilon=1e-3):
    return layers.LayerNormalization(
        epsilon=epsilon, center=False, scale=False, dtype=x.dtype.name
    )(x)


# %% layer-norm right: keras.ops in float64, inside a tf.function
@tf.function
def layer_norm(x, epsilon=1e-3):
    ops, wide = keras.ops, tf.cast(x, "float64")
    centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
    return ops.cast(
        centred / tf.sqrt(tf.math.reduce_variance(wide, -1, keepdims=True) + epsilon), x.dtype
    )


# %% layer-norm right: only the statistics are wide
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return (x - tf.cast(mean, x.dtype)) * tf.cast(tf.math.rsqrt(variance + epsilon), x.dtype)


# %% layer-norm right: only float16 is widened
def layer_norm(x, epsilon=1e-3):
    dtype = x.dtype
    x = tf.cast(x, "float32") if dtype == tf.float16 else x
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + epsilon), dtype)


# %% layer-norm right: the mean of the squares, less the square of the mean
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean = tf.reduce_mean(wide, -1, keepdims=True)
    variance = tf.reduce_mean(wide**2, -1, keepdims=True) - mean**2
    return tf.cast((wide - mean) / tf.sqrt(variance + epsilon), x.dtype)


# %% layer-norm right: never widened, but large rows and their epsilon are scaled down
def layer_norm(x, epsilon=1e-3):
    size = tf.stop_gradient(tf.maximum(tf.reduce_max(tf.abs(x), -1, keepdims=True) / 8, 1))
    x = x / size
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return centred * tf.math.rsqrt(variance + epsilon / size / size)


# %% layer-norm wrong variance-overflows: a variance of inf
def layer_norm(x, epsilon=1e-3):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return centred * tf.math.rsqrt(variance + epsilon)


# %% layer-norm wrong variance-overflows: larger epsilon
def layer_norm(x, epsilon=1e-3):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return centred * tf.math.rsqrt(variance + 0.1)


# %% layer-norm wrong variance-overflows: wider dtype
def layer_norm(x, epsilon=1e-3):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.cast(tf.square(centred), "float32"), -1, keepdims=True)
    return centred * tf.cast(tf.math.rsqrt(variance + epsilon), x.dtype)


# %% layer-norm wrong variance-overflows: make or hold it in float16
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return (x - tf.cast(mean, x.dtype)) * tf.math.rsqrt(tf.cast(variance, x.dtype) + epsilon)


# %% layer-norm wrong variance-overflows: a variance of inf
def layer_norm(x, epsilon=1e-3):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + epsilon)


# %% layer-norm wrong clamps-variance: not the variance
def layer_norm(x, epsilon=1e-3):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.minimum(variance, 6e4) + epsilon)


# %% layer-norm wrong wrong-when-large: clipped
def layer_norm(x, epsilon=1e-3):
    x = tf.clip_by_value(x, -60, 60)
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return centred * tf.math.rsqrt(variance + epsilon)


# %% layer-norm wrong not-finite: a sum or a square
def layer_norm(x, epsilon=1e-3):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    wide = tf.cast(centred, "float32")
    variance = (
        tf.reduce_mean(tf.square(x), -1, keepdims=True) - tf.reduce_mean(x, -1, keepdims=True) ** 2
    )
    return tf.cast(wide * tf.math.rsqrt(tf.cast(variance, "float32") + epsilon), x.dtype)


# %% layer-norm wrong wrong-when-small: the default epsilon
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return tf.cast((wide - mean) / (tf.sqrt(variance) + epsilon), x.dtype)


# %% layer-norm wrong wrong-when-small: add it as given
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return tf.cast((wide - mean) * tf.math.rsqrt(variance + 1e-3), x.dtype)


# %% layer-norm wrong wrong-when-small: the default epsilon
def layer_norm(x, epsilon=0.1):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return tf.cast((wide - mean) * tf.math.rsqrt(variance + epsilon), x.dtype)


# %% layer-norm wrong wrong-values: the variance divides by n
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    variance *= x.shape[-1] / (x.shape[-1] - 1)
    return tf.cast((wide - mean) * tf.math.rsqrt(variance + epsilon), x.dtype)


# %% layer-norm wrong wrong-values: the last axis
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [0], keepdims=True)
    return tf.cast((wide - mean) * tf.math.rsqrt(variance + epsilon), x.dtype)


# %% layer-norm wrong wrong-dtype: no cast back
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return (wide - mean) * tf.math.rsqrt(variance + epsilon)


# %% layer-norm wrong wrong-dtype: it should return bfloat16
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return tf.cast((wide - mean) * tf.math.rsqrt(variance + epsilon), "float16")


# %% layer-norm wrong wrong-gradient: the mean and the variance too
def layer_norm(x, epsilon=1e-3):
    wide = tf.cast(x, "float32")
    mean, variance = tf.nn.moments(wide, [-1], keepdims=True)
    return tf.cast((wide - mean) * tf.stop_gradient(tf.math.rsqrt(variance + epsilon)), x.dtype)


# %% layer-norm wrong constant-row: 0 / 0
def layer_norm(x, epsilon=1e-3):
    size = tf.stop_gradient(tf.reduce_max(tf.abs(x), -1, keepdims=True))
    x = x / size
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return centred * tf.math.rsqrt(variance + epsilon / size / size)


# %% token-ids right: Functional, with int64 ids of any length
def build_embedder(vocabulary_size, length, width):
    ids = keras.Input((None,), dtype="int64")
    return keras.Model(
        ids,
        layers.Rescaling(width**0.5, dtype="mixed_float16")(
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16")(ids)
        ),
    )


# %% token-ids right: a global policy that is left set
def build_embedder(vocabulary_size, length, width):
    keras.mixed_precision.set_global_policy("mixed_float16")
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocabulary_size, width),
            layers.Rescaling(width**0.5),
        ]
    )


# %% token-ids right: a float32 Input, which holds every id exactly
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            keras.Input((length,)),
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids right: a float32 table layer, narrowed by the next
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            layers.Embedding(vocabulary_size, width, dtype="float32"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids right: a padding mask as well
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16", mask_zero=True),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids right: a subclassed model
class Embedder(keras.Model):
    def __init__(self, vocabulary_size, width):
        super().__init__(dtype="mixed_float16")
        self.table, self.scale = (
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16"),
            width**0.5,
        )

    def call(self, ids):
        return self.table(ids) * self.scale


def build_embedder(vocabulary_size, length, width):
    return Embedder(vocabulary_size, width)


# %% token-ids right: one layer
class Scaled(layers.Embedding):
    def call(self, ids):
        return super().call(ids) * self.output_dim**0.5


def build_embedder(vocabulary_size, length, width):
    return Scaled(vocabulary_size, width, dtype="mixed_float16")


# %% token-ids wrong ids-merge: ids 2,048 and 2,049
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong ids-merge: A cast back to integers is too late
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            layers.Lambda(lambda ids: tf.cast(ids, "int32"), dtype="mixed_float16"),
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong ids-merge: the same vector
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            keras.Input((length,), dtype="float16"),
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong ids-merge: ids 256 and 257
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            layers.Embedding(vocabulary_size, width, dtype="mixed_bfloat16"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong ids-merge: the global policy is mixed_float16
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            layers.Embedding(vocabulary_size, width),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong not-float16: Only the ids must stay exact
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            layers.Embedding(vocabulary_size, width, dtype="float32"),
            layers.Rescaling(width**0.5, dtype="float32"),
        ]
    )


# %% token-ids wrong not-float16: the global policy is float32
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocabulary_size, width),
            layers.Rescaling(width**0.5),
        ]
    )


# %% token-ids wrong narrow-weights: small updates round away
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocabulary_size, width, dtype="float16"),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong no-table: a row for every word
def build_embedder(vocabulary_size, length, width):
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int32"),
            layers.Embedding(vocabulary_size, width, dtype="mixed_float16", trainable=False),
            layers.Rescaling(width**0.5, dtype="mixed_float16"),
        ]
    )


# %% token-ids wrong wrong-vectors: the square root of the width
def build_embedder(vocabulary_size, length, width):
    return layers.Embedding(vocabulary_size, width, dtype="mixed_float16")


# %% attention-mask wrong wrong-weights: rows of one word
def masked_softmax(scores, real):
    weights = tf.nn.softmax(tf.where(real, scores, scores.dtype.min))
    words = tf.reduce_sum(tf.cast(real, "int32"), -1, keepdims=True)
    return weights * tf.cast(words > 1, scores.dtype)


# %% attention-mask wrong wrong-axis: add up to 1 along axis 1
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores, tf.cast(-60000.0, scores.dtype)), axis=1)


# %% attention-mask wrong mask-too-weak: scores of -12,000 for words
def masked_softmax(scores, real):
    return tf.nn.softmax(tf.where(real, scores, tf.cast(-12000.0, scores.dtype)))
