"""Explain a step that raises: a clash of dtypes, or an error that float32 has too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from halfmeasures.diagnosis.advice import Finding
from halfmeasures.diagnosis.backends.keras import state
from halfmeasures.diagnosis.backends.keras.recorder import Recorder
from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import LOSS, OPTIMIZER, STEP
from halfmeasures.diagnosis.rules.values import forward_finding
from halfmeasures.errors import HalfMeasuresError

_DTYPE = re.compile(r"\b(bfloat16|float16|half|float32|float64|double|float)\b")
_ALIASES = {"half": "float16", "float": "float32", "double": "float64"}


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


def _runs_in_float32(recorder: Recorder, batch: Any) -> bool:
    """Try the step again in float32, which also gives ranges for the layers not yet reached."""
    recorder.noting_dtypes, recorder.shadows.promote = False, True
    try:
        with _float32_policies(recorder.model):
            recorder.probe(0, batch)
    except Exception:
        return False
    for row in recorder.table.rows.values():
        for column in ("activations", "gradients"):
            if row.compute_dtype in gaps.NARROW and column in row.wide:
                row.add(column, row.wide.pop(column), narrow=True)
    return True


def explain(
    recorder: Recorder, error: Exception, step: int, batch: Any, *, traced: bool = False
) -> Finding:
    """The finding for an error that is about dtypes. Any other error is the user's to read."""
    site = recorder.raised_at or recorder.site
    place = OPTIMIZER if site.place is STEP and site.phase == "between" else site.place
    text, origin = message(error), recorder.shadows.refused
    named = _DTYPE.findall(re.sub(r"shape=\([^)]*\), dtype=\w+", "", text))
    clash = len({_ALIASES.get(name, name) for name in named}) > 1
    narrow = any(name in text for name in ("float16", "half"))
    if origin and origin.site.phase == "forward" and not clash:
        # Such as an id that was rounded past the end of its table.
        recorder.table.row(place).raised = True
        effect = f"Then {place.name} raises {type(error).__name__}: {text}"
        return forward_finding(origin, step, effect)
    cured = not traced and _runs_in_float32(recorder, batch)
    if not (clash or (narrow and (cured or traced))):
        inside = {LOSS: "the loss", STEP: "train_step"}.get(place, repr(place.name))
        lines = [f"The training step cannot run. In {inside}, {type(error).__name__}: {text}"]
        if traced:
            lines.append("It runs eagerly, but not when it is traced as fit traces it.")
        elif not cured:
            lines.append("It raises in float32 too. Do the shapes of x and y suit the model?")
        raise HalfMeasuresError("\n".join(lines)) from error
    recorder.table.row(place).raised = True
    inside = f" in {site.sublayer}" if site.sublayer else ""
    when = ", once it is traced as fit traces it" if traced else ""
    evidence = f"The step raises {type(error).__name__}{inside}{when}: {text}"
    return Finding.of("dtype-mismatch", place.name, evidence)
