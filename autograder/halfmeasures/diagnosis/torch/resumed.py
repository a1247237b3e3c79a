"""Check optimizer state that was loaded, and may have passed through float16 on its way."""

from collections.abc import Callable
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import SpoiledState
from halfmeasures.diagnosis.torch import ops, tensors


def check(optimizer: Any, step: int) -> Callable[[], SpoiledState | None] | None:
    """Call this before an update. If the state is suspect, call the result after it.

    In float32, Adam's second moment is never 0 where its first is not, and is never inf.
    """
    suspect, total = [], 0
    with tensors.unseen():
        for group in optimizer.param_groups:
            for weight in tensors.floats_in(group["params"]):
                state = optimizer.state.get(weight, {})
                first, second = state.get("exp_avg"), state.get("exp_avg_sq")
                if len(tensors.floats_in([first, second])) < 2 or second.shape != weight.shape:
                    continue
                total += second.numel()
                lost = ((second == 0) & (first != 0)) | second.isinf()
                if lost.any() and torch.equal(second.half().to(second.dtype), second):
                    is_inf = bool(second.isinf().any())
                    suspect.append((weight, lost, weight[lost], float(group["lr"]), is_inf))
    source = ops.SOURCES.here()

    def measure() -> SpoiledState | None:
        with tensors.unseen():
            steps = [
                (w[lost] - old).abs().max() / rate for w, lost, old, rate, _ in suspect if rate
            ]
            share = sum(int(each[1].sum()) for each in suspect) / total
            overflowed = any(each[4] for each in suspect)
            return (
                SpoiledState(step, share, float(max(steps)), overflowed, source) if steps else None
            )

    return measure if suspect else None
