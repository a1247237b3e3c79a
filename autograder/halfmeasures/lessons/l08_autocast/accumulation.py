"""The check of `accumulation`: each update must be the one that float32 would make."""

import copy
import math
from dataclasses import dataclass
from typing import Any

from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt

_SCALE, _TOO_HIGH = 4096.0, 2.0**30
_NEVER_CLIPS, _ALWAYS_CLIPS = 1e9, 0.02
_TOLERANCE = 0.03


@dataclass
class _Seen:
    """One call of the answer. The steps are changes in all the weights, over the learning rate."""

    step: Any
    gradient: Any
    """float32's, averaged over the micro-batches and not yet clipped."""
    loss: Any
    expected_loss: float
    optimizer_steps: int
    backward_passes: int
    dtypes: set[Any]


class _Trial:
    """A small model with its optimizer and scaler, for the answer to update again and again."""

    def __init__(self, update: Any, device: str, scale: float, faintness: float = 1.0) -> None:
        torch = self.torch = pytorch.load()
        nn, self.update, self.device, self.rate = torch.nn, update, device, 0.5 / faintness
        self.model = nn.Sequential(nn.Linear(12, 16), nn.Tanh(), nn.Linear(16, 10)).to(device)
        self.model.register_forward_hook(lambda _, __, scores: scores.float() * faintness)
        self.optimizer = torch.optim.SGD(self.model.parameters(), self.rate)
        self.scaler = torch.amp.GradScaler(device, init_scale=scale)

    def _weights(self) -> Any:
        return self.torch.cat([each.detach().flatten() for each in self.model.parameters()])

    def run(self, count: int, max_norm: float, situation: str) -> _Seen:
        torch, device = self.torch, self.device
        batches = [
            (torch.randn(8, 12, device=device), torch.randint(10, (8,), device=device))
            for _ in range(count)
        ]
        twin, before = copy.deepcopy(self.model), self._weights()
        losses = [torch.nn.functional.cross_entropy(twin(x), y) for x, y in batches]
        loss = torch.stack(losses).mean()
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*twin.parameters()])])
        steps: list[None] = []
        passes: list[None] = []
        dtypes: set[Any] = set()
        with (
            self.optimizer.register_step_post_hook(lambda *_: steps.append(None)),
            self.model[0].weight.register_hook(lambda _: passes.append(None)),
            self.model[0].register_forward_hook(lambda _, __, output: dtypes.add(output.dtype)),
            attempt(situation),
        ):
            returned = self.update(self.model, self.optimizer, self.scaler, batches, max_norm)
        step = (before - self._weights()) / self.rate
        return _Seen(step, gradient, returned, loss.item(), len(steps), len(passes), dtypes)


def check(update: Any, context: Context) -> str:
    device = pytorch.device_type(context.device.kind)
    many = int(context.rng().integers(3, 6))
    for count, max_norm in ((many, _NEVER_CLIPS), (2, _ALWAYS_CLIPS), (1, _ALWAYS_CLIPS)):
        situation = f"With {count} micro-batch{'es' * (count > 1)} and max_norm={max_norm:g},"
        trial = _Trial(update, device, _SCALE)
        _require_update(trial.run(count, max_norm, situation), count, max_norm, situation)
    trial = _Trial(update, device, 2.0)  # A high scale would drown what is left over.
    trial.run(2, _NEVER_CLIPS, "With 2 micro-batches,")
    again = trial.run(2, _NEVER_CLIPS, "Called a second time,")
    if _error(again.step, again.gradient) > _TOLERANCE:
        raise NotYet(
            "gradients-left-over",
            "At a loss scale of 2, its first update is right, and its second is not.",
            "`backward` adds to whatever is in `.grad` already, the last update's gradients too.",
        )
    faint = _Trial(update, device, 65536.0, faintness=1e-6).run(
        2, _NEVER_CLIPS, "With tiny gradients,"
    )
    if (error := _error(faint.step, faint.gradient)) > _TOLERANCE:
        raise NotYet(
            "scaler-unused",
            f"With gradients near 1e-8, the update is {error:.0%} off.",
            "They flush to 0 in float16, unless the backward pass starts from a scaled loss.",
        )
    _require_a_skip(_Trial(update, device, _TOO_HIGH))
    return "Each update is the one that float32 would make, and one that overflows is skipped."


