"""A reconstruction: casting a model to bfloat16 casts its rotary buffer, and positions follow suit.
Past 2048 they come in steps of 16, so attention can no longer tell which token came just before.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, twins

SOURCE = "https://github.com/EleutherAI/gpt-neox/issues/1003"
KIND = "training"
CAUSE = "precision-loss"
CULPRIT = "rotary"
ALSO = []
TOLERANCE = 0.15
error = missing_progress


class Rotary(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.widens = widens
        self.register_buffer("frequencies", torch.logspace(0.2, -1, 8).repeat(2))

    def forward(self, x, first):
        frequencies = self.frequencies.float() if self.widens else self.frequencies
        places = torch.arange(first, first + x.shape[-2]).type_as(frequencies)  # culprit
        angles = places[:, None] * frequencies  # culprit
        quarter_turn = torch.cat([-x[..., 8:], x[..., :8]], -1)
        return x * angles.cos().type_as(x) + quarter_turn * angles.sin().type_as(x)


class Recall(nn.Module):
    def __init__(self, widens):
        super().__init__()
        self.embed, self.qkv = nn.Embedding(8, 16), nn.Linear(16, 48)
        self.rotary, self.head = Rotary(widens), nn.Linear(16, 8)

    def forward(self, tokens, first):
        q, k, v = self.qkv(self.embed(tokens)).chunk(3, -1)
        q, k = self.rotary(torch.stack([q, k]), first)
        return self.head(F.scaled_dot_product_attention(q, k, v, is_causal=True))


def build(dtype, repaired):
    model = Recall(repaired).to(dtype)
    windows = torch.randint(8, (100, 24, 10))

    def loss_at(step):
        logits = model(windows[step], 2500 + 10 * step).float()
        return F.cross_entropy(logits[:, 1:].mT, windows[step, :, :-1])

    return model, lambda: fit(torch.optim.Adam(model.parameters(), 3e-2), loss_at, 100)


broken, fixed, float32 = twins(build, torch.bfloat16)
