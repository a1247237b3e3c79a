"""A reconstruction: a focal loss caps its probabilities at 0.9999, which is 1 in float16.
Once a prediction is sure enough to reach the cap, the log of its complement makes the loss NaN.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, mlp, twins

SOURCE = "https://github.com/zylo117/Yet-Another-EfficientDet-Pytorch/issues/502"
KIND = "training"
CAUSE = "epsilon-underflow"
CULPRIT = "focal"
ALSO = [("epsilon-underflow", "loss")]
TOLERANCE = 0.1
error = missing_progress


class Focal(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.widens = widens

    def forward(self, logits, present):
        yes = torch.sigmoid(logits.float() if self.widens else logits).clamp(0.0001, 0.9999)
        no = 1 - yes  # culprit
        terms = present * no.square() * yes.log() + ~present * yes.square() * no.log()  # culprit
        return -terms.mean()


def build(dtype, repaired):
    model = nn.ModuleDict({"detector": mlp(6, 24, 3), "focal": Focal(repaired)})
    x = torch.randn(200, 6)
    present = x[:, :3] > x[:, 3:]

    def loss_at(step):
        return model.focal(model.detector(x), present)

    return model, lambda: fit(torch.optim.Adam(model.parameters(), 2e-2), loss_at, 80, dtype)


broken, fixed, float32 = twins(build, torch.float16)
