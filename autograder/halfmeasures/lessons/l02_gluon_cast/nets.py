"""Small nets and batches that lesson 02's drives share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halfmeasures.frameworks import gluon_stand_ins
from halfmeasures.frameworks import mx as mxnet
from halfmeasures.lessons.model import Context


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


def parameters_of(net: Any) -> list[NDArray[Any]]:
    return [parameter.data().asnumpy() for parameter in net.collect_params().values()]
