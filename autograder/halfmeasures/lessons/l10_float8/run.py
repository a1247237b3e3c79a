"""The training run: tiny gradients, a layer that starts at zero, and an outlier in every batch."""

from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.torch_calls import device_of
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

STEPS, MEAN_OVER, OUTLIER = 150, 262_144, 1e6
EMULATED = (
    "The float8 casts are real. The matrix products of their values are emulated, in float32."
)


def _train(net: Any, pixels: Any, context: Context) -> tuple[Any, list[float], bool]:
    from halfmeasures.lessons.l10_float8 import layers
    from halfmeasures.training.torch_runs import are_finite, shrunk

    digits = layers.digits_in_blocks(device_of(context))
    losses = layers.train(
        net, digits, context.seed, steps=STEPS, mean_over=MEAN_OVER, outlier=OUTLIER
    )
    held_out = shrunk(data.images(pixels), device_of(context))[:, -layers.PIXELS :]
    return net(held_out), losses, are_finite(net.parameters())


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    from halfmeasures.frameworks.torch_rules import E4M3Casts, at_home
    from halfmeasures.lessons.l10_float8.layers import Delayed, make_net

    def cast(exercise: str, *args: Any) -> Any:
        with E4M3Casts(saturate=True):
            return at_home(answers[exercise], device_of(context))(*args)

    torch = pytorch.load()
    e4m3, e5m2 = torch.float8_e4m3fn, torch.float8_e5m2
    net = make_net(
        device_of(context),
        context.seed,
        lambda x: cast("tensor-scale", x, e4m3),
        lambda x: cast("tensor-scale", x, e5m2),
        zero_start=True,
    )
    net.first.casts["inputs"] = lambda x: cast("block-scales", x, e4m3)
    for layer in (net.first, net.second):
        layer.casts["gradients"] = Delayed(lambda x, seen: cast("delayed-scale", x, e5m2, seen))
    outcome = _train(net, inputs["pixels"], context)
    tensors = {
        f"{name} {what}": sighting
        for name in ("first", "second", "output")
        for what, sighting in net.get_submodule(name).seen.items()
    }
    return trained(*outcome, tensors, EMULATED)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    from halfmeasures.lessons.l10_float8.layers import make_net

    net = make_net(device_of(context), context.seed, zero_start=True)
    return trained(*_train(net, inputs["pixels"], context))
