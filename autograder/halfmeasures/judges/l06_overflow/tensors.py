"""What the checks of `attention-mask` and `layer-norm` both ask of a function of tensors."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.judges.judging import NotYet, as_float64, attempt
from halfmeasures.lessons.seen import Seen, Tensor

DTYPES = ("float16", "bfloat16", "float32")
Array = NDArray[np.float64]
Case = dict[str, Any]
"""One call: what it is "given", its "situation", and maybe "traced" or an "upstream" gradient."""


def rounded(values: ArrayLike, dtype: str) -> Any:
    return np.asarray(values).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def output_of(case: Case, call: Seen) -> Array:
    """The call's values. They must be a tensor with the dtype and shape of its first argument."""
    situation, x = case["situation"], case["given"][0]
    advice = "Keras traces it to train, so use tensor ops, and tf.shape for the batch size."
    with attempt("Traced by tf.function, for any batch size,", advice, turn="eager-only"):
        call["ready"]
    with attempt(situation):
        y = call["result"]
    if not isinstance(y, Tensor):
        raise NotYet("not-a-tensor", f"{situation} it returned {type(y).__name__}, not a tensor.")
    if y.dtype != x.dtype:
        raise NotYet(
            "wrong-dtype",
            f"{situation} it returned {y.dtype.name}, and it should return {x.dtype.name}.",
            "The next layer expects the dtype that came in. Is there a cast with no cast back, a "
            "dtype named in your code, or a Keras layer that follows the global policy?",
        )
    if y.shape != x.shape:
        raise NotYet("wrong-shape", f"{situation} it returned shape {y.shape}, not {x.shape}.")
    return as_float64(y)


def gradient_of(case: Case, call: Seen) -> Array:
    """The gradient that reached the first argument when "upstream" flowed back into the call."""
    with attempt(f"Taking its gradient in {case['upstream'].dtype.name},"):
        gradient = call["gradient"]
    if gradient is None:
        raise NotYet(
            "no-gradient", "No gradient reaches its input, so the layers before it cannot learn."
        )
    return as_float64(gradient)
