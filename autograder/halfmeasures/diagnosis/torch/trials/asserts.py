"""Raise where a GPU would trip a device-side assert, which no later trial could survive.

These are the asserts that a NaN or a rounded id reaches. A CPU raises at the same calls by itself.
"""

from collections.abc import Callable
from typing import Any

import torch

from halfmeasures.diagnosis.torch import tensors


def _can_be_sampled(input: Any, *_: Any, **__: Any) -> Any:
    return (input.isfinite() & (input >= 0)).all() & (input > 0).any(-1).all()


def _are_chances(input: Any, *_: Any, **__: Any) -> Any:
    return ((input >= 0) & (input <= 1)).all()


def _are_rows(*args: Any, **kwargs: Any) -> Any:
    """`torch.embedding` takes its table first, and `F.embedding` takes it second."""
    ids, table = sorted(tensors.tensors_in((args, kwargs)), key=torch.is_floating_point)
    return _lie_in(ids, 0, len(table))


def _are_along_a_dimension(input: Any, dim: int, index: Any, *_: Any, **__: Any) -> Any:
    return _lie_in(index, 0, input.shape[dim] if input.ndim else 1)


def _are_subscripts(input: Any, key: Any, *_: Any) -> Any:
    """Only the leading ones: after `...`, None or a mask, the positions no longer match."""
    for size, each in zip(input.shape, key if isinstance(key, tuple) else (key,), strict=False):
        if isinstance(each, torch.Tensor) and each.dtype in (torch.int32, torch.int64):
            if not _lie_in(each, -size, size):
                return False
        elif not isinstance(each, int | slice):
            break
    return True


def _lie_in(ids: Any, start: int, stop: int) -> Any:
    return ((ids >= start) & (ids < stop)).all()


_OUT_OF_RANGE = "an index is out of range"
_NEEDS: dict[str, tuple[Callable[..., Any], str]] = {
    "multinomial": (_can_be_sampled, "the probabilities hold inf or NaN, or are not positive"),
    **dict.fromkeys(
        ["binary_cross_entropy", "bernoulli"], (_are_chances, "a probability is not from 0 to 1")
    ),
    "embedding": (_are_rows, _OUT_OF_RANGE),
    **dict.fromkeys(["__getitem__", "__setitem__"], (_are_subscripts, _OUT_OF_RANGE)),
    **dict.fromkeys(
        [
            "gather",
            "index_select",
            "scatter",
            "scatter_",
            "scatter_add",
            "scatter_add_",
            "index_add",
            "index_add_",
        ],
        (_are_along_a_dimension, _OUT_OF_RANGE),
    ),
}


def forestall(name: str, args: Any, kwargs: Any) -> None:
    """Raise if this call of a PyTorch function would trip an assert."""
    need = _NEEDS.get(name)
    if need and any(map(_is_on_a_gpu, tensors.tensors_in((args, kwargs)))):
        is_met, otherwise = need
        with tensors.unseen():
            if not is_met(*args, **kwargs):
                raise RuntimeError(f"In {name}, {otherwise}. That trips a device-side assert.")


def _is_on_a_gpu(tensor: Any) -> bool:
    return bool(tensor.is_cuda and tensors.is_plain(tensor))
