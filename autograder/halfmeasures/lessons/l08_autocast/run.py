"""The training run: adapt the large checkpoint to mirrored digits, with all four answers."""

from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.probing import as_float64
from halfmeasures.training.convergence import Run

UPDATES, MICRO_BATCHES, MICRO_BATCH_SIZE = 120, 2, 16
RATE, MOMENTUM, MAX_NORM = 0.05, 0.9, 1.0
_WATCHED = ("first.base", "second.base", "features")


def _set_up(context: Context) -> tuple[str, Any, list[Any]]:
    from halfmeasures.training.torch_runs import small_digits

    device = pytorch.device_type(context.device.kind)
    digits = small_digits(device, mirrored=True)
    batches = digits.batches(MICRO_BATCH_SIZE, UPDATES * MICRO_BATCHES, context.seed)
    groups = [batches[n : n + MICRO_BATCHES] for n in range(0, len(batches), MICRO_BATCHES)]
    return device, digits, groups


def _optimizer(model: Any) -> Any:
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    return pytorch.load().optim.SGD(trainable, RATE, MOMENTUM)


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    from halfmeasures.lessons.l08_autocast.net import pretrained
    from halfmeasures.training import torch_runs

    torch, (device, digits, groups) = pytorch.load(), _set_up(context)
    model = pretrained(device, context.seed, large=True, cosine=answers["cosine"])
    model = answers["trainable-weights"](model)
    optimizer, scaler = _optimizer(model), torch.amp.GradScaler(device)
    losses: list[float] = []

    def step(group: Any) -> float:
        loss = answers["accumulation"](model, optimizer, scaler, group, MAX_NORM)
        losses.append(float(as_float64(loss)))
        return losses[-1]

    with torch_runs.outputs_of(model, _WATCHED) as seen:
        answers["autocast-block"](model, step, groups, (digits.x_test[:32], digits.y_test[:32]))
    seen["features.weight"] = torch_runs.sighting(model.features.weight)
    with torch.autocast(device, torch.float16):
        accuracy = digits.accuracy(model)
    return Run(accuracy, losses, torch_runs.are_finite(model.parameters()), seen)


def train_twin(context: Context) -> Run:
    from halfmeasures.lessons.l08_autocast.net import pretrained
    from halfmeasures.training import torch_runs

    nn, (device, digits, groups) = pytorch.load().nn, _set_up(context)
    model = pretrained(device, context.seed, large=True)
    optimizer, losses = _optimizer(model), []
    for group in groups:
        loss: Any = sum(nn.functional.cross_entropy(model(x), y) for x, y in group) / len(group)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), MAX_NORM)
        optimizer.step()
        losses.append(loss.item())
    return Run(digits.accuracy(model), losses, torch_runs.are_finite(model.parameters()))
