"""The check of `autocast-block`."""

from typing import Any

import numpy as np

from halfmeasures.judges import side_effects
from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference, mismatch
from halfmeasures.judges.l08_autocast import two_layers
from halfmeasures.lessons.seen import Seen

_RTOL = 0.005


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    weights, (x, y) = two_layers.weights(rng), two_layers.batch(rng, 16)
    weights[:2] = [each.astype(np.float16) for each in weights[:2]]
    groups = []
    for _ in range(rng.integers(17, 24)):
        near = (x + rng.normal(size=x.shape) / 4).astype(np.float32)
        groups.append([(near[:8], y[:8]), (near[8:], y[8:])])
    return {"weights": weights, "rate": 1.0, "groups": groups, "held_out": (x, y)}


def _trained(inputs: dict[str, Any]) -> tuple[list[Any], list[float]]:
    """The last weights, and the held-out loss before the first update and after each."""
    weights, held_out = [as_float64(each) for each in inputs["weights"]], [inputs["held_out"]]
    losses = [two_layers.loss_and_gradients(weights, held_out)[0]]
    for group in inputs["groups"]:
        _, gradients = two_layers.loss_and_gradients(weights, group)
        for weight, gradient in zip(weights[2:], gradients[2:], strict=True):
            weight -= inputs["rate"] * gradient
        losses.append(two_layers.loss_and_gradients(weights, held_out)[0])
    return weights, losses


def judge(inputs: dict[str, Any], seen: Seen) -> str:
    advice = "The frozen weights are float16, so every call of the model needs autocast."
    with mismatch("While fine-tuning,", advice, "no-autocast"):
        given = [each["result"] for each in seen["given"]]
    count = len(inputs["groups"])
    if _plain(given) != _plain(inputs["groups"]):
        raise NotYet(
            "skips-groups",
            f"It was given {count} groups, and must call `step` once with each, "
            "whole and in order.",
            f"It made {len(given)} calls.",
        )
    two_layers.require_state_kept(seen["before"], seen["after"])
    if others := seen["dtypes"] - {"torch.float16"}:
        raise NotYet(
            "not-float16",
            f"The model computed in {min(others)}, and it should always be float16.",
            "Name the dtype in each autocast block: the default is not the same on every device.",
        )
    weights, losses = _trained(inputs)
    for got, expected in zip(seen["weights"], weights, strict=True):
        if difference(got, expected, _RTOL, atol=0.002):
            raise NotYet(
                "stale-copies",
                f"After {count} updates, the weights are not where those updates should have put "
                "them.",
                "Some steps computed with float16 copies that autocast had made before an update.",
            )
    _require_losses(seen["losses"], losses)
    if seen["modes"] != [True] * count:
        raise NotYet(
            "trains-in-eval-mode",
            "The model came in training mode, and `step` is called with it in eval mode.",
            "There dropout does nothing and a batch norm stops learning. After `model.eval()`, "
            "what puts it back?",
        )
    side_effects.require_none([seen])
    return "Each step and each validation sees the weights as they are now."


def _plain(groups: list[Any]) -> list[Any]:
    return [[[as_float64(each).tolist() for each in batch] for batch in group] for group in groups]


def _require_losses(losses: Seen, expected: list[float]) -> None:
    """`expected` has the held-out loss before the first update, and after each."""
    with attempt("When its result was read as a list of numbers,", turn="wrong-losses"):
        got = [float(as_float64(each)) for each in losses["result"]]
    if not (gap := difference(got, expected[1:], _RTOL)):
        return
    if not difference(got, expected[:-1], _RTOL):
        raise NotYet(
            "validation-lags",
            "It trains rightly, but each held-out loss is that of the weights one update earlier.",
            "Validation must come after the update, and must not share autocast's copies with it.",
        )
    raise NotYet(
        "wrong-losses",
        f"It trains rightly, but the held-out losses are wrong: {gap}.",
        "There should be one for each group, from the weights just after its update.",
    )
