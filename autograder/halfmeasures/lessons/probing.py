"""What most checks need: call an answer, describe its error, and compare numbers."""

import re
import site
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.frameworks.registry import ADAPTERS
from halfmeasures.lessons.model import NotYet

_LIBRARIES = (
    str(Path(__file__).parents[1]),
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
_ANSI = re.compile(r"\x1b\[[0-9;]*m")
# The wrapping that Keras, TensorFlow and MXNet put around the sentence that matters.
_WRAPPING = re.compile(
    r"Exception encountered when calling .*|in user code:|Graph execution error:|"
    r"Traceback \(most recent call last\):|Stack trace:|File \".*|\[bt\] .*|\[\[.*\]\].*"
)
_LONGEST = 300


def plain(text: str) -> str:
    """Text without terminal colours."""
    return _ANSI.sub("", text)


def brief(error: BaseException) -> str:
    """An error's type and the gist of its message, on one line."""
    text = plain(str(error)).partition("Arguments received by")[0]
    text = text.rpartition("Error encountered:")[2]  # Keras, when a layer raises as it is built.
    kept, after_file = [], False
    for line in filter(None, map(str.strip, text.splitlines())):
        is_source = after_file and not re.match(r"\w*(Error|Exception)\b", line)
        after_file = line.startswith('File "') and "in user code" in text
        if not (is_source or _WRAPPING.fullmatch(line)):
            kept.append(
                re.sub(r"\{\{function_node .*?\}\} |\[[\d:]+\] \S+:\d+: | name:$", "", line)
            )
    name = type(error).__name__
    gist = " ".join(kept).removeprefix(f"{name}: ")
    gist = gist if len(gist) <= _LONGEST else gist[:_LONGEST] + " ..."
    return f"{name}: {gist}" if gist else name


def own_lines(error: BaseException) -> list[str]:
    """The learner's lines on the way to an error, outermost first."""
    return [
        frame.line
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line
        and not frame.filename.startswith(_LIBRARIES)
        and "__autograph_generated" not in frame.filename
    ]


def raised(situation: str, error: BaseException) -> list[str]:
    """Lines that say what an answer raised, and where."""
    return [f"{situation} it raised {brief(error)}", *(f"At: {x}" for x in own_lines(error)[-1:])]


@contextmanager
def attempt(situation: str, *advice: str, turn: str = "raises") -> Iterator[None]:
    """Turn an error in the block into a verdict that starts with `situation` ("With x empty")."""
    try:
        yield
    except NotYet:
        raise
    except (Exception, SystemExit) as error:
        raise NotYet(turn, *raised(situation, error), *advice) from None


@contextmanager
def mismatch(situation: str, advice: str, turn: str = "mixes-dtypes") -> Iterator[None]:
    """Like `attempt`, for an error that names two dtypes. For another, the advice misleads."""
    try:
        yield
    except NotYet:
        raise
    except Exception as error:
        if len(set(re.findall(r"\b(?:b?float\d*|half)\b", brief(error).lower()))) < 2:
            raise NotYet("raises", *raised(situation, error)) from None
        raise NotYet(turn, *raised(situation, error), advice) from None


def as_float64(value: Any) -> NDArray[np.float64]:
    """Any framework's tensor, or anything array-like, as a NumPy array."""
    for adapter in ADAPTERS.values():
        value = adapter.to_numpy(value)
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
