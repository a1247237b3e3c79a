"""Two of the answers return two tensors."""

from typing import Any

from halfmeasures.judges.judging import NotYet
from halfmeasures.lessons.seen import Tensor


def require_pair(result: Any, of_what: str) -> tuple[Any, Any]:
    """The two may also come stacked."""
    parts = list(result) if isinstance(result, tuple | list) else []
    if isinstance(result, Tensor) and result.ndim > 1:
        parts = list(result)
    if len(parts) != 2 or not all(isinstance(each, Tensor) for each in parts):
        raise NotYet("not-a-pair", f"It should return two tensors: {of_what}.")
    return parts[0], parts[1]
