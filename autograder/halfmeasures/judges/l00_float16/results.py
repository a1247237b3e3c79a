"""What `length` and `small-updates` both ask of a call."""

from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet, attempt


def float16_result(case: dict[str, Any], output: Any, situation: str) -> Any:
    """The float16 result of an answer that left its arguments alone."""
    seen, afterwards = output
    with attempt(situation):
        result = seen["result"]
    if not all(np.array_equal(a, b) for a, b in zip(afterwards, case["arguments"], strict=True)):
        raise NotYet("changes-input", "It changed an array that belongs to its caller.")
    dtype = getattr(result, "dtype", type(result).__name__)
    if not (hasattr(result, "dtype") and dtype == np.float16):
        raise NotYet(
            "not-float16",
            f"It returned {dtype}, and it should return float16.",
            "Work in any dtype that you like, and round once, at the end.",
        )
    return result
