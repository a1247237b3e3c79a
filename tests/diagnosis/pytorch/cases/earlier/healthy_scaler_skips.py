"""Sound, though many gradients overflow: the scaler begins much too high, and keeps trying a
higher scale. It skips those steps of a fused AdamW, and the rest are clipped after unscaling.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import autocast, missing_progress, mlp, scaler_for, seeded

KIND = "training"
TOLERANCE = 0.1
error = missing_progress


def build(dtype):
    model = mlp(8, 32, 4)
    x = torch.randn(6, 50, 8)
    y = 2 * x[..., :4].sin() + x[..., 4:].relu()

    def run():
        optimizer, losses = torch.optim.AdamW(model.parameters(), 2e-2, fused=True), []
        scaler = scaler_for(dtype, init_scale=2.0**27, growth_interval=6)
        for step in range(110):
            model.zero_grad()
            with autocast(dtype):
                loss = F.mse_loss(model(x[step % 6]), y[step % 6])
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.5)
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        return losses

    return model, run


def fixed():
    return seeded(build, torch.float16)
