"""A reconstruction: retention works out its decay rates in the dtype of its input.
Bfloat16 rounds the slow rates up to 1, so the distant past weighs as much as the present.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import chain, fit, missing_progress, twins

SOURCE = "https://github.com/fkodom/yet-another-retnet/pull/25"
KIND = "training"
CAUSE = "precision-loss"
CULPRIT = "retention"
ALSO = [("epsilon-underflow", "retention")]
TOLERANCE = 0.05
error = missing_progress

LENGTH = 3000


class Retention(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.widens = widens

    def forward(self, values):
        leaks = torch.tensor([1 / 560, 1 / 900]).to(torch.float32 if self.widens else values.dtype)
        kept = (1 - leaks) ** torch.arange(LENGTH, 0, -1)[:, None]  # culprit
        return (kept.type_as(values) * values).sum(1) / 200


def build(dtype, repaired):
    model = chain(value=nn.Linear(1, 2, False), retention=Retention(repaired), head=nn.Linear(2, 1))
    signals = torch.randn(24, 20, 1).repeat_interleave(LENGTH // 20, 1)
    recent = torch.exp(-torch.arange(LENGTH, 0, -1) / 700) @ signals / 200

    def loss_at(step):
        return F.mse_loss(model(signals), recent)

    return model, lambda: fit(torch.optim.Adam(model.parameters(), 4e-2), loss_at, 50, dtype)


broken, fixed, float32 = twins(build, torch.bfloat16)
