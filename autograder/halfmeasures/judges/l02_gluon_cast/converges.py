"""The training run is judged on the held-out digits, and `evaluate` on the net that it trains."""

from typing import Any

import numpy as np

from halfmeasures.judges import held_out
from halfmeasures.judges.judging import NotYet


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    """The kernel has no true label. For `evaluate` it adds "shifts" to the net's own guesses."""
    digits = held_out.digit_inputs(rng)
    count = len(digits["pixels"])
    is_wrong = rng.random(count) < rng.uniform(0.05, 0.3)
    return digits | {"shifts": is_wrong * rng.integers(1, 10, count)}


def metric(inputs: dict[str, Any], predictions: dict[str, Any]) -> float:
    scores, share = predictions["scores"], np.mean(inputs["shifts"] == 0)
    said = predictions.get("share", share)  # The twin has no answer to ask.
    if np.isfinite(scores).all() and not abs(said - share) <= 0.005:  # Ties may break either way.
        raise NotYet(
            "wrong-share",
            f"On labels made for this test, the net's accuracy is {share:.3f}; "
            f"evaluate_accuracy said {said:.3f}.",
        )
    return held_out.accuracy(inputs, scores)
