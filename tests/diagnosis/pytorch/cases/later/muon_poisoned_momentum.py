"""A reconstruction: a hand-written Muon folds gradients into its momentum before the overflow test.
The loss scale's first routine overflow stays there for good, and every later step is skipped.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import autocast, missing_progress, twins

SOURCE = "https://github.com/deepspeedai/DeepSpeed/issues/8432"
KIND = "training"
CAUSE = "loss-scale-misuse"
CULPRIT = "optimizer"
ALSO = [("optimizer-state", "optimizer")]
TOLERANCE = 0.1
error = missing_progress


def orthogonalised(matrix):
    x = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        x = 1.5 * x - 0.5 * x @ x.T @ x
    return x


class Muon(torch.optim.Optimizer):
    """It owns a dynamic loss scale, as the optimizer of a training engine does."""

    def __init__(self, parameters, lr, tests_first):
        super().__init__(parameters, {"lr": lr})
        self.tests_first, self.scale = tests_first, 2.0**16

    def direction(self, weight):
        state = self.state[weight]
        momentum = state.setdefault("momentum", torch.zeros_like(weight))
        return orthogonalised(momentum.lerp_(weight.grad / self.scale, 0.2))  # culprit

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        if self.tests_first and not all(w.grad.isfinite().all() for w in group["params"]):
            self.scale /= 2
            return
        directions = [self.direction(weight) for weight in group["params"]]
        if not all(direction.isfinite().all() for direction in directions):
            self.scale = max(self.scale / 2, 1.0)
            return
        for weight, direction in zip(group["params"], directions, strict=True):
            weight.sub_(direction, alpha=group["lr"])


def build(dtype, repaired):
    model = nn.Sequential(nn.Linear(8, 24, bias=False), nn.ReLU(), nn.Linear(24, 4, bias=False))
    x = 2 * torch.randn(96, 8)
    y = x @ torch.randn(8, 4)

    def run():
        optimizer, losses = Muon(model.parameters(), 0.08, tests_first=repaired), []
        for _ in range(60):
            with autocast(dtype):
                loss = F.mse_loss(model(x), y)
            optimizer.zero_grad()
            (loss * optimizer.scale).backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
