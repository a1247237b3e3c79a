"""Explain an error that the loop raised: a clash of dtypes, or a scaler that was misused."""

import re
import traceback
from dataclasses import replace

import torch

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks.conclusion import Conclusion
from halfmeasures.diagnosis.checks.values import finding_for
from halfmeasures.diagnosis.measure.evidence import OPTIMIZER, STEP, Place, Role, Site
from halfmeasures.diagnosis.torch import ops
from halfmeasures.diagnosis.torch.recorder import Recorder

_NARROW = re.compile(r"half|float16", re.IGNORECASE)
_ABOUT_TYPES = re.compile(r"type|implemented for|autocast|precision", re.IGNORECASE)
_DOUBLE = re.compile(r"double|float64", re.IGNORECASE)
_ONLY_WIDE = re.compile(r"float(32)?,? or (torch\.)?(double|float64)", re.IGNORECASE)
_INTEGER = re.compile(r"\b(long|int|int32|int64|bool|byte|char)", re.IGNORECASE)
_SCALER_FILE = f"{ops.TORCH_FOLDER}/amp/grad_scaler.py"
_NO_GRADIENTS = "No inf checks were recorded"
_ASSERT = "device-side assert"
_HALF_GRADIENTS = (
    "Keep every trainable weight in float32, so that its gradient is: load the model in float32 "
    "and use torch.autocast, or call .float() on the weights that have requires_grad."
)
_TOO_LARGE = "Use a constant that the format holds. For a mask, that is torch.finfo(x.dtype).min."
_TO_NUMPY = "Call .float() before .numpy(), since NumPy has no bfloat16."


def _site(recorder: Recorder, error: BaseException) -> tuple[Site, str]:
    """Where an error was raised, and in which file."""
    place: Place = STEP
    file = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename.replace("\\", "/")
        if frame.f_code is torch.nn.Module._call_impl.__code__:
            is_called = place not in (STEP, OPTIMIZER)
            place = recorder.modules.place(frame.f_locals["self"], place if is_called else None)
        elif isinstance(frame.f_locals.get("self"), torch.optim.Optimizer):
            place = OPTIMIZER
        elif frame.f_code.co_name == "_closure":
            place = STEP
    return Site(place, "forward", source=ops.SOURCES.of(error)), file


def recognise(recorder: Recorder, error: Exception, when: str) -> Conclusion | None:
    """The conclusion on an error whose own words, or whose op's inputs, show what caused it."""
    text = " ".join(str(error).split())[:400]
    site, file = _site(recorder, error)
    refusal = recorder.shadows.refusal
    # Once an op has failed an assert on a GPU, every later call raises, wherever it is.
    is_asserted = refusal is not None and _ASSERT in refusal.message and _ASSERT in text
    refusal = refusal if refusal and (is_asserted or refusal.message == str(error)) else None
    if refusal and is_asserted:
        site = refusal.site
    elif refusal and site.place is STEP:  # In a backward pass, no module is on the stack.
        site = replace(refusal.site, source=refusal.site.source or site.source)
    raises = f"{when}, the loop raises {type(error).__name__}: {text}"

    def conclusion(
        cause: Cause, place: Place, role: Role = Role.OTHER, fix: str = ""
    ) -> Conclusion:
        if place is not OPTIMIZER:
            recorder.table.row(place).raised = True
        found = Finding.of(
            cause, place.name, raises, framework="torch", role=role, source=site.source, fix=fix
        )
        return Conclusion([found])

    if file == _SCALER_FILE and _NO_GRADIENTS not in text:
        return conclusion(
            Cause.LOSS_SCALE_MISUSE, OPTIMIZER, fix=_HALF_GRADIENTS * ("FP16" in text)
        )
    is_ours = file.startswith(ops.TORCH_FOLDER) or isinstance(error, RuntimeError | TypeError)
    if _NARROW.search(text) and "without overflow" in text:
        return conclusion(Cause.FORWARD_OVERFLOW, site.place, Role.CONSTANT, _TOO_LARGE)
    if is_ours and _ABOUT_TYPES.search(text) and _ASSERT not in text:
        runs_in_float32 = refusal is not None and refusal.runs_in_float32
        names_another = _DOUBLE.search(text) or _INTEGER.search(text)
        is_unnamed = refusal is None and recorder.evidence.saw_narrow and "dtype" in text
        if (
            runs_in_float32
            or "autocast" in text
            or (not names_another and (_NARROW.search(text) or is_unnamed))
        ):
            fix = _TO_NUMPY * ("unsupported ScalarType BFloat16" in text)
            return conclusion(Cause.DTYPE_MISMATCH, site.place, fix=fix)
        if _ONLY_WIDE.search(text) and not refusal:  # It refused before its inputs could be seen.
            return Conclusion(doubt=f"{raises}. If that input is 16-bit, call .float() on it.")
        if _DOUBLE.search(text):
            at = f" ({site.source})" if site.source else ""
            return Conclusion(
                (), f"In {site.place.name or 'the model'}{at}, float64 clashes: {text}"
            )
    if refusal and refusal.origin and refusal.origin.site.phase == "forward":
        # Such as an id that was rounded past the end of its table.
        recorder.table.row(site.place).raised = True
        raiser = "the loop" if site.place is STEP else site.place.label
        effect = f"Then {raiser} raises {type(error).__name__}: {text}"
        return Conclusion([finding_for(recorder.evidence, refusal.origin, when, effect)])
    return None
