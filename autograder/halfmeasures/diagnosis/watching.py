"""Watch a training loop that is someone else's to run."""

import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, ClassVar, Protocol, Self

from halfmeasures.diagnosis.nesting import report_if_nested
from halfmeasures.diagnosis.report import Report
from halfmeasures.errors import HalfMeasuresError


class Watcher(Protocol):
    """What each framework's backend provides."""

    def start(self) -> None: ...
    def finish(self, error: BaseException | None) -> Report: ...


def _keras_watcher(model: Any) -> Watcher | None:
    keras = sys.modules["keras"]
    is_any = model is None and keras.config.backend() == "tensorflow"
    if not (is_any or isinstance(model, keras.Model)):
        return None
    from halfmeasures.diagnosis.keras.watching import KerasWatcher

    return KerasWatcher(model)


def _torch_watcher(model: Any) -> Watcher | None:
    if not (model is None or isinstance(model, sys.modules["torch"].nn.Module)):
        return None
    from halfmeasures.diagnosis.torch.watching import TorchWatcher

    return TorchWatcher(model)


FRAMEWORKS: dict[str, Callable[[Any], Watcher | None]] = {
    "keras": _keras_watcher,
    "torch": _torch_watcher,
}
"""For each framework, a watcher for a model if it is one of its own. None stands for any model."""


class Watching:
    """The context manager that `watch` returns."""

    _is_any_open: ClassVar[bool] = False

    def __init__(self, watcher: Watcher) -> None:
        self._watcher: Watcher | None = watcher
        self._report: Report | None = None

    @property
    def report(self) -> Report:
        """The diagnosis. It is set when the block ends, whether or not the loop raised."""
        if self._report is None:
            raise HalfMeasuresError("The report is ready once the `with watch(...)` block ends.")
        return self._report

    def __enter__(self) -> Self:
        if self._watcher is None:
            raise HalfMeasuresError("This watch is over. Call watch(model) again for another.")
        if nested := report_if_nested():
            self._watcher, self._report = None, nested
            return self
        if Watching._is_any_open:
            raise HalfMeasuresError(
                "A watch is open already. It sees every model that the loop calls, so use one."
            )
        self._watcher.start()
        Watching._is_any_open = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._watcher is None:  # It stood aside.
            return
        watcher, self._watcher, Watching._is_any_open = self._watcher, None, False
        self._report = watcher.finish(error)
        if isinstance(error, Exception):
            error.add_note(f"\nHalf Measures: {self._report.summary}")


def watch(model: Any) -> Watching:
    """Watch any training loop, and name the cause, the layer and the line of a 16-bit failure.

        with halfmeasures.watch(model) as watching:
            train()
        print(watching.report)

    `model` is a `torch.nn.Module` or a Keras model. Optimizers and loss scalers are found as the
    loop uses them. An error in the loop propagates, with the diagnosis as a note.

    Raises `HalfMeasuresError` for any other kind of model.
    """
    # Whoever made the model has imported its framework, so neither is imported on a guess.
    for name, make in FRAMEWORKS.items():
        if name in sys.modules and model is not None and (watcher := make(model)):
            return Watching(watcher)
    raise HalfMeasuresError(
        f"watch needs a torch.nn.Module or a Keras 3 model, not {type(model).__name__}."
    )
