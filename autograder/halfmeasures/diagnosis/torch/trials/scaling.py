"""Dynamic loss scaling for a loop that has none, or that misuses its GradScaler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from halfmeasures.diagnosis.torch.sites import backward_pass

_GROWTH_INTERVAL = 2000  # GradScaler's own.


@contextmanager
def scalers_off() -> Iterator[None]:
    """Every GradScaler acts as if it were made with `enabled=False`, but still skips a bad step."""

    def remember(scaler: Any, is_enabled: bool) -> None:
        vars(scaler)["_enabled"] = is_enabled

    def construct(scaler: Any, *args: Any, **kwargs: Any) -> None:
        """One that is made in the block must be whole afterwards."""
        with patch.object(kind, "_enabled", True):
            original(scaler, *args, **kwargs)

    def step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        is_skipped = vars(scaler)["_enabled"] and not _are_finite(weights)
        return None if is_skipped else optimizer.step(*args, **kwargs)

    kind, original = torch.amp.GradScaler, torch.amp.GradScaler.__init__
    with (
        patch.object(kind, "_enabled", property(lambda _: False, remember), create=True),
        patch.object(kind, "__init__", construct),
        patch.object(kind, "step", step),
    ):
        yield


@contextmanager
def loss_scaled() -> Iterator[None]:
    """Each backward pass is scaled and then unscaled, so the loop sees only true gradients.

    A pass that overflows is made again at half the scale, until it fits or the scale is 1.
    """
    original, scale, good = torch.Tensor.backward, 2.0**16, 0

    def backward(loss: Any, gradient: Any = None, *args: Any, **kwargs: Any) -> Any:
        nonlocal scale, good
        if args or kwargs.get("create_graph") or backward_pass() >= 0 or _is_busy:
            return original(loss, gradient, *args, **kwargs)
        weights = _leaves(loss)
        earlier = [weight.grad for weight in weights]
        seed = torch.ones_like(loss) if gradient is None else gradient
        while True:
            for weight in weights:
                weight.grad = None
            _is_busy.append(True)
            try:
                original(loss, seed * scale, **kwargs | {"retain_graph": True})
            finally:
                _is_busy.pop()
            if scale <= 1 or _are_finite(weights) or not loss.isfinite().all():
                break
            scale, good = scale / 2, 0
        for weight, before in zip(weights, earlier, strict=True):
            new = weight.grad if weight.grad is None else weight.grad.div_(scale)
            weight.grad = new if before is None else before if new is None else before.add_(new)
        good += 1
        scale *= 2 if good % _GROWTH_INTERVAL == 0 else 1

    _is_busy: list[bool] = []
    with scalers_off(), patch.object(torch.Tensor, "backward", backward):
        yield


def _are_finite(weights: list[Any]) -> bool:
    return all(w.grad.to_dense().isfinite().all() for w in weights if w.grad is not None)


def _leaves(loss: Any) -> list[Any]:
    found, seen, waiting = [], set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            found += [node.variable] if hasattr(node, "variable") else []
            waiting += [each for each, _ in node.next_functions]
    return found
