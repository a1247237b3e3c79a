"""The check of `rotary-table`."""

from typing import Any

import numpy as np

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt, difference

TOLERANCE = 0.02


def check(rotary_table: Any, context: Context) -> str:
    torch, rng = pytorch.load(), context.rng()
    device = pytorch.device_type(context.device.kind)
    frequencies = np.append(rng.uniform(0.3, 3, 5), rng.uniform(0.001, 0.01, 2)).astype(np.float32)
    # float32 comes first: what is wrong there is the formula, and not the rounding.
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for first in (rng.integers(1000, 1900), rng.integers(8000, 9900), 0):
            positions = np.arange(first, first + 40)
            name = str(dtype).removeprefix("torch.")
            situation = f"In {name}, for positions {first:,} to {first + 39:,},"
            given = (torch.tensor(each, device=device) for each in (positions, frequencies))
            with attempt(situation):
                table = rotary_table(*given, dtype)
            _require_tables(table, dtype, situation)
            angles = np.outer(positions, frequencies.astype(np.float64))
            waves = {"cosine": np.cos(angles), "sine": np.sin(angles)}
            for got, (wave, expected) in zip(table, waves.items(), strict=True):
                if gap := difference(got, expected, rtol=0, atol=TOLERANCE):
                    seen = f"{situation} its {wave} is wrong: {gap}."
                    raise _fault(as_float64(got), seen, is_narrow=dtype is not torch.float32)
    return "Every position has angles of its own, and only the finished table is rounded."


def _require_tables(table: Any, dtype: Any, situation: str) -> None:
    torch = pytorch.load()
    is_pair = isinstance(table, tuple | list | torch.Tensor) and len(table) == 2
    if not (is_pair and all(isinstance(each, torch.Tensor) for each in table)):
        raise NotYet("not-a-pair", "It should return two tensors: the cosines and the sines.")
    for each in table:
        if each.dtype is not dtype:
            raise NotYet(
                "wrong-dtype",
                f"{situation} it returns {each.dtype}.",
                "The table meets the model's activations, so it must be in the dtype asked for.",
            )


def _fault(got: Any, seen: str, *, is_narrow: bool) -> NotYet:
    if got.shape != (40, 7):
        return NotYet("wrong-shape", seen, "It needs a row a position, and a column a frequency.")
    if not is_narrow:
        return NotYet(
            "wrong-formula",
            seen,
            "It should give the cosines and then the sines, of each given position times each "
            "frequency. Asked for float32, nothing on the way should be in 16 bits.",
        )
    if (distinct := len(np.unique(got, axis=0))) < len(got):
        return NotYet(
            "positions-merge",
            seen,
            f"The {len(got)} positions have only {distinct} different rows between them.",
            "Once two positions or angles have been rounded to one, no cast can part them again.",
        )
    return NotYet(
        "coarse-angles",
        seen,
        "The positions are distinct, but an angle of thousands must be right to within 0.02.",
        "Rounding the angle, or either of its factors, to 16 bits is far too coarse for that.",
    )
