"""A reconstruction: a draft model is trained wholly in bfloat16. Its small linear weights move, but
a norm's gains start at 1, where each AdamW step rounds away, so they stay exactly 1.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import autocast, chain, missing_progress, twins

SOURCE = "https://github.com/vllm-project/speculators/pull/765"
KIND = "training"
CAUSE = "lost-update"
CULPRIT = "norm"
ALSO = []
TOLERANCE = 0.05
error = missing_progress


def build(dtype, repaired):
    model = chain(
        project=nn.Linear(8, 32, bias=False),
        norm=nn.RMSNorm(32),
        head=nn.Linear(32, 32, bias=False),
    )
    nn.init.normal_(model.project.weight, std=0.02)
    model.head.requires_grad_(False)  # It is the large model's own.
    states = torch.randn(4, 32, 8)
    wanted = model.head(1.5 * F.rms_norm(states @ torch.randn(8, 32), [32]))
    if not repaired:
        model.to(dtype)

    def run():
        optimizer = torch.optim.AdamW(model.parameters(), 1.5e-3, weight_decay=0)
        losses = []
        for step in range(350):
            with autocast(dtype):
                logits = model(states[step % 4])
            loss = F.l1_loss(logits.float(), wanted[step % 4])
            loss.backward()
            optimizer.step()  # culprit
            optimizer.zero_grad()
            losses.append(loss.item())
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
