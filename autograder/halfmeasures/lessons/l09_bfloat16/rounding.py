"""The check of `stochastic-rounding`. It is statistical, and no right answer fails it by luck."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt
from halfmeasures.numerics import BFLOAT16

_DRAWS = 20_000
_SIGMAS = 7
"""A right answer strays this many standard deviations less than once in a billion checks."""
_SLACK = 0.0003
"""For the skew of a count that is expected to be small."""


def check(round_stochastically: Any, context: Context) -> str:
    rng, device = context.rng(), pytorch.device_type(context.device.kind)

    def rounded(values: NDArray[Any]) -> NDArray[np.float64]:
        return _call(round_stochastically, values, device)

    near_one = BFLOAT16.round(rng.uniform(1.1, 1.9, _DRAWS))
    _require_fair(rounded, near_one, 0.25, "Between 1 and 2,")
    _require_fair(rounded, near_one, 0.75, "Between 1 and 2,")
    _require_fair(rounded, near_one, 1 / 2048, "Between 1 and 2,")
    anywhere = near_one * 2.0 ** rng.integers(-30, 30, _DRAWS)
    for starts, situation in (
        (-near_one, "Between -1 and -2,"),
        (anywhere, "From 1e-9 to 1e9,"),
        (2.0 ** rng.integers(-3, 3, _DRAWS), "Just above a power of two,"),
    ):
        for fraction in (1 / 64, rng.integers(20, 31) / 64, rng.integers(40, 62) / 64):
            _require_fair(rounded, starts, fraction, situation)
    _require_fair(rounded, np.full(_DRAWS, 2 - BFLOAT16.eps), 0.75, "Just below 2,")
    exact = np.concatenate([anywhere[:1000], np.tile([0.0, 1.0, -0.5], 1000)])
    if (moved := rounded(exact) != exact).any():
        raise NotYet(
            "moves-exact-values",
            f"It turns {exact[moved][0]:g} into another number, though bfloat16 holds it exactly.",
            "Such a value is no distance from one neighbour, and so must stay where it is.",
        )
    halfway = np.full(1000, 1 + BFLOAT16.eps / 2)
    if (rounded(halfway) == rounded(halfway)).all():
        raise NotYet(
            "same-draws-each-call",
            "Two calls round the same 1,000 values in exactly the same way.",
            "A weight that is unlucky once would be unlucky at every step. Draw afresh each time.",
        )
    return "Each value goes to one of its neighbours, and on average stays what it was."


def _call(function: Any, values: NDArray[Any], device: str) -> NDArray[np.float64]:
    torch = pytorch.load()
    x = torch.tensor(values, dtype=torch.float32, device=device).reshape(-1, 10)
    with attempt(f"With a float32 tensor of shape {tuple(x.shape)},"):
        result = function(x)
    if not isinstance(result, torch.Tensor) or result.dtype is not torch.bfloat16:
        got = getattr(result, "dtype", type(result).__name__)
        raise NotYet("not-bfloat16", f"It returned {got}, and it should return a bfloat16 tensor.")
    if result.shape != x.shape:
        raise NotYet("wrong-shape", f"For shape {tuple(x.shape)} it gave {tuple(result.shape)}.")
    return as_float64(result).ravel()


def _require_fair(rounded: Any, starts: NDArray[Any], fraction: float, situation: str) -> None:
    """Each value lies `fraction` of the way from its start to the next bfloat16 away from 0."""
    gaps = BFLOAT16.spacing(starts) * np.sign(starts)
    values = starts + fraction * gaps
    got = rounded(values)
    went_on = got == starts + gaps
    if (stray := ~(went_on | (got == starts))).any():
        n = int(stray.argmax())
        raise NotYet(
            "not-a-neighbour",
            f"{situation} it turns {values[n]:.7g} into {got[n]:.7g}.",
            f"The only choices are its neighbours, {starts[n]:.7g} and {(starts + gaps)[n]:.7g}.",
            "The gap between neighbours doubles at each power of two.",
        )
    share = float(went_on.mean())
    if abs(share - fraction) <= _SIGMAS * np.sqrt(fraction * (1 - fraction) / _DRAWS) + _SLACK:
        return
    seen = (
        f"{situation} take values that lie {fraction:.2%} of the way to their neighbour further "
        f"from 0. So {fraction:.2%} of them should go there, and {share:.2%} do."
    )
    if share in (0, 1):
        if any((rounded(values) != got).any() for _ in range(60)):
            raise NotYet(
                "one-draw-for-all", seen, "They all go the same way. Each needs a draw of its own."
            )
        ends = sorted((starts[0], starts[0] + gaps[0]))
        raise NotYet(
            "not-random",
            f"{values[0]:.6g} lies between {ends[0]:.6g} and {ends[1]:.6g}, and it always goes to "
            f"{got[0]:.6g}.",
            "The other neighbour must have its chance, whether it lies above or below.",
            "If you use torch.nextafter, both of its arguments must be bfloat16.",
        )
    if fraction < 0.001:
        raise NotYet(
            "coarse-draws", seen, "So small a chance needs random numbers with float32's digits."
        )
    raise NotYet("biased", seen, "With the wrong chances, weights drift away on their own.")
