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
        arguments = case | {"dtype": getattr(pytorch.load(), case["dtype"])}
        is_transposed = arguments.pop("is transposed")

        def with_those_casts(x: Any, *others: Any) -> Any:
            x = x.T.contiguous().T if is_transposed else x
            with E4M3Casts(saturate=saturate):
                return answer(x, *others)

        return call_on(device_of(context), with_those_casts, **arguments)

    return {
        name: [run(case, saturate) for case in inputs["calls"]]
        for name, saturate in (("saturating", True), ("not saturating", False))
    }
