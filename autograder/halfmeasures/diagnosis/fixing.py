"""`find_fix`: check its arguments, and hand the run to its framework."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from numbers import Real
from typing import Any

from halfmeasures.diagnosis.experiment.baseline import Baseline
from halfmeasures.diagnosis.experiment.inquiry import Inquiry
from halfmeasures.diagnosis.nesting import report_if_nested
from halfmeasures.diagnosis.report import Report
from halfmeasures.errors import HalfMeasuresError


def find_fix(
    run: Callable[[], Any],
    *,
    error: Callable[[Any, Any], float] | None = None,
    tolerance: float | None = None,
    reference: Callable[[], Any] | None = None,
    budget: float | None = None,
) -> Report:
    """Find the smallest change that cures a low-precision PyTorch run, by running it again.

        report = halfmeasures.find_fix(run)  # run() returns its outputs or its losses
        print(report)
        with report.remedy.applied():
            run()

    `run` is called many times, each from the same models, optimizers and seeds, which are left as
    they were. `error(outputs, reference_outputs)` and `tolerance` replace the default comparison.
    `reference` is your own float32 run. After `budget` seconds, the best remedy so far is returned.
    """
    for name, given in (("run", run), ("error", error), ("reference", reference)):
        if not callable(given) and (given is not None or name == "run"):
            raise HalfMeasuresError(f"{name} must be a function, not {type(given).__name__}.")
    for name, number in (("tolerance", tolerance), ("budget", budget)):
        if number is not None and not (isinstance(number, Real) and number >= 0):
            raise HalfMeasuresError(f"{name} must be a number from 0 up, not {number!r}.")
    if nested := report_if_nested():
        return nested
    deadline = math.inf if budget is None else time.monotonic() + budget
    _require_torch()
    from halfmeasures.diagnosis.torch.trials.subject import TorchSubject

    if isinstance(run, sys.modules["torch"].nn.Module):
        raise HalfMeasuresError("Give find_fix a function that runs the model: lambda: model(x).")
    return Inquiry(
        Baseline(TorchSubject(run, reference, deadline), show, error, tolerance)
    ).report()


def precision(model: Any = None, /, **changes: Any) -> AbstractContextManager[None]:
    """Change the precision of the PyTorch code in a `with` block, or of a Keras model.

    A remedy's `code` may call it.
    """
    if model is not None:
        if not ("keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)):
            raise HalfMeasuresError("Only a Keras model is given to precision. PyTorch needs none.")
        from halfmeasures.diagnosis.keras.precision import precision as for_keras

        return for_keras(model, **changes)
    _require_torch()
    from halfmeasures.diagnosis.torch.trials import precision

    return precision.precision(**changes)


def _require_torch() -> None:
    try:
        import torch  # noqa: F401
    except ModuleNotFoundError:
        raise HalfMeasuresError("This needs PyTorch. For a Keras model, use diagnose.") from None


def show(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
