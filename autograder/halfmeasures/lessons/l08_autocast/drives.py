"""Lesson 08's drives."""

from contextlib import AbstractContextManager
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, call
from halfmeasures.lessons.torch_calls import device_of, side_effects, tensors


def _rules(device: str, rules: str = "cuda") -> AbstractContextManager[None]:
    from halfmeasures.frameworks.torch_rules import autocast_rules

    return autocast_rules(device, rules)


def _state(model: Any) -> dict[str, Any]:
    """All of a model but its values."""
    return {
        "layers": [(name, type(each).__name__) for name, each in model.named_modules()],
        "training": all(each.training for each in model.modules()),
        "trains": {name: each.requires_grad for name, each in model.named_parameters()},
        "dtypes": {name: str(each.dtype) for name, each in model.named_parameters()},
    }


def trainable_weights(prepare: Any, inputs: dict[str, Any], context: Context) -> list[Seen]:
    return [_prepare(prepare, case, device_of(context)) for case in inputs["cases"]]


def _prepare(prepare: Any, case: dict[str, Any], device: str) -> Seen:
    nn = pytorch.load().nn
    model = nn.Sequential(
        nn.Linear(6, 8), nn.ReLU(), nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4))
    )
    if "3.weight" in case["values"]:
        model.extend([nn.BatchNorm1d(4), nn.Dropout(), nn.Conv1d(4, 4, 1), nn.Linear(4, 4, False)])
    model.load_state_dict({name: tensors(each, "cpu") for name, each in case["values"].items()})
    for name, weight in model.to(device).named_parameters():
        weight.requires_grad_(case["trains"][name])
    with Seen() as seen, side_effects(seen, device):
        seen["before"] = _state(model)
        prepared = prepare(model)
        seen["type"], seen["is a model"] = type(prepared).__name__, isinstance(prepared, nn.Module)
        seen["after"] = _state(prepared) if seen["is a model"] else None
        seen["values"] = prepared.state_dict() if seen["is a model"] else None
    return seen


def _two_layers(weights: list[Any], device: str) -> Any:
    nn = pytorch.load().nn
    (width, inputs), classes = weights[0].shape, len(weights[-1])
    model = nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, classes))
    for weight, values in zip(model.parameters(), weights, strict=True):
        weight.data = tensors(values, device)
    return model


def accumulation(update: Any, inputs: dict[str, Any], context: Context) -> dict[str, list[Seen]]:
    device = device_of(context)
    with _rules(device):
        return {name: _trial(update, trial, device) for name, trial in inputs["trials"].items()}


def _trial(update: Any, trial: dict[str, Any], device: str) -> list[Seen]:
    """One model, with its optimizer and scaler, through several calls."""
    torch, model = pytorch.load(), _two_layers(trial["weights"], device)
    optimizer = torch.optim.SGD(model.parameters(), trial["rate"], trial["momentum"])
    scaler, calls = torch.amp.GradScaler(device), list[Seen]()
    events: list[str] = []
    dtypes: set[str] = set()
    model.register_forward_hook(lambda _, __, scores: scores.float() * trial["faintness"])
    optimizer.register_step_post_hook(lambda *_: events.append("step"))
    model[0].weight.register_hook(lambda _: events.append("backward"))
    model[0].register_forward_hook(lambda _, __, output: dtypes.add(str(output.dtype)))

    def state() -> dict[str, Any]:
        groups = [group | {"params": len(group["params"])} for group in optimizer.param_groups]
        has_gradients = any(w.grad is not None and bool(w.grad.any()) for w in model.parameters())
        kept = {"has momentum": any(optimizer.state.values()), "has gradients": has_gradients}
        return _state(model) | {"optimizer": groups} | kept

    for each in trial["calls"]:
        scaler.load_state_dict(scaler.state_dict() | {"scale": each["scale"]})
        batches = tensors(each["batches"], device)
        events.clear()
        dtypes.clear()
        with Seen() as seen, side_effects(seen, device, micro_batches=batches):
            seen["before"] = state()
            seen["result"] = update(model, optimizer, scaler, batches, each["max_norm"])
            seen["weights"], seen["after"] = list(model.parameters()), state()
            seen["events"], seen["dtypes"], seen["scale"] = events, dtypes, scaler.get_scale()
        calls.append(seen)
    return calls


def cosine(answer: Any, inputs: dict[str, Any], context: Context) -> dict[str, list[Seen]]:
    device, seen = device_of(context), {}
    for rules in ("cuda", "cpu"):
        with _rules(device, rules):
            seen[rules] = [_cosines(answer, case, device) for case in inputs["cases"]]
    return seen


def _cosines(answer: Any, case: dict[str, Any], device: str) -> Seen:
    torch, rows = pytorch.load(), (case["a"], case["b"])
    with Seen() as seen:
        seen["without autocast"] = call(answer, *tensors(rows, device))
        a, b = tensors(rows, device)
        with torch.autocast(device, torch.float16), side_effects(seen, device, a=a, b=b):
            seen["result"] = answer(a, b)
        if "upstream" in case:
            a, b = (each.requires_grad_() for each in tensors(rows, device))
            with torch.autocast(device, torch.float16):
                seen["recorded"] = result = answer(a.clone(), b.clone())
            loss = (result.float() * tensors(case["upstream"], device)).sum()
            seen["gradients"] = torch.autograd.grad(loss, (a, b))
    return seen


def autocast_block(fine_tune: Any, inputs: dict[str, Any], context: Context) -> Seen:
    torch, device = pytorch.load(), device_of(context)
    model = _two_layers(inputs["weights"], device)
    model[0].requires_grad_(False)
    optimizer = torch.optim.SGD(model[2].parameters(), inputs["rate"])
    groups, held_out = tensors(inputs["groups"], device), tensors(inputs["held_out"], device)
    given, modes, dtypes = [], [], set()
    model[2].register_forward_hook(lambda _, __, output: dtypes.add(str(output.dtype)))

    def step(group: Any) -> float:
        given.append(call(lambda: [(x, y) for x, y in group]))
        modes.append(_state(model)["training"])
        x, y = map(torch.cat, zip(*group, strict=True))
        with torch.autocast(device, torch.float16):
            loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    with Seen() as seen, _rules(device):
        seen["before"] = _state(model)
        with side_effects(seen, device, groups=groups, held_out=held_out):
            losses = fine_tune(model, step, groups, held_out)
        seen["given"], seen["modes"], seen["dtypes"] = given, modes, dtypes
        seen["weights"], seen["after"] = list(model.parameters()), _state(model)
        seen["losses"] = call(list, losses)
    return seen
