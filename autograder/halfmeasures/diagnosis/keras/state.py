"""Put a model, its optimizer and the random streams back as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state

from halfmeasures.diagnosis.keras import shadow

Saved = dict[int, tuple[Any, Any]]
"""For each variable, its handle and a value."""

_STATEFUL = (keras.Layer, keras.Optimizer, keras.Metric, keras.Loss, tf.Module)
_LIBRARIES = ("keras.", "tensorflow.python.trackable.")


def reachable(*roots: Any) -> list[Any]:
    """The Keras objects, variables and containers that the roots hold, however deep."""
    found: dict[int, Any] = {}
    waiting = list(roots)
    while waiting:
        item = waiting.pop()
        if id(item) in found or isinstance(item, type):
            continue
        if isinstance(item, tf.Variable):
            found[id(item)] = item
            continue
        is_ours = isinstance(item, _STATEFUL) or type(item).__module__.startswith(_LIBRARIES)
        if isinstance(item, dict) and hasattr(item, "__wrapped__"):
            waiting.append(item.__wrapped__)  # TensorFlow's proxy for a tracked dict.
        elif is_ours or isinstance(item, dict | list | set | tuple | tf.random.Generator):
            found[id(item)] = item
            waiting.extend(getattr(item, "__dict__", {}).values())
            if isinstance(item, dict):
                waiting.extend(item.values())
            elif isinstance(item, list | set | tuple):
                waiting.extend(item)
    return list(found.values())


def save_variables(saved: Saved, *roots: Any) -> None:
    """Add the variables that `saved` lacks. TensorFlow copies one only when it is written."""
    for item in reachable(*roots):
        if isinstance(item, tf.Variable):
            saved.setdefault(shadow.key(item), (item.handle, item.read_value()))


def read(saved: Saved) -> list[Any]:
    """The present values of the same variables."""
    return [tf.raw_ops.ReadVariableOp(resource=at, dtype=v.dtype) for at, v in saved.values()]


def assign(saved: Saved, values: list[Any] | None = None) -> None:
    """Give the variables their saved values, or the ones from `read`."""
    for index, (handle, value) in enumerate(saved.values()):
        chosen = values[index] if values and index < len(values) else value
        tf.raw_ops.AssignVariableOp(resource=handle, value=chosen)


def count_broken(values: list[Any]) -> Any:
    """How many of the values are inf or NaN, as a tensor."""
    floats = [each for each in map(tf.convert_to_tensor, values) if each.dtype.is_floating]
    counts = [tf.math.count_nonzero(~tf.math.is_finite(each)) for each in floats]
    return tf.cast(tf.add_n(counts or [0]), "float32")


def applied_counts(optimizers: list[Any]) -> Any:
    """For each optimizer, how many gradients have got past its loss scaler, as a tensor."""
    rules = [getattr(each, "inner_optimizer", each) for each in optimizers]
    return tf.stack([tf.cast(rule._iterations.value, "int64") for rule in rules])


def highest_rate(optimizers: list[Any]) -> Any:
    return tf.reduce_max([tf.cast(each.learning_rate, "float32") for each in optimizers] or [0.0])


def _contents(item: Any) -> list[tuple[type, Any, Any]]:
    """Shallow copies of what an object holds, read past any tracking subclass."""
    held: list[tuple[type, Any, Any]] = [
        (kind, item, kind.copy(item)) for kind in (list, set) if issubclass(type(item), kind)
    ]
    if isinstance(item, dict):
        held.append(
            (dict if type(item).__module__ != "collections" else type(item), item, {**item})
        )
    if hasattr(item, "__dict__") and not isinstance(item, tf.Variable):
        held.append((dict, vars(item), dict(vars(item))))
    return held


@contextmanager
def preserved(model: Any, saved: Saved) -> Iterator[None]:
    """Undo what the block does, building included, and every write recorded in `saved`."""
    # Keras keeps its dtype policy, its name counters and its global seed here.
    settings = vars(global_state.GLOBAL_STATE_TRACKER)
    contents = [held for item in reachable(model, settings) for held in _contents(item)]
    save_variables(saved, model, settings)
    streams = [stream for stream in (random, shadow.op_seed_stream()) if stream]
    positions, numpy_position = [stream.getstate() for stream in streams], np.random.get_state()
    try:
        if op_seeds := shadow.op_seed_stream():
            # TensorFlow keeps a counter for each op seed, so we must not use the user's next ones.
            op_seeds.seed("diagnose")
        yield
    finally:
        assign(saved)
        for kind, container, items in contents:
            kind.clear(container)  # type: ignore[attr-defined]
            (list.extend if kind is list else kind.update)(container, items)  # type: ignore[attr-defined]
        for stream, position in zip(streams, positions, strict=True):
            stream.setstate(position)
        np.random.set_state(numpy_position)
