"""A reconstruction: a text recogniser's decoder makes its first LSTM state in the default dtype.
After `.half()` that float32 state meets float16 weights, and the first character raises.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import chain, relative_distance, twins

SOURCE = "https://github.com/mindee/doctr/issues/1441"
KIND = "inference"
CAUSE = "dtype-mismatch"
CULPRIT = "decoder.cell"
ALSO = [("dtype-mismatch", "decoder")]
TOLERANCE = 0.01
error = relative_distance


class Decoder(nn.Module):
    def __init__(self, follows_input):
        super().__init__()
        self.follows_input = follows_input
        self.cell, self.letters = nn.LSTMCell(12, 20), nn.Linear(20, 26)

    def forward(self, features):
        columns = features.mean(2).permute(2, 0, 1)
        blank = torch.zeros(len(features), 20)
        if self.follows_input:
            blank = blank.to(features.dtype)
        state, logits = (blank, blank), []
        for column in columns:
            state = self.cell(column, state)  # culprit
            logits.append(self.letters(state[0]))
        return torch.stack(logits, 1)


def build(dtype, repaired):
    backbone = nn.Sequential(nn.Conv2d(1, 12, 4, stride=4), nn.BatchNorm2d(12), nn.ReLU())
    model = chain(backbone=backbone, decoder=Decoder(repaired)).to(dtype).eval()
    pages = torch.rand(3, 5, 1, 8, 32)

    @torch.inference_mode()
    def run():
        return torch.cat([model(words.to(dtype)) for words in pages])

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
