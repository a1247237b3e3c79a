"""The check of `tensor-scale`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from halfmeasures.judges.l10_float8 import casts
from halfmeasures.judges.l10_float8.casts import Case, Cast, sample
from halfmeasures.lessons.seen import Seen


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    cases = []
    for format in casts.FORMATS:
        for largest in (1e-4, rng.uniform(1, 9), 1e9, 1e-9, casts.under_a_power_of_two(rng)):
            cases.append(Case(sample(rng, largest), format, f"with values of up to {largest:.2g}"))
        cases.append(Case(np.array([[1e-6, -1e-6]]), format, "with values whose sum is 0"))
        cases.append(Case(np.zeros(casts.SHAPE), format, "with a tensor of zeros"))
    for format in casts.FORMATS:
        for shape in casts.OTHER_SHAPES:
            situation = f"with x of shape {shape}, whose largest value is positive and comes last"
            cases.append(Case(casts.one_peak(rng, shape, rng.uniform(1, 9)), format, situation))
        cases.append(Case(np.array(rng.uniform(1, 9)), format, "with x of shape ()"))
        situation = "with a transposed x, whose values are not contiguous in memory"
        cases.append(Case(sample(rng, rng.uniform(1, 9)), format, situation, is_transposed=True))
    return casts.inputs_for(cases)


def judge(inputs: dict[str, Any], outputs: dict[str, list[Seen]]) -> str:
    note = casts.judged(_require, inputs, outputs)
    return f"Large, tiny and all-zero tensors come back as they should, in both formats.{note}"


def _require(made: Iterator[Cast]) -> None:
    for cast in made:
        if cast.x.any():
            casts.require_precision(cast)
        else:
            casts.require_zeros(cast, "this tensor")
