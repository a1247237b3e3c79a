"""A reconstruction: a reranker's sigmoid rounds all high logits to a bfloat16 score of 1.
The passages tie, so whichever came first wins. Nothing is inf or NaN.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import chain, mlp, twins

SOURCE = "https://github.com/ggozad/haiku.rag/pull/529"
KIND = "inference"
CAUSE = "precision-loss"
CULPRIT = "activation"
ALSO = []
TOLERANCE = 0.15


def error(winners, reference):
    return winners.ne(reference).sum().item() / len(reference)


def build(dtype, repaired):
    model = chain(scorer=mlp(10, 20, 1), activation=nn.Sigmoid())  # culprit
    nn.init.normal_(model.scorer.head.weight, std=0.8)
    nn.init.constant_(model.scorer.head.bias, 8.5)  # Retrieval has kept only relevant passages.
    if repaired:
        model.activation.register_forward_pre_hook(lambda _, logits: logits[0].float())
    model.to(dtype).eval()
    queries = torch.randn(50, 8, 10).to(dtype)

    @torch.inference_mode()
    def run():
        return torch.stack([model(passages).argmax() for passages in queries])

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
