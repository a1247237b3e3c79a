"""Turn the user's data into an endless stream of batches, with its extremes near the start."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters import data_adapter_utils, is_torch_dataloader

from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.errors import HalfMeasuresError

_SCANNED_BATCHES = 256
_CHUNK_VALUES = 1 << 20
_REUSED_BATCHES = 16


@dataclass(frozen=True)
class Data:
    """The arguments of `fit` that say what to train on."""

    x: Any
    y: Any
    sample_weight: Any
    class_weight: Mapping[int, float] | None
    validation_data: Any
    batch_size: int

    def training(self) -> Iterator[Any]:
        """Batches as `train_step` takes them. The data is checked at once."""
        found = _stream(self.x, self.y, self.sample_weight, self.batch_size)
        if self.class_weight is None:
            return found
        if not isinstance(self.class_weight, Mapping):
            raise HalfMeasuresError("class_weight must be a dict from each class to its weight.")
        return map(self._weigh_classes, found)

    def validation(self) -> Iterator[Any]:
        if self.validation_data is None:
            return iter(())
        given = self.validation_data
        if not isinstance(given, tuple | list):
            return _stream(given, None, None, self.batch_size)
        if len(given) > 3:
            raise HalfMeasuresError("validation_data must be (x, y), (x, y, weights) or a dataset.")
        x, y, weights = keras.utils.unpack_x_y_sample_weight(given)
        return _stream(x, y, weights, self.batch_size)

    def _weigh_classes(self, batch: Any) -> Any:
        x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
        if weights is not None or not tf.is_tensor(y):
            raise HalfMeasuresError("class_weight needs one array of labels, and no sample_weight.")
        weights = data_adapter_utils.class_weight_to_sample_weights(y.numpy(), self.class_weight)
        return x, y, _tensors(weights)


def _stream(x: Any, y: Any, sample_weight: Any, batch_size: int) -> Iterator[Any]:
    is_dataset = isinstance(x, tf.data.Dataset | keras.utils.PyDataset)
    if is_dataset or isinstance(x, Iterator) or is_torch_dataloader(x):
        if y is not None or sample_weight is not None:
            raise HalfMeasuresError("A dataset brings its own targets and weights: pass x alone.")
        if not is_dataset:
            return _from_generator(x)
        if next(_one_pass(x), None) is None:
            raise HalfMeasuresError("The dataset is empty.")
        return _from_dataset(x)
    if x is None:
        raise HalfMeasuresError("x must be arrays, a dataset or a generator of batches.")
    data = keras.utils.pack_x_y_sample_weight(*map(_as_arrays, (x, y, sample_weight)))
    lengths = {len(leaf) if leaf.ndim else 0 for leaf in _leaves(data)}
    if len(lengths) > 1:
        raise HalfMeasuresError(f"The arrays hold different numbers of samples: {sorted(lengths)}.")
    if not any(lengths):
        raise HalfMeasuresError("The data is empty.")
    return _from_arrays(data, lengths.pop(), batch_size)


def _leaves(data: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(data) if leaf is not None]


def _as_arrays(data: Any) -> Any:
    if isinstance(data, dict):
        return {name: _as_arrays(value) for name, value in data.items()}
    if isinstance(data, list | tuple) and any(
        isinstance(each, dict) or getattr(each, "ndim", 0) for each in data
    ):
        return tuple(map(_as_arrays, data))
    try:
        if hasattr(data, "to_frame"):
            data = data.to_frame()  # Keras takes a pandas Series as one column.
        return None if data is None else np.asarray(data)
    except (TypeError, ValueError) as error:
        raise HalfMeasuresError(f"The data is not an array: {error}") from None


def _tensors(batch: Any) -> Any:
    """As in `fit`, arrays of floats become float32."""

    def convert(leaf: Any) -> Any:
        if leaf is None or isinstance(leaf, tf.SparseTensor | tf.RaggedTensor):
            return leaf
        try:
            tensor = tf.convert_to_tensor(leaf)
        except ValueError as error:
            raise HalfMeasuresError(f"The data is not numbers or text: {error}") from None
        widest = "float64" if keras.config.floatx() == "float64" else "float32"
        return tf.cast(tensor, widest) if tensor.dtype.is_floating else tensor

    return tf.nest.map_structure(convert, batch)


def _oddness(data: Any) -> Array:
    """For each sample, several scores of which the highest is the likeliest to break a step."""
    scores = []
    for leaf in _leaves(data):
        values = np.asarray(leaf) if isinstance(leaf, np.ndarray | tf.Tensor) else np.empty(0)
        if values.dtype.kind in "fiuV" and values.size and values.ndim:
            rows = values.reshape(len(values), -1).astype(np.float32)
            sizes = np.abs(rows)
            scores += [sizes.max(1), -sizes.max(1), sizes.sum(1), -np.ptp(rows, axis=1)]
    same_length = [score for score in scores if len(score) == len(scores[0])]
    return np.nan_to_num(np.array(same_length, ndmin=2), nan=np.inf)


def _take(data: Any, rows: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: None if leaf is None else leaf[rows], data)


def _from_arrays(data: Any, count: int, batch_size: int) -> Iterator[Any]:
    chunk = max(1, _CHUNK_VALUES * count // max(1, sum(leaf.size for leaf in _leaves(data))))
    oddest: dict[int, tuple[float, int]] = {}
    for start in range(0, count, chunk):
        for kind, scores in enumerate(_oddness(_take(data, slice(start, start + chunk)))):
            if scores.size:
                best = (float(scores.max()), start + int(scores.argmax()))
                oddest[kind] = max(best, oddest.get(kind, best))
    generator, size = np.random.default_rng(0), min(batch_size, count)
    for epoch in itertools.count():
        order = generator.permutation(count)
        for start in range(0, count, size):
            rows = order.take(range(start, start + size), mode="wrap")
            yield _tensors(_take(data, rows))
            if epoch == start == 0:
                odd = [row for _, row in oddest.values()]
                yield _tensors(_take(data, list(dict.fromkeys([*odd, *rows]))[:size]))


def _from_generator(generator: Iterable[Any]) -> Iterator[Any]:
    """A generator's batches. If it ends, its first few come round again."""
    first: list[Any] = []
    for batch in generator:
        parts = batch if isinstance(batch, tuple | list) else (batch,)
        tensors = _tensors(tuple(map(_as_arrays, parts)))
        first += [tensors] if len(first) < _REUSED_BATCHES else []
        yield tensors
    if not first:
        raise HalfMeasuresError("The generator is empty, or has been used up.")
    yield from itertools.cycle(first)


def _one_pass(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, tf.data.Dataset):
        return (batch for batch in dataset)
    indices = itertools.count() if dataset.num_batches is None else range(dataset.num_batches)
    return (_tensors(dataset[index]) for index in indices)


def _from_dataset(dataset: Any) -> Iterator[Any]:
    oddest: dict[int, tuple[float, int, Any]] = {}
    for index, batch in enumerate(itertools.islice(_one_pass(dataset), _SCANNED_BATCHES)):
        if index == 0:
            yield batch
        for kind, scores in enumerate(_oddness(batch)):
            if scores.size and (kind not in oddest or scores.max() > oddest[kind][0]):
                oddest[kind] = (scores.max(), index, batch)
    yield from {index: batch for _, index, batch in oddest.values() if index}.values()
    while True:
        batch = None
        for batch in _one_pass(dataset):
            yield batch
        if batch is None:
            raise HalfMeasuresError("The dataset can be read only once. Add .cache() to it.")
