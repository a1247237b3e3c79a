"""Lesson 10's drive. All three answers take `x` and a dtype, and one also a history."""

from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen
from halfmeasures.lessons.torch_calls import call_on, device_of


def casts(answer: Any, inputs: dict[str, Any], context: Context) -> dict[str, list[Seen]]:
    """Each call twice: where a value too large for E4M3 saturates, and where it becomes NaN."""
    from halfmeasures.frameworks.torch_rules import E4M3Casts

    def run(case: dict[str, Any], saturate: bool) -> Seen:
        def with_those_casts(*args: Any) -> Any:
            with E4M3Casts(saturate=saturate):
                return answer(*args)

        arguments = case | {"dtype": getattr(pytorch.load(), case["dtype"])}
        return call_on(device_of(context), with_those_casts, **arguments)

    return {
        name: [run(case, saturate) for case in inputs["calls"]]
        for name, saturate in (("saturating", True), ("not saturating", False))
    }
