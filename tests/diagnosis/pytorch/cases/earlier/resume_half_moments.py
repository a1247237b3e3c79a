"""A reconstruction: a checkpoint halves AdamW's state, which turns small second moments into 0.
After resuming, all is float32 and finite again, but the first steps are far too long.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, mlp, twins

SOURCE = "https://github.com/ultralytics/ultralytics/pull/24085"
KIND = "training"
CAUSE = "optimizer-state"
CULPRIT = "optimizer"
ALSO = []
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = nn.Sequential(mlp(10, 48, 48), nn.ReLU(), nn.Linear(48, 20))
    x = torch.randn(20, 16, 10)
    y = torch.cat([x.sin(), x.flip(-1).tanh()], -1) / 5

    def loss_at(step):
        return F.mse_loss(model(x[step % 20]), y[step % 20])

    def run():
        first, second = (torch.optim.AdamW(model.parameters(), 4e-3) for _ in range(2))
        losses = fit(first, loss_at, 40, dtype)
        saved = first.state_dict()
        for moments in saved["state"].values():
            moments["exp_avg"] = moments["exp_avg"].to(dtype)
            if not repaired:
                moments["exp_avg_sq"] = moments["exp_avg_sq"].to(dtype)  # culprit
        second.load_state_dict(saved)
        return losses + fit(second, loss_at, 15, dtype)

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
