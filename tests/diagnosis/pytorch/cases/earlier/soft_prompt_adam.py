"""A reconstruction: a trainable prompt starts as a copy of a float16 GPT-2's word vectors.
Adam's state is then float16 too, where its denominator is 0 for any small gradient.
"""

import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.cases import fit, missing_progress, tiny_gpt2, twins

SOURCE = "https://github.com/matanbt/TROPT/pull/8"
KIND = "training"
CAUSE = "optimizer-state"
CULPRIT = "optimizer"
ALSO = []
TOLERANCE = 0.15
error = missing_progress


def build(dtype, repaired):
    gpt2 = tiny_gpt2(30, initializer_range=0.3).requires_grad_(False).to(dtype)
    vectors = gpt2.get_input_embeddings().weight[:6].to(torch.float32 if repaired else dtype)
    prompt = nn.Embedding.from_pretrained(vectors.clone(), freeze=False)  # culprit
    model = nn.ModuleDict({"prompt": prompt, "gpt2": gpt2})
    slots, answer = torch.arange(6)[None], torch.tensor([11, 23])

    def loss_at(step):
        logits = gpt2(inputs_embeds=prompt(slots).to(dtype)).logits
        return F.cross_entropy(logits[0, -2:].float(), answer)

    return model, lambda: fit(torch.optim.Adam(prompt.parameters(), 2e-2), loss_at, 50)


broken, fixed, float32 = twins(build, torch.float16)
