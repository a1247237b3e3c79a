"""A reconstruction: one autocast block surrounds all of training, so its cache is never cleared.
The optimizer moves the weights, but the layers go on using the copies made in the first step.
"""

import torch
import torch.nn.functional as F

from diagnosis.pytorch.cases import autocast, missing_progress, mlp, twins

SOURCE = "https://github.com/X-GenGroup/Flow-Factory/pull/186"
KIND = "training"
CAUSE = "stale-cast"
CULPRIT = "hidden"
ALSO = [("stale-cast", "head")]
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = mlp(5, 24, 3)
    x = torch.randn(80, 5)
    y = x[:, 2:].sin()

    @autocast(dtype, cache_enabled=not repaired)  # culprit
    def run():
        optimizer, losses = torch.optim.Adam(model.parameters(), 1e-2), []
        for _ in range(50):
            model.zero_grad()
            loss = F.mse_loss(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
