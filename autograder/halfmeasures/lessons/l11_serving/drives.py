"""Lesson 11's drives."""

from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen
from halfmeasures.lessons.torch_calls import call_on, device_of, side_effects, tensors


def peaks(answer: Any, inputs: dict[str, Any], context: Context) -> list[Seen]:
    return [_measure(answer, case, device_of(context)) for case in inputs["cases"]]


def _measure(answer: Any, case: dict[str, Any], device: str) -> Seen:
    from halfmeasures.frameworks.torch_rules import at_home, autocast_rules
    from halfmeasures.lessons.l11_serving.net import net_with

    model = (net_with if case["is a net"] else _of_another_kind)(case["weights"], device)
    batches, layers = tensors(case["batches"], device), list(model.modules())
    layers[1].register_forward_hook(lambda *_: None)  # The model's own, which must stay.

    def state() -> dict[str, Any]:
        return {
            "hooks": sum(len(x._forward_hooks) + len(x._forward_pre_hooks) for x in layers),
            "modes": [each.training for each in layers],
            "trains": [each.requires_grad for each in model.parameters()],
            "weights": model.state_dict(),
        }

    with Seen() as seen, autocast_rules(device), side_effects(seen, device, batches=batches):
        seen["before"] = state()
        seen["result"] = at_home(answer, device)(model, batches)
        seen["after"] = state()
    return seen


def _of_another_kind(weights: dict[str, Any], device: str) -> Any:
    """It has a layer that runs twice in a pass, and one that returns a pair."""
    nn, (width, inputs) = pytorch.load().nn, weights["0.weight"].shape
    twice = nn.Linear(width, width)
    inner = nn.Sequential(nn.Dropout(), nn.ReLU())
    pair = nn.AdaptiveMaxPool1d(1, return_indices=True)
    model = nn.Sequential(nn.Linear(inputs, width), twice, inner, twice, pair)
    for name, weight in model.named_parameters():
        weight.data = tensors(weights[name], device)
    return model.eval()


def serve(answer: Any, inputs: dict[str, Any], context: Context) -> list[Seen]:
    """For both cures: have the answer convert each net, and run what it returns."""
    return [_serve(answer, case, device_of(context)) for case in inputs["cases"]]


def _serve(answer: Any, case: dict[str, Any], device: str) -> Seen:
    from halfmeasures.frameworks.torch_rules import autocast_rules
    from halfmeasures.lessons.l11_serving.net import net_with
    from halfmeasures.lessons.l11_serving.observing import Products

    torch, images = pytorch.load(), tensors(case["images"], device)
    factor = [case["factor"]] if "factor" in case else []
    with Seen() as seen, autocast_rules(device), side_effects(seen, device, images=images):
        served = answer(net_with(case["weights"], device), *factor)
        seen["type"], seen["is a model"] = (
            type(served).__name__,
            isinstance(served, torch.nn.Module),
        )
        seen["weights"] = served.to(device).state_dict()
        seen["stored"] = [*served.parameters(), *served.buffers()]
        with torch.no_grad(), Products() as products:
            scores = served(images)
        seen["scores"], seen["products"] = scores, products.seen
    return seen


def relevance(answer: Any, inputs: dict[str, Any], context: Context) -> list[Seen]:
    from halfmeasures.frameworks.torch_rules import autocast_rules

    device = device_of(context)
    with autocast_rules(device):
        return [call_on(device, answer, **case["arguments"]) for case in inputs["cases"]]
