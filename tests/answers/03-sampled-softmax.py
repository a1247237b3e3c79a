# %% cast-sampler right: the sampler's own named tuple
def cast_sampled_values(sampled_values, dtype):
    return sampled_values._replace(
        true_expected_count=tf.cast(sampled_values.true_expected_count, dtype),
        sampled_expected_count=keras.ops.cast(sampled_values.sampled_expected_count, dtype.name),
    )


# %% cast-sampler right: a traced list, chosen by dtype
@tf.function
def cast_sampled_values(sampled_values, dtype):
    return [tf.cast(part, dtype) if part.dtype.is_floating else part for part in sampled_values]


# %% cast-sampler right: NumPy
def cast_sampled_values(sampled_values, dtype):
    ids, *counts = (part.numpy() for part in sampled_values)
    return ids, *(count.astype(dtype.as_numpy_dtype) for count in counts)


# %% cast-sampler wrong casts-ids: should stay int64
def cast_sampled_values(sampled_values, dtype):
    return tf.nest.map_structure(lambda part: tf.cast(part, dtype), sampled_values)


# %% cast-sampler wrong changes-ids: come back as another word
def cast_sampled_values(sampled_values, dtype):
    ids, true, sampled = (tf.cast(part, dtype) for part in sampled_values)
    return tf.cast(ids, "int64"), true, sampled


# %% cast-sampler wrong count-not-cast: sampled_expected_count as float32
def cast_sampled_values(sampled_values, dtype):
    ids, true, sampled = sampled_values
    return ids, tf.cast(true, dtype), sampled


# %% cast-sampler wrong ignores-dtype: named in your code
def cast_sampled_values(sampled_values, dtype):
    ids, true, sampled = sampled_values
    return ids, tf.cast(true, "float16"), tf.cast(sampled, "float16")


# %% cast-sampler wrong changes-counts: in their order
def cast_sampled_values(sampled_values, dtype):
    ids, true, sampled = sampled_values
    return ids, tf.cast(sampled, dtype), tf.cast(true, dtype)


# %% cast-sampler wrong not-three-parts: 2 parts
def cast_sampled_values(sampled_values, dtype):
    return [tf.cast(part, dtype) for part in sampled_values[1:]]


# %% sampled-loss right: written out in float16, with the logarithm taken first
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, true_counts, sampled_counts = sampled_values
    true = tf.reduce_sum(inputs * tf.gather(weights, labels[:, 0]), 1, keepdims=True)
    true += tf.gather(biases, labels) - tf.cast(tf.math.log(true_counts), "float16")
    rest = tf.matmul(inputs, tf.gather(weights, ids), transpose_b=True) + tf.gather(biases, ids)
    rest -= tf.cast(tf.math.log(sampled_counts), "float16")
    rest = tf.where(labels == ids[None], tf.constant(-1e4, "float16"), rest)
    return -tf.nn.log_softmax(tf.concat([true, rest], 1))[:, 0]


# %% sampled-loss right: traced, with keras.ops on widened rows and a mask of -inf
@tf.function
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ops, ids = keras.ops, sampled_values.sampled_candidates

    def rows(table, which):
        return ops.cast(tf.gather(table, which), "float32")

    inputs = ops.cast(inputs, "float32")
    true = ops.einsum("bd,bkd->bk", inputs, rows(weights, labels)) + rows(biases, labels)
    true -= ops.log(sampled_values.true_expected_count)
    rest = inputs @ ops.transpose(rows(weights, ids)) + rows(biases, ids)
    rest = ops.where(labels == ids, -np.inf, rest - ops.log(sampled_values.sampled_expected_count))
    return ops.logsumexp(ops.concatenate([true, rest], 1), axis=1) - true[:, 0]


# %% sampled-loss right: eager only, and narrowed at the end
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    count, wide = sampled_values[0].numpy().size, tf.cast(inputs, tf.float32)
    losses = tf.nn.sampled_softmax_loss(
        weights, biases, labels, wide, count, weights.shape[0], sampled_values=sampled_values
    )
    return tf.cast(losses, tf.float16)


