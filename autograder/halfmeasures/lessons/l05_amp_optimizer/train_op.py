"""The check of `train-op`, and the training run."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import graphs
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import LOSS_WEIGHT, MOMENTUM, Net, relative_gap
from halfmeasures.lessons.l05_amp_optimizer.reconstruction import amp_momentum
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt, raised
from halfmeasures.training import data
from halfmeasures.training.convergence import Run

BATCH_SIZE, STEPS, LEARNING_RATE = 64, 150, 0.05 / LOSS_WEIGHT
# Rounding flips a few ReLUs, which moves a gradient by a few per cent.
TOLERANCE = 0.2

MakeTrainOp = Callable[[Any, Any, list[Any]], Any]


def _reference_op(optimizer: Any, loss: Any, variables: list[Any]) -> Any:
    v1 = tensorflow.load().compat.v1
    return [
        optimizer.minimize(loss, var_list=variables),
        v1.get_collection(v1.GraphKeys.UPDATE_OPS),
    ]


def _train_op(make_train_op: MakeTrainOp, net: Net, rate: float, *, amp: bool) -> Any:
    make_optimizer = amp_momentum if amp else tensorflow.load().compat.v1.train.MomentumOptimizer
    optimizer = make_optimizer(rate, MOMENTUM)
    with attempt("Building the training op,"):
        try:
            train_op = make_train_op(optimizer, net.loss, list(net.variables))
        except TypeError as error:
            if "'NoneType' and 'float'" not in str(error):
                raise
            advice = "The optimizer's loss scale is still None. Which of its methods makes it?"
            raise NotYet("no-scale", *raised("Building the training op,", error), advice) from None
    if train_op is None:
        raise NotYet(
            "returns-nothing", "It returned None. Return the op that a session should run."
        )
    return train_op


def _changes(make_train_op: MakeTrainOp, context: Context, *, amp: bool) -> dict[str, NDArray[Any]]:
    """How far two steps move each variable, the moving statistics last."""
    digits, rng = data.digits(), context.rng()
    width, weight, rate = (
        int(rng.integers(24, 48)),
        rng.uniform(2e-7, 1e-6),
        rng.uniform(0.01, 0.03),
    )
    with graphs.graph_on(context.device):
        net = Net(context.seed, width, float(weight))
        train_op = _train_op(make_train_op, net, float(rate / weight), amp=amp)
        watched = {variable.op.name: variable for variable in net.variables + net.moving}
        with attempt("Running its op,"), graphs.session_on(context.device, rewrite=amp) as session:
            before = session.run(watched)
            for batch in data.batches(digits.x_train, digits.y_train, BATCH_SIZE, 2, context.seed):
                session.run(train_op, net.feed(*batch))
            return {name: value - before[name] for name, value in session.run(watched).items()}


def check(make_train_op: Any, context: Context) -> str:
    yours = _changes(make_train_op, context, amp=True)
    right = _changes(_reference_op, context, amp=False)
    still = [name for name, change in yours.items() if not change.any()]
    if {"hidden/kernel", "logits/kernel"} <= set(still):
        raise NotYet(
            "gradients-vanish",
            "After two steps under the rewrite, neither kernel has moved. In float32 both do.",
            "Gradients that are not taken from the scaled loss round to 0. Does the op apply "
            "those that the optimizer made?",
        )
    if frozen := [name for name in still if "moving" not in name]:
        raise NotYet(
            "leaves-variables-out",
            f"These never changed: {', '.join(frozen)}.",
            "Every one of `variables` should train. A model still learns without them, only worse.",
        )
    if still:
        raise NotYet(
            "no-update-ops",
            f"The weights train, but these never changed: {', '.join(still)}.",
            "A session runs only what the fetched op depends on, and inference needs those values.",
        )
    for name, change in yours.items():
        gap, size = relative_gap(change, right[name])
        if not gap <= TOLERANCE:
            raise NotYet(
                "wrong-step",
                f"In two steps {name} moved {size:.3g} times as far as in float32, and ended "
                f"{gap:.0%} of that distance away.",
                "Take one step a run. The optimizer scales and unscales by itself.",
            )
    return "Under the rewrite, every variable and both moving statistics move as in float32."


def _train(make_train_op: MakeTrainOp, context: Context, *, amp: bool) -> Run:
    digits, device = data.digits(), context.device
    first, *rest = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, context.seed)
    with graphs.graph_on(device):
        net = Net(context.seed)
        step = (net.cross_entropy, _train_op(make_train_op, net, LEARNING_RATE, amp=amp))
        with graphs.session_on(device, rewrite=amp) as session:
            (loss, _), nodes = graphs.run_and_list(session, step, net.feed(*first))
            losses = [loss, *(session.run(step, net.feed(*batch))[0] for batch in rest)]
            return Run(
                float(session.run(net.accuracy, net.feed(digits.x_test, digits.y_test))),
                [float(loss) for loss in losses],
                all(np.isfinite(value).all() for value in session.run(net.variables + net.moving)),
                {name: graphs.observed(nodes, name) for name in net.activations},
                graphs.EMULATED if amp and device.kind == "cpu" else "",
            )


def train_half(answers: Mapping[str, Any], context: Context) -> Run:
    return _train(answers["train-op"], context, amp=True)


def train_twin(context: Context) -> Run:
    return _train(_reference_op, context, amp=False)
