"""What most judges need: a way to fail an answer, to report its error, and to compare numbers."""

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.lessons.seen import Raised
from halfmeasures.plotting import Picture


class NotYet(Exception):
    """A judge's verdict on a wrong answer: what it saw, what it expected, and why that matters.

    `turn` is a short, stable name for the wrong turn. The class page counts them.
    """

    def __init__(self, turn: str, *lines: str, picture: Picture | None = None) -> None:
        super().__init__("\n".join(lines))
        self.turn = turn
        self.picture = picture


class WrongGuess(NotYet):
    """For an answer that is one of few. The examiner allows only so many different ones."""

    def __init__(self, guess: Hashable, turn: str, *lines: str) -> None:
        super().__init__(turn, *lines)
        self.guess = guess


def raised(situation: str, error: BaseException) -> list[str]:
    """Lines that say what an answer raised, and where."""
    told = Raised.of(error)
    return [f"{situation} it raised {told.gist}", *([f"At: {told.line}"] if told.line else [])]


@contextmanager
def attempt(situation: str, *advice: str, turn: str = "raises") -> Iterator[None]:
    """Turn an error in the block into a verdict that starts with `situation` ("With x empty").

    The error may be the answer's, met on reading a note that its drive never got to make.
    """
    try:
        yield
    except NotYet:
        raise
    except Exception as error:
        raise NotYet(turn, *raised(situation, error), *advice) from None


@contextmanager
def mismatch(situation: str, advice: str, turn: str = "mixes-dtypes") -> Iterator[None]:
    """Like `attempt`, for an error that names two dtypes. For another, the advice misleads."""
    try:
        yield
    except Raised as error:
        if len(set(re.findall(r"\b(?:b?float\d*|half)\b", error.gist.lower()))) < 2:
            raise NotYet("raises", *raised(situation, error)) from None
        raise NotYet(turn, *raised(situation, error), advice) from None


def as_float64(value: Any) -> NDArray[np.float64]:
    return np.asarray(value).astype(np.float64)


def difference(got: Any, expected: ArrayLike, rtol: float, atol: float = 0.0) -> str | None:
    """None if the two agree; otherwise yours beside the expected, where they differ most."""
    yours, right = as_float64(got), as_float64(expected)
    if yours.shape != right.shape:
        return f"got shape {yours.shape}, expected {right.shape}"
    close = np.isclose(yours, right, rtol=rtol, atol=atol)
    if close.all():
        return None
    gaps = np.where(close, -1, np.nan_to_num(np.abs(yours - right), nan=np.inf))
    worst = gaps.argmax()
    return f"got {yours.flat[worst]:.5g}, expected {right.flat[worst]:.5g}"
