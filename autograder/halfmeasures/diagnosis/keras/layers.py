"""Give each Keras layer its place, and each variable its owner."""

import inspect
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from halfmeasures.diagnosis.keras import shadow
from halfmeasures.diagnosis.measure.evidence import LOSS, Place, Weight
from halfmeasures.diagnosis.measure.table import RowTotals
from halfmeasures.diagnosis.trace import Row


def dtypes(structure: Any) -> tuple[str, ...]:
    """The distinct dtypes of the tensors in a structure, masks left out."""
    tensors = (tf.Tensor, keras.KerasTensor, keras.Variable)
    found = [each.dtype for each in keras.tree.flatten(structure) if isinstance(each, tensors)]
    return tuple(dict.fromkeys(tf.as_dtype(each).name for each in found if each != "bool"))


def layers_in(model: Any) -> Iterator[Any]:
    """The layers that a summary would list, looking inside nested models, then the model."""
    for layer in model.layers if isinstance(model, keras.Model) else ():
        yield from layers_in(layer)
    yield model


def definition_of(method: Any) -> str:
    """The `file:line` at which a method begins, or "" for one with no Python code."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else ""


class Layers:
    """The layers of a model, and of any other that its training loop calls."""

    def __init__(self, model: Any, table: RowTotals) -> None:
        self.roots = {} if model is None else {id(model): model}
        self.table = table
        self._places: dict[int, tuple[Any, Place]] = {}

    def __iter__(self) -> Iterator[Any]:
        return (layer for root in self.roots.values() for layer in layers_in(root))

    def place(self, layer: Any) -> Place:
        if id(layer) not in self._places:
            kind = None if type(layer).__module__.startswith("keras.") else type(layer)
            self._places[id(layer)] = layer, Place(layer.name, isinstance(layer, keras.Model), kind)
        return self._places[id(layer)][1]

    def claim_weights(self) -> None:
        """Note who owns each variable. A step may have built new ones."""
        for layer in self:
            place = self.place(layer)
            if owned := [w for w in layer.weights if self._claim(w, w.name, place)]:
                self.table.row(place).weight_dtypes = dtypes(owned)
            if not place.is_model and not isinstance(layer, keras.layers.InputLayer):
                row = self.table.row(place)
                row.compute_dtype = row.compute_dtype or layer.compute_dtype
        for root in self.roots.values():
            for variable in root.metrics_variables:
                self._claim(variable, variable.path, LOSS)

    def _claim(self, variable: Any, name: str, place: Place) -> bool:
        """Whether the variable is this place's. The first layer to list a weight owns it."""
        if not isinstance(variable.value, tf.Variable):
            return False  # A build that raised left it without a value.
        entry = Weight(name, place, variable.dtype, variable.trainable)
        return self.table.weights.setdefault(shadow.key(variable), entry).place is place

    def rows(self) -> list[Row]:
        return self.table.finished_rows(self.place(layer) for layer in self)

    def broken_weight(self) -> str:
        """The name of a weight that holds NaN, or of a trainable one that holds inf, or ""."""
        for layer in self:
            for weight in layer.weights:
                if isinstance(weight.value, tf.Variable) and "float" in weight.dtype:
                    values = tf.cast(weight.value, "float32")
                    bad = ~tf.math.is_finite(values) if weight.trainable else tf.math.is_nan(values)
                    if tf.reduce_any(bad):
                        return f"{layer.name}'s {weight.name}"
        return ""
