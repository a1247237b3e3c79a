"""A reconstruction of two reports in one float16 model. A hand-written channel norm squares values
above 256, and silently gives 0. Later a guard of 1e-10 is 0, so a blank patch's descriptor is NaN.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import chain, relative_distance, twins

SOURCE = "https://github.com/facebookresearch/ConvNeXt/issues/80"
SECOND_SOURCE = "https://github.com/kornia/kornia/issues/4224"
KIND = "inference"
CAUSE = "forward-overflow"
CULPRIT = "norm"
ALSO = [("epsilon-underflow", "unit")]  # The second fault. A cure has to repair both.
TOLERANCE = 0.02
error = relative_distance


class ChannelNorm(nn.Module):
    def __init__(self, repaired):
        super().__init__()
        self.repaired = repaired

    def forward(self, maps):
        centred = maps - maps.mean(1, keepdim=True)
        if self.repaired:
            return centred / (maps.std(1, correction=0, keepdim=True) + 1e-6)
        return centred / (centred.pow(2).mean(1, keepdim=True) + 1e-6).sqrt()  # culprit


class UnitLength(nn.Module):
    def __init__(self, repaired):
        super().__init__()
        self.repaired = repaired

    def forward(self, maps):
        guarded = (maps.float() if self.repaired else maps).flatten(1) + 1e-10  # culprit
        return (guarded / guarded.norm(dim=1, keepdim=True)).to(maps.dtype)  # culprit


def build(dtype, repaired):
    model = chain(
        stem=nn.Conv2d(1, 12, 4, stride=4, bias=False),
        norm=ChannelNorm(repaired),
        act=nn.GELU(),
        project=nn.Conv2d(12, 32, 4, bias=False),
        unit=UnitLength(repaired),
    )
    nn.init.normal_(model.stem.weight, std=60)  # A deep stage's activations are this large.
    model.to(dtype).eval()
    images = torch.rand(3, 8, 1, 16, 16)
    images[1, 5] = 0

    @torch.no_grad()
    def run():
        return torch.cat([model(patches.to(dtype)) for patches in images])

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
