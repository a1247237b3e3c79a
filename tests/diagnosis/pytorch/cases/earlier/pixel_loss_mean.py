"""A reconstruction: the stock NLL loss counts its pixels in float16, and there are too many.
Dividing by that inf gives a loss and a gradient of 0, so the model never changes.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import missing_progress, twins

SOURCE = "https://github.com/pytorch/pytorch/issues/29429"
KIND = "training"
CAUSE = "forward-overflow"
CULPRIT = "criterion"
ALSO = [("forward-overflow", "loss")]
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = nn.ModuleDict({"segment": nn.Linear(2, 2), "criterion": nn.NLLLoss()}).to(dtype)
    colours = torch.randn(260 * 260, 2).to(dtype)
    mask = (colours[:, 0] < colours[:, 1]).long()

    def run():
        """Returns the share of wrong pixels, since the loss itself reads a perfect 0."""
        optimizer, wrong = torch.optim.SGD(model.parameters(), 0.6), []
        for _ in range(16):
            model.zero_grad()
            logs = F.log_softmax(model.segment(colours), 1)
            model.criterion(logs.float() if repaired else logs, mask).backward()  # culprit
            optimizer.step()
            wrong.append(logs.argmax(1).ne(mask).sum().item() / len(mask))
        return wrong

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
