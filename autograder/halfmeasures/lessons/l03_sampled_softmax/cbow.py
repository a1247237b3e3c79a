"""The word-prediction task, its measures, and the training run."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks.devices import label_of
from halfmeasures.lessons.l03_sampled_softmax.tables import NAMES, unpack
from halfmeasures.lessons.model import Context
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

WIDTH, SAMPLES, BATCH_SIZE, STEPS, LEARNING_RATE, LOSS_WEIGHT = 32, 64, 512, 400, 0.6, 64
HOLD_OUT_EVERY = 200


class Examples(NamedTuple):
    """Contexts of shape (n, 4), and the word in the middle of each, of shape (n, 1)."""

    contexts: NDArray[np.int64]
    labels: NDArray[np.int64]


def windows(tokens: NDArray[Any]) -> Examples:
    """Every five words in a row: in one text, or within each row of an array of texts."""
    fives = np.lib.stride_tricks.sliding_window_view(tokens, 5, axis=-1).reshape(-1, 5)
    return Examples(fives[:, [0, 1, 3, 4]], fives[:, 2:3])


def examples(words: data.Words) -> tuple[Examples, Examples]:
    """The examples to train on, and those that the notebook holds out. The judge has its own."""
    contexts, labels = windows(words.tokens)
    held = np.arange(len(labels)) % HOLD_OUT_EVERY == 0
    return Examples(contexts[~held], labels[~held]), Examples(contexts[held], labels[held])


def full_softmax_loss(tables: Sequence[Any], held_out: Examples) -> float:
    """The mean cross-entropy over the whole vocabulary, worked out in float32."""
    tf = tensorflow.load()
    embeddings, weights, biases = (tf.cast(table, "float32") for table in tables)
    losses = []
    for contexts, labels in zip(*(np.array_split(part, 8) for part in held_out), strict=True):
        inputs = tf.reduce_mean(tf.gather(embeddings, contexts), axis=1)
        logits = tf.matmul(inputs, weights, transpose_b=True) + biases
        losses.append(tf.nn.sparse_softmax_cross_entropy_with_logits(labels[:, 0], logits))
    return float(np.concatenate(losses).mean())


def frequency_loss(words: data.Words, held_out: Examples) -> float:
    """The same loss, for a guess from word frequencies alone."""
    shares = np.bincount(words.tokens) / len(words.tokens)
    return float(-np.log(shares[held_out.labels]).mean())


def neighbours(embeddings: Any, words: data.Words, word: str, among: int = 500) -> list[str]:
    """Of the `among` commonest words, the four whose vectors point most nearly the same way."""
    vectors = np.asarray(embeddings, dtype=np.float32)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    index = words.vocabulary.index(word)
    nearest = np.argsort(-vectors[:among] @ vectors[index])
    return [words.vocabulary[other] for other in nearest if other != index][:4]


def _starting_values(context: Context, size: int) -> list[NDArray[np.float64]]:
    rng = np.random.default_rng([context.seed, 1])
    return [
        rng.uniform(-0.1, 0.1, (size, WIDTH)),
        rng.normal(0, 0.1, (size, WIDTH)),
        np.zeros(size),
    ]


def _train(tables: list[Any], sampled_loss: Callable[..., Any], context: Context) -> Trained:
    """Both runs start from the same values, so that only their precision differs."""
    tf, words = tensorflow.load(), data.words()
    size, (train, _) = len(words.vocabulary), examples(words)
    for table, values in zip(tables, _starting_values(context, size), strict=True):
        table.assign(values.astype(table.dtype.name))
    embeddings, weights, biases = tables
    optimizer = tf.compat.v1.train.AdagradOptimizer(LEARNING_RATE)

    def step(contexts: Any, labels: Any) -> Any:
        drawn = tf.random.log_uniform_candidate_sampler(labels, 1, SAMPLES, True, size, seed=1)
        with tf.GradientTape() as tape:
            inputs = tf.reduce_mean(tf.gather(embeddings, contexts), axis=1)
            losses = sampled_loss(weights, biases, labels, inputs, drawn)
            loss = tf.reduce_mean(tf.cast(losses, "float32"))
            weighted = LOSS_WEIGHT * loss
        optimizer.apply_gradients(zip(tape.gradient(weighted, tables), tables, strict=True))
        return loss

    batches = [
        (tf.constant(contexts), tf.constant(labels))
        for contexts, labels in data.batches(*train, BATCH_SIZE, STEPS, context.seed)
    ]
    take_step = step
    with suppress(Exception):  # The contract does not ask for a loss that can be traced.
        take_step = tf.function(step).get_concrete_function(*batches[0])
    history = [float(take_step(*batch)) for batch in batches]
    return trained(
        [table.numpy() for table in tables],
        history,
        all(np.isfinite(table.numpy()).all() for table in tables),
        {n: (t.dtype.name, label_of(t.device)) for n, t in zip(NAMES, tables, strict=True)},
    )


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    tables = unpack(answers["word-vectors"](len(data.words().vocabulary), WIDTH))
    return _train(tables, answers["sampled-loss"], context)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    tf, size = tensorflow.load(), len(data.words().vocabulary)

    def sampled_loss(weights: Any, biases: Any, labels: Any, means: Any, drawn: Any) -> Any:
        return tf.nn.sampled_softmax_loss(weights, biases, labels, means, SAMPLES, size, 1, drawn)

    tables = [tf.Variable(values, dtype="float32") for values in _starting_values(context, size)]
    return _train(tables, sampled_loss, context)
