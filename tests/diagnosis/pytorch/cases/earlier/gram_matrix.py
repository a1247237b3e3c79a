"""A reconstruction: a style loss sums products of features over all pixels before it divides.
Calling `.float()` does not help, since autocast takes the product in float16, where it is inf.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, full_precision, missing_progress, twins

SOURCE = "https://github.com/NVIDIA/apex/issues/973"
KIND = "training"
CAUSE = "forward-overflow"
CULPRIT = "loss"
ALSO = []
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    painter = nn.Sequential(nn.Conv2d(3, 6, 1), nn.ReLU(), nn.Conv2d(6, 3, 1), nn.Sigmoid())
    features = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU()).requires_grad_(False)
    nn.init.normal_(features[0].weight, std=8)  # A pretrained network's features are this large.
    model = nn.ModuleDict({"painter": painter, "features": features})
    photos = torch.rand(3, 3, 22, 22)
    styles = photos ** torch.tensor([0.3, 4.0, 1.0]).view(3, 1, 1)

    def gram(pictures):
        maps = features(pictures).flatten(2).float()
        with full_precision(repaired):
            return maps @ maps.transpose(1, 2) / (6 * 400)  # culprit

    def loss_at(step):
        return F.l1_loss(gram(painter(photos)), gram(styles))

    return model, lambda: fit(torch.optim.Adam(painter.parameters(), 2e-2), loss_at, 70, dtype)


broken, fixed, float32 = twins(build, torch.float16)
