"""A reconstruction: validation keeps its running sum of losses as a bfloat16 tensor.
From some point on a batch adds nothing to it, so the mean comes out flatteringly low.
"""

import torch
import torch.nn.functional as F

from diagnosis.pytorch.cases import mlp, relative_distance, twins

SOURCE = "https://github.com/pytorch/xla/pull/2425"
KIND = "inference"
CAUSE = "lost-update"
CULPRIT = "loss"
ALSO = [("precision-loss", "loss")]
TOLERANCE = 0.03
error = relative_distance


def build(dtype, repaired):
    model = mlp(6, 12, 4).to(dtype).eval()
    batches = list(zip(torch.randn(800, 3, 6).to(dtype), torch.randint(4, (800, 3)), strict=True))

    @torch.no_grad()
    def run():
        running = torch.zeros((), dtype=torch.float32 if repaired else dtype)
        for x, labels in batches:
            running += F.cross_entropy(model(x), labels)  # culprit
        return running / len(batches)

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
