"""The training run is judged on the held-out digits. Each case has a twin of its own."""

from typing import Any

import numpy as np

from halfmeasures.judges import held_out
from halfmeasures.judges.l07_mystery import cases
from halfmeasures.training import data

inputs, metric = held_out.digit_inputs, held_out.accuracy
_EXAMPLES = 128


def twin_inputs(rng: np.random.Generator, key: str) -> dict[str, Any]:
    """Once trained, the twin is also shown the `examples` on which a repair must match it."""
    given, digits = inputs(rng), data.digits()
    chosen = rng.choice(len(digits.x_train), _EXAMPLES, replace=False)
    pixels = held_out.disguised((digits.x_train[chosen, ..., 0] * 255).round(), rng)
    labels = digits.y_train[chosen]
    examples = {"pixels": pixels, "labels": [labels, (labels + 1) % 10]}
    return given | {"script": cases.in_float32(cases.draw(key).script()), "examples": examples}
