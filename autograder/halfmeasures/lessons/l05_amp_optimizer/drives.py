"""Lesson 05's drives."""

from typing import Any

from halfmeasures.frameworks import graphs
from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.lessons.l05_amp_optimizer.net import MOMENTUM, Net
from halfmeasures.lessons.l05_amp_optimizer.reconstruction import amp_momentum
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, call


def train_op(make_train_op: Any, inputs: dict[str, Any], context: Context) -> Seen:
    with graphs.graph_on(context.device), Seen() as seen:
        net = Net(loss_weight=inputs["loss weight"], starts=inputs["starts"])
        op = make_train_op(amp_momentum(inputs["rate"], MOMENTUM), net.loss, list(net.variables))
        seen["is None"] = op is None
        with graphs.session_on(context.device, rewrite=True) as session:
            for batch in inputs["batches"]:
                session.run(op, net.feed(*batch))
            seen["values"] = session.run({v.op.name: v for v in net.variables + net.moving})
    return seen


def scaled_step(train_step: Any, inputs: dict[str, Any], context: Context) -> list[Seen]:
    """One model, optimizer and loss serve every step, so that a traced answer is traced once."""
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    model = _regressor(inputs["weights"])
    inner = keras.optimizers.SGD(0.1, momentum=MOMENTUM)
    optimizer = keras.optimizers.LossScaleOptimizer(inner, inputs["steps"][0]["scale"])
    optimizer.build(model.trainable_weights)
    loss_weight, outputs = tf.Variable(1.0, trainable=False), []

    def loss_fn(y: Any, prediction: Any) -> Any:
        # Not symmetric, so that swapped arguments show.
        errors = tf.cast(prediction, "float32") - 2 * tf.cast(y, "float32")
        return loss_weight * tf.reduce_mean(errors**2)

    for step in inputs["steps"]:
        with Seen() as seen:
            optimizer.dynamic_scale.assign(step["scale"])
            loss_weight.assign(step["loss weight"])
            inner.learning_rate = step["rate"]
            x, y = tf.constant(step["x"]), tf.constant(step["y"])
            seen["loss"] = train_step(model, optimizer, loss_fn, x, y)
            seen["weights"], seen["scale"] = model.get_weights(), float(optimizer.dynamic_scale)
        outputs.append(seen)
    return outputs


def _regressor(weights: list[Any]) -> Any:
    keras = tensorflow.load_keras()
    model = keras.Sequential(
        [
            keras.Input(weights[0].shape[:1]),
            keras.layers.Dense(len(weights[1]), activation="tanh", dtype="mixed_float16"),
            keras.layers.Dense(len(weights[3]), dtype="mixed_float16"),
            keras.layers.Activation("linear", dtype="float32"),
        ]
    )
    model.set_weights(weights)
    return model


def manual_scaling(scaled_gradients: Any, inputs: dict[str, Any], context: Context) -> list[Seen]:
    outputs = []
    for loss_weight, scale in inputs["cases"]:
        with graphs.graph_on(context.device), Seen() as seen:
            net = Net(loss_weight=loss_weight, starts=inputs["starts"])
            named = {variable.op.name: variable for variable in net.variables}
            returned = scaled_gradients(net.loss, [named[name] for name in inputs["order"]], scale)
            seen["type"] = type(returned).__name__
            seen["is a list"] = isinstance(returned, list | tuple)
            seen["has pairs"] = any(isinstance(each, list | tuple) for each in returned)
            seen["shapes"] = [None if each is None else tuple(each.shape) for each in returned]
            with graphs.session_on(context.device, rewrite=True) as session:
                seen["gradients"] = session.run(list(returned), net.feed(*inputs["batch"]))
        outputs.append(seen)
    return outputs


def dynamic_scale(next_scale: Any, inputs: list[tuple[Any, ...]], context: Context) -> list[Seen]:
    def as_numbers(*arguments: Any) -> tuple[float, float]:
        scale, count = map(float, next_scale(*arguments))
        return scale, count

    return [call(as_numbers, *arguments) for arguments in inputs]
