"""Check the arguments, and hand the model to the code for its framework."""

import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from halfmeasures.diagnosis.gluon import trace_gluon
from halfmeasures.diagnosis.nesting import report_if_nested
from halfmeasures.diagnosis.report import Report
from halfmeasures.errors import HalfMeasuresError


def diagnose(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    steps: int | None = None,
    batch_size: int = 32,
    sample_weight: Any = None,
    class_weight: Mapping[int, float] | None = None,
    validation_data: Any = None,
) -> Report:
    """Train a compiled Keras model briefly beside a float32 shadow, and name what goes wrong.

    `x`, `y`, `sample_weight`, `class_weight` and `validation_data` are as for `fit`. `steps` is
    the most steps to run: by default 300 for a small model and as few as 8 for a large one. The
    model, its optimizer and the random streams are left as they were. A Gluon net gets
    `trace_gluon` on one batch of `x`. For PyTorch, or a loop of your own, use `watch`.

        print(halfmeasures.diagnose(model, x, y))

    The second batch is the data's most extreme samples (from a dataset's first 256 batches). Up to
    40 more steps run while a loss scaler is still skipping. Give the `batch_size` that you train
    with: a sum can overflow at one size and not at another.

    Raises `HalfMeasuresError` if the step cannot run, for a reason other than precision.
    """
    for name, value in (("steps", 1 if steps is None else steps), ("batch_size", batch_size)):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
            raise HalfMeasuresError(f"{name} must be a whole number above 0, not {value!r}.")
    if nested := report_if_nested():
        return nested
    # Whoever made the model has imported its framework, so neither is imported on a guess.
    keras, mxnet = sys.modules.get("keras"), sys.modules.get("mxnet")
    if mxnet and isinstance(model, mxnet.gluon.Block):
        is_long = getattr(x, "ndim", 0) and len(x) > batch_size
        return trace_gluon(model, x[:batch_size] if is_long else x)
    if not (keras and isinstance(model, keras.Model)):
        raise HalfMeasuresError(
            f"diagnose needs a Keras 3 model or a Gluon net, not {type(model).__name__}. For a "
            "PyTorch model, run your loop inside `with halfmeasures.watch(model):`."
        )
    from halfmeasures.diagnosis.keras.batches import Data
    from halfmeasures.diagnosis.keras.session import diagnose_keras

    data = Data(x, y, sample_weight, class_weight, validation_data, batch_size)
    return diagnose_keras(model, data, steps)
