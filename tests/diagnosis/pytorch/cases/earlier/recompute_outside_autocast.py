"""A reconstruction: a hand-written checkpoint repeats its forward pass without restoring autocast.
In the backward pass a bfloat16 activation therefore reaches a float32 layer, which raises.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import autocast, chain, fit, missing_progress, mlp, twins

SOURCE = "https://github.com/NVIDIA/TransformerEngine/issues/787"
KIND = "training"
CAUSE = "dtype-mismatch"
CULPRIT = "block"
ALSO = [("dtype-mismatch", "block.inner"), ("dtype-mismatch", "block.inner.hidden")]
TOLERANCE = 0.1
error = missing_progress


class Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, block):
        ctx.x, ctx.block = x.detach(), block
        return block.inner(x)

    @staticmethod
    def backward(ctx, upstream):
        x = ctx.x.requires_grad_()
        with torch.enable_grad(), autocast(x.dtype if ctx.block.restores else torch.float32):
            again = ctx.block.inner(x)  # culprit
        torch.autograd.backward(again, upstream)
        return x.grad, None


class Checkpointed(nn.Module):
    def __init__(self, restores):
        super().__init__()
        self.restores, self.inner = restores, mlp(16, 24, 16)

    def forward(self, x):
        return Recompute.apply(x, self) + x


def build(dtype, repaired):
    model = chain(stem=nn.Linear(5, 16), block=Checkpointed(repaired), head=nn.Linear(16, 2))
    x = torch.randn(100, 5)
    y = x[:, :2].abs() - x[:, 2:4]

    def loss_at(step):
        return F.mse_loss(model(x), y)

    return model, lambda: fit(torch.optim.AdamW(model.parameters(), 1e-2), loss_at, 50, dtype)


broken, fixed, float32 = twins(build, torch.bfloat16)
