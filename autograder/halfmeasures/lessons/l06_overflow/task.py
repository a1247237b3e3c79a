"""Lesson 06's task: find the one rare word in a phrase, and name its first letter."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from halfmeasures.training import data

PADDING = 0
COMMON = range(1, 256)
RARE = range(4096, 4352)
REACH = 3
LENGTH = 2 * REACH + 1
LETTERS = 26
HELD_OUT = 500


class Phrases(NamedTuple):
    """int32 ids of shape (n, LENGTH), padded on the right with 0, and letters from 0 to 25."""

    x_train: NDArray[np.int32]
    y_train: NDArray[np.int64]
    x_test: NDArray[np.int32]
    y_test: NDArray[np.int64]
    vocabulary: list[str]


def phrases(words: data.Words) -> Phrases:
    """Each use of a `RARE` word in the text, with the `COMMON` words within `REACH` of it."""
    tokens = np.pad(words.tokens, REACH)
    places = np.flatnonzero(np.isin(tokens, RARE))
    places = np.random.default_rng(0).permutation(places)
    windows = tokens[places[:, None] + np.arange(-REACH, REACH + 1)]
    kept = np.isin(windows, COMMON)
    kept[:, REACH] = True
    kept_first = np.argsort(~kept, axis=1, kind="stable")
    x = np.take_along_axis(np.where(kept, windows, PADDING), kept_first, axis=1).astype(np.int32)
    y = np.array([ord(words.vocabulary[i][0]) - ord("a") for i in tokens[places]], np.int64)
    return Phrases(x[HELD_OUT:], y[HELD_OUT:], x[:HELD_OUT], y[:HELD_OUT], words.vocabulary)
