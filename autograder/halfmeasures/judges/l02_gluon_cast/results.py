"""What several of lesson 02's answers must do: return a float, and leave the net's dtype alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64


def require_number(result: Any) -> float:
    if isinstance(result, bool) or not isinstance(result, int | float | np.floating):
        raise NotYet("not-a-float", f"It returned {type(result).__name__}, and not a float.")
    return float(result)


def require_dtype(parameters: list[Any], dtype: str) -> None:
    found = {parameter.dtype.name for parameter in parameters}
    if found != {dtype}:
        raise NotYet(
            "casts-net",
            f"It was given a {dtype} net, and left it in {' and '.join(sorted(found))}.",
            "The net's dtype is the caller's choice. It is your code that must adapt.",
        )


def moved(parameters: list[Any], start: NDArray[Any]) -> NDArray[np.float64]:
    """How far a Dense block is from these weights and a zero bias. The bias comes last."""
    weight, bias = map(as_float64, parameters)
    return np.append(weight.reshape(start.shape) - start, bias.reshape(len(start)))
