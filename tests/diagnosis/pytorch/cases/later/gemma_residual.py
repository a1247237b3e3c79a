"""A reconstruction: Gemma 3's norms have huge gains, so each layer adds a lot to the residual.
Every term fits in float16, but the last layer's sum does not, and those tokens' logits are NaN.
"""

import torch
from torch import nn
from transformers import Gemma3ForCausalLM, Gemma3TextConfig

from diagnosis.pytorch.cases import relative_distance, twins

SOURCE = "https://github.com/huggingface/transformers/issues/39972"
KIND = "inference"
CAUSE = "forward-overflow"
CULPRIT = "model.layers.1"
ALSO = []
TOLERANCE = 0.05
error = relative_distance


def build(dtype, repaired):
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "head_dim": 16}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1}
    config = Gemma3TextConfig(**sizes, **heads, num_hidden_layers=2, initializer_range=0.1)
    model = Gemma3ForCausalLM(config)
    prompts = torch.randint(3, 64, (3, 8, 24))
    for layer in model.model.layers:
        nn.init.constant_(layer.post_feedforward_layernorm.weight, 14000)
        if repaired and dtype == torch.float16:
            layer.register_forward_hook(lambda _, __, hidden: hidden.clamp(-65504, 65504))
    model.to(dtype).eval()

    @torch.no_grad()
    def run():
        return torch.cat([model(ids, use_cache=False).logits for ids in prompts])  # culprit

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
