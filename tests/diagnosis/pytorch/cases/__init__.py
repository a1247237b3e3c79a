"""Small PyTorch programs that fail in 16 bits, and a few sound ones that look as if they might.

Each failure is a reconstruction: it rebuilds the mechanism of the public report at `SOURCE` on a
CPU, with made-up data and sizes, and is not the reporter's code. All labels are model-labelled.

A failure has:
- `broken()`, its repaired 16-bit twin `fixed()`, and `float32()`. Each seeds torch and returns
  `(model, run)`. `KIND` is "training", where `run()` returns its losses, or "inference".
- `error(result, reference)` and `TOLERANCE`, to hold a result against that of `float32()`.
- `CAUSE`, and `CULPRIT`: a module's name, "optimizer", or "loss" for arithmetic outside any module.
  `ALSO` lists other fair `(cause, where)` verdicts, and `# culprit` marks the line.

A sound run has `fixed()`, but neither twin and no labels. `SOUND` names those, and they are among
`EARLIER`. The `LATER` cases were written and labelled without reading or running the diagnosis.
"""

import importlib
from collections import OrderedDict
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from torch import nn

from device import DEVICE

EARLIER = sorted(path.stem for path in Path(__file__).parent.glob("earlier/*.py"))
LATER = sorted(path.stem for path in Path(__file__).parent.glob("later/*.py"))
SOUND = [name for name in EARLIER if name.startswith("healthy_")]


def load(name):
    """The module of one case."""
    return importlib.import_module(f"{__name__}.{'later' if name in LATER else 'earlier'}.{name}")


def seeded(build, *arguments):
    torch.manual_seed(0)
    return build(*arguments)


def twins(build, dtype):
    """`broken`, `fixed` and `float32`, from a case's `build(dtype, repaired)`."""
    return (
        partial(seeded, build, dtype, False),
        partial(seeded, build, dtype, True),
        partial(seeded, build, torch.float32, True),
    )


def missing_progress(losses, reference):
    """The share of the reference's fall in loss that a run lacks, over the last tenth of its steps.

    It is 0 for a run that ends as low or lower, 1 for one that learns nothing, and NaN for NaN.
    """
    last = max(1, len(reference) // 10)
    goal = fmean(reference[-last:])
    share = (fmean(losses[-last:]) - goal) / abs(reference[0] - goal)
    return 0.0 if share < 0 else share


def relative_distance(result, reference):
    return ((result.float() - reference).norm() / reference.norm()).item()


def autocast(dtype, **options):
    return torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32, **options)


def full_precision(wanted=True):
    """Turns autocast off if that is wanted, and otherwise leaves it as it is."""
    return torch.autocast(DEVICE, enabled=torch.is_autocast_enabled(DEVICE) and not wanted)


def scaler_for(dtype, **options):
    return torch.amp.GradScaler(DEVICE, enabled=dtype == torch.float16, **options)


def chain(**layers):
    return nn.Sequential(OrderedDict(layers))


def mlp(inputs, width, outputs):
    return chain(hidden=nn.Linear(inputs, width), act=nn.GELU(), head=nn.Linear(width, outputs))


def fit(optimizer, loss_at, steps, cast=torch.float32, scaler=None):
    """The usual loop: `loss_at(step)` under autocast to `cast`, with a scaler for float16."""
    scaler = scaler or scaler_for(cast)
    losses = []
    for step in range(steps):
        optimizer.zero_grad()
        with autocast(cast):
            loss = loss_at(step)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


def counting_tokens(rows, length, vocabulary):
    """Sequences that count upwards from a random token, which a tiny model soon learns."""
    return (torch.randint(vocabulary, (rows, 1)) + torch.arange(length)) % vocabulary


def tiny_gpt2(vocabulary, **options):
    from transformers import GPT2Config, GPT2LMHeadModel  # Here, since it takes seconds.

    sizes = {"vocab_size": vocabulary, "n_embd": 24, "n_head": 2, "n_layer": 1, "n_positions": 32}
    config = GPT2Config(**sizes, bos_token_id=1, eos_token_id=1, use_cache=False, **options)
    return GPT2LMHeadModel(config).eval()


def tiny_llama(vocabulary, **options):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": vocabulary, "hidden_size": 32, "intermediate_size": 48}
    config = LlamaConfig(
        **sizes, num_hidden_layers=1, num_attention_heads=2, use_cache=False, **options
    )
    return LlamaForCausalLM(config)
