"""Add up the rows of the picture. Only summaries outlive a step."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import LOSS, OPTIMIZER, STEP, Place, Weight, Write
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.trace import FLOAT8_COLUMNS, Row
from halfmeasures.numerics import Format, RangeSummary

_SAMPLE = 1024
PHASE_COLUMNS = {"forward": "activations", "backward": "gradients"}


class RowTotals:
    def __init__(self) -> None:
        self.rows: dict[Place, Row] = {}
        self.called: dict[Place, int] = {}
        """The order in which the layers were first called."""
        self.weights: dict[int, Weight] = {}
        self._samples: dict[tuple[Place | int, str, bool], list[Array]] = defaultdict(list)
        self._updates: list[tuple[Write, int, int]] = []

    def row(self, place: Place) -> Row:
        place = LOSS if place is STEP else place
        return self.rows.get(place) or self.rows.setdefault(place, Row(place.name))

    def enter(self, place: Place) -> Row:
        """The row of a layer that is being called."""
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

    def add_float8(self, place: Place, format: Format, values: Array) -> None:
        """Note values as they are just before a cast to `format`."""
        [column] = (name for name, each in FLOAT8_COLUMNS.items() if each == format)
        self._samples[place, column, True].append(gaps.sample(values, _SAMPLE))

    def count_updates(self, write: Write, intended: Array, stuck: Array) -> None:
        self._updates.append((write, np.count_nonzero(intended), np.count_nonzero(stuck)))

    def end_step(self, format: Format) -> None:
        for (owner, column, narrow), samples in self._samples.items():
            if isinstance(owner, int):
                owner = self.weights[owner].place if owner in self.weights else OPTIMIZER
            if owner is not OPTIMIZER:
                row, own = self.row(owner), FLOAT8_COLUMNS.get(column, format)
                earlier = row.narrow.get(column) or row.wide.get(column)
                if earlier is None or earlier.format == own:
                    row.add(column, RangeSummary.of(np.concatenate(samples), own), narrow=narrow)
        for write, updates, lost in self._updates:
            weight = self.weights.get(write.variable)
            if weight and weight.place is not OPTIMIZER:
                row = self.row(weight.place)
                if write.origin and write.intended_norm:
                    row.stretch = max(row.stretch, write.actual_norm / write.intended_norm)
                row.updates, row.lost_updates = row.updates + updates, row.lost_updates + lost
        self.drop_samples()

    def drop_samples(self) -> None:
        self._samples.clear()
        self._updates.clear()

    def finished_rows(self, listed: Iterable[Place] = ()) -> list[Row]:
        """Layers in the order of their first call, then those never reached, and the loss last."""
        order = {place: n for n, place in enumerate(dict.fromkeys([*self.called, *listed]))}
        places = sorted(self.rows, key=lambda place: order.get(place, len(order)))
        rows = [self.rows[place] for place in places if place is not LOSS]
        shown = [row for row in rows if row.raised or row.narrow or row.wide or any(row.dtypes)]
        return shown + ([self.rows[LOSS]] if LOSS in self.rows else [])
