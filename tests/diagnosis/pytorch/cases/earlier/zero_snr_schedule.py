"""A reconstruction: a noise schedule's last entry is a tiny stand-in for 0, held in a buffer.
`.half()` makes it a real 0, so the sampler starts from a sigma of inf, though it works in float32.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import mlp, relative_distance, twins

SOURCE = "https://github.com/AUTOMATIC1111/stable-diffusion-webui/issues/14071"
KIND = "inference"
CAUSE = "epsilon-underflow"
CULPRIT = "schedule"
ALSO = []
TOLERANCE = 0.05
error = relative_distance


class Schedule(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("alphas", torch.tensor([5e-9, 0.02, 0.1, 0.3, 0.6, 0.9, 1.0]))

    def forward(self):
        return (1 / self.alphas.float() - 1).sqrt()  # culprit


class Euler(nn.Module):
    def __init__(self):
        super().__init__()
        self.schedule, self.denoiser = Schedule(), mlp(6, 24, 6)

    def forward(self, noise):
        sigmas = self.schedule()
        sample = sigmas[0] * noise
        for sigma, lower in sigmas.unfold(0, 2, 1):
            unit = sample / torch.sqrt(sigma**2 + 1)
            guess = self.denoiser(unit.type_as(self.denoiser.head.weight)).float()
            sample = torch.lerp(guess, sample, lower / sigma)
        return sample


def build(dtype, repaired):
    model = Euler().eval()
    model.get_submodule("denoiser" if repaired else "").to(dtype)
    starts = torch.randn(3, 5, 6)

    @torch.no_grad()
    def run():
        return torch.cat([model(noise) for noise in starts])

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