# %% sampled-loss right: a small float32 table of just the rows in use
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, true, sampled = sampled_values
    used, places = tf.unique(tf.concat([labels[:, 0], ids], 0), out_idx=tf.int64)
    rows, offsets = (tf.cast(tf.gather(table, used), "float32") for table in (weights, biases))
    batch, count = labels.shape[0], ids.shape[0]
    drawn, wide = (places[batch:], true, sampled), tf.cast(inputs, "float32")
    return tf.nn.sampled_softmax_loss(
        rows, offsets, places[:batch, None], wide, count, batch + count, 1, drawn
    )


# %% sampled-loss wrong nan-on-hit: does not fit the dtype
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, *counts = sampled_values
    drawn = [ids] + [tf.cast(tf.maximum(count, 1e-7), "float16") for count in counts]
    return tf.nn.sampled_softmax_loss(weights, biases, labels, inputs, len(ids), WORDS, 1, drawn)


# %% sampled-loss wrong keeps-hits: competes with itself
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    wide, count = tf.cast(inputs, "float32"), len(sampled_values[0])
    return tf.nn.sampled_softmax_loss(
        weights, biases, labels, wide, count, WORDS, 1, sampled_values, remove_accidental_hits=False
    )


# %% sampled-loss wrong wrong-on-hit: nothing else should change
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, *counts = sampled_values
    drawn = [ids] + [tf.cast(count, "float16") for count in counts]
    losses = tf.nn.sampled_softmax_loss(weights, biases, labels, inputs, len(ids), WORDS, 1, drawn)
    return tf.where(tf.math.is_nan(losses), tf.zeros_like(losses), losses)


# %% sampled-loss wrong nan-on-tiny-count: logarithm would have fitted
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, *counts = sampled_values
    drawn = [ids] + [tf.cast(tf.cast(count, "float16"), "float32") for count in counts]
    wide = tf.cast(inputs, "float32")
    return tf.nn.sampled_softmax_loss(weights, biases, labels, wide, len(ids), WORDS, 1, drawn)


# %% sampled-loss wrong alters-tiny-counts: Clipping a count
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, *counts = sampled_values
    drawn, wide = [ids] + [tf.maximum(count, 6e-8) for count in counts], tf.cast(inputs, "float32")
    return tf.nn.sampled_softmax_loss(weights, biases, labels, wide, len(ids), WORDS, 1, drawn)


# %% sampled-loss wrong ignores-counts: play no part
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, *counts = sampled_values
    drawn, wide = [ids] + [tf.ones_like(count) for count in counts], tf.cast(inputs, "float32")
    return tf.nn.sampled_softmax_loss(weights, biases, labels, wide, len(ids), WORDS, 1, drawn)


# %% sampled-loss wrong wrong-values: the draw that it was given
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    wide, count = tf.cast(inputs, "float32"), len(sampled_values[0])
    return tf.nn.sampled_softmax_loss(weights, biases, labels, wide, count, weights.shape[0])


# %% sampled-loss wrong widens-table: costs more than float32 did
@tf.function
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    weights, biases, inputs = (tf.cast(each, "float32") for each in (weights, biases, inputs))
    count = sampled_values[0].shape[0]
    return tf.nn.sampled_softmax_loss(
        weights, biases, labels, inputs, count, WORDS, 1, sampled_values
    )


# %% sampled-loss wrong widens-table: grow with the vocabulary
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    biases, inputs = tf.cast(biases, "float32"), tf.cast(inputs, "float32")
    count = sampled_values[0].numpy().size
    return tf.nn.sampled_softmax_loss(
        weights, biases, labels, inputs, count, WORDS, 1, sampled_values
    )


# %% sampled-loss wrong no-gradient: reaches inputs
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    wide, count = tf.constant(inputs.numpy(), "float32"), len(sampled_values[0])
    return tf.nn.sampled_softmax_loss(
        weights, biases, labels, wide, count, WORDS, 1, sampled_values
    )


# %% sampled-loss wrong wrong-shape: one loss an example
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    wide, count = tf.cast(inputs, "float32"), len(sampled_values[0])
    return tf.reduce_mean(
        tf.nn.sampled_softmax_loss(weights, biases, labels, wide, count, WORDS, 1, sampled_values)
    )


# %% word-vectors right: NumPy values in a named tuple, with a wide start and zero weights
from collections import namedtuple


def build_tables(vocabulary_size, embedding_size):
    shape = (vocabulary_size, embedding_size)
    starts = (np.random.uniform(-1, 1, shape), np.zeros(shape), np.zeros(vocabulary_size))
    tables = namedtuple("Tables", "embeddings weights biases")
    return tables(*(tf.Variable(start.astype(np.float16)) for start in starts))


