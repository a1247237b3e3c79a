"""A reconstruction: a policy's old log-probabilities are taken in bfloat16, its new in float32.
Their ratio should be 1. Rounding puts it outside a tight clip, which drops half of the gradient.
"""

import torch

from diagnosis.pytorch.cases import autocast, missing_progress, tiny_gpt2, twins

SOURCE = "https://github.com/InternLM/xtuner/pull/1108"
KIND = "training"
CAUSE = "precision-loss"
CULPRIT = "loss"
ALSO = []
TOLERANCE = 0.1
error = missing_progress

CLIP = 3e-4


def build(dtype, repaired):
    model = tiny_gpt2(40, initializer_range=0.1)
    rollouts = torch.randint(40, (12, 9))
    actions = rollouts[:, 1:, None]
    advantages = torch.tensor([1.0, -1.0]).repeat(6)[:, None, None]

    def logits():
        with autocast(dtype):
            return model(rollouts[:, :-1]).logits

    def run():
        """The clipped objective is 0 on policy, so this returns the unclipped one as the loss."""
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.03), []
        for _ in range(20):
            with torch.no_grad():
                before = logits().float() if repaired else logits()
                old = before.log_softmax(-1).gather(-1, actions)  # culprit
            new = logits().float().log_softmax(-1).gather(-1, actions)
            ratio = (new - old).exp()
            clipped = ratio.clamp(1 - CLIP, 1 + CLIP)
            optimizer.zero_grad()
            torch.maximum(-advantages * ratio, -advantages * clipped).mean().backward()
            optimizer.step()
            losses.append(-(advantages * new).mean().item())
        return losses

    return model, run


broken, fixed, float32 = twins(build, torch.bfloat16)
