"""The three tables, in whichever form an answer returns them."""

from collections.abc import Mapping
from typing import Any

from halfmeasures.frameworks import tf as tensorflow

NAMES = ("embeddings", "weights", "biases")


def unpack(returned: Any) -> list[Any]:
    """What `build_tables` returned, as TensorFlow objects: the two matrices, then the biases."""
    keras = tensorflow.load_keras()
    parts = returned.values() if isinstance(returned, Mapping) else returned
    tables = [part.value if isinstance(part, keras.Variable) else part for part in parts]
    return sorted(tables, key=lambda table: len(getattr(table, "shape", ())) == 1)
