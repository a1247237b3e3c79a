"""The training run: tiny gradients, a layer that starts at zero, and an outlier in every batch."""

from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.training.convergence import Run

STEPS, MEAN_OVER, OUTLIER = 150, 262_144, 1e6
EMULATED = (
    "The float8 casts are real. The matrix products of their values are emulated, in float32."
)


def _train(net: Any, context: Context) -> tuple[float, list[float], bool]:
    from halfmeasures.lessons.l10_float8 import layers
    from halfmeasures.training.torch_runs import are_finite

    digits = layers.digits_in_blocks(pytorch.device_type(context.device.kind))
    losses = layers.train(
        net, digits, context.seed, steps=STEPS, mean_over=MEAN_OVER, outlier=OUTLIER
    )
    return digits.accuracy(net), losses, are_finite(net.parameters())


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    from halfmeasures.lessons.l10_float8.layers import Delayed, make_net

    torch, quantise = pytorch.load(), answers["tensor-scale"]
    e4m3, e5m2 = torch.float8_e4m3fn, torch.float8_e5m2
    net = make_net(
        pytorch.device_type(context.device.kind),
        context.seed,
        lambda x: quantise(x, e4m3),
        lambda x: quantise(x, e5m2),
        zero_start=True,
    )
    net.first.casts["inputs"] = lambda x: answers["block-scales"](x, e4m3)
    for layer in (net.first, net.second):
        layer.casts["gradients"] = Delayed(lambda x, seen: answers["delayed-scale"](x, e5m2, seen))
    outcome = _train(net, context)
    tensors = {
        f"{name} {what}": sighting
        for name in ("first", "second", "output")
        for what, sighting in net.get_submodule(name).seen.items()
    }
    return Run(*outcome, tensors, EMULATED)


def train_twin(context: Context) -> Run:
    from halfmeasures.lessons.l10_float8.layers import make_net

    device = pytorch.device_type(context.device.kind)
    return Run(*_train(make_net(device, context.seed, zero_start=True), context))
