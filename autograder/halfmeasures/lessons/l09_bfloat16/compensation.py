"""The check of `compensated-add`."""

from typing import Any

import numpy as np

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt
from halfmeasures.numerics import BFLOAT16

STEPS = 400
_SHAPE = (16, 16)


def check(add_compensated: Any, context: Context) -> str:
    torch, rng = pytorch.load(), context.rng()
    device = pytorch.device_type(context.device.kind)
    signs = rng.choice([-1, 1], _SHAPE)
    start = BFLOAT16.round(signs * rng.uniform(1, 2, _SHAPE) * 2.0 ** rng.integers(-8, 8, _SHAPE))
    drift = start * rng.uniform(4e-4, 9e-4, _SHAPE) * rng.choice([-1, 1], _SHAPE)
    updates = drift * rng.uniform(0, 2, (STEPS, *_SHAPE))
    total = torch.tensor(start, dtype=torch.bfloat16, device=device)
    carry, is_carry_used = torch.zeros_like(total), False
    for update in torch.tensor(updates, dtype=torch.float32, device=device):
        with attempt("With a bfloat16 total and carry, and a float32 update,"):
            result = add_compensated(total.clone(), carry.clone(), update.clone())
        total, carry = _require_pair(result)
        is_carry_used |= bool(carry.any())

    got, expected = as_float64(total), start + updates.sum(axis=0)
    allowed = BFLOAT16.spacing(expected) + 0.05 * np.abs(expected - start)
    if not is_carry_used and np.mean(got == start) < 0.5:
        raise NotYet(
            "carry-unused",
            f"After {STEPS} small updates the total has moved, and the carry has always been 0.",
            "Whatever the total cannot take up should be kept in the carry, and nowhere else.",
        )
    if (np.abs(got - expected) <= allowed).all():
        return f"After {STEPS} updates that are each too small to count, the total has them all."
    worst = np.nan_to_num(np.abs(got - expected) / allowed, nan=np.inf).argmax()
    seen = (
        f"From {start.flat[worst]:.4g}, {STEPS} small updates should lead to "
        f"{expected.flat[worst]:.4g}. The total is {got.flat[worst]:.4g}."
    )
    if not is_carry_used:
        raise NotYet(
            "carry-stays-zero",
            seen,
            "The carry has always been 0, so what rounding drops is gone for good.",
            "To measure what was dropped, compare with a sum that has not been rounded.",
        )
    if np.mean(got == start) > 0.5:
        raise NotYet(
            "carry-never-arrives",
            seen,
            "The carry never grows enough to move the total. Does the new carry include the old?",
            "It is rounded away if it is added to the total while both are still bfloat16.",
        )
    raise NotYet(
        "wrong-total",
        seen,
        "Each update must count once: in the total, or else in the carry until the total takes it.",
        "Return the total first, and then the carry.",
    )


def _require_pair(result: Any) -> tuple[Any, Any]:
    torch = pytorch.load()
    is_pair = isinstance(result, tuple | list | torch.Tensor) and len(result) == 2
    if not (is_pair and all(isinstance(each, torch.Tensor) for each in result)):
        raise NotYet("not-a-pair", "It should return two tensors: the new total and the new carry.")
    for name, tensor in zip(("total", "carry"), result, strict=True):
        if tensor.dtype is not torch.bfloat16:
            raise NotYet(
                f"wide-{name}",
                f"The {name} that it returns is {tensor.dtype}, and it should be bfloat16.",
                "Work in float32 if you like, but what is kept between steps must be narrow.",
            )
        if tensor.shape != _SHAPE:
            raise NotYet(
                "wrong-shape", f"For shape {_SHAPE}, its {name} has {tuple(tensor.shape)}."
            )
    return result[0], result[1]
