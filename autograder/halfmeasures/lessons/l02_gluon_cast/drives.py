"""The drives of `evaluate`, `trainer` and `train-epoch`."""

from typing import Any

import numpy as np

from halfmeasures.frameworks import mx as mxnet
from halfmeasures.lessons.l02_gluon_cast import nets
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen


def evaluate(answer: Any, inputs: list[dict[str, Any]], context: Context) -> list[Seen]:
    return [_evaluate(answer, case, context) for case in inputs]


def _evaluate(evaluate_accuracy: Any, case: dict[str, Any], context: Context) -> Seen:
    mxnet.drain()
    net, ran_in = nets.linear(case["weight"], case["dtype"], context, dropout=0.5), set()
    net.register_forward_hook(lambda _block, _x, out: ran_in.add(np.dtype(out.dtype).name))
    batches = nets.in_batches(case["x"], case["labels"], case["sizes"])
    with Seen() as seen:
        seen["result"] = evaluate_accuracy(net, batches)
        seen["parameters"], seen["ran in"] = nets.parameters_of(net), ran_in
        seen["grad_req"] = [each.grad_req for each in net.collect_params().values()]
    return seen


def trainer(answer: Any, inputs: dict[str, Any], context: Context) -> dict[str, Seen]:
    return {name: _descend(answer, case, context) for name, case in inputs.items()}


def _descend(make_trainer: Any, case: dict[str, Any], context: Context) -> Seen:
    mxnet.drain()
    mx, net = mxnet.load(), nets.linear(case["weight"], "float16", context)
    with Seen() as seen:
        made = make_trainer(net, case["rate"])
        seen["at first"] = nets.parameters_of(net)
        for batch in case["batches"]:
            with mx.autograd.record():
                output = net(mx.nd.array(batch, dtype="float16"))
            output.backward()
            made.step(len(batch))
        seen["at last"] = nets.parameters_of(net)
    return seen


def train_epoch(answer: Any, inputs: list[dict[str, Any]], context: Context) -> list[Seen]:
    return [_epoch(answer, case, context) for case in inputs]


def _epoch(answer: Any, case: dict[str, Any], context: Context) -> Seen:
    mxnet.drain()
    net = nets.linear(case["weight"], "float16", context)
    options = {"learning_rate": case["rate"], "multi_precision": True}
    sgd = mxnet.load().gluon.Trainer(net.collect_params(), "sgd", options)
    with Seen() as seen:
        seen["result"] = answer(net, sgd, nets.in_batches(case["x"], case["labels"], case["sizes"]))
        seen["parameters"] = nets.parameters_of(net)
    return seen
