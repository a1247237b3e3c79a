"""Sound, though its first losses are not finite: a gradient penalty comes from a scaled backward
pass of its own, which overflows until the scaler has found its level. Those steps are skipped.
"""

import torch
import torch.nn.functional as F

from diagnosis.pytorch.cases import autocast, missing_progress, mlp, scaler_for, seeded

KIND = "training"
TOLERANCE = 0.1
error = missing_progress


def build(dtype):
    model = mlp(6, 24, 1)
    samples = torch.randn(100, 6)
    real = (samples.sum(1, keepdim=True) > 0).float()

    def run():
        """Returns the losses without the penalty."""
        optimizer, scaler = torch.optim.Adam(model.parameters(), 2e-2), scaler_for(dtype)
        losses = []
        for _ in range(70):
            optimizer.zero_grad()
            x = samples.detach().requires_grad_()
            with autocast(dtype):
                verdicts = model(x).float()
            scaled = torch.autograd.grad(scaler.scale(verdicts.sum()), x, create_graph=True)[0]
            penalty = (scaled / scaler.get_scale()).pow(2).mean()
            loss = F.binary_cross_entropy_with_logits(verdicts, real)
            scaler.scale(loss + penalty / 100).backward()
            scaler.step(optimizer)
            scaler.update()
            losses.append(loss.item())
        return losses

    return model, run


def fixed():
    return seeded(build, torch.float16)
