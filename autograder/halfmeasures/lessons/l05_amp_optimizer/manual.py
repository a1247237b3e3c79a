"""The check of `manual-scaling`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import graphs
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import Net, relative_gap
from halfmeasures.lessons.l05_amp_optimizer.train_op import BATCH_SIZE, TOLERANCE
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt
from halfmeasures.training import data

# Not in the order of their making, and gamma and beta have one shape.
ORDER = (3, 2, 0, 1)


def _evaluate(
    make_gradients: Callable[[Any, list[Any]], Any], weight: float, context: Context, rewrite: bool
) -> dict[str, NDArray[Any]]:
    digits = data.digits()
    batch = next(data.batches(digits.x_train, digits.y_train, BATCH_SIZE, 1, context.seed))
    with graphs.graph_on(context.device):
        net = Net(context.seed, int(context.rng().integers(24, 48)), weight)
        variables = [net.variables[index] for index in ORDER]
        gradients = _as_list(make_gradients(net.loss, list(variables)), variables)
        fetches = {v.op.name: g for v, g in zip(variables, gradients, strict=True)}
        with graphs.session_on(context.device, rewrite=rewrite) as session:
            return dict(session.run(fetches, net.feed(*batch)))


def _as_list(returned: Any, variables: list[Any]) -> list[Any]:
    if not isinstance(returned, list | tuple):
        raise NotYet("not-a-list", f"It returned {type(returned).__name__}, not a list.")
    if any(isinstance(each, list | tuple) for each in returned):
        raise NotYet("returns-pairs", "It returned pairs. Return the gradients alone.")
    shapes = [tuple(each.shape) if each is not None else None for each in returned]
    if shapes != [tuple(variable.shape) for variable in variables]:
        raise NotYet(
            "wrong-order",
            f"For variables of shapes {[tuple(v.shape) for v in variables]} it gave {shapes}.",
            "Return one gradient for each of `variables`, in their order.",
        )
    return list(returned)


def check(scaled_gradients: Any, context: Context) -> str:
    tf, rng = tensorflow.load(), context.rng(1)
    unweighted = _evaluate(tf.gradients, 1.0, context, rewrite=False)
    # No one scale serves both the second and the third.
    cases = (
        (1e-6, float(2 ** rng.integers(14, 18))),
        (1e-12, float(rng.integers(2, 9)) * 1e10),
        (100.0, float(rng.integers(2, 9))),
    )
    for weight, scale in cases:
        situation = f"With a loss near {weight:g} and scale={scale:g},"

        def yours(loss: Any, variables: list[Any], scale: float = scale) -> Any:
            return scaled_gradients(loss, variables, scale)

        with attempt(situation):
            gradients = _evaluate(yours, weight, context, rewrite=True)
        for name, gradient in gradients.items():
            _require_gradient(name, gradient, weight * unweighted[name], scale, situation)
    return "The true gradients come through the rewrite, for tiny losses and for large ones."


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
