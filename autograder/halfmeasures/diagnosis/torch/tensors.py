"""Read tensors without disturbing them, and bring only a sample of a large one off its device."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
import torch

from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.numerics import BFLOAT16, FLOAT16

FORMATS = {torch.float16: FLOAT16, torch.bfloat16: BFLOAT16}
_WHOLE = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_FOLLOWED = {*FORMATS, torch.float32, torch.float64, *_WHOLE}
_SAMPLE, _SAMPLE_ROWS = 8192, 64
HOLD_NO_TENSOR = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device})


@contextmanager
def unseen() -> Iterator[None]:
    """For our own arithmetic, which neither autograd, autocast nor the shadows may see."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
        np.errstate(all="ignore"),
    ):
        yield


def tensors_in(structure: Any) -> list[Any]:
    if isinstance(structure, torch.Tensor):
        return [structure]
    found = []
    for part in structure if type(structure) in (tuple, list) else _parts(structure):
        if type(part) not in HOLD_NO_TENSOR:  # Most arguments hold none, and this runs often.
            found += tensors_in(part)
    return found


def _parts(structure: Any) -> Iterable[Any]:
    if isinstance(structure, dict | Mapping):
        return structure.values()
    if dataclasses.is_dataclass(structure) and not isinstance(structure, type):
        return [getattr(structure, each.name, None) for each in dataclasses.fields(structure)]
    return structure if isinstance(structure, list | tuple) else ()


def is_plain(tensor: Any) -> bool:
    """Whether a tensor is a strided block of ordinary numbers, which a shadow can follow."""
    return (
        type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.layout is torch.strided
        and tensor.dtype in _FOLLOWED
        and not (tensor.is_meta or tensor.is_nested)
        and not torch.nn.parameter.is_lazy(tensor)
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def floats_in(structure: Any) -> list[Any]:
    found = tensors_in(structure)
    return [t for t in found if is_plain(t) and t.is_floating_point() and t.numel()]


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def dtypes(structure: Any) -> tuple[str, ...]:
    """The distinct dtypes of the tensors in a structure, masks left out."""
    names = map(dtype_name, tensors_in(structure))
    return tuple(dict.fromkeys(name for name in names if name != "bool"))


def widen(tensor: Any) -> Any:
    """A narrow tensor as float32. Any other is returned as it is."""
    return tensor.float() if tensor.dtype in FORMATS else tensor


def is_finite(tensor: Any) -> bool:
    if not tensor.is_floating_point() or not tensor.numel():
        return True
    return all(math.isfinite(end.item()) for end in torch.aminmax(tensor))


def read_all(numbers: list[Any]) -> list[float]:
    """The values of some tensors of one element each. A GPU is waited for only once."""
    if len(numbers) < 2:
        return [float(each.item()) for each in numbers]
    device = numbers[0].device
    if any(each.ndim or each.device != device for each in numbers):
        numbers = [each.reshape(()).to(device) for each in numbers]
    return list(torch.stack(numbers).tolist())


def any_broken(outputs: list[Any]) -> bool:
    """Whether an output holds NaN or inf. Among many values, -inf is only a mask."""
    highest = read_all([each.abs() if each.numel() == 1 else each.max() for each in outputs])
    return not all(each < math.inf for each in highest)


def is_weight(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def has_weights(module: Any) -> bool:
    """Whether a module is a model or a part of one, and not a metric or the like."""
    return bool(module._parameters) or next(module.parameters(), None) is not None


def norm(tensor: Any) -> float:
    return float(torch.linalg.vector_norm(widen(tensor)))


def array(tensor: Any) -> Array:
    """A copy of all the values. Lending memory to NumPy would stop a tensor being resized."""
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if copy.dtype is torch.bfloat16:
        return np.asarray(copy.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.asarray(copy.numpy())


def sample(tensor: Any) -> Array:
    """Some rows and columns, the same ones from any tensor of this shape."""
    if tensor.numel() <= _SAMPLE:
        return array(tensor)
    rows = tensor[:: math.ceil(len(tensor) / _SAMPLE_ROWS)] if tensor.ndim > 1 else tensor[None]
    rows = rows.reshape(len(rows), -1)
    return array(rows[:, :: gaps.stride_for(rows.shape[1], _SAMPLE // len(rows))])
