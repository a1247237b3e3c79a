"""The training run: read digits by rotary positions, and judge the average of the weights."""

import math
from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.training.convergence import Run

STEPS, BATCH_SIZE = 1000, 32
FIRST_POSITION, PIXELS = 8000, 196
PULL = 0.004
"""The share of the way to the weights that their average goes at each step."""


def _train(answers: Mapping[str, Any], dtype: Any, context: Context) -> Run:
    from halfmeasures.lessons.l09_bfloat16 import loop
    from halfmeasures.training import torch_runs

    torch, device = pytorch.load(), pytorch.device_type(context.device.kind)
    positions = torch.arange(PIXELS, device=device) + FIRST_POSITION
    frequencies = torch.arange(1, PIXELS // 2 + 1, device=device) * (2 * math.pi / PIXELS)
    net = loop.make_net().to(device, dtype)  # Before any answer draws a random number.
    table = torch.cat(list(answers["rotary-table"](positions, frequencies, dtype)), dim=1)
    digits = torch_runs.small_digits(device)
    digits = digits._replace(
        x_train=digits.x_train.to(dtype) @ table / 10, x_test=digits.x_test.to(dtype) @ table / 10
    )
    average = loop.flat_weights(net).clone()
    carry = torch.zeros_like(average)

    def add(weights: Any, update: Any) -> None:
        nonlocal average, carry
        weights.copy_(answers["stochastic-rounding"](weights.float() + update))
        pull = PULL * (weights.float() - average.float())
        average, carry = answers["compensated-add"](average, carry, pull)

    losses = loop.train(net, digits.batches(BATCH_SIZE, STEPS, context.seed), add)
    kept = {"weights": net.hidden.weight, "average": average, "carry": carry, "table": table}
    loop.flat_weights(net).copy_(average)
    with torch_runs.outputs_of(net, ["hidden"]) as seen:
        accuracy = digits.accuracy(net)
    seen |= {name: torch_runs.sighting(tensor) for name, tensor in kept.items()}
    return Run(accuracy, losses, torch_runs.are_finite(kept.values()), seen)


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    return _train(answers, pytorch.load().bfloat16, context)


def train_twin(context: Context) -> Run:
    def table(positions: Any, frequencies: Any, dtype: Any) -> tuple[Any, Any]:
        angles = positions[:, None] * frequencies
        return angles.cos(), angles.sin()

    plain = {
        "rotary-table": table,
        "stochastic-rounding": lambda x: x,
        "compensated-add": lambda total, carry, update: (total + update, carry),
    }
    return _train(plain, pytorch.load().float32, context)
