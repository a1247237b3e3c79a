"""Explain a step that raises: a clash of dtypes, or an error that float32 has too."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from halfmeasures.diagnosis.advice import Cause, Finding
from halfmeasures.diagnosis.checks.conclusion import Conclusion
from halfmeasures.diagnosis.checks.values import finding_for
from halfmeasures.diagnosis.keras import state
from halfmeasures.diagnosis.keras.ops import SOURCES
from halfmeasures.diagnosis.keras.recorder import Recorder
from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import LOSS, OPTIMIZER, STEP, Place, Probe, Site
from halfmeasures.errors import HalfMeasuresError

_DTYPE = re.compile(r"\b(bfloat16|float16|half|float32|float64|double|float)\b")
_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}
_NO_KERNEL = re.compile("Could not find device|No OpKernel|not in (the )?list of allowed values")


def message(error: BaseException) -> str:
    """The framework's own words, on one line, without what Keras wraps around them."""
    text = re.sub(r"\x1b\[\d+m|\{\{.*?\}\}", "", str(error)).split("Arguments received by")[0]
    text = re.split(r"Error encountered:|Exception encountered when calling \S+", text)[-1]
    return " ".join(text.split())[:400]


@contextmanager
def _float32_policies(model: Any) -> Iterator[None]:
    layers = [item for item in state.reachable(model) if isinstance(item, keras.Layer)]
    policies = [layer.dtype_policy for layer in layers]
    previous = keras.config.dtype_policy()
    try:
        keras.config.set_dtype_policy("float32")
        for layer in layers:
            layer.dtype_policy = "float32"
        yield
    finally:
        keras.config.set_dtype_policy(previous)
        for layer, policy in zip(layers, policies, strict=True):
            layer.dtype_policy = policy


def _runs_in_float32(recorder: Recorder, run_again: Callable[[], Probe]) -> bool:
    """Try the step again in float32, which also gives ranges for the layers not yet reached."""
    recorder.sites.noting_dtypes, recorder.shadows.promote = False, True
    try:
        with _float32_policies(recorder.model):
            run_again()
    except Exception:
        return False
    for row in recorder.table.rows.values():
        for column in ("activations", "gradients"):
            if row.compute_dtype in gaps.NARROW and column in row.wide:
                row.add(column, row.wide.pop(column), narrow=True)
    return True


def _place(site: Site) -> Place:
    return OPTIMIZER if site.place is STEP and site.phase == "between" else site.place


def _dtypes_in(text: str) -> set[str]:
    named = _DTYPE.findall(re.sub(r"shape=\([^)]*\), dtype=\w+", "", text))
    return {_ALIASES.get(name, name) for name in named}


def _mismatch(
    recorder: Recorder, error: Exception, site: Site, failed: Probe, how: str
) -> Conclusion:
    place = _place(site)
    if place is not OPTIMIZER:
        recorder.table.row(place).raised = True
    inside = f" in {site.sublayer}" if site.sublayer else ""
    subject = "The step" if failed.training else "Evaluation"
    evidence = f"{subject} raises {type(error).__name__}{inside}{how}: {message(error)}"
    source = site.source or SOURCES.of(error)
    return Conclusion([Finding.of(Cause.DTYPE_MISMATCH, place.name, evidence, source=source)])


def recognise(recorder: Recorder, error: Exception, failed: Probe) -> Conclusion | None:
    """The conclusion on an error whose own words, or whose op's input, show what caused it."""
    site = recorder.sites.raised_at or recorder.sites.site
    text, origin, place = message(error), recorder.shadows.refused, _place(site)
    named = _dtypes_in(text)
    is_16_bit = re.search("float16|half", str(error).split("Arguments received by")[0])
    if len(named) > 1 and not is_16_bit:
        at = f" ({site.source})" if site.source else ""
        clash = " and ".join(sorted(named))
        return Conclusion((), f"In {place.name}{at}, {clash} meet, and neither is 16-bit: {text}")
    if len(named) > 1 or (named & gaps.NARROW.keys() and _NO_KERNEL.search(text)):
        return _mismatch(recorder, error, site, failed, "")
    if origin and origin.site.phase == "forward":
        # Such as an id that was rounded past the end of its table.
        recorder.table.row(place).raised = True
        effect = f"Then {place.name} raises {type(error).__name__}: {text}"
        return Conclusion([finding_for(recorder.evidence, origin, failed.when, effect)])
    return None


def explain(
    recorder: Recorder,
    error: Exception,
    failed: Probe,
    run_again: Callable[[], Probe] | None = None,
) -> Conclusion:
    """The conclusion on an error that is about dtypes. Any other error is the user's to read.

    `run_again` runs the step again. It is None for a step that raised only when it was traced.
    """
    site, text = recorder.sites.raised_at or recorder.sites.site, message(error)
    known = recognise(recorder, error, failed)
    if known and not any(each.cause == Cause.DTYPE_MISMATCH for each in known.findings):
        return known
    cured = run_again is not None and _runs_in_float32(recorder, run_again)
    if known or (any(name in text for name in ("float16", "half")) and (cured or not run_again)):
        how = "" if run_again else ", once it is traced as fit traces it"
        return _mismatch(recorder, error, site, failed, how)
    inside = {LOSS: "the loss", STEP: "the step"}.get(_place(site), repr(_place(site).name))
    kind = "training" if failed.training else "validation"
    lines = [f"The {kind} step cannot run. In {inside}, {type(error).__name__}: {text}"]
    if not run_again:
        lines.append("It runs eagerly, but not when it is traced as fit traces it.")
    elif not cured:
        lines.append("It raises in float32 too. Do the shapes of x and y suit the model?")
    raise HalfMeasuresError("\n".join(lines)) from error
