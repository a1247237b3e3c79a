"""The training run: read digits by rotary positions, and judge the average of the weights."""

import math
from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.torch_calls import device_of
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

STEPS, BATCH_SIZE = 1000, 32
FIRST_POSITION, PIXELS = 8000, 196
PULL = 0.004
"""The share of the way to the weights that their average goes at each step."""


def _train(answers: Mapping[str, Any], dtype: Any, pixels: Any, context: Context) -> Trained:
    from halfmeasures.frameworks.torch_rules import at_home
    from halfmeasures.lessons.l09_bfloat16 import loop
    from halfmeasures.training import torch_runs

    torch, device = pytorch.load(), device_of(context)
    answers = {name: at_home(answer, device) for name, answer in answers.items()}
    positions = torch.arange(PIXELS, device=device) + FIRST_POSITION
    frequencies = torch.arange(1, PIXELS // 2 + 1, device=device) * (2 * math.pi / PIXELS)
    net = loop.make_net().to(device, dtype)  # Before any answer draws a random number.
    table = torch.cat(list(answers["rotary-table"](positions, frequencies, dtype)), dim=1)
    digits = torch_runs.small_digits(device)
    digits = digits._replace(x_train=digits.x_train.to(dtype) @ table / 10)
    held_out = torch_runs.shrunk(data.images(pixels), device).to(dtype) @ table / 10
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
        scores = net(held_out)
    seen |= {name: torch_runs.sighting(tensor) for name, tensor in kept.items()}
    return trained(scores, losses, torch_runs.are_finite(kept.values()), seen)


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    return _train(answers, pytorch.load().bfloat16, inputs["pixels"], context)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    def table(positions: Any, frequencies: Any, dtype: Any) -> tuple[Any, Any]:
        angles = positions[:, None] * frequencies
        return angles.cos(), angles.sin()

    plain = {
        "rotary-table": table,
        "stochastic-rounding": lambda x: x,
        "compensated-add": lambda total, carry, update: (total + update, carry),
    }
    return _train(plain, pytorch.load().float32, inputs["pixels"], context)
