"""A reconstruction: each short epoch gets a fresh GradScaler, whose scale starts too high.
The epoch is over before the scale has come down, so not one step is ever taken.
"""

import torch
import torch.nn.functional as F

from diagnosis.pytorch.cases import fit, missing_progress, mlp, scaler_for, twins

SOURCE = "https://github.com/conservationtechlab/animl-py/pull/304"
KIND = "training"
CAUSE = "loss-scale-misuse"
CULPRIT = "optimizer"
ALSO = [("loss-scale-misuse", "loss")]
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = mlp(6, 24, 1)
    x = 5 * torch.randn(3, 40, 6)
    y = 2 * x.sum(-1, keepdim=True)

    def loss_at(step):
        return F.mse_loss(model(x[step]), y[step])

    def run():
        optimizer, losses = torch.optim.Adam(model.parameters(), 3e-2), []
        for epoch in range(25):
            if epoch == 0 or not repaired:
                scaler = scaler_for(dtype)  # culprit
            losses += fit(optimizer, loss_at, len(x), dtype, scaler)
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
