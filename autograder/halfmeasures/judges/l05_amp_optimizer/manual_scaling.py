"""The check of `manual-scaling`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.judges.judging import NotYet, attempt
from halfmeasures.judges.l05_amp_optimizer import reference
from halfmeasures.judges.l05_amp_optimizer.reference import TOLERANCE, relative_gap
from halfmeasures.lessons.seen import Seen

# Not in the order of their making, and gamma and beta have one shape.
ORDER = ("logits/kernel", "batch_norm/beta", "hidden/kernel", "batch_norm/gamma")


def inputs(rng: np.random.Generator) -> dict[str, Any]:
    starts = reference.starts(rng)
    return {
        "starts": starts,
        "batch": reference.batch(rng, starts),
        "order": ORDER,
        # The loss's weight, and the scale. No one scale serves both the second and the third.
        "cases": [
            (1e-6, float(2 ** rng.integers(14, 18))),
            (1e-12, float(rng.integers(2, 9)) * 1e10),
            (100.0, float(rng.integers(2, 9))),
        ],
    }


def judge(inputs: dict[str, Any], outputs: list[Seen]) -> str:
    unweighted, _ = reference.gradients(inputs["starts"], *inputs["batch"])
    for (weight, scale), seen in zip(inputs["cases"], outputs, strict=True):
        situation = f"With a loss near {weight:g} and scale={scale:g},"
        with attempt(situation):
            _require_list(seen, [unweighted[name].shape for name in ORDER])
            gradients = seen["gradients"]
        for name, gradient in zip(ORDER, gradients, strict=True):
            _require_gradient(name, gradient, weight * unweighted[name], scale, situation)
    return "The true gradients come through the rewrite, for tiny losses and for large ones."


def _require_list(seen: Seen, shapes: list[tuple[int, ...]]) -> None:
    if not seen["is a list"]:
        raise NotYet("not-a-list", f"It returned {seen['type']}, not a list.")
    if seen["has pairs"]:
        raise NotYet("returns-pairs", "It returned pairs. Return the gradients alone.")
    if seen["shapes"] != shapes:
        raise NotYet(
            "wrong-order",
            f"For variables of shapes {shapes} it gave {seen['shapes']}.",
            "Return one gradient for each of `variables`, in their order.",
        )


def _require_gradient(
    name: str, got: NDArray[Any], right: NDArray[Any], scale: float, situation: str
) -> None:
    gap, size = relative_gap(got, right)
    if gap <= TOLERANCE:
        return
    saw = f"{situation} the gradient of {name}"
    if not np.isfinite(size):
        raise NotYet("overflows", f"{saw} overflowed.", "Scale once, by the scale that is given.")
    if got.dtype == np.float16:
        advice = "Once unscaled, the true gradients are too small for float16 again."
        raise NotYet("narrow-gradients", f"{saw} is float16, and {gap:.0%} off.", advice)
    if size == 0:
        raise NotYet(
            "gradients-vanish",
            f"{saw} is all 0 under the rewrite.",
            "It rounds to 0 inside the backward pass, so the given scale must be in before that.",
        )
    if np.isclose(size / scale, 1, rtol=TOLERANCE):
        advice = "That is the scale. An optimizer would take steps that much too large."
        raise NotYet("still-scaled", f"{saw} is {size:.3g} times too large.", advice)
    raise NotYet(
        "wrong-gradient",
        f"{saw} is {size:.3g} times the size of float32's, and {gap:.0%} away from it.",
        "Undo exactly what you did to the loss, and keep the order of `variables`.",
    )
