"""Lesson 00's drives."""

from typing import Any

from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, call


def decode(answer: Any, inputs: list[tuple[int, int, int]], context: Context) -> list[Seen]:
    return [call(lambda *fields: float(answer(*fields)), *fields) for fields in inputs]


def on_arrays(answer: Any, inputs: list[dict[str, Any]], context: Context) -> list[Any]:
    """Each call, and its arguments as they were afterwards."""
    return [(call(answer, *case["arguments"]), case["arguments"]) for case in inputs]
