"""The check of `timing`.

The step is a real op on MXNet's engine that sleeps. A sleep is never short, and the upper bound
comes from the times observed in this very run, so a busy machine cannot fail a right answer.
"""

import functools
import time
from typing import Any

from halfmeasures.frameworks import mx as mxnet
from halfmeasures.lessons.l02_gluon_cast import nets
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt

WARM_UP = 0.3
_OP = "halfmeasures_sleep"
_finished: list[float] = []


@functools.cache
def _register_sleep() -> None:
    operator = mxnet.load().operator

    class Sleep(operator.CustomOp):  # type: ignore[name-defined]
        def __init__(self, seconds: float) -> None:
            self.seconds = seconds

        def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
            time.sleep(self.seconds)
            self.assign(out_data[0], req[0], in_data[0])
            _finished.append(time.perf_counter())

    class Properties(operator.CustomOpProp):  # type: ignore[name-defined]
        def __init__(self, seconds: str) -> None:
            super().__init__()
            self.seconds = float(seconds)

        def create_operator(self, *_: Any) -> Sleep:
            return Sleep(self.seconds)

    operator.register(_OP)(Properties)


def check(seconds_per_step: Any, context: Context) -> str:
    rng = context.rng()
    _register_sleep()
    _require_timing(seconds_per_step, float(rng.uniform(0.02, 0.03)), int(rng.integers(4, 6)))
    _require_timing(seconds_per_step, float(rng.uniform(0.005, 0.008)), int(rng.integers(11, 14)))
    return "It leaves the slow first step out, and waits for the rest."


def _require_timing(seconds_per_step: Any, seconds: float, repeats: int) -> None:
    nd = mxnet.load().nd
    results = [nd.zeros(1)]

    def step() -> Any:
        duration = WARM_UP if len(results) == 1 else seconds
        results.append(nd.Custom(results[-1], seconds=duration, op_type=_OP))
        return results[-1]

    _finished.clear()
    with attempt("Timing a step,"):
        got = nets.require_number(seconds_per_step(step, repeats))
    returned, calls = time.perf_counter(), len(results) - 1
    all_done = len(_finished) == calls
    nd.waitall()
    if calls < repeats:
        raise NotYet("too-few-steps", f"Asked for {repeats} repeats, it ran {calls}.")
    saw = (
        f"The first step takes {WARM_UP:g} s and each later one {seconds:.3f} s. It said {got:.4f}."
    )
    if not all_done:
        raise NotYet("does-not-wait", saw, "It returned while the engine was still working.")
    if not got >= 0.9 * seconds:
        raise NotYet("too-short", saw, "Wait before you stop the clock, and count the steps timed.")
    if got > 1.1 * (returned - _finished[0]) / min(repeats, calls - 1):
        raise NotYet(
            "too-long",
            saw,
            "It should be the seconds for one step, and the first must have finished, not just "
            "been asked for, before the clock starts.",
        )
