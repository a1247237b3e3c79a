"""The training run: adapt the large checkpoint to mirrored digits, with all four answers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import as_data
from halfmeasures.lessons.torch_calls import device_of
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

UPDATES, MICRO_BATCHES, MICRO_BATCH_SIZE = 120, 2, 16
RATE, MOMENTUM, MAX_NORM = 0.05, 0.9, 1.0
_WATCHED = ("first.base", "second.base", "features")


def _set_up(inputs: dict[str, Any], context: Context) -> tuple[str, list[Any], Any]:
    """The device, the groups of micro-batches, and the held-out images."""
    from halfmeasures.training.torch_runs import shrunk, small_digits

    device = device_of(context)
    digits = small_digits(device, mirrored=True)
    batches = digits.batches(MICRO_BATCH_SIZE, UPDATES * MICRO_BATCHES, context.seed)
    groups = [batches[n : n + MICRO_BATCHES] for n in range(0, len(batches), MICRO_BATCHES)]
    return device, groups, shrunk(data.images(inputs["pixels"]), device, mirrored=True)


def _optimizer(model: Any) -> Any:
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    return pytorch.load().optim.SGD(trainable, RATE, MOMENTUM)


def _rules_for(cosine: Any, device: str) -> str:
    """A cosine may pass under either device's autocast. Take a GPU's, if large rows work there."""
    from halfmeasures.frameworks.torch_rules import autocast_rules

    torch = pytorch.load()
    rows = torch.full((2, 32), 1000.0, dtype=torch.float16, device=device)
    with suppress(Exception), autocast_rules(device), torch.autocast(device, torch.float16):
        if ((cosine(rows, rows.clone()) - 1).abs() < 0.1).all():
            return "cuda"
    return "cpu"


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    from halfmeasures.frameworks.torch_rules import autocast_rules
    from halfmeasures.lessons.l08_autocast.net import pretrained
    from halfmeasures.training import torch_runs

    torch, (device, groups, held_out) = pytorch.load(), _set_up(inputs, context)
    model = pretrained(device, context.seed, large=True, cosine=answers["cosine"])
    model = answers["trainable-weights"](model)
    optimizer, scaler = _optimizer(model), torch.amp.GradScaler(device)
    losses: list[float] = []

    def step(group: Any) -> float:
        loss = answers["accumulation"](model, optimizer, scaler, group, MAX_NORM)
        losses.append(float(as_data(loss)))
        return losses[-1]

    with autocast_rules(device, _rules_for(answers["cosine"], device)):
        with torch_runs.outputs_of(model, _WATCHED) as seen:
            answers["autocast-block"](model, step, groups, groups[0][0])
        with torch.autocast(device, torch.float16), torch.no_grad():
            scores = model(held_out)
    seen["features.weight"] = torch_runs.sighting(model.features.weight)
    return trained(scores, losses, torch_runs.are_finite(model.parameters()), seen)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    from halfmeasures.lessons.l08_autocast.net import pretrained
    from halfmeasures.training import torch_runs

    nn, (device, groups, held_out) = pytorch.load().nn, _set_up(inputs, context)
    model = pretrained(device, context.seed, large=True)
    optimizer, losses = _optimizer(model), []
    for group in groups:
        loss: Any = sum(nn.functional.cross_entropy(model(x), y) for x, y in group) / len(group)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        losses.append(loss.item())
    return trained(model(held_out), losses, torch_runs.are_finite(model.parameters()))
