"""Lesson 03's drives."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import tf_tensors
from halfmeasures.lessons.l03_sampled_softmax.tables import unpack
from halfmeasures.lessons.model import Context
from halfmeasures.lessons.seen import Seen, call


def _sampled_values(parts: list[Any]) -> Any:
    """The sampler's own kind of tuple, holding this draw."""
    tf = tensorflow.load()
    kind = type(tf.random.uniform_candidate_sampler([[0]], 1, 1, True, 1))
    return kind(*map(tf.constant, parts))


def cast_sampler(answer: Any, inputs: dict[str, Any], context: Context) -> Seen:
    tf, outputs = tensorflow.load(), Seen()
    for dtype, drawn in inputs.items():
        outputs[dtype] = seen = Seen()
        with seen:
            returned = answer(_sampled_values(drawn), tf.as_dtype(dtype))
            is_sequence = hasattr(returned, "__iter__") and not isinstance(returned, dict | str)
            parts = list(returned) if is_sequence else []
            seen["type"], seen["length"] = type(returned).__name__, len(parts)
            seen["parts"] = [tf.convert_to_tensor(part) for part in parts]
    return outputs


def sampled_loss(answer: Any, inputs: dict[str, Any], context: Context) -> Seen:
    seen, arguments = Seen(), {name: _arguments(case) for name, case in inputs.items()}
    with _calls_of("cast_sampled_values", answer) as calls:
        seen["losses"] = {name: call(answer, *each) for name, each in arguments.items()}
        seen["gradients"] = {
            name: call(_gradients, answer, each) for name, each in arguments.items()
        }
        seen["made"] = call(_tensors_made, lambda: answer(*arguments["plain"]))
        seen["calls cast_sampled_values"] = calls.called
    return seen


def _arguments(case: dict[str, Any]) -> tuple[Any, ...]:
    tf = tensorflow.load()
    tables = [tf.Variable(case[name]) for name in ("weights", "biases")]
    batch = [tf.constant(case[name]) for name in ("labels", "inputs")]
    return *tables, *batch, _sampled_values(case["drawn"])


def _gradients(answer: Any, arguments: tuple[Any, ...]) -> list[Any]:
    tf, (weights, biases, _, inputs, _) = tensorflow.load(), arguments
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        losses = answer(*arguments)
    gradients = tape.gradient(losses, [weights, biases, inputs])
    return [None if each is None else tf.convert_to_tensor(each) for each in gradients]


def _tensors_made(function: Callable[[], Any]) -> list[tuple[str, int]]:
    """Each one's dtype and size: from a trace, or op by op where the code runs only eagerly."""
    try:
        made = tf_tensors.traced_tensors(function)
    except Exception:
        made = tf_tensors.eager_tensors(function)
    return [(each.dtype, each.size) for each in made]


@contextmanager
def _calls_of(name: str, answer: Any) -> Iterator[mock.Mock]:
    """Count the answer's calls of another function in its notebook."""
    names = getattr(inspect.unwrap(answer), "__globals__", {})
    other = names.get(name)
    calls = mock.Mock(side_effect=other)
    if other is not None:
        names[name] = lambda *args, **kwargs: calls(*args, **kwargs)
    try:
        yield calls
    finally:
        if other is not None:
            names[name] = other


def word_vectors(answer: Any, inputs: dict[str, Any], context: Context) -> Seen:
    outputs = Seen()
    for policy, sizes in inputs.items():
        with tensorflow.policy(policy), Seen() as outputs[policy]:
            _note_tables(answer(*sizes), outputs[policy])
    return outputs


def _note_tables(returned: Any, seen: Seen) -> None:
    seen["type"] = type(returned).__name__
    seen["length"] = len(returned) if isinstance(returned, tuple | list | Mapping) else None
    seen["tables"] = tables = unpack(returned)
    seen["are variables"] = [isinstance(table, tensorflow.load().Variable) for table in tables]
    seen["trainable"] = [getattr(table, "trainable", False) for table in tables]
    seen["distinct"] = len(set(map(id, tables)))
