"""A reconstruction: beside its LoRA adapters, a float16 Llama trains a copy of its output layer.
That copy's gradients are float16, which GradScaler refuses to unscale.
"""

import torch
from peft import LoraConfig, get_peft_model

from diagnosis.pytorch.cases import counting_tokens, fit, missing_progress, tiny_llama, twins

SOURCE = "https://github.com/huggingface/peft/issues/341"
KIND = "training"
CAUSE = "loss-scale-misuse"
CULPRIT = "optimizer"
COPY = "base_model.model.lm_head.modules_to_save.default"
ALSO = [("dtype-mismatch", "optimizer"), ("dtype-mismatch", COPY), ("loss-scale-misuse", COPY)]
TOLERANCE = 0.1
error = missing_progress


def build(dtype, repaired):
    lora = LoraConfig(r=2, target_modules=["k_proj", "v_proj"], modules_to_save=["lm_head"])
    model = get_peft_model(tiny_llama(30).to(dtype), lora)  # culprit
    if repaired:
        model.get_submodule(COPY).float()
    text = counting_tokens(8, 8, 30)

    def run():
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-2)
        return fit(optimizer, lambda step: model(text, labels=text).loss, 30, dtype)

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
