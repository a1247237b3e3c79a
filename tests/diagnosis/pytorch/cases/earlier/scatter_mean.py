"""A reconstruction: mean pooling over graphs scatters its totals and its node counts in bfloat16.
Both stall on a large graph, whose mean then says little about its nodes.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, mlp, twins

SOURCE = "https://github.com/rusty1s/pytorch_scatter/issues/269"
KIND = "training"
CAUSE = "precision-loss"
CULPRIT = "pool"
ALSO = [("lost-update", "pool")]
TOLERANCE = 0.05
error = missing_progress

GRAPHS = 10


class MeanPool(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.widens = widens

    def forward(self, scores, owners):
        scores = scores.float() if self.widens else scores
        empty = scores.new_zeros(GRAPHS)
        sizes = empty.index_add(0, owners, scores.new_ones(len(owners)))  # culprit
        return empty.index_add(0, owners, scores) / sizes  # culprit


def build(dtype, repaired):
    model = nn.ModuleDict({"score": mlp(2, 4, 1), "pool": MeanPool(repaired)})
    nn.init.constant_(model.score.head.bias, 3)
    owners = torch.repeat_interleave(torch.linspace(500, 1200, GRAPHS).long())
    traits = torch.linspace(-0.8, 0.8, GRAPHS)[torch.randperm(GRAPHS)]
    nodes = torch.normal(traits[owners, None].expand(-1, 2), 0.2)

    def loss_at(step):
        return F.mse_loss(model.pool(model.score(nodes).flatten(), owners), traits + 3)

    return model, lambda: fit(torch.optim.Adam(model.parameters(), 2e-2), loss_at, 60, dtype)


broken, fixed, float32 = twins(build, torch.bfloat16)
