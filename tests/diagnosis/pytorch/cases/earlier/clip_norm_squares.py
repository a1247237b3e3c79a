"""A reconstruction: home-made clipping squares each gradient's float16 norm to get a total.
Any norm above 256 makes that inf, so every gradient is multiplied by 0 and training stands still.
"""

import torch

from diagnosis.pytorch.cases import missing_progress, mlp, twins

SOURCE = "https://github.com/facebookresearch/fairscale/pull/263"
KIND = "training"
CAUSE = "forward-overflow"
CULPRIT = "loss"
ALSO = [("forward-overflow", "optimizer")]
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = mlp(6, 20, 3).to(dtype)
    x = torch.randn(600, 6)
    x, y = x.to(dtype), (x[:, :3] - x[:, 3:]).to(dtype)

    def clip_to_one():
        norms = [p.grad.norm().to(torch.float32 if repaired else dtype) for p in model.parameters()]
        length = sum(norm**2 for norm in norms) ** 0.5  # culprit
        for p in model.parameters():
            p.grad /= length.clamp(min=1)

    def run():
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
        for _ in range(50):
            model.zero_grad()
            loss = (model(x) - y).square().sum()
            loss.backward()
            clip_to_one()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
