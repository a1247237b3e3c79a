"""A reconstruction: an image decoder leaves it to a last norm to tame its growing activations.
They outgrow float16 just before it, and the NaN that follows is saved as a black picture.
"""

import torch
from torch import nn

from diagnosis.pytorch.cases import chain, relative_distance, twins

SOURCE = "https://github.com/vladmandic/sdnext/issues/329"
KIND = "inference"
CAUSE = "forward-overflow"
CULPRIT = "decoder.fine.conv"
ALSO = [("forward-overflow", "decoder.fine")]
TOLERANCE = 0.03
error = relative_distance


def enlarging(spread):
    stage = chain(grow=nn.Upsample(scale_factor=2), conv=nn.Conv2d(6, 6, 3, padding=1))
    nn.init.normal_(stage.conv.weight, std=spread)
    return stage


def build(dtype, repaired):
    decoder = chain(
        stem=nn.Conv2d(3, 6, 1),
        coarse=enlarging(30),
        fine=enlarging(120),  # culprit
        norm=nn.GroupNorm(3, 6),
        act=nn.SiLU(),
        colours=nn.Conv2d(6, 3, 1),
    )
    model = chain(denoiser=nn.Conv2d(3, 3, 3, padding=1), decoder=decoder).to(dtype).eval()
    if repaired:
        decoder.float().register_forward_pre_hook(lambda _, latents: latents[0].float())
    seeds = torch.randn(4, 1, 3, 5, 5).to(dtype)

    @torch.no_grad()
    def run():
        pictures = torch.cat([model(noise) for noise in seeds]).float()
        return (127.5 * (pictures.clamp(-1, 1) + 1)).byte().float()

    return model, run


broken, fixed, float32 = twins(build, torch.float16)
