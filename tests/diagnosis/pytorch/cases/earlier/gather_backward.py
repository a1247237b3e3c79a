"""A reconstruction: thousands of rows share each entry of a bfloat16 table. Indexing's backward
pass sums their gradients one by one in bfloat16, and gets only a fraction of the true sum.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, twins

SOURCE = "https://github.com/flagos-ai/FlagGems/pull/4295"
KIND = "training"
CAUSE = "precision-loss"
CULPRIT = "offsets"
ALSO = [("lost-update", "offsets")]
TOLERANCE = 0.05
error = missing_progress


class GroupOffsets(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.widens, self.levels = widens, nn.Parameter(torch.zeros(3, 1))

    def forward(self, trend, groups):
        levels = self.levels if self.widens else self.levels.type_as(trend)
        return levels[groups] + trend  # culprit


def build(dtype, repaired):
    model = nn.ModuleDict({"trend": nn.Linear(2, 1, bias=False), "offsets": GroupOffsets(repaired)})
    x, groups = torch.randn(18000, 2), torch.randint(3, (18000,))
    y = 0.2 * x[:, :1] + 2.5 * (groups[:, None] - 1)

    def loss_at(step):
        return F.mse_loss(model.offsets(model.trend(x), groups), y)

    return model, lambda: fit(torch.optim.SGD(model.parameters(), 0.1), loss_at, 40, dtype)


broken, fixed, float32 = twins(build, torch.bfloat16)
