"""Small nets and batches that lesson 02's checks share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.frameworks import gluon_stand_ins
from halfmeasures.frameworks import mx as mxnet
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64


def linear(weight: NDArray[Any], dtype: str, context: Context, dropout: float = 0) -> Any:
    """One Dense block with these weights and a zero bias."""
    mx = mxnet.load()
    net = mx.gluon.nn.HybridSequential()
    net.add(
        gluon_stand_ins.blocks(context.device.kind).Dense(len(weight), in_units=weight.shape[1])
    )
    if dropout:
        net.add(mx.gluon.nn.Dropout(dropout))
    net.initialize()
    net[0].weight.set_data(mx.nd.array(weight))
    net.cast(dtype)
    return net


def in_batches(x: ArrayLike, y: ArrayLike, sizes: list[int]) -> list[tuple[Any, Any]]:
    """Pairs of float32 NDArrays, of these sizes."""
    array, ends = mxnet.load().nd.array, np.cumsum(sizes)[:-1]
    pairs = zip(np.split(np.asarray(x), ends), np.split(np.asarray(y), ends), strict=True)
    return [(array(images), array(labels)) for images, labels in pairs]


def weights_of(net: Any) -> NDArray[np.float64]:
    return np.concatenate([as_float64(p.data()).ravel() for p in net.collect_params().values()])


def require_dtype(net: Any, dtype: str) -> None:
    found = {np.dtype(p.data().dtype).name for p in net.collect_params().values()}
    if found != {dtype}:
        raise NotYet(
            "casts-net",
            f"It was given a {dtype} net, and left it in {' and '.join(sorted(found))}.",
            "The net's dtype is the caller's choice. It is your code that must adapt.",
        )


def require_number(result: Any) -> float:
    if isinstance(result, bool) or not isinstance(result, int | float | np.floating):
        raise NotYet("not-a-float", f"It returned {type(result).__name__}, and not a float.")
    return float(result)
