"""Lesson 09's net and its training loop. Importing this imports PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from halfmeasures.training.torch_runs import Batch

RATE = 5e-5


def make_net() -> Any:
    """In float32, from the global random numbers."""
    net = nn.Sequential()
    net.hidden, net.norm = nn.Linear(196, 64), nn.LayerNorm(64)
    net.relu, net.output = nn.ReLU(), nn.Linear(64, 10)
    return net


def flat_weights(net: Any) -> Any:
    """One vector that shares its memory with all of a net's weights."""
    flat = nn.utils.parameters_to_vector(net.parameters()).detach()
    nn.utils.vector_to_parameters(flat, net.parameters())
    return flat


def train(net: Any, batches: Iterable[Batch], add: Callable[[Any, Any], object]) -> list[float]:
    """Train with Adam, but leave the last step of each update to `add(weights, update)`.

    `weights` is one vector in the net's dtype, to be changed in place. `update` is float32, as
    Adam's moments are here, so that only the addition is under study. Returns the losses.
    """
    weights, parameters = flat_weights(net), list(net.parameters())
    update = torch.zeros_like(weights, dtype=torch.float32)
    adam, losses = torch.optim.Adam([update], RATE), []
    for x, y in batches:
        loss = nn.functional.cross_entropy(net(x.to(weights.dtype)).float(), y)
        update.grad = nn.utils.parameters_to_vector(torch.autograd.grad(loss, parameters)).float()
        update.zero_()
        adam.step()  # From 0, where it lands is the update.
        with torch.no_grad():
            add(weights, update.clone())
        losses.append(loss.item())
    return losses
