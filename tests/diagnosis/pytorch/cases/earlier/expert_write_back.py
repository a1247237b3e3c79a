"""A reconstruction: routed experts assign their results to rows of a float32 tensor.
Under autocast those results are bfloat16, and indexed assignment will not convert them.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import chain, counting_tokens, fit, missing_progress, mlp, twins

SOURCE = "https://github.com/hiyouga/LlamaFactory/issues/5943"
KIND = "training"
CAUSE = "dtype-mismatch"
CULPRIT = "mixture"
ALSO = []
TOLERANCE = 0.1
error = missing_progress


class Mixture(nn.Module):
    def __init__(self, converts):
        super().__init__()
        self.converts, self.router = converts, nn.Linear(12, 2)
        self.experts = nn.ModuleList([mlp(12, 24, 12), mlp(12, 24, 12)])

    def forward(self, rows):
        best = self.router(rows).softmax(1).max(1)
        mixed = rows.new_zeros(rows.shape)
        for number, expert in enumerate(self.experts):
            sent = best.indices == number
            answer = expert(rows[sent])
            mixed[sent] = answer.type_as(mixed) if self.converts else answer  # culprit
        return rows + mixed * best.values[:, None]


def build(dtype, repaired):
    model = chain(embed=nn.Embedding(20, 12), mixture=Mixture(repaired), head=nn.Linear(12, 20))
    pairs = counting_tokens(96, 2, 20)

    def loss_at(step):
        return F.cross_entropy(model(pairs[:, 0]), pairs[:, 1])

    return model, lambda: fit(torch.optim.AdamW(model.parameters(), 1e-2), loss_at, 40, dtype)


broken, fixed, float32 = twins(build, torch.bfloat16)
