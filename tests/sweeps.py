"""Which cases of a long list are in the quick suite. `pytest -m sweep` runs the others."""

import pytest


def sweep(*values, id=None):
    """One case that the quick suite leaves out."""
    return pytest.param(*values, id=id, marks=pytest.mark.sweep)


def sweep_all_but(quick, cases):
    """Parameters for all the cases, of which only those in `quick` run by default."""
    quick, cases = list(quick), list(cases)
    assert [case for case in quick if case not in cases] == [], "These are not among the cases."
    return [case if case in quick else sweep(case) for case in cases]


def first_of_each(kind_of, cases):
    """The first case of each kind, so that a new kind is in the quick suite from the start."""
    firsts = {}
    for case in cases:
        firsts.setdefault(kind_of(case), case)
    return list(firsts.values())
