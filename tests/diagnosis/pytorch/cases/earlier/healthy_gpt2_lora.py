"""Sound, though its float16 weights never change: only GPT-2's float32 adapters are trained.
Half of those begin with a gradient of 0, since the other half begin at 0.
"""

import torch
from peft import LoraConfig, get_peft_model

from diagnosis.pytorch.cases import counting_tokens, fit, missing_progress, seeded, tiny_gpt2

KIND = "training"
TOLERANCE = 0.1
error = missing_progress


def build(dtype):
    lora = LoraConfig(r=6, lora_alpha=12, target_modules=["c_attn", "c_fc"], fan_in_fan_out=True)
    model = get_peft_model(tiny_gpt2(20, initializer_range=0.2).to(dtype), lora)
    text = counting_tokens(10, 8, 20)

    def run():
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-2)
        return fit(optimizer, lambda step: model(text, labels=text).loss, 40, dtype)

    return model, run


def fixed():
    return seeded(build, torch.float16)
