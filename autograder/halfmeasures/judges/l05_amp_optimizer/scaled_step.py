"""The check of `scaled-step`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, as_float64, attempt, difference
from halfmeasures.judges.l05_amp_optimizer.reference import relative_gap
from halfmeasures.lessons.l05_amp_optimizer.net import MOMENTUM
from halfmeasures.lessons.seen import Seen

TOLERANCE = 0.05
_ON_ERROR = "Does this Keras have that method, and did the tape see all of the scaled loss?"


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    """A net of two layers, and its steps. The last of them overflows."""
    count, features = int(rng.integers(12, 20)), int(rng.integers(4, 9))
    low, high = (float(2 ** rng.integers(*powers)) for powers in ((2, 7), (20, 24)))
    shapes = ((features, 12), 12, (12, 3), 3)
    return {
        "weights": [rng.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes],
        "steps": [
            {
                "scale": scale,
                "loss weight": weight,
                "rate": rng.uniform(0.05, 0.15) / weight,
                "x": rng.normal(size=(count, features)).astype(np.float32),
                "y": rng.normal(1, 1, (count, 3)).astype(np.float32),
            }
            for scale, weight in ((2.0**9, 1.0), (low, 1.0), (high, 1e-8), (2.0**40, 1.0))
        ],
    }


def judge(inputs: dict[str, Any], outputs: list[Seen]) -> str:
    """Each step is judged from the weights that the one before it left."""
    *ordinary, overflowing = zip(inputs["steps"], outputs, strict=True)
    weights, moved = inputs["weights"], np.zeros(())
    for step, seen in ordinary:
        scale, kind = step["scale"], "a tiny" if step["loss weight"] < 1 else "an ordinary"
        situation = f"At scale {scale:,.0f}, with {kind} loss,"
        loss, gradient = _loss_and_gradient(weights, step)
        coasting, moved = MOMENTUM * moved, _moved(weights, seen, situation)
        _require_step(moved - coasting, -step["rate"] * gradient, scale, situation)
        _require_loss(seen["loss"], loss, scale, situation)
        weights = seen["weights"]
    _require_skip(weights, *overflowing)
    return "The step matches float32's at every scale, and an overflow is skipped."


def _flat(arrays: list[Any]) -> NDArray[np.float64]:
    return np.concatenate([as_float64(array).ravel() for array in arrays])


def _moved(before: list[Any], seen: Seen, situation: str) -> NDArray[np.float64]:
    with attempt(situation, _ON_ERROR):
        return _flat(seen["weights"]) - _flat(before)


def _loss_and_gradient(weights: list[Any], step: dict[str, Any]) -> tuple[float, NDArray[Any]]:
    kernel, bias, head, head_bias = map(as_float64, weights)
    hidden = np.tanh(step["x"] @ kernel + bias)
    errors = hidden @ head + head_bias - 2 * step["y"]
    by_output = 2 * errors / errors.size
    by_hidden = by_output @ head.T * (1 - hidden**2)
    parts = [step["x"].T @ by_hidden, by_hidden.sum(0), hidden.T @ by_output, by_output.sum(0)]
    return step["loss weight"] * np.mean(errors**2), step["loss weight"] * _flat(parts)


def _require_step(moved: NDArray[Any], right: NDArray[Any], scale: float, situation: str) -> None:
    gap, size = relative_gap(moved, right)
    if gap <= TOLERANCE:
        return
    saw = f"{situation} the gradient moved the weights {size:.3g} times as far as in float32."
    # First, since at a large scale float32's own rounding can pass for 1 over the scale.
    if size < 1e-4:
        advice = "The gradients rounded to 0, or overflowed so that the step was skipped. The "
        raise NotYet("no-step", saw, advice + "loss must be scaled before the backward pass, once.")
    if np.isclose(size * scale, 1, rtol=0.2):
        advice = "That is 1 over the scale: something divides by it once more than it multiplies."
        raise NotYet("step-too-small", saw, advice)
    if np.isclose(size / scale, 1, rtol=0.2):
        advice = "That is the scale itself: it is multiplied in, and never divided out."
        raise NotYet("step-too-large", saw, advice)
    raise NotYet(
        "wrong-step",
        saw,
        "It should be one step down loss_fn(y, prediction). The scale changes as training goes "
        "on, so it must come from the optimizer each time.",
    )


def _require_loss(returned: Any, loss: float, scale: float, situation: str) -> None:
    if returned is None or isinstance(returned, tuple | dict):
        raise NotYet("no-loss", f"It returned {type(returned).__name__}, and not the loss.")
    value = as_float64(returned).squeeze()
    # The allowance is one step of float16's subnormals, for a loss that comes back narrowed.
    if not (gap := difference(value, loss, 0.02, 6e-8)):
        return
    if not difference(value, loss * scale, 0.02):
        advice = "That is the scaled loss, which would jump in the logs whenever the scale does."
        raise NotYet("returns-scaled-loss", f"{situation} the loss is wrong: {gap}.", advice)
    raise NotYet("wrong-loss", f"{situation} the step is right, but not the loss: {gap}.")


def _require_skip(weights: list[Any], step: dict[str, Any], seen: Seen) -> None:
    scale, situation = step["scale"], "At a scale so large that the gradients overflow,"
    if _moved(weights, seen, situation).any() or not seen["scale"] < scale:
        raise NotYet(
            "no-skip",
            f"{situation} it should leave the weights alone and lower the scale.",
            "The LossScaleOptimizer does both, if it is given the gradients as they are.",
        )
    if seen["loss"] is None:
        advice = "A skipped step has a loss too: only its gradients overflowed."
        raise NotYet("no-loss", f"{situation} it returned None, and not the loss.", advice)
    _require_loss(seen["loss"], _loss_and_gradient(weights, step)[0], scale, situation)
