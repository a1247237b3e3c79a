"""The training run: the notebook's attention model, made from the three answers."""

from collections.abc import Mapping
from typing import Any

import halfmeasures.diagnosis
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.lessons.l06_overflow import task
from halfmeasures.lessons.model import Context
from halfmeasures.plotting import Picture
from halfmeasures.training import data
from halfmeasures.training.keras_runs import observed_tensors, train_classifier
from halfmeasures.training.outputs import Trained

WIDTH, GAIN = 16, 10_000
BATCH_SIZE, STEPS, LEARNING_RATE = 128, 80, 0.01
WATCHED = ("attention", "gain", "norm")


def build_model(answers: Mapping[str, Any], vocabulary_size: int, policy: str) -> Any:
    """The compiled model, under `policy`, with each answer in its place."""
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    layers = keras.layers

    class Attention(layers.Layer):  # type: ignore[name-defined]
        def build(self, vectors_shape: tuple[int, ...]) -> None:
            self.query = self.add_weight(shape=(vectors_shape[-1],))

        def compute_mask(self, inputs: Any, previous_mask: Any) -> None:
            """An embedder may attach a Keras mask, which ends here with the words' axis."""

        def call(self, vectors: Any, real: Any) -> Any:
            weights = answers["attention-mask"](tf.reduce_sum(vectors * self.query, axis=-1), real)
            return tf.reduce_sum(weights[..., None] * vectors, axis=1)

    def normalise(x: Any) -> Any:
        return answers["layer-norm"](x)

    with tensorflow.policy(policy):
        embedder = answers["token-ids"](vocabulary_size, task.LENGTH, WIDTH)
    with tensorflow.policy(policy):  # Again, since the answer may have left another behind.
        ids = keras.Input((task.LENGTH,), dtype="int32")
        x = Attention(name="attention")(embedder(ids), keras.ops.not_equal(ids, task.PADDING))
        x = layers.Rescaling(GAIN, name="gain")(x)
        x = layers.Activation(normalise, name="norm")(x)
        model = keras.Model(ids, layers.Dense(task.LETTERS, dtype="float32", name="letter")(x))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(LEARNING_RATE), loss, jit_compile=False)
    return model


def _train(
    answers: Mapping[str, Any], policy: str, inputs: dict[str, Any], context: Context
) -> Trained:
    model = build_model(answers, inputs["vocabulary size"], policy)
    batches = data.batches(inputs["phrases"], inputs["labels"], BATCH_SIZE, STEPS, context.seed)
    with tf_tensors.layer_outputs(model) as seen:
        run = train_classifier(model, batches, inputs["held out"])
    # A right embedder may be float32 inside, so only the layers after it are held to float16.
    watched = [model.get_layer(name) for name in WATCHED]
    return run | {"tensors": observed_tensors(made for layer, made in seen if layer in watched)}


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    return _train(answers, "mixed_float16", inputs, context)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    tf, keras = tensorflow.load(), tensorflow.load_keras()

    def softmax(scores: Any, real: Any) -> Any:
        return tf.nn.softmax(tf.where(real, scores, -1e9))

    def normalise(x: Any) -> Any:
        mean, variance = tf.nn.moments(x, [-1], keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + 1e-3)

    def embedder(size: int, length: int, width: int) -> Any:
        table, scale = keras.layers.Embedding(size, width), keras.layers.Rescaling(width**0.5)
        return keras.Sequential([keras.Input((length,), dtype="int32"), table, scale])

    parts = {"attention-mask": softmax, "layer-norm": normalise, "token-ids": embedder}
    return _train(parts, "float32", inputs, context)


def explain(answers: Mapping[str, Any], context: Context) -> Picture:
    phrases = task.phrases(data.words())
    model = build_model(answers, len(phrases.vocabulary), "mixed_float16")
    report = halfmeasures.diagnosis.diagnose(model, phrases.x_train, phrases.y_train, steps=STEPS)
    return report.picture()