def _error(step: Any, expected: Any) -> float:
    error = float((step - expected).norm() / expected.norm())
    return error if math.isfinite(error) else math.inf


def _require_update(seen: _Seen, count: int, max_norm: float, situation: str) -> None:
    if seen.optimizer_steps != 1:
        raise NotYet(
            "steps-too-often" if seen.optimizer_steps else "no-step",
            f"{situation} the optimizer took {seen.optimizer_steps} steps.",
            "The micro-batches are parts of one batch, and so they make one update together.",
        )
    if seen.backward_passes < count:
        raise NotYet(
            "all-at-once",
            f"{situation} the number of backward passes was {seen.backward_passes}.",
            "Until its backward pass, each micro-batch's activations stay in memory.",
        )
    if seen.dtypes != {pytorch.load().float16}:
        raise NotYet(
            "not-float16",
            f"{situation} the model computed in {', '.join(sorted(map(str, seen.dtypes)))}.",
            "Keep the forward pass inside float16 autocast.",
        )
    expected = seen.gradient * min(1, max_norm / float(seen.gradient.norm()))
    if _error(seen.step, expected) > _TOLERANCE:
        raise _wrong_step(seen, expected, count, situation)
    with attempt("When its result was read as a number,", turn="wrong-loss"):
        loss = float(as_float64(seen.loss))
    if not math.isclose(loss, seen.expected_loss, rel_tol=0.01):
        raise NotYet(
            "wrong-loss",
            f"{situation} it returned {seen.loss if seen.loss is None else f'{loss:.4g}'}.",
            f"The micro-batches' mean loss, with no scale on it, is {seen.expected_loss:.4g}.",
        )


def _wrong_step(seen: _Seen, expected: Any, count: int, situation: str) -> NotYet:
    ratio = float(seen.step.norm() / expected.norm())
    length = f"{situation} the step is {ratio:.2g} times as long as float32's."
    if ratio < 10 / _SCALE:
        return NotYet(
            "clips-scaled-gradients",
            f"{length} The loss scale is {_SCALE:g}.",
            "Gradients that are clipped while they carry the scale are then divided by it as well.",
        )
    if ratio > _SCALE / 10:
        return NotYet(
            "never-unscaled",
            f"{length} The loss scale is {_SCALE:g}.",
            "Some of the gradients reach the optimizer with that scale still on them.",
        )
    if _error(seen.step, seen.gradient) < _TOLERANCE:
        return NotYet("not-clipped", length, "It is the whole gradient: no clipping reached it.")
    if _error(seen.step, expected * count) < _TOLERANCE:
        return NotYet(
            "sums-the-losses", length, "The update should follow the mean loss, and not the sum."
        )
    return NotYet(
        "wrong-step",
        f"{situation} the step is {_error(seen.step, expected):.0%} away from float32's.",
        "Every micro-batch should count alike, and only their finished sum should be clipped.",
        "Clipping shrinks the whole gradient by one factor, and keeps its direction.",
    )


def _require_a_skip(trial: _Trial) -> None:
    situation = "With a loss scale so high that the gradients overflow,"
    if trial.run(2, 1.0, situation).step.any():
        raise NotYet(
            "does-not-skip",
            f"{situation} the weights changed.",
            "That update must be skipped, and only the scaler knows when.",
        )
    if (scale := trial.scaler.get_scale()) != _TOO_HIGH / 2:
        raise NotYet(
            "scale-not-updated",
            f"{situation} the scale went from {_TOO_HIGH:.3g} to {scale:.3g}.",
            "It should halve, once, or every later update is skipped too.",
        )
