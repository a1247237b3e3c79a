"""Keep track of a model's layers, and add up the rows of the picture."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from halfmeasures.diagnosis.backends.keras import shadow
from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import LOSS, OPTIMIZER, STEP, Place, Weight, Write
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.trace import Row
from halfmeasures.numerics import Format, RangeSummary

_SAMPLE = 1024


def dtypes(structure: Any) -> tuple[str, ...]:
    """The distinct dtypes of the tensors in a structure, masks left out."""
    tensors = (tf.Tensor, keras.KerasTensor, keras.Variable)
    found = [each.dtype for each in keras.tree.flatten(structure) if isinstance(each, tensors)]
    return tuple(dict.fromkeys(tf.as_dtype(each).name for each in found if each != "bool"))


def layers_in(model: Any) -> Iterator[Any]:
    """The layers that a summary would list, looking inside nested models, then the model."""
    for layer in model.layers:
        yield from layers_in(layer) if isinstance(layer, keras.Model) else [layer]
    yield model


class Table:
    """Samples wait here until their step ends, and are then kept only as summaries."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.rows: dict[Place, Row] = {}
        self.called: dict[Place, int] = {}
        """The order in which the layers were first called."""
        self.weights: dict[int, Weight] = {}
        self._places: dict[int, tuple[Any, Place]] = {}
        self._samples: dict[tuple[Place | int, str, bool], list[Array]] = defaultdict(list)
        self._updates: list[tuple[Write, int, int]] = []

    def place(self, layer: Any) -> Place:
        if id(layer) not in self._places:
            self._places[id(layer)] = layer, Place(layer.name, isinstance(layer, keras.Model))
        return self._places[id(layer)][1]

    def row(self, place: Place) -> Row:
        return self.rows.setdefault(LOSS if place is STEP else place, Row(place.name))

    def enter(self, layer: Any) -> Row:
        """The row of a layer that is being called."""
        place = self.place(layer)
        self.called.setdefault(place, len(self.called))
        return self.row(place)

    def add(
        self, owner: Place | int, column: str, dtype: str, values: Array, *, peak: bool = False
    ) -> None:
        """Note values for a place, or for the layer that turns out to own a variable."""
        samples = self._samples[owner, column, dtype in gaps.NARROW]
        samples.append(gaps.sample(values, _SAMPLE))
        if peak and values.size > _SAMPLE:
            samples.append(np.array([np.abs(values).max()]))

    def count_updates(self, write: Write, intended: Array, stuck: Array) -> None:
        self._updates.append((write, np.count_nonzero(intended), np.count_nonzero(stuck)))

    def end_step(self, format: Format) -> None:
        for layer in layers_in(self.model):
            place = self.place(layer)
            owned = [w for w in layer.weights if self._claim(w, place)]
            if owned:
                self.row(place).weight_dtypes = dtypes(owned)
            if not place.is_model and not isinstance(layer, keras.layers.InputLayer):
                row = self.row(place)
                row.compute_dtype = row.compute_dtype or layer.compute_dtype
        for (owner, column, narrow), samples in self._samples.items():
            if isinstance(owner, int):
                owner = self.weights[owner].place if owner in self.weights else OPTIMIZER
            if owner is not OPTIMIZER:
                summary = RangeSummary.of(np.concatenate(samples), format)
                row = self.row(owner)
                earlier = row.narrow.get(column) or row.wide.get(column)
                if earlier is None or earlier.format == format:
                    row.add(column, summary, narrow=narrow)
        for write, updates, lost in self._updates:
            if write.variable in self.weights:
                row = self.row(self.weights[write.variable].place)
                if write.origin and write.intended_norm:
                    row.stretch = max(row.stretch, write.actual_norm / write.intended_norm)
                row.updates, row.lost_updates = row.updates + updates, row.lost_updates + lost
        self.drop_samples()

    def drop_samples(self) -> None:
        self._samples.clear()
        self._updates.clear()

    def _claim(self, weight: Any, place: Place) -> bool:
        """Whether the weight is this place's. The first layer to list a weight owns it."""
        if not isinstance(weight.value, tf.Variable):
            return False  # A build that raised left it without a value.
        entry = Weight(weight.name, place, weight.dtype, weight.trainable)
        return self.weights.setdefault(shadow.key(weight), entry).place is place

    def finished_rows(self) -> list[Row]:
        """Layers in the order of their first call, then those never reached, and the loss last."""
        listed = [self.place(layer) for layer in layers_in(self.model)]
        order = {place: n for n, place in enumerate(dict.fromkeys([*self.called, *listed]))}
        places = sorted(self.rows, key=lambda place: order.get(place, len(order)))
        rows = [self.rows[place] for place in places if place is not LOSS]
        shown = [row for row in rows if row.raised or row.narrow or row.wide or any(row.dtypes)]
        return shown + ([self.rows[LOSS]] if LOSS in self.rows else [])
