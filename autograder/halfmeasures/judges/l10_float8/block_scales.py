"""The check of `block-scales`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from halfmeasures.judges.judging import NotYet
from halfmeasures.judges.l10_float8 import casts
from halfmeasures.judges.l10_float8.casts import BLOCK, Case, Cast, sample
from halfmeasures.lessons.seen import Seen
from halfmeasures.numerics import Format

_ZEROS = "with one block of zeros"
_SHARED = {
    "with far larger values in another row": "scale-shared-by-rows",
    "with far larger values in another block of its row": "scale-shared-in-a-row",
}


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    cases = [case for format in casts.FORMATS for case in _cases(rng, format)]
    for format in casts.FORMATS:
        for rows, blocks in ((1, 3), (3, 1), (4, 4), (2, 40), (70, 2)):
            sizes = 10 ** rng.uniform(-9, 9, rows * blocks)
            x = np.reshape([casts.one_peak(rng, (BLOCK,), size) for size in sizes], (rows, -1))
            situation = f"with x of shape {x.shape}, and a size of its own for each block"
            cases.append(Case(x, format, situation, in_blocks=True))
    return casts.inputs_for(cases)


def _cases(rng: np.random.Generator, format: Format) -> Iterator[Case]:
    case = partial(Case, in_blocks=True)
    for largest in (1, 1e-9, 1e9, casts.under_a_power_of_two(rng)):
        yield case(sample(rng, largest), format, f"with values of up to {largest:g} in every block")
    by_row = 10.0 ** rng.permutation([-9, -6, -3, 0, 3, 9])[:, None]
    by_block = 10.0 ** rng.permutation([-9, 0, 9]).repeat(BLOCK)
    for sizes, situation in zip((by_row, by_block), _SHARED, strict=True):
        yield case(sample(rng, 1) * sizes, format, situation)
    x = sample(rng, 1)
    x[1, BLOCK : 2 * BLOCK] = 0
    yield case(x, format, _ZEROS)
    yield case(np.zeros(casts.SHAPE), format, "with a matrix of zeros")


def judge(inputs: dict[str, Any], outputs: dict[str, list[Seen]]) -> str:
    return f"An outlier now costs only its own block.{casts.judged(_require, inputs, outputs)}"


def _require(made: Iterator[Cast]) -> None:
    advice = f"Each run of {BLOCK} neighbours in a row needs a scale that fits it alone."
    for cast in made:
        if cast.case.situation == _ZEROS or not cast.x.any():
            casts.require_zeros(cast, "that block")
        if (wrong := ~cast.is_close(cast.restored)).any():
            turn = _SHARED.get(cast.case.situation)
            casts.require_precision(
                cast, NotYet(turn, cast.example(wrong), advice) if turn else None
            )
