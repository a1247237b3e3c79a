"""Learners keep their notebooks, so each name that a released notebook uses must go on existing."""

import pkgutil
from pathlib import Path

import pytest

NAMES = (Path(__file__).parent / "notebook-names.txt").read_text().splitlines()[1:]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_in_a_released_notebook_still_exists(name):
    assert pkgutil.resolve_name(name) is not None
