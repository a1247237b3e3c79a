"""A program written against a release still finds every name, and can call it as it did."""

import importlib
import inspect
from pathlib import Path

LISTED = (Path(__file__).parent / "released/public-names.txt").read_text().splitlines()[1:]


def test_every_released_name_takes_its_released_arguments():
    for line in LISTED:
        module, name, *released = line.split()
        found = getattr(importlib.import_module(f"halfmeasures.{module}"), name)
        if released:
            parameters = list(inspect.signature(found).parameters.values())
            assert [each.name for each in parameters[: len(released)]] == released, line
            assert all(each.default is not each.empty for each in parameters[len(released) :]), line
