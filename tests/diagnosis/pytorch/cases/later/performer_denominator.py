"""A reconstruction: linear attention divides by a sum of products of small exponentials, plus 1e-8.
Under float16 autocast the sum and the 1e-8 are both 0 for some tokens, and the loss is NaN.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from diagnosis.pytorch.cases import fit, full_precision, missing_progress, twins

SOURCE = "https://github.com/yitu-opensource/T2T-ViT/issues/65"
KIND = "training"
CAUSE = "epsilon-underflow"
CULPRIT = "attention"
ALSO = []
TOLERANCE = 0.1
error = missing_progress


class Performer(nn.Module):
    def __init__(self, repaired):
        super().__init__()
        self.repaired = repaired
        self.qkv = nn.Linear(16, 48)
        self.register_buffer("directions", torch.randn(16, 8))

    def features(self, x):
        return torch.exp(x @ self.directions - x.square().sum(-1, keepdim=True) / 2)

    def forward(self, tokens):
        parts = self.qkv(tokens)
        with full_precision(self.repaired):
            q, k, v = (parts.float() if self.repaired else parts).chunk(3, -1)
            q, k = self.features(q), self.features(k)
            total = torch.einsum("btm,bm->bt", q, k.sum(1))[..., None]
            return tokens + q @ (k.mT @ v) / (total + 1e-8)  # culprit


def build(dtype, repaired):
    model = nn.ModuleDict(
        {"embed": nn.Linear(6, 16), "attention": Performer(repaired), "head": nn.Linear(16, 3)}
    )
    patches = 4 * torch.randn(4, 16, 8, 6)
    labels = patches.mean(2)[..., :3].argmax(-1)

    def loss_at(step):
        tokens = checkpoint(model.attention, model.embed(patches[step % 4]), use_reentrant=False)
        return F.cross_entropy(model.head(tokens.mean(1)), labels[step % 4])

    return model, lambda: fit(torch.optim.AdamW(model.parameters(), 1e-2), loss_at, 60, dtype)


broken, fixed, float32 = twins(build, torch.float16)
