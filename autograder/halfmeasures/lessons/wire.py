"""All that passes between a drive and its judge: JSON of limited size, with arrays in base64."""

import json
import math
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

from halfmeasures.lessons.seen import Opaque, Raised, Seen, Tensor, as_data, is_numeric, named

LIMIT = 16 * 2**20  # Characters.
_CONTAINERS = {"tuple": tuple, "set": set}


class Unreadable(ValueError):
    """Text that is too long, or that `pack` did not write."""


def pack(value: Any) -> str:
    return json.dumps(_to_json(as_data(value)))


def unpack(text: str) -> Any:
    """It runs nothing that the text names, and so may read what a learner's kernel sent."""
    if len(text) > LIMIT:
        raise Unreadable(f"it is larger than the limit of {LIMIT >> 20} MB")
    try:
        return json.loads(text, object_hook=_from_json)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise Unreadable("it is not in the form that a check sends") from None


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        kind = "scalar" if isinstance(value, np.generic) else "array"
        name = type(value).__name__ if isinstance(value, Tensor) else None
        return {kind: [value.dtype.name, value.shape, b64encode(value.tobytes()).decode(), name]}
    if isinstance(value, dict):
        pairs = [[_to_json(key), _to_json(each)] for key, each in value.items()]
        if isinstance(value, Seen):
            return {"seen": pairs, "error": value.error and value.error.args}
        return {"dict": pairs}
    if isinstance(value, list | tuple | set):
        items = list(map(_to_json, value))
        return items if isinstance(value, list) else {type(value).__name__: items}
    return {"opaque": type(value).__name__} if isinstance(value, Opaque) else value


def _from_json(node: dict[str, Any]) -> Any:
    match node:
        case {"array": [str(dtype), list(shape), str(content), name]}:
            array = _array(dtype, shape, content)
            return array if name is None else array.view(named(Tensor, str(name)))
        case {"scalar": [str(dtype), [], str(content), None]}:
            return _array(dtype, [], content)[()]
        case {"seen": list(pairs), "error": error}:
            seen = Seen(pairs)
            seen.error = None if error is None else Raised(*(str(part)[:400] for part in error))
            return seen
        case {"dict": list(pairs)}:
            return dict(pairs)
        case {"opaque": str(name)}:
            return named(Opaque, name)()
    [(kind, items)] = node.items()
    if kind not in _CONTAINERS:
        raise ValueError(kind)
    return _CONTAINERS[kind](items)


def _array(dtype_name: str, shape: list[int], content: str) -> Any:
    if dtype_name not in np.sctypeDict:  # Lesson 00 needs no other, and a browser may have none.
        import ml_dtypes  # noqa: F401  It teaches NumPy the names of its dtypes.
    dtype = np.dtype(dtype_name)
    # An empty array's other axes could be of any length, and a judge might loop over one.
    if not is_numeric(dtype) or math.prod(max(1, int(length)) for length in shape) > LIMIT:
        raise ValueError(dtype_name)
    return np.frombuffer(b64decode(content), dtype).reshape(shape).copy()
