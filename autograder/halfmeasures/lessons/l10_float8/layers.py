"""A net whose matrix products take float8 inputs, and its training loop. This imports PyTorch.

The values are really cast to float8. They are then multiplied in float32, which is what float8
hardware computes too, so that the lesson runs on any device.
"""

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from halfmeasures.training import torch_runs
from halfmeasures.training.torch_runs import SmallDigits

Cast = Callable[[Any], tuple[Any, Any]]
"""From a float32 tensor to float8 values and their scale, or a scale for each block of a row."""

PIXELS, WIDTH, BATCH_SIZE, RATE = 192, 64, 128, 3e-3
HISTORY = 16


def digits_in_blocks(device: str) -> SmallDigits:
    """Without four blank pixels of a corner, an image is a whole number of blocks of 32."""
    digits = torch_runs.small_digits(device)
    return digits._replace(x_train=digits.x_train[:, -PIXELS:], x_test=digits.x_test[:, -PIXELS:])


def dequantise(values: Any, scale: Any) -> Any:
    """The float32 numbers that float8 values stand for."""
    scale = torch.as_tensor(scale, device=values.device).float()
    return (values.float().reshape(scale.numel(), -1) * scale.reshape(-1, 1)).reshape(values.shape)


class _Through(torch.autograd.Function):
    """Apply one function to a tensor on the way forward, and another to its gradient."""

    @staticmethod
    def forward(context: Any, x: Any, forward: Any, backward: Any) -> Any:
        context.on_the_way_back = backward
        return forward(x.clone())

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None, None]:
        return context.on_the_way_back(gradient.clone()), None, None


class Float8Linear(nn.Linear):
    """`casts` has one for the "inputs", the "weights" and the "gradients". None leaves float32."""

    def __init__(self, inputs: int, outputs: int, casts: dict[str, Cast | None]) -> None:
        super().__init__(inputs, outputs)
        self.casts = casts
        self.seen: torch_runs.Sightings = {}

    def _rounding(self, what: str) -> Callable[[Any], Any]:
        def rounded(x: Any) -> Any:
            if not (cast := self.casts.get(what)):
                return x
            values, scale = cast(x)
            self.seen[what] = torch_runs.sighting(values)
            return dequantise(values, scale).reshape(x.shape)

        return rounded

    def forward(self, x: Any) -> Any:
        unchanged = self._rounding("nothing")
        x = _Through.apply(x, self._rounding("inputs"), unchanged)
        weight = _Through.apply(self.weight, self._rounding("weights"), unchanged)
        return _Through.apply(x @ weight.T, unchanged, self._rounding("gradients")) + self.bias


@dataclass
class Delayed:
    """One tensor's history, for `cast(x, history)`. It begins with the first tensor not all 0."""

    cast: Callable[[Any, list[float]], tuple[Any, Any]]
    history: collections.deque[float] = field(
        default_factory=lambda: collections.deque(maxlen=HISTORY)
    )

    def __call__(self, x: Any) -> tuple[Any, Any]:
        largest = float(x.abs().max())
        result = self.cast(x, list(self.history) or [largest or 1.0])
        self.history.extend([largest] if largest else [])
        return result


def make_net(
    device: str,
    seed: int,
    forward: Cast | None = None,
    backward: Cast | None = None,
    *,
    zero_start: bool = False,
) -> Any:
    """`forward` casts each layer's inputs and weights, and `backward` the gradients that it gets.

    With `zero_start`, the output layer's weights begin as zeros.
    """
    torch.manual_seed(seed)

    def linear(inputs: int, outputs: int) -> Float8Linear:
        casts = {"inputs": forward, "weights": forward, "gradients": backward}
        return Float8Linear(inputs, outputs, casts)

    net = nn.Sequential()
    net.first, net.norm1, net.relu1 = linear(PIXELS, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()
    net.second, net.norm2, net.relu2 = linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU()
    net.output = linear(WIDTH, 10)
    if zero_start:
        nn.init.zeros_(net.output.weight)
    return net.to(device)


def train(
    net: Any,
    digits: SmallDigits,
    seed: int,
    *,
    steps: int = 80,
    mean_over: int = BATCH_SIZE,
    outlier: float = 1.0,
) -> list[float]:
    """Train with Adam, and return each batch's mean loss.

    The gradients are those of a batch's share in a mean over `mean_over` examples. One image of
    each batch is multiplied by `outlier`.
    """
    optimizer, losses = torch.optim.Adam(net.parameters(), RATE, eps=1e-12), []
    for x, y in digits.batches(BATCH_SIZE, steps, seed):
        x[0] *= outlier
        loss = nn.functional.cross_entropy(net(x), y)
        loss.backward(torch.full_like(loss, BATCH_SIZE / mean_over))
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses
