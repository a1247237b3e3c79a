"""A PyTorch run, as the search needs it."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from halfmeasures.diagnosis.experiment import comparison
from halfmeasures.diagnosis.experiment.overlay import files_protected
from halfmeasures.diagnosis.experiment.trial import Change, Changes, DeviceLost, Outcome
from halfmeasures.diagnosis.nesting import as_the_outer_diagnosis
from halfmeasures.diagnosis.remedy import Remedy
from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.torch import ops
from halfmeasures.diagnosis.torch.trials.models import Models
from halfmeasures.diagnosis.torch.trials.observer import Observer
from halfmeasures.diagnosis.torch.trials.precision import precision
from halfmeasures.diagnosis.torch.trials.snapshot import Snapshot
from halfmeasures.diagnosis.torch.trials.wording import Wording
from halfmeasures.diagnosis.torch.watching import TorchWatcher
from halfmeasures.diagnosis.watching import Watching

Run = Callable[[], Any]
_SAVERS = [
    (torch.serialization._open_zipfile_writer_file, "__init__"),
    (torch.jit.RecursiveScriptModule, "save"),
]


class TorchSubject:
    def __init__(self, run: Run, reference: Run | None, deadline: float) -> None:
        self._run, self._reference, self._deadline = run, reference, deadline
        self._snapshot = Snapshot(filter(None, [run, reference]))
        self._wording: Wording | None = None
        self.draws_differ = False

    def _observed(
        self, run: Run, block: AbstractContextManager[object], survey: bool = False
    ) -> Observer:
        observer = Observer(self._snapshot, self._deadline, survey, self.draws_differ)
        try:
            with warnings.catch_warnings(), files_protected(_SAVERS):
                warnings.simplefilter("ignore" if self._wording else "default")
                with observer.observing(), block, as_the_outer_diagnosis():
                    returned = run()
                    returned = list(returned) if isinstance(returned, Iterator) else returned
            observer.outcome.returned = tree_map_only(torch.Tensor, _copied, returned)
        except Exception as error:
            observer.outcome.error_line = ops.SOURCES.of(error)
            observer.outcome.error = _without_frames(error)
        finally:
            _require_the_device()
            self._snapshot.restore()
        return observer

    def trial(self, changes: Changes, *, survey: bool = False) -> Outcome:
        if not self._wording:
            first = self._observed(self._run, nullcontext(), survey=True)
            outcome, device = first.outcome, max(first.devices - {"meta", "cpu"}, default="cpu")
            dtype = min(outcome.formats, default="")
            kind, places = type(first.first_model).__name__, dict(outcome.places)
            self._wording = Wording(
                places, kind, device, dtype, outcome.uses_a_scaler, outcome.may_change_weights
            )
            self.draws_differ = first.drew_narrow and not comparison.is_broken(outcome)
            return outcome
        outcome = self._observed(self._run, self._changed(changes), survey).outcome
        self._wording.places = outcome.places | self._wording.places
        return outcome

    @contextmanager
    def _changed(self, changes: Changes) -> Iterator[None]:
        assert self._wording
        arguments = self._wording.arguments(changes)
        with (
            precision(**arguments, unrounded=self._wording.unrounded) if changes else nullcontext(),
            Models(_nudge).followed() if Change("nudge") in changes else nullcontext(),
        ):
            yield

    def reference(self) -> Outcome | None:
        if not (self._reference and self._wording):
            return None
        observer = self._observed(self._reference, nullcontext())
        if self._wording.places:
            self._wording.unrounded = observer.first_model
        return observer.outcome

    def watched(self) -> Report:
        self._observed(self._run, watching := Watching(TorchWatcher(None)))
        return watching.report

    def describe(self, changes: Changes) -> str:
        assert self._wording
        return self._wording.summary(changes, most=1)

    def wordings(self, changes: Changes) -> list[Remedy]:
        assert self._wording
        return self._wording.remedies(changes)

    def prove(self, remedy: Remedy) -> Outcome:
        return self._observed(self._run, remedy.applied()).outcome


def _require_the_device() -> None:
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError as error:
        raise DeviceLost(
            f"A trial ended in {str(error).partition(chr(10))[0]!r}. After that the GPU runs "
            "nothing, so no fix could be tried. Restart Python, and give find_fix a run on the CPU."
        ) from None


def _nudge(model: Any, prefix: str) -> None:
    generator = torch.Generator().manual_seed(0)
    for weight in model.parameters():
        if weight.is_floating_point():
            factors = 1 + 2**-9 * torch.randn(weight.shape, generator=generator, device="cpu")
            weight.data = weight.data * factors.to(weight.device)


def _copied(tensor: Any) -> Any:
    """It may be a view of a weight, which is about to be put back."""
    return tensor.detach().clone()


def _without_frames(error: Exception) -> Exception:
    """They would keep the trial's activations alive."""
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)
