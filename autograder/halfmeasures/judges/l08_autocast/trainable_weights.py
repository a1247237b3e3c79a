"""The check of `trainable-weights`."""

from typing import Any

import numpy as np

from halfmeasures.judges import side_effects
from halfmeasures.judges.judging import NotYet, attempt, difference
from halfmeasures.lessons.seen import Seen

_LINEAR = {
    "0.weight": (8, 6),
    "0.bias": (8,),
    "2.0.weight": (8, 8),
    "2.0.bias": (8,),
    "2.1.weight": (4, 8),
    "2.1.bias": (4,),
}
_OTHER_KINDS = {"3.weight": (4,), "3.bias": (4,), "5.weight": (4, 4, 1), "5.bias": (4,)}
"""A batch norm and a convolution. A linear layer with no bias follows them."""
_BUFFERS = {"3.running_mean": (4,), "3.running_var": (4,)}


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    def case(shapes: dict[str, Any], trains: dict[str, bool]) -> dict[str, Any]:
        values = {name: rng.normal(size=each).astype(np.float32) for name, each in shapes.items()}
        return {"values": values, "trains": trains}

    flags = rng.permutation([[True, True], [False, False], [True, False]]).ravel()
    first, second = (dict(zip(_LINEAR, each.tolist(), strict=True)) for each in (flags, ~flags))
    others = {name: name.startswith("5") for name in (*_OTHER_KINDS, "6.weight")}
    mixed = case(_LINEAR | _OTHER_KINDS | _BUFFERS | {"6.weight": (4, 4)}, first | others)
    mixed["values"]["3.running_var"] **= 2
    mixed["values"]["3.num_batches_tracked"] = np.array(rng.integers(1, 100))
    return {"cases": [case(_LINEAR, first), case(_LINEAR, second), mixed]}


def judge(inputs: dict[str, Any], calls: list[Seen]) -> str:
    for case, seen in zip(inputs["cases"], calls, strict=True):
        with attempt("Given a small float32 model,"):
            if not seen["is a model"]:
                raise NotYet("no-model", f"It returned {seen['type']}, and not the model.")
            _require_same_model(case, seen)
        _require_dtypes(case["trains"], seen["values"])
        _require_float16_rounding(case["values"], seen["values"])
    for seen in calls:
        if not seen["after"]["training"]:
            raise NotYet(
                "leaves-eval-mode",
                "The model came in training mode, and some of its layers leave in eval mode.",
                "There dropout does nothing and a batch norm stands still: not ready to train.",
            )
    side_effects.require_none(calls)
    return "What trains is float32, and what is frozen takes half the bytes."


def _require_same_model(case: dict[str, Any], seen: Seen) -> None:
    trains = seen["after"]["trains"]
    if trains.keys() != case["trains"].keys() or seen["values"].keys() != case["values"].keys():
        raise NotYet(
            "another-model", "It returned a model with other parameters than it was given."
        )
    for name, values in case["values"].items():
        if trains.get(name) != (trained := case["trains"].get(name)):
            was, now = ("trainable", "frozen") if trained else ("frozen", "trainable")
            raise NotYet(
                "changes-what-trains",
                f"The parameter {name} was {was}, and now it is {now}.",
                "Leave each `requires_grad` as it is. A new nn.Parameter is trainable by default.",
            )
        if gap := difference(seen["values"][name], values, rtol=0.01, atol=1e-4):
            raise NotYet("changes-values", f"The values of {name} have changed: {gap}.")
    if seen["after"]["layers"] != seen["before"]["layers"]:
        raise NotYet("another-model", "It returned a model with other layers than it was given.")


def _require_float16_rounding(given: dict[str, Any], values: dict[str, Any]) -> None:
    for name in given:
        if gap := difference(values[name], given[name], rtol=2**-10, atol=2**-24):
            raise NotYet(
                "changes-values",
                f"The values of {name} have changed by more than float16 rounds them: {gap}.",
            )


def _require_dtypes(trains: dict[str, bool], values: dict[str, Any]) -> None:
    trainable = {name: f"torch.{values[name].dtype}" for name in trains if trains[name]}
    frozen = {name: f"torch.{values[name].dtype}" for name in trains if not trains[name]}
    if "torch.bfloat16" in (dtypes := {*trainable.values(), *frozen.values()}):
        raise NotYet(
            "bfloat16",
            "It uses bfloat16, and this lesson is for a GPU that lacks that format.",
            "Keep to float16 and float32. bfloat16 has lesson 09 to itself.",
        )
    if dtypes == {"torch.float32"}:
        raise NotYet(
            "all-float32",
            "In a model of the check's own, every parameter is still float32. It would train, but "
            "no memory is saved.",
            "If you meant to convert some: `.half()` on a parameter makes a copy, and the model "
            "keeps the original.",
        )
    for name, dtype in trainable.items():
        if dtype != "torch.float32":
            raise NotYet(
                "trains-in-float16" if dtype == "torch.float16" else "not-float32",
                f"In a model of the check's own, the parameter {name} trains, and it is {dtype}.",
                "Its gradient and the optimizer's state take that dtype, and they need float32.",
            )
    for name, dtype in frozen.items():
        if dtype != "torch.float16" and not (name in _OTHER_KINDS and dtype == "torch.float32"):
            raise NotYet(
                "frozen-not-float16",
                f"In a model of the check's own, the frozen parameter {name} is {dtype}.",
                "It needs only half those bytes. Mind that one layer may hold both kinds.",
            )
