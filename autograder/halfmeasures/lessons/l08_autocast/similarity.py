"""The check of `cosine`."""

from typing import Any

import numpy as np

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, difference

TOLERANCE = 0.02
"""Wide enough that an answer in bfloat16 always passes, and never only by luck."""
_LOSS_SCALE = 1024


def check(cosine: Any, context: Context) -> str:
    torch, rng = pytorch.load(), context.rng()
    device = pytorch.device_type(context.device.kind)
    for dtype in (torch.float16, torch.float32):
        for sizes in ((1,), (100,), (1000,), (0.01,), (1000, 0.01)):
            width = int(rng.integers(24, 40))
            b = rng.uniform(-1, 1, (int(rng.integers(5, 9)), width))
            a = b[rng.integers(len(b), size=12)] * 0.8 + rng.uniform(-0.2, 0.2, (12, width))
            a, b = (
                torch.tensor(rows * np.resize(sizes, (len(rows), 1)), dtype=dtype, device=device)
                for rows in (a, b)
            )
            reach = ", and others up to ".join(f"{size:g}" for size in sizes)
            situation = f"With {str(dtype).removeprefix('torch.')} rows of values up to {reach},"
            _require_values(cosine, a, b, situation, is_small=min(sizes) < 1)
            if sizes == (100,):
                _require_gradients(cosine, a, b, situation)
    return "The cosines are right inside autocast, for large values and for small."


def _exact(a: Any, b: Any) -> Any:
    normalize = pytorch.load().nn.functional.normalize
    return normalize(a.double(), dim=1) @ normalize(b.double(), dim=1).T


def _under_autocast(cosine: Any, a: Any, b: Any, situation: str) -> Any:
    torch = pytorch.load()
    with attempt(situation), torch.autocast(a.device.type, torch.float16):
        result = cosine(a, b)
    if not isinstance(result, torch.Tensor):
        raise NotYet("not-a-tensor", f"It returned {type(result).__name__}, and not a tensor.")
    return result


def _require_values(cosine: Any, a: Any, b: Any, situation: str, *, is_small: bool) -> None:
    expected = _exact(a, b)
    result = _under_autocast(cosine, a.clone(), b.clone(), situation)
    if not (gap := difference(result, expected, rtol=0, atol=TOLERANCE)):
        return
    seen = f"{situation} it is wrong inside autocast: {gap}."
    if result.shape != expected.shape:
        raise NotYet("wrong-shape", seen, "It should have a row for each row of a.")
    if _is_right_without_autocast(cosine, a, b):
        raise NotYet(
            "autocast-casts-back",
            seen,
            "Outside autocast it is right. Inside, a matrix product casts its inputs to float16, "
            "whatever they were.",
        )
    is_near = not difference(result, expected, rtol=0, atol=0.2)
    if is_small or (a.abs().max() <= 1 and is_near):
        raise NotYet(
            "fails-when-small",
            seen,
            "What makes room for large values pushes small ones towards 0.",
        )
    if a.abs().max() <= 1:
        raise NotYet("wrong-values", seen, "These values are harmless, so look at the formula.")
    raise NotYet(
        "overflows",
        seen,
        "No cosine is larger than 1, but something on the way to it passes 65,504.",
        "Look at the dtype of both the matrix product and the product of the two lengths.",
    )


def _is_right_without_autocast(cosine: Any, a: Any, b: Any) -> bool:
    try:
        return not difference(cosine(a.clone(), b.clone()), _exact(a, b), rtol=0, atol=TOLERANCE)
    except Exception:
        return False


def _require_gradients(cosine: Any, a: Any, b: Any, situation: str) -> None:
    torch = pytorch.load()
    a, b = a.requires_grad_(), b.requires_grad_()
    weights = torch.randn(len(a), len(b), device=a.device) * _LOSS_SCALE
    result = _under_autocast(cosine, a.clone(), b.clone(), situation)
    with attempt("When its gradient was taken,", turn="no-gradient"):
        gradients = torch.autograd.grad((result.float() * weights).sum(), (a, b))
    expected = torch.autograd.grad((_exact(a, b) * weights).sum(), (a, b))
    for name, got, right in zip("ab", gradients, expected, strict=True):
        if gap := difference(got, right, rtol=0.05, atol=0.02 * float(right.abs().max())):
            raise NotYet(
                "wrong-gradient",
                f"{situation} its values are right, but not its gradient by {name}: {gap}.",
            )
