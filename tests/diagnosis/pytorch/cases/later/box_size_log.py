"""A reconstruction: a detector's targets are logs of box sizes, with 1e-8 added for empty boxes.
In float16 that adds nothing, so a padding box's target is -inf, and masking it gives NaN.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, twins

SOURCE = "https://github.com/rwightman/efficientdet-pytorch/issues/291"
KIND = "training"
CAUSE = "epsilon-underflow"
CULPRIT = "loss"
ALSO = []
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = nn.Sequential(nn.Conv2d(3, 12, 1), nn.BatchNorm2d(12), nn.SiLU(), nn.Conv2d(12, 2, 1))
    images = torch.randn(4, 6, 3, 4, 4)
    matched = torch.rand(4, 6, 1, 4, 4) < 0.7
    sizes = matched * torch.exp(images[:, :, :2] / 2)  # As multiples of the anchor's.
    guard = 1e-7 if repaired else 1e-8

    def loss_at(step):
        predicted = model(images[step % 4])
        targets = torch.log(sizes[step % 4].type_as(predicted) + guard)  # culprit
        return (F.huber_loss(predicted, targets, reduction="none") * matched[step % 4]).mean()

    return model, lambda: fit(torch.optim.SGD(model.parameters(), 0.1, 0.9), loss_at, 50, dtype)


broken, fixed, float32 = twins(build, torch.float16)
