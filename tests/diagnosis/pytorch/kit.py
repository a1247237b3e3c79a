"""Small parts from which the PyTorch tests are put together."""

import inspect
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn

from device import DEVICE
from halfmeasures import watch


def watched(model, train):
    """The report, and what the loop returned or raised."""
    try:
        with watch(model) as watching:
            outcome = train()
    except Exception as error:
        outcome = error
    return watching.report, outcome


def causes(report):
    return [(finding.cause, finding.where) for finding in report.findings]


class Squares(nn.Module):
    """It overflows in float16 on inputs that are 300 times the usual size."""

    def forward(self, h):
        return h * h


SQUARING_LINE = f"{__file__}:{inspect.getsourcelines(Squares.forward)[1] + 1}"


def net(**middle):
    torch.manual_seed(0)
    parts = {"first": nn.Linear(6, 16), "squares": Squares(), **middle, "head": nn.Linear(16, 1)}
    return nn.Sequential(OrderedDict(parts))


def batches(steps, large=None):
    """Each is the same, but for the one numbered `large`."""
    x = torch.randn(32, 6, generator=torch.Generator(DEVICE).manual_seed(1))
    y = x[:, :1] * x[:, 1:2]
    return [(x * 300 if step == large else x, y) for step in range(steps)]


def fit(model, data, *, dtype=torch.float16, scaled=True, optimizer=None, loss_of=F.mse_loss):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 1e-2)
    scaler, losses = torch.amp.GradScaler(DEVICE, 256.0, enabled=scaled), []
    for x, y in data:
        with torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32):
            loss = loss_of(model(x), y)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses
