"""A reconstruction, which downloads google/flan-t5-small: its frozen encoder feeds a classifier.
Under float16 autocast a late feed-forward layer overflows, so even the first loss is NaN.
"""

import torch
import torch.nn.functional as F
from torch import nn
from transformers import AutoTokenizer, T5EncoderModel

from diagnosis.pytorch.cases import fit, full_precision, missing_progress, twins

SOURCE = "https://github.com/lucidrains/imagen-pytorch/issues/129"
KIND = "training"
CAUSE = "forward-overflow"
CULPRIT = "t5.encoder.block.6.layer.1.DenseReluDense.wo"
ALSO = [("forward-overflow", CULPRIT.removesuffix(".wo"))]
TOLERANCE = 0.1
error = missing_progress

DOWNLOAD = "google/flan-t5-small"


def build(dtype, repaired):
    t5 = T5EncoderModel.from_pretrained(DOWNLOAD, dtype=torch.float32).requires_grad_(False)
    model = nn.ModuleDict({"t5": t5, "head": nn.Linear(t5.config.d_model, 2)})
    tokenizer = AutoTokenizer.from_pretrained(DOWNLOAD)
    ids = tokenizer(["I love it.", "I hate it."], return_tensors="pt").input_ids  # No padding.

    def loss_at(step):
        with full_precision(repaired):
            states = t5(ids).last_hidden_state  # culprit
        return F.cross_entropy(model.head(states.mean(1)), torch.arange(2))

    return model, lambda: fit(torch.optim.AdamW(model.head.parameters(), 3e-2), loss_at, 8, dtype)


broken, fixed, float32 = twins(build, torch.float16)
