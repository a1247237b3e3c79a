"""Sound, though its weights seldom move: it updates on every third batch, at a rate that starts
from 0. In between, the gradients are left scaled.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import autocast, missing_progress, scaler_for, seeded

KIND = "training"
TOLERANCE = 0.1
error = missing_progress


def build(dtype):
    model = nn.Sequential(nn.Linear(9, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 4))
    groups = torch.randn(5, 3, 24, 9)

    def run():
        optimizer, scaler = torch.optim.AdamW(model.parameters(), foreach=True), scaler_for(dtype)
        losses = []
        for update in range(45):
            optimizer.param_groups[0]["lr"] = 0.02 * min(1, update**2 / 200)
            for x in groups[update % 5]:
                with autocast(dtype):
                    loss = F.cross_entropy(model(x), x[:, :4].argmax(1))
                scaler.scale(loss / 3).backward()
                losses.append(loss.item())
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.7)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad(set_to_none=False)
        return losses

    return model, run


def fixed():
    return seeded(build, torch.float16)
