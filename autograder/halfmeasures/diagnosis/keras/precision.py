"""Give a Keras model other dtypes than it was built with, for a while."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from halfmeasures.diagnosis.keras import state
from halfmeasures.diagnosis.measure.gaps import NARROW
from halfmeasures.errors import HalfMeasuresError

CHANGED: list[Any] = []
"""The models that are inside a block now."""


def parts_of(model: Any) -> Iterator[tuple[str, Any]]:
    """Each layer under its name, and each loss under "loss"."""
    for each in state.reachable(model):
        if isinstance(each, keras.Layer | keras.Loss):
            yield each.name if isinstance(each, keras.Layer) else "loss", each


@contextmanager
def precision(
    model: Any,
    *,
    float32: Iterable[str] = (),
    float32_weights: bool = False,
    dtype: str | None = None,
    loss_scaler: bool | None = None,
) -> Iterator[None]:
    """Change a Keras model's precision in a `with` block. `float32` names layers, or "loss".

    If weights are stored anew or the loss's scaling changes, the block has a new optimizer of the
    same settings.
    """
    parts, float32 = list(parts_of(model)), set(float32)
    if unknown := float32 - {"loss", *(name for name, _ in parts)}:
        raise HalfMeasuresError(f"The model has no layer called {min(unknown)!r}.")
    with ExitStack() as stack:
        stack.callback(_forget_traces, model)
        _forget_traces(model)
        stack.callback(CHANGED.remove, model)
        CHANGED.append(model)
        if dtype and keras.config.floatx() in NARROW:
            stack.callback(keras.config.set_floatx, keras.config.floatx())
            keras.config.set_floatx(dtype)
        stored_anew = False
        for name, part in parts:
            wanted = "float32" if name in float32 else dtype
            stored_anew |= _change(stack, part, wanted, float32_weights)
        if model.compiled and (stored_anew or loss_scaler is not None):
            stack.callback(setattr, model, "optimizer", model.optimizer)
            model.optimizer = _afresh(model.optimizer, loss_scaler)
        yield


def _change(stack: ExitStack, part: Any, dtype: str | None, float32_weights: bool) -> bool:
    """Whether any of its weights is now stored in another dtype."""
    policy = part._dtype_policy
    computes = (
        (dtype or policy.compute_dtype) if policy.compute_dtype in NARROW else policy.compute_dtype
    )
    is_stored_wide = float32_weights or policy.variable_dtype not in NARROW
    stores = "float32" if is_stored_wide else computes
    if policy.compute_dtype in NARROW:
        new = keras.DTypePolicy(computes if computes == stores else f"mixed_{computes}")
        stack.enter_context(_set(part, "_dtype_policy", new))
        if isinstance(part, keras.Loss):
            stack.enter_context(_set(part, "_dtype", computes))
    own = [
        *getattr(part, "_trainable_variables", ()),
        *getattr(part, "_non_trainable_variables", ()),
    ]
    wanted = "float32" if float32_weights or dtype == "float32" else dtype
    narrow = [each for each in own if wanted and each.dtype in NARROW and each.dtype != wanted]
    for variable in narrow:
        stack.enter_context(_stored_as(variable, str(wanted)))
    if isinstance(part, keras.layers.Normalization) and part.built:
        _round_statistics_afresh(stack, part)
    return bool(narrow)


def _round_statistics_afresh(stack: ExitStack, layer: Any) -> None:
    """Normalization keeps a copy of its mean and variance in the dtype that it was built with."""
    if layer.mean.dtype != layer.compute_dtype:
        for name in ("mean", "variance"):
            stack.enter_context(_set(layer, name, getattr(layer, name)))
        if layer.input_mean is None:
            layer.finalize_state()
        else:
            keras.layers.Normalization.build(layer, layer._build_input_shape)


@contextmanager
def _set(owner: Any, name: str, value: Any) -> Iterator[None]:
    before, vars(owner)[name] = vars(owner)[name], value
    try:
        yield
    finally:
        vars(owner)[name] = before


@contextmanager
def _stored_as(variable: Any, dtype: str) -> Iterator[None]:
    """What was learnt in the block is rounded into the variable when it ends."""
    old = variable._value
    new = tf.Variable(tf.cast(old, dtype), trainable=old.trainable)
    try:
        with _set(variable, "_value", new), _set(variable, "_dtype", dtype):
            yield
    finally:
        old.assign(tf.cast(new, old.dtype))


def _afresh(optimizer: Any, loss_scaler: bool | None) -> Any:
    """An optimizer's state has its weights' dtype, so it starts again."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    chosen = optimizer if loss_scaler is None else inner
    new = type(chosen).from_config(chosen.get_config())
    return keras.optimizers.LossScaleOptimizer(new) if loss_scaler else new


def _forget_traces(model: Any) -> None:
    model.train_function = model.test_function = model.predict_function = None
