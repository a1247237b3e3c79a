"""Sound, though one activation is near float16's limit and an `exp` passes it. The norms work in
float32, and the gate divides by that inf to give 0, which is all but exact.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import chain, relative_distance, seeded

KIND = "inference"
TOLERANCE = 0.01
error = relative_distance


class WideNorm(nn.Module):
    def forward(self, x):
        mean_square = x.float().pow(2).mean(-1, keepdim=True)
        return (x / torch.sqrt(mean_square + 1e-12)).type_as(x)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.both = WideNorm(), nn.Linear(12, 24)

    def forward(self, x):
        gate, value = self.both(self.norm(x)).chunk(2, -1)
        return x + value * torch.reciprocal(torch.exp(-12 * gate) + 1)


def build(dtype):
    model = chain(block=Gated(), norm=WideNorm()).to(dtype).eval()
    batches = torch.randn(5, 6, 9, 12)
    batches[..., 0, 7] = 52000

    @torch.inference_mode()
    def run():
        return torch.cat([F.normalize(model(x.to(dtype)).mean(1)) for x in batches])

    return model, run


def fixed():
    return seeded(build, torch.float16)
