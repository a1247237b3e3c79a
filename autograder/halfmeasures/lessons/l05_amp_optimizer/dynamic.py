"""The check of `dynamic-scale`, and a training run that an answer steers."""

from collections.abc import Callable
from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import MOMENTUM, Net
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import attempt
from halfmeasures.training import data

# For each kind of step: the wrong turn and advice for a wrong scale, then for a wrong count.
FAULTS = {
    "overflow": (
        ("does-not-halve", "After an overflow the scale halves, whatever the count is."),
        ("keeps-count-on-overflow", "An overflow ends the run of good steps."),
    ),
    "waiting": (
        ("grows-early", "The scale holds until this step completes the interval."),
        ("does-not-count", "Each finite step adds one to the count."),
    ),
    "due": (
        ("grows-late", "This step completes the interval, so the scale doubles now."),
        ("keeps-count-on-growth", "A new scale has had no good steps yet."),
    ),
}


def check(next_scale: Any, context: Context) -> str:
    rng = context.rng()
    for interval in (int(rng.integers(4, 30)), int(rng.integers(500, 3000)), 2, 1):
        counts = sorted({0, interval // 2, max(interval - 2, 0), interval - 1})
        for finite, count in ((finite, count) for finite in (True, False) for count in counts):
            _require_move(next_scale, float(2 ** rng.integers(2, 15)), count, finite, interval)
    return "It halves on an overflow, doubles after a full run of good steps, and counts right."


def _require_move(next_scale: Any, scale: float, count: int, finite: bool, interval: int) -> None:
    call = f"next_scale({scale}, {count}, {finite}, {interval})"
    with attempt(f"Called as {call}, and read as (scale, good_steps),"):
        got_scale, got_count = map(float, next_scale(scale, count, finite, interval))
    kind = "overflow" if not finite else "due" if count + 1 == interval else "waiting"
    right = {"overflow": (scale / 2, 0), "waiting": (scale, count + 1), "due": (scale * 2, 0)}[kind]
    saw = f"{call} gave ({got_scale}, {got_count:g}), and should give {right}."
    if (got_count, got_scale) == right:
        raise NotYet("swapped", saw, "The scale comes first.")
    for got, expected, (turn, advice) in zip(
        (got_scale, got_count), right, FAULTS[kind], strict=True
    ):
        if got != expected:
            raise NotYet(turn, saw, advice)


def train_with(
    next_scale: Callable[..., Any], open_session: Callable[..., Any], growth_interval: int
) -> tuple[list[float], list[bool]]:
    """Train under the rewrite. Return each step's scale, and whether the step was taken."""
    tf, digits = tensorflow.load(), data.digits()
    v1 = tf.compat.v1
    scales, taken, scale, count = [], [], 2.0**22, 0
    with tf.Graph().as_default():
        net, fed = Net(loss_weight=1.0), v1.placeholder("float32", ())
        gradients = [each / fed for each in tf.gradients(net.loss * fed, net.variables)]
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in gradients])
        optimizer = v1.train.MomentumOptimizer(0.05, MOMENTUM)
        update = optimizer.apply_gradients(zip(gradients, net.variables, strict=True))
        with open_session(rewrite=True) as session:
            for batch in data.batches(digits.x_train, digits.y_train, 64, 130, seed=0):
                feed = net.feed(*batch) | {fed: scale}
                scales.append(scale)
                taken.append(bool(session.run(finite, feed)))
                if taken[-1]:
                    session.run(update, feed)
                new_scale, new_count = next_scale(scale, count, taken[-1], growth_interval)
                scale, count = float(new_scale), int(new_count)
    return scales, taken
