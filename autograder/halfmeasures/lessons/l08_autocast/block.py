"""The check of `autocast-block`."""

import copy
from collections.abc import Callable
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt, difference, mismatch

_RTOL = 0.005


def check(fine_tune: Any, context: Context) -> str:
    torch, device = pytorch.load(), pytorch.device_type(context.device.kind)
    nn = torch.nn
    frozen = nn.Linear(12, 16).half().requires_grad_(False)
    model = nn.Sequential(frozen, nn.Tanh(), nn.Linear(16, 10)).to(device)
    held_out = torch.randn(16, 12, device=device), torch.randint(10, (16,), device=device)
    count = int(context.rng().integers(4, 8))
    groups = [
        [(held_out[0] + torch.randn_like(held_out[0]) / 4, held_out[1])] for _ in range(count)
    ]

    reference = copy.deepcopy(model)
    expected = [_loss(reference, held_out).item()]
    for group in groups:
        _step_for(reference, [])(group)
        expected.append(_loss(reference, held_out).item())

    given: list[Any] = []
    dtypes: set[Any] = set()
    model[2].register_forward_hook(lambda _, __, output: dtypes.add(output.dtype))
    advice = "The frozen weights are float16, so every call of the model needs autocast."
    with mismatch("While fine-tuning,", advice, "no-autocast"):
        losses = fine_tune(model, _step_for(model, given), groups, held_out)

    if len(given) != count or any(
        difference(g[0][0], h[0][0], 0) for g, h in zip(given, groups, strict=True)
    ):
        raise NotYet(
            "skips-groups",
            f"It was given {count} groups, and must call `step` once with each, in order.",
            f"It made {len(given)} calls.",
        )
    if (frozen.weight.dtype, model[2].weight.dtype) != (torch.float16, torch.float32):
        raise NotYet(
            "converts-the-model", "It changed the dtype of the model's weights. Leave them."
        )
    if others := dtypes - {torch.float16}:
        raise NotYet(
            "not-float16",
            f"The model computed in {others.pop()}, and it should always be float16.",
            "Name the dtype in each autocast block: the default is not the same on every device.",
        )
    if difference(model[2].weight, reference[2].weight, _RTOL, atol=0.002):
        raise NotYet(
            "stale-copies",
            f"After {count} updates, the weights are not where those updates should have put them.",
            "Some steps computed with float16 copies that autocast had made before an update.",
        )
    _require_losses(losses, expected)
    return "Each step and each validation sees the weights as they are now."


def _loss(model: Any, batch: Any) -> Any:
    torch = pytorch.load()
    with torch.autocast(batch[0].device.type, torch.float16):
        return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])


def _step_for(model: Any, given: list[Any]) -> Callable[[Any], float]:
    optimizer = pytorch.load().optim.SGD(model[2].parameters(), 1.0)

    def step(group: Any) -> float:
        given.append(group)
        loss = _loss(model, group[0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def _require_losses(losses: Any, expected: list[float]) -> None:
    """`expected` has the held-out loss before the first update, and after each."""
    with attempt("When its result was read as a list of numbers,", turn="wrong-losses"):
        got = [float(as_float64(each)) for each in losses]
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
