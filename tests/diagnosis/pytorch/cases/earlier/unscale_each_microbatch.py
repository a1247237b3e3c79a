"""A reconstruction: a loop that accumulates gradients unscales them after every backward pass.
GradScaler allows that once for each update, and raises the second time.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import autocast, missing_progress, mlp, scaler_for, twins

SOURCE = "https://github.com/microsoft/Swin-Transformer/issues/311"
KIND = "training"
CAUSE = "loss-scale-misuse"
CULPRIT = "optimizer"
ALSO = []
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = mlp(7, 24, 3)
    parts = torch.randn(3, 30, 7)

    def run():
        optimizer, scaler = torch.optim.AdamW(model.parameters(), 3e-2), scaler_for(dtype)
        losses = []
        for _ in range(30):
            optimizer.zero_grad()
            for number, x in enumerate(parts, 1):
                with autocast(dtype):
                    loss = F.cross_entropy(model(x), x[:, 4:].argmin(1))
                scaler.scale(loss / len(parts)).backward()
                losses.append(loss.item())
                if number == len(parts) or not repaired:
                    scaler.unscale_(optimizer)  # culprit
                    nn.utils.clip_grad_norm_(model.parameters(), 2.0)
            scaler.step(optimizer)
            scaler.update()
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
