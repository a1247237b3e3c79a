"""A reconstruction: a custom autograd function adds up its weight's gradient by chunks in bfloat16.
After a few hundred chunks the sum stops growing, so the layer learns several times too slowly.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import chain, counting_tokens, fit, missing_progress, twins

SOURCE = "https://github.com/linkedin/Liger-Kernel/pull/830"
KIND = "training"
CAUSE = "precision-loss"
CULPRIT = "head"
ALSO = [("lost-update", "head")]
TOLERANCE = 0.05
error = missing_progress


class ChunkedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, wide_sum):
        ctx.save_for_backward(hidden)
        ctx.sum_dtype = torch.float32 if wide_sum else weight.dtype
        return hidden @ weight.T

    @staticmethod
    def backward(ctx, grad):
        (hidden,) = ctx.saved_tensors
        total = grad.new_zeros(grad.shape[-1], hidden.shape[-1], dtype=ctx.sum_dtype)
        for piece in grad.mT @ hidden:
            total += piece  # culprit
        return None, total.to(grad.dtype), None  # What feeds this layer is frozen.


class ChunkedLinear(nn.Linear):
    wide_sum = False

    def forward(self, chunks):
        return ChunkedProduct.apply(chunks, self.weight.to(chunks.dtype), self.wide_sum)


def build(dtype, repaired):
    embed = nn.Embedding.from_pretrained(torch.eye(4) + 0.1 * torch.randn(4, 4)).to(dtype)
    model = chain(embed=embed, head=ChunkedLinear(4, 4, bias=False))
    model.head.wide_sum = repaired
    tokens = counting_tokens(1500, 5, 4)

    def loss_at(step):
        return F.cross_entropy(model(tokens[:, :-1]).float().mT, tokens[:, 1:])

    return model, lambda: fit(torch.optim.SGD(model.head.parameters(), 1.0), loss_at, 12)


broken, fixed, float32 = twins(build, torch.bfloat16)
