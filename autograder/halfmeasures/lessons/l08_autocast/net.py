"""The pretrained model that lesson 08 fine-tunes. Importing this imports PyTorch."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from halfmeasures.training.torch_runs import small_digits

Similarity = Callable[[Any, Any], Any]
RANK, SHARPNESS = 8, 10
LARGE = 64
"""By how much the large checkpoint's features and prototypes are larger."""


class Adapted(nn.Module):
    """A frozen linear layer, with a small detour that trains: a LoRA adapter."""

    def __init__(self, base: Any) -> None:
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, RANK, bias=False)
        self.up = nn.Linear(RANK, base.out_features, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Any) -> Any:
        return self.base(x) + self.up(self.down(x))


def _cosine(a: Any, b: Any) -> Any:
    return a @ b.T / (a.norm(dim=1, keepdim=True) * b.norm(dim=1))


class Head(nn.Module):
    """Scores each digit by how closely the features point the way of its prototype."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(10, width))
        self.cosine: Similarity = _cosine

    def forward(self, features: Any) -> Any:
        return SHARPNESS * self.cosine(features, self.prototypes)


@functools.cache
def _trained(seed: int) -> Any:
    """Trained in float32 on upright digits, then frozen and given its adapters."""
    with torch.random.fork_rng([]), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        torch.default_generator.manual_seed(seed)
        model = nn.Sequential()
        model.first, model.norm1, model.relu1 = nn.Linear(196, 64), nn.LayerNorm(64), nn.ReLU()
        model.second, model.norm2, model.relu2 = nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU()
        model.features, model.head = nn.Linear(64, 32), Head(32)
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for x, y in small_digits("cpu").batches(64, 150, seed):
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()
        model.requires_grad_(False)
        model.first, model.second = Adapted(model.first), Adapted(model.second)
    return model


def pretrained(device: str, seed: int, *, large: bool = False, cosine: Similarity = _cosine) -> Any:
    """A fresh float32 copy. The `large` one gives the same answers from larger features."""
    model = copy.deepcopy(_trained(seed))
    model.head.cosine = cosine
    if large:
        for weight in (*model.features.parameters(), model.head.prototypes):
            weight.mul_(LARGE)
    return model.to(device)
