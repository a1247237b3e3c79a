"""The sampled softmax's loss and gradients, in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import as_float64

Case = dict[str, Any]
"""The arguments of one call. "drawn" holds the sampler's three parts."""


def _candidates(case: Case) -> NDArray[np.int64]:
    """For each example, its label and then the drawn words."""
    labels, ids = case["labels"], case["drawn"][0]
    return np.hstack([labels, np.tile(ids, (len(labels), 1))])


def _probabilities(case: Case, remove_hits: bool, use_counts: bool) -> NDArray[np.float64]:
    words, (ids, true_counts, sampled_counts) = _candidates(case), case["drawn"]
    rows, biases = as_float64(case["weights"][words]), as_float64(case["biases"][words])
    odds = np.exp(np.einsum("bd,bkd->bk", as_float64(case["inputs"]), rows) + biases)
    if use_counts:
        odds /= np.hstack([true_counts, np.tile(sampled_counts, (len(words), 1))])
    if remove_hits:
        odds[:, 1:] *= case["labels"] != ids
    return as_float64(odds / odds.sum(axis=1, keepdims=True))


def losses(case: Case, remove_hits: bool = True, use_counts: bool = True) -> NDArray[np.float64]:
    return as_float64(-np.log(_probabilities(case, remove_hits, use_counts)[:, 0]))


def gradients(case: Case) -> list[NDArray[np.float64]]:
    """Of the sum of the losses, by the weights, the biases and the inputs."""
    words, by_logit = _candidates(case), _probabilities(case, True, True)
    by_logit[:, 0] -= 1
    by_weight, by_bias = np.zeros(case["weights"].shape), np.zeros(case["biases"].shape)
    np.add.at(by_weight, words, by_logit[..., None] * case["inputs"][:, None])
    np.add.at(by_bias, words, by_logit)
    return [by_weight, by_bias, np.einsum("bk,bkd->bd", by_logit, case["weights"][words])]
