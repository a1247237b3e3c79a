"""A reconstruction: the backward pass of `atan2` forms 1 / (a² + b²), which is inf in float16 for a
quiet frequency bin. No loss scale helps, so the scaler skips every step while the loss is finite.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, twins

SOURCE = "https://github.com/pytorch/pytorch/issues/193040"
KIND = "training"
CAUSE = "forward-overflow"
CULPRIT = "loss"
ALSO = [("epsilon-underflow", "loss")]
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = nn.Sequential(
        nn.Conv1d(2, 16, 1, bias=False), nn.Tanh(), nn.Conv1d(16, 2, 1, bias=False)
    )
    spectra = torch.randn(4, 8, 2, 32) * torch.logspace(0, -2, 32)
    wanted = torch.atan2(spectra[:, :, 1], spectra[:, :, 0]) + 2

    def loss_at(step):
        predicted = model(spectra[step % 4])
        real, imaginary = (predicted.float() if repaired else predicted).unbind(1)
        phase = torch.atan2(imaginary, real)  # culprit
        return (1 - torch.cos(phase - wanted[step % 4])).mean()

    return model, lambda: fit(torch.optim.Adam(model.parameters(), 1e-2), loss_at, 60, dtype)


broken, fixed, float32 = twins(build, torch.float16)
