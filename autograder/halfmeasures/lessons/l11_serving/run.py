"""The final run: serve the trained net with each of the two cures."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.torch_calls import device_of
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

BATCHES, BATCH_SIZE = 16, 16
AIM = 65504 / 4
"""The rescaled stream's peak is brought under this."""


def _set_up(inputs: dict[str, Any], context: Context) -> tuple[str, list[Any], Any]:
    """The device, some labelled batches, and the held-out images."""
    from halfmeasures.training.torch_runs import shrunk, small_digits

    device = device_of(context)
    batches = small_digits(device).batches(BATCH_SIZE, BATCHES, context.seed)
    return device, batches, shrunk(data.images(inputs["pixels"]), device)


def _served(models: list[Any], batches: list[Any], held_out: Any) -> tuple[Any, list[float]]:
    """Each model's held-out scores, and their mean loss on each batch."""
    torch = pytorch.load()
    images, labels = map(torch.cat, zip(*batches, strict=True))
    with torch.no_grad():
        scores = torch.stack([model(held_out).float() for model in models])
        losses = [
            torch.nn.functional.cross_entropy(model(images).float(), labels, reduction="none")
            for model in models
        ]
    return scores, torch.stack(losses).view(-1, BATCHES, BATCH_SIZE).mean((0, 2)).tolist()


def serve_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    from halfmeasures.frameworks.torch_rules import at_home, autocast_rules
    from halfmeasures.lessons.l11_serving.net import pretrained
    from halfmeasures.lessons.l11_serving.observing import Products
    from halfmeasures.training import torch_runs

    device, batches, held_out = _set_up(inputs, context)
    rescaled = pretrained(device).half()
    stream = [f"blocks.{n}" for n in range(len(rescaled.blocks))]
    with autocast_rules(device):
        peaks = at_home(answers["peaks"], device)(pretrained(device), [x for x, _ in batches])
        factor = 2 ** math.ceil(math.log2(max(float(peaks[name]) for name in stream) / AIM))
        rescaled.load_state_dict(answers["rescale"](pretrained(device), factor).state_dict())
        widened = answers["float32-stream"](pretrained(device)).to(device)
        with torch_runs.outputs_of(rescaled, stream) as outputs:
            scores, losses = _served([widened, rescaled], batches, held_out)
        with pytorch.load().no_grad(), Products() as products:
            widened(batches[0][0])
    work: Counter[tuple[str, str]] = Counter()
    for each in products.seen:
        work[each["dtype"], each["device"]] += each["work"]
    seen = {f"the rescaled net's {name}": each for name, each in outputs.items()}
    seen["most of the widened net's products"] = work.most_common(1)[0][0]
    finite = torch_runs.are_finite([*widened.parameters(), *rescaled.parameters()])
    return trained(scores, losses, finite, seen)


def serve_twin(inputs: dict[str, Any], context: Context) -> Trained:
    from halfmeasures.lessons.l11_serving.net import pretrained
    from halfmeasures.training import torch_runs

    device, batches, held_out = _set_up(inputs, context)
    model = pretrained(device)
    scores, losses = _served([model, model], batches, held_out)
    return trained(scores, losses, torch_runs.are_finite(model.parameters()))
