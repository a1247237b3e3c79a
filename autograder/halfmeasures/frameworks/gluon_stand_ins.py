"""Stand-ins for Gluon's Conv2D and Dense, since MXNet has no float16 matrix product on a CPU.

They keep float16 weights, inputs, outputs and gradients, and multiply in float32, as Tensor Cores
accumulate. Mismatched dtypes go to the engine untouched, so that the error is MXNet's own.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from halfmeasures.frameworks import mx

EMULATION = "Conv2D and Dense are CPU stand-ins: float16 in and out, multiplied in float32."


class Blocks(NamedTuple):
    """The two block classes, and a sentence that says which kind they are."""

    Conv2D: Any
    Dense: Any
    description: str


def _stand_in(native: Any) -> Any:
    def hybrid_forward(self: Any, ops: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        # A symbol, met when shapes are inferred or a net is hybridized, has no dtype to ask for.
        dtypes = (self.weight.dtype, getattr(x, "dtype", self.weight.dtype))
        if any(np.dtype(dtype) != np.float16 for dtype in dtypes):
            return native.hybrid_forward(self, ops, x, weight, bias)
        wide = [ops.cast(each, "float32") for each in (x, weight, bias) if each is not None]
        return ops.cast(native.hybrid_forward(self, ops, *wide), "float16")

    return type(native.__name__, (native,), {"hybrid_forward": hybrid_forward, "__doc__": __doc__})


@functools.cache
def blocks(kind: str) -> Blocks:
    """Gluon's own blocks for a `gpu`, and the stand-ins for a `cpu`."""
    nn = mx.load().gluon.nn
    if kind == "gpu":
        return Blocks(nn.Conv2D, nn.Dense, "On this GPU, Conv2D and Dense are Gluon's own.")
    return Blocks(_stand_in(nn.Conv2D), _stand_in(nn.Dense), EMULATION)
