"""A reconstruction: top-p sampling takes its softmax and running sum in the logits' bfloat16.
Near 1 that sum moves in steps of 1/256, so the cut falls far from its place in the long tail.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import chain, twins

SOURCE = "https://github.com/NVIDIA/Megatron-LM/pull/7182"
KIND = "inference"
CAUSE = "precision-loss"
CULPRIT = "loss"
ALSO = [("lost-update", "loss")]
TOLERANCE = 0.05


def error(chances, reference):
    """Tokens that only one of the two samplers can draw, as a share of the reference's."""
    return (((chances > 0) != (reference > 0)).sum() / (reference > 0).sum()).item()


def build(dtype, repaired):
    model = chain(embed=nn.Embedding(50, 16), norm=nn.LayerNorm(16), head=nn.Linear(16, 4000))
    nn.init.normal_(model.head.weight, std=0.7)
    model.to(dtype).eval()
    prompts = torch.randint(50, (4, 6))

    def nucleus(logits, top_p):
        ranked, order = (logits.float() if repaired else logits).sort(descending=True)
        beyond = ranked.softmax(-1).cumsum(-1) > top_p  # culprit
        beyond = F.pad(beyond, (1, -1))  # The token that crosses the line stays.
        return logits.masked_fill(beyond.scatter(-1, order, beyond), -torch.inf).softmax(-1)

    @torch.inference_mode()
    def run():
        return torch.cat([nucleus(model(tokens), 0.995) for tokens in prompts])

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
