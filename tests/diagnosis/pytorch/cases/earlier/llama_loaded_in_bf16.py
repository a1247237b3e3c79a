"""A reconstruction: a Llama is loaded in bfloat16, so autocast has no float32 weights to keep.
At a fine-tuning rate most steps are too small to change a weight, and learning crawls.
"""

import torch

from diagnosis.pytorch.cases import fit, missing_progress, tiny_llama, twins

SOURCE = "https://github.com/huggingface/accelerate/issues/2127"
KIND = "training"
CAUSE = "lost-update"
CULPRIT = "lm_head"
INNER = [f"self_attn.{letter}_proj" for letter in "qkvo"]
INNER += [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
INNER += ["input_layernorm", "post_attention_layernorm"]
LAYERS = ["embed_tokens", "norm", *(f"layers.0.{name}" for name in INNER)]
ALSO = [("lost-update", f"model.{name}") for name in LAYERS]  # They all lose their updates.
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    model = tiny_llama(40, initializer_range=0.25)
    text = torch.randint(40, (2, 10))
    for weight in model.parameters():  # Loading leaves the rotary buffers in float32.
        weight.data = weight.data.to(torch.float32 if repaired else dtype)  # culprit

    def run():
        optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
        return fit(optimizer, lambda step: model(text, labels=text).loss, 80, dtype)

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
