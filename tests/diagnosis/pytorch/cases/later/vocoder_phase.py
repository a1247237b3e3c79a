"""A reconstruction: a vocoder's sine source sums its pitch into a phase that grows without bound.
In float16 the phase is soon coarser than a radian, and the tone turns to noise before any overflow.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import chain, relative_distance, twins

SOURCE = "https://github.com/hexgrad/kokoro/pull/353"
KIND = "inference"
CAUSE = "precision-loss"
CULPRIT = "source"
ALSO = [("lost-update", "source")]
TOLERANCE = 0.03
error = relative_distance

RATE = 8000


class Harmonics(nn.Module):
    def __init__(self, whole_numbers):
        super().__init__()
        self.whole_numbers = whole_numbers

    def forward(self, hertz):
        overtones = torch.arange(1, 5)[:, None]
        if self.whole_numbers:  # A counter that wraps at each full turn loses nothing.
            turns = (hertz.long() * overtones).cumsum(-1) % RATE / RATE
        else:
            turns = (hertz * overtones / RATE).cumsum(-1)  # culprit
        return torch.sin(2 * torch.pi * turns).to(hertz.dtype)


def build(dtype, repaired):
    model = chain(source=Harmonics(repaired), mix=nn.Conv1d(4, 1, 5), limit=nn.Tanh())
    model.to(dtype).eval()
    melodies = torch.randint(150, 300, (3, 1, 1, 16)).repeat_interleave(RATE // 4, -1)

    @torch.no_grad()
    def run():
        return torch.cat([model(hertz.to(dtype)) for hertz in melodies])

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
