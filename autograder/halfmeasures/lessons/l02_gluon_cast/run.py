"""Lesson 02's training run, and its float32 twin."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from halfmeasures.frameworks import gluon_stand_ins
from halfmeasures.frameworks import mx as mxnet
from halfmeasures.frameworks.devices import label_of
from halfmeasures.lessons.l02_gluon_cast import nets
from halfmeasures.lessons.model import Context
from halfmeasures.training import data
from halfmeasures.training.outputs import Trained, trained

BATCH_SIZE, EVALUATION_BATCH = 25, 250
# The steps to take at each rate. Without the slow finish, the last few batches decide the accuracy.
SCHEDULE = {0.05: 100, 0.01: 30}
Step = Callable[[list[Any]], float]


def _lenet(dtype: str, context: Context) -> Any:
    mx, blocks = mxnet.load(), gluon_stand_ins.blocks(context.device.kind)
    nn, net = mx.gluon.nn, mx.gluon.nn.HybridSequential()
    net.add(
        blocks.Conv2D(20, 5, activation="relu", in_channels=1, prefix="conv1_"),
        nn.MaxPool2D(prefix="pool1_"),
        blocks.Conv2D(50, 3, activation="relu", in_channels=20, prefix="conv2_"),
        nn.MaxPool2D(prefix="pool2_"),
        blocks.Dense(64, activation="relu", in_units=1250, prefix="dense_"),
        nn.Dropout(0.2, prefix="dropout_"),
        blocks.Dense(10, in_units=64, prefix="output_"),
    )
    net.initialize(mx.init.Xavier(magnitude=6))
    net.cast(dtype)
    return net


def _train(net: Any, step_at: Callable[[float], Step], pixels: Any, context: Context) -> Trained:
    """Train on one batch at a time, with a new trainer for each rate, and watch the blocks."""
    nd, digits = mxnet.load().nd, data.digits()
    tensors: dict[str, tuple[str, str]] = {}

    def watch(block: Any, _inputs: Any, output: Any) -> None:
        if isinstance(output, nd.NDArray) and tensors.get(block.name, ("float16",))[0] == "float16":
            tensors[block.name] = (np.dtype(output.dtype).name, label_of(output.context))

    for block in net[:-1]:
        block.register_forward_hook(watch)
    net(_images(digits.x_train[:1]).astype(net[0].weight.dtype))
    total, losses = sum(SCHEDULE.values()), []
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, total, context.seed)
    for rate, steps in SCHEDULE.items():
        step = step_at(rate)
        losses += [float(step([(_images(x), nd.array(y))])) for x, y in islice(batches, steps)]
    dtype = net[0].weight.dtype
    scores = np.concatenate([net(x.astype(dtype)).asnumpy() for x in _held_out(pixels)])
    emulated = gluon_stand_ins.EMULATION if context.device.kind == "cpu" else ""
    finite = all(np.isfinite(values).all() for values in nets.parameters_of(net))
    return trained({"scores": scores}, losses, finite, tensors, emulated)


def _images(x: Any) -> Any:
    return mxnet.load().nd.array(x.transpose(0, 3, 1, 2))


def _held_out(pixels: Any) -> list[Any]:
    return [_images(part) for part in _parts(data.images(pixels))]


def _parts(values: Any) -> list[Any]:
    return np.array_split(values, len(values) // EVALUATION_BATCH)


def train_half(answers: Mapping[str, Any], inputs: dict[str, Any], context: Context) -> Trained:
    net, pixels = _lenet("float16", context), inputs["pixels"]
    train_epoch, make_trainer = answers["train-epoch"], answers["trainer"]
    run = _train(
        net, lambda rate: partial(train_epoch, net, make_trainer(net, rate)), pixels, context
    )
    labels = (run["predictions"]["scores"].argmax(axis=1) + inputs["shifts"]) % 10
    batches = zip(_held_out(pixels), map(mxnet.load().nd.array, _parts(labels)), strict=True)
    run["predictions"]["share"] = float(answers["evaluate"](net, list(batches)))
    return run


def train_twin(inputs: dict[str, Any], context: Context) -> Trained:
    mx, net = mxnet.load(), _lenet("float32", context)
    cross_entropy = mx.gluon.loss.SoftmaxCrossEntropyLoss()

    def step_at(rate: float) -> Step:
        return partial(step, mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": rate}))

    def step(trainer: Any, batch: list[Any]) -> float:
        [(images, labels)] = batch
        with mx.autograd.record():
            losses = cross_entropy(net(images), labels)
        losses.backward()
        trainer.step(len(labels))
        return float(losses.mean().asscalar())

    return _train(net, step_at, inputs["pixels"], context)
