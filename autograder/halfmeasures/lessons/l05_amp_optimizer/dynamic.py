"""The notebook's training run that an answer to `dynamic-scale` steers."""

from collections.abc import Callable
from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import MOMENTUM, Net
from halfmeasures.training import data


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
