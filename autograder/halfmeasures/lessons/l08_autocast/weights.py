"""The check of `trainable-weights`."""

from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, difference


def check(prepare: Any, context: Context) -> str:
    torch, rng = pytorch.load(), context.rng()
    nn, device = torch.nn, pytorch.device_type(context.device.kind)
    flags = rng.permutation([True] * 3 + [False] * 3)
    for trains in (flags, ~flags):
        inner = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 4))
        model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), inner).to(device)
        for weight, flag in zip(model.parameters(), trains, strict=True):
            nn.init.normal_(weight).requires_grad_(bool(flag))
        before = {
            name: (w.detach().clone(), w.requires_grad) for name, w in model.named_parameters()
        }
        with attempt("Given a small float32 model,"):
            prepared = prepare(model)
        if not isinstance(prepared, nn.Module):
            raise NotYet("no-model", f"It returned {type(prepared).__name__}, and not the model.")
        _require_same_model(dict(prepared.named_parameters()), before)
        _require_dtypes(dict(prepared.named_parameters()))
    return "What trains is float32, and what is frozen takes half the bytes."


def _require_same_model(after: dict[str, Any], before: dict[str, tuple[Any, bool]]) -> None:
    if after.keys() != before.keys():
        raise NotYet(
            "another-model", "It returned a model with other parameters than it was given."
        )
    for name, (values, trained) in before.items():
        if after[name].requires_grad != trained:
            was, now = ("trainable", "frozen") if trained else ("frozen", "trainable")
            raise NotYet(
                "changes-what-trains",
                f"The parameter {name} was {was}, and now it is {now}.",
                "Leave each `requires_grad` as it is. A new nn.Parameter is trainable by default.",
            )
        if gap := difference(after[name], values, rtol=0.01, atol=1e-4):
            raise NotYet("changes-values", f"The values of {name} have changed: {gap}.")


def _require_dtypes(weights: dict[str, Any]) -> None:
    torch = pytorch.load()
    trainable = {name: w.dtype for name, w in weights.items() if w.requires_grad}
    frozen = {name: w.dtype for name, w in weights.items() if not w.requires_grad}
    for name, dtype in (trainable | frozen).items():
        if dtype is torch.bfloat16:
            raise NotYet(
                "bfloat16",
                f"The parameter {name} is bfloat16. This lesson is for a GPU that lacks that format.",
                "Weights that train in it lose their small updates (lesson 09).",
            )
    for name, dtype in trainable.items():
        if dtype is not torch.float32:
            raise NotYet(
                "trains-in-float16" if dtype is torch.float16 else "not-float32",
                f"In a model of the check's own, the parameter {name} trains, and it is {dtype}.",
                "Its gradient and the optimizer's state take that dtype, and they need float32.",
            )
    for name, dtype in frozen.items():
        if dtype is not torch.float16:
            raise NotYet(
                "frozen-not-float16",
                f"In a model of the check's own, the parameter {name} is frozen, and it is {dtype}.",
                "Frozen weights are nearly all of a large model, so this gives the memory back.",
                "One layer may hold both kinds of parameter.",
            )
