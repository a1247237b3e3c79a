"""The check of `trainable-weights`."""

from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, difference


def check(prepare: Any, context: Context) -> str:
    torch, rng = pytorch.load(), context.rng()
    nn, device = torch.nn, pytorch.device_type(context.device.kind)
    flags = rng.permutation([[True, True], [False, False], [True, False]]).ravel()
    for trains in (flags, ~flags):
        inner = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 4))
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
    if torch.bfloat16 in (dtypes := {*trainable.values(), *frozen.values()}):
        raise NotYet(
            "bfloat16",
            "It uses bfloat16, and this lesson is for a GPU that lacks that format.",
            "Keep to float16 and float32. bfloat16 has lesson 09 to itself.",
        )
    if dtypes == {torch.float32}:
        raise NotYet(
            "all-float32",
            "In a model of the check's own, every parameter is still float32. It would train, but "
            "no memory is saved.",
            "If you meant to convert some: `.half()` on a parameter makes a copy, and the model "
            "keeps the original.",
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
                f"In a model of the check's own, the frozen parameter {name} is {dtype}.",
                "It needs only half those bytes. Mind that one layer may hold both kinds.",
            )
