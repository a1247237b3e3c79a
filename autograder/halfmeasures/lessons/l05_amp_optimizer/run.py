"""Lesson 05's training run, and its float32 twin."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from halfmeasures.frameworks import graphs
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import LOSS_WEIGHT, MOMENTUM, Net
from halfmeasures.lessons.l05_amp_optimizer.reconstruction import amp_momentum
from halfmeasures.lessons.model import Context
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

BATCH_SIZE, STEPS, LEARNING_RATE = 64, 150, 0.05 / LOSS_WEIGHT


def _train(op_for: Callable[[Net], Any], pixels: Any, context: Context, *, amp: bool) -> Trained:
    digits, device = data.digits(), context.device
    first, *rest = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, context.seed)
    with graphs.graph_on(device):
        net = Net(context.seed)
        step = (net.cross_entropy, op_for(net))
        with graphs.session_on(device, rewrite=amp) as session:
            (loss, _), nodes = graphs.run_and_list(session, step, net.feed(*first))
            losses = [loss, *(session.run(step, net.feed(*batch))[0] for batch in rest)]
            return trained(
                session.run(net.scores, {net.x: data.images(pixels)}),
                [float(loss) for loss in losses],
                all(np.isfinite(value).all() for value in session.run(net.variables + net.moving)),
                {name: graphs.observed(nodes, name) for name in net.activations},
                graphs.EMULATED if amp and device.kind == "cpu" else "",
            )


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    def op_for(net: Net) -> Any:
        optimizer = amp_momentum(LEARNING_RATE, MOMENTUM)
        return answers["train-op"](optimizer, net.loss, list(net.variables))

    return _train(op_for, inputs["pixels"], context, amp=True)


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    tf = tensorflow.load()
    v1 = tf.compat.v1

    def op_for(net: Net) -> Any:
        pairs = zip(tf.gradients(net.loss, net.variables), net.variables, strict=True)
        step = v1.train.MomentumOptimizer(LEARNING_RATE, MOMENTUM).apply_gradients(pairs)
        return [step, v1.get_collection(v1.GraphKeys.UPDATE_OPS)]

    return _train(op_for, inputs["pixels"], context, amp=False)
