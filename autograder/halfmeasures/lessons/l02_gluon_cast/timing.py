"""The drive of `timing`. Its step is a real op on MXNet's engine, which sleeps."""

import functools
import time
from typing import Any

from halfmeasures.frameworks import mx as mxnet
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen

_OP = "halfmeasures_sleep"
_finished: list[tuple[float, float]] = []
"""How long each step slept, and the clock when it ended."""


@functools.cache
def _register_sleep() -> None:
    operator = mxnet.load().operator

    class Sleep(operator.CustomOp):  # type: ignore[name-defined]
        def __init__(self, seconds: float) -> None:
            self.seconds = seconds

        def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
            time.sleep(self.seconds)
            self.assign(out_data[0], req[0], in_data[0])
            _finished.append((self.seconds, time.perf_counter()))

    class Properties(operator.CustomOpProp):  # type: ignore[name-defined]
        def __init__(self, seconds: str) -> None:
            super().__init__()
            self.seconds = float(seconds)

        def create_operator(self, *_: Any) -> Sleep:
            return Sleep(self.seconds)

    operator.register(_OP)(Properties)


def drive(answer: Any, inputs: list[dict[str, Any]], context: Context) -> list[Seen]:
    _register_sleep()
    return [_time(answer, case) for case in inputs]


def _time(seconds_per_step: Any, case: dict[str, Any]) -> Seen:
    mxnet.drain()
    nd = mxnet.load().nd
    results = [nd.zeros(1)]

    def step() -> Any:
        seconds = case["first" if len(results) == 1 else "later"]
        results.append(nd.Custom(results[-1], seconds=seconds, op_type=_OP))
        return results[-1]

    _finished.clear()
    with Seen() as seen:
        seen["result"] = seconds_per_step(step, case["repeats"])
        seen["returned"] = time.perf_counter()
        nd.waitall()
        seen["steps"] = _finished
    return seen