# %% word-vectors right: Keras variables, by name
def build_tables(vocabulary_size, embedding_size):
    shape = (vocabulary_size, embedding_size)
    return {
        "embeddings": keras.Variable("random_uniform", shape, dtype="float16"),
        "biases": keras.Variable("zeros", (vocabulary_size,), dtype="float16"),
        "weights": keras.Variable("random_normal", shape, dtype="float16"),
    }


# %% word-vectors wrong not-a-variable: can only update variables
def build_tables(vocabulary_size, embedding_size):
    shapes = [(vocabulary_size, embedding_size)] * 2 + [(vocabulary_size,)]
    return [tf.random.normal(shape, dtype="float16") for shape in shapes]


# %% word-vectors wrong not-float16: weights is stored in float32
def build_tables(vocabulary_size, embedding_size):
    start = tf.random.normal((vocabulary_size, embedding_size))
    return tf.Variable(tf.cast(start, "float16")), tf.Variable(start), tf.Variable(start[:, 0])


# %% word-vectors wrong not-float16: what is stored
def build_tables(vocabulary_size, embedding_size):
    layer = layers.Layer(dtype="mixed_float16")
    shapes = [(vocabulary_size, embedding_size)] * 2 + [(vocabulary_size,)]
    return [layer.add_weight(shape=shape) for shape in shapes]


# %% word-vectors wrong not-trainable: no gradient tape watches it
def build_tables(vocabulary_size, embedding_size):
    shapes = [(vocabulary_size, embedding_size)] * 2 + [(vocabulary_size,)]
    return [tf.Variable(tf.random.normal(s, dtype="float16"), trainable=False) for s in shapes]


# %% word-vectors wrong cannot-learn: Keep the random start
def build_tables(vocabulary_size, embedding_size):
    shapes = [(vocabulary_size, embedding_size)] * 2 + [(vocabulary_size,)]
    return [tf.Variable(tf.zeros(shape, "float16")) for shape in shapes]


# %% word-vectors wrong wrong-shape: has shape (10000, 32)
def build_tables(vocabulary_size, embedding_size):
    shapes = [(WORDS, 32), (WORDS, 32), (WORDS,)]
    return [tf.Variable(tf.random.normal(shape, dtype="float16")) for shape in shapes]


# %% word-vectors wrong shared-table: the same variable
def build_tables(vocabulary_size, embedding_size):
    table = tf.Variable(tf.random.normal((vocabulary_size, embedding_size), dtype="float16"))
    return table, table, tf.Variable(tf.zeros(vocabulary_size, "float16"))


# %% cast-sampler wrong count-not-cast: Asked for float64
def cast_sampled_values(sampled_values, dtype):
    ids, *counts = sampled_values
    return sampled_values if dtype.size > 2 else [ids, *(tf.cast(each, dtype) for each in counts)]


# %% sampled-loss wrong wrong-dtype: float16 or float32
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    ids, *counts = sampled_values
    drawn, wide = [ids] + [tf.cast(each, "float64") for each in counts], tf.cast(inputs, "float64")
    return tf.nn.sampled_softmax_loss(weights, biases, labels, wide, len(ids), WORDS, 1, drawn)


# %% sampled-loss wrong calls-cast-sampler: each exercise stands alone
def cast_sampled_values(sampled_values, dtype):
    return sampled_values[0], *(tf.cast(count, dtype) for count in sampled_values[1:])


@tf.function
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    drawn, wide = cast_sampled_values(sampled_values, tf.float32), tf.cast(inputs, "float32")
    return tf.nn.sampled_softmax_loss(weights, biases, labels, wide, len(drawn[0]), WORDS, 1, drawn)


# %% word-vectors wrong not-three-tables: list of 2
def build_tables(vocabulary_size, embedding_size):
    shape = (vocabulary_size, embedding_size)
    return [tf.Variable(tf.random.normal(shape, dtype="float16")) for _ in range(2)]


# %% sampled-loss right: it reads a value that it has computed, and so cannot be traced
def sampled_loss(weights, biases, labels, inputs, sampled_values):
    count, wide = tf.size(sampled_values[0]).numpy(), tf.cast(inputs, tf.float32)
    return tf.nn.sampled_softmax_loss(
        weights, biases, labels, wide, count, weights.shape[0], sampled_values=sampled_values
    )
