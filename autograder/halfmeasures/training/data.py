"""The course's two data sets. data/README.md has their credit and licences."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.resources import JUDGES, course_root

HELD_OUT_DIGITS = 1000


class Digits(NamedTuple):
    """Images of shape (n, 28, 28, 1), float32 in [0, 1], and int64 labels."""

    x_train: NDArray[np.float32]
    y_train: NDArray[np.int64]
    x_test: NDArray[np.float32]
    y_test: NDArray[np.int64]


class Words(NamedTuple):
    """A text as int64 ids. Ids go by falling frequency, and 0 stands for every rare word."""

    tokens: NDArray[np.int64]
    vocabulary: list[str]


def images(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Stored digits, of shape (n, 28, 28), in the form that `Digits` has."""
    return pixels[..., None].astype(np.float32) / np.float32(255)


def digits() -> Digits:
    """4,000 MNIST digits to train on and 1,000 held out.

    A grader's sandbox has no held-out digits, so there the last of the others stand in for them.
    """
    x, y = _digits_in(course_root() / "data" / "digits.npz")
    try:
        return Digits(x, y, *_digits_in(JUDGES / "data" / "digits.npz"))
    except OSError:
        return Digits(x, y, x[-HELD_OUT_DIGITS:].copy(), y[-HELD_OUT_DIGITS:].copy())


def _digits_in(path: Path) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    with np.load(path) as stored:
        return images(stored["images"]), stored["labels"].astype(np.int64)


def words() -> Words:
    """English Wikipedia articles, less the held-out runs, with a vocabulary of 10,000 words."""
    with np.load(course_root() / "data" / "words.npz") as stored:
        return Words(stored["tokens"].astype(np.int64), stored["vocabulary"].tolist())


def batches(
    x: NDArray[Any], y: NDArray[Any], batch_size: int, steps: int, seed: int
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """`steps` full batches, reshuffled each epoch. One seed gives a run and its twin one order."""
    if not 0 < batch_size <= len(x):
        raise HalfMeasuresError(f"batch_size must be from 1 to {len(x)}, not {batch_size}.")
    rng = np.random.default_rng(seed)
    per_epoch = len(x) // batch_size
    for step in range(steps):
        start = step % per_epoch * batch_size
        if start == 0:
            order = rng.permutation(len(x))
        chosen = order[start : start + batch_size]
        yield x[chosen], y[chosen]
