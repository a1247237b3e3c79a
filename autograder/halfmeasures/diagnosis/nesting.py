"""Code that is being diagnosed may ask for a diagnosis itself. That inner one stands aside."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from halfmeasures.diagnosis.report import Report
from halfmeasures.diagnosis.trace import Trace
from halfmeasures.numerics import FLOAT16

_IS_INSIDE = ContextVar("is_inside", default=False)
_STOOD_ASIDE = "This code is being diagnosed from outside, so only that report has the findings."


@contextmanager
def as_the_outer_diagnosis() -> Iterator[None]:
    token = _IS_INSIDE.set(True)
    try:
        yield
    finally:
        _IS_INSIDE.reset(token)


def report_if_nested() -> Report | None:
    return Report([], Trace(FLOAT16, []), 0, doubt=_STOOD_ASIDE) if _IS_INSIDE.get() else None
