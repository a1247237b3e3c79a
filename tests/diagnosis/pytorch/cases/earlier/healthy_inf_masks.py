"""Sound, though -inf passes from module to module: it hides the future from attention, and rules
out the reserved tokens. A softmax gives each such entry a weight of 0.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import counting_tokens, fit, missing_progress, seeded

KIND = "training"
TOLERANCE = 0.1
error = missing_progress


class CausalMask(nn.Module):
    def forward(self, tokens):
        return nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])


class Predictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mask, self.head = nn.Embedding(13, 16), CausalMask(), nn.Linear(16, 13)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.register_buffer("reserved", torch.arange(13) > 9)

    def forward(self, tokens):
        states = self.layer(self.embed(tokens), src_mask=self.mask(tokens))
        return torch.where(self.reserved, -torch.inf, self.head(states))


def build(dtype):
    model, text = Predictor(), counting_tokens(12, 8, 10)

    def loss_at(step):
        return F.cross_entropy(model(text[:, :-1]).mT, text[:, 1:])

    return model, lambda: fit(torch.optim.Adam(model.parameters(), 1e-2), loss_at, 35, dtype)


def fixed():
    return seeded(build, torch.float16)
