"""A reconstruction: float16 autocast without a scaler, and a lightly weighted mean over all pixels.
That term's gradient rounds to 0, so its head stays as it began while the other head learns.
"""

import torch
import torch.nn.functional as F
from torch import nn

from device import DEVICE
from diagnosis.pytorch.cases import autocast, missing_progress, twins

SOURCE = "https://github.com/engichang1467/Open-Rig3R/issues/35"
KIND = "training"
CAUSE = "gradient-underflow"
CULPRIT = "optimizer"
ALSO = [("gradient-underflow", where) for where in ("rays", "rays.0", "rays.2")]
TOLERANCE = 0.1
error = missing_progress


def head(channels):
    return nn.Sequential(nn.Conv2d(2, 8, 1), nn.Tanh(), nn.Conv2d(8, channels, 1))


def build(dtype, repaired):
    model = nn.ModuleDict({"depth": head(1), "rays": head(4)})
    pictures = torch.randn(6, 2, 32, 32)
    depth, rays = pictures.mean(1, keepdim=True), torch.cat([pictures, -pictures], 1).sin()

    def run():
        """Returns the plain sum of the two terms, in which the light one can be seen."""
        optimizer, losses = torch.optim.Adam(model.parameters(), 2e-2), []
        scaler = torch.amp.GradScaler(DEVICE, enabled=repaired and dtype == torch.float16)
        for _ in range(40):
            optimizer.zero_grad()
            with autocast(dtype):
                heavy = F.mse_loss(model.depth(pictures), depth)
                light = F.mse_loss(model.rays(pictures), rays)
            scaler.scale(heavy + 1e-4 * light).backward()  # culprit
            scaler.step(optimizer)
            scaler.update()
            losses.append((heavy + light).item())
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
