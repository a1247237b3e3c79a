"""Keep the first cases of a kind in the quick suite, and put the others behind `sweep`."""

import pytest


def first(quick, cases):
    """A tuple is one case's several values."""
    spread = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [
        pytest.param(*case, marks=[pytest.mark.sweep] * (index >= quick))
        for index, case in enumerate(spread)
    ]


def named(quick, **cases):
    return [
        pytest.param(case, id=name, marks=[pytest.mark.sweep] * (index >= quick))
        for index, (name, case) in enumerate(cases.items())
    ]
