"""What a training run hands to its judge."""

from collections.abc import Iterable
from typing import Any

Trained = dict[str, Any]


def trained(
    predictions: object,
    losses: Iterable[float],
    weights_finite: bool,
    tensors: dict[str, tuple[str, str]] | None = None,
    emulated: str = "",
) -> Trained:
    """`predictions` are whatever the judge works the metric out from: a classifier's scores.

    `tensors` maps each tensor that the lesson names to the (dtype, device) that it really had.
    `emulated` says where the narrow arithmetic was not the device's own.
    """
    return {
        "predictions": predictions,
        "losses": list(losses),
        "weights_finite": weights_finite,
        "tensors": tensors or {},
        "emulated": emulated,
    }
