"""Run a case's script, and train its float32 twin."""

import functools
import hashlib
import linecache
from dataclasses import replace
from typing import Any

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks.devices import Device, isolated
from halfmeasures.frameworks.watch import leaf_layers
from halfmeasures.lessons.l07_mystery.cases import draw
from halfmeasures.training import data
from halfmeasures.training.convergence import Run
from halfmeasures.training.keras_runs import train_classifier

BATCH_SIZE, STEPS = 64, 150


def run_script(source: str, names: dict[str, Any] | None = None) -> dict[str, Any]:
    """Execute a script as a cell would be, with its source on record for tracebacks and tracing."""
    names, keras = {} if names is None else names, tensorflow.load_keras()
    given = {"__name__": "mystery", "tf": tensorflow.load(), "keras": keras, "layers": keras.layers}
    names |= given | names
    file = f"<mystery {hashlib.sha256(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), names)
    return names


def in_float32(source: str) -> str:
    return source.replace('"mixed_float16"', '"float32"').replace('"float16"', '"float32"')


def hidden_layers(model: Any) -> list[Any]:
    """Every Conv2D and Dense but the last: the layers that must go on computing in float16."""
    layers = tensorflow.load_keras().layers
    return [each for each in leaf_layers(model) if isinstance(each, layers.Dense | layers.Conv2D)][
        :-1
    ]


def train(model: Any, seed: int) -> Run:
    digits = data.digits()
    batches = data.batches(digits.x_train, digits.y_train, BATCH_SIZE, STEPS, seed)
    run = train_classifier(model, batches, (digits.x_test, digits.y_test))
    hidden = {layer.name for layer in hidden_layers(model)}
    return replace(
        run, tensors={name: seen for name, seen in run.tensors.items() if name in hidden}
    )


@functools.lru_cache(maxsize=2)
def twin(key: str, seed: int, device: Device) -> tuple[Any, Run]:
    """The sound script in float32, trained: the model, and its run."""
    with isolated(device, seed):
        model = run_script(in_float32(draw(key).script()))["build_model"]()
        return model, train(model, seed)
