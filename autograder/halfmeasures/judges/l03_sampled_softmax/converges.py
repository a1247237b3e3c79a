"""The run returns its tables. They are tried on runs of words that no kernel is given."""

from typing import Any

import numpy as np

from halfmeasures.judges import held_out
from halfmeasures.lessons.l03_sampled_softmax import cbow
from halfmeasures.training import data


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    return {}


def metric(inputs: dict[str, Any], tables: list[Any]) -> float:
    """The mean cross-entropy over the whole vocabulary."""
    size = len(data.words().vocabulary)
    embeddings, weights, biases = (
        np.asarray(table, np.float32).reshape(shape)
        for table, shape in zip(tables, [(size, cbow.WIDTH)] * 2 + [size], strict=True)
    )
    examples, losses = cbow.windows(held_out.stored("words.npz")["runs"]), []
    for contexts, labels in zip(*(np.array_split(part, 32) for part in examples), strict=True):
        logits = embeddings[contexts].mean(axis=1) @ weights.T + biases
        logits -= logits.max(axis=1, keepdims=True)
        at_label = np.take_along_axis(logits, labels, axis=1)[:, 0]
        losses.append(np.log(np.exp(logits).sum(axis=1)) - at_label)
    return float(np.concatenate(losses).mean())
