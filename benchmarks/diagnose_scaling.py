"""How the time and memory of `diagnose` grow with the layers and with the data.

    python benchmarks/diagnose_scaling.py

Each case runs in a fresh process. Time is CPU time. Memory is the most that the process held
during the call, above what it held just before, with the model and the data already made.
"""

import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import psutil

from halfmeasures import diagnose
from halfmeasures.frameworks.tf import load_keras
from halfmeasures.training.data import digits

# Depth 0 is a small CNN of the shape that lesson 01 trains.
CASES = {
    "12 layers, digits": (12, 1),
    "120 layers, digits": (120, 1),
    "12 layers, 10 x digits": (12, 10),
    "small CNN, digits": (0, 1),
}


def build(depth: int) -> Any:
    keras = load_keras()
    layers = keras.layers
    keras.config.set_dtype_policy("mixed_float16")
    keras.utils.set_random_seed(0)
    if depth:
        hidden = [
            layers.Dense(32, "tanh", kernel_initializer="orthogonal") for _ in range(depth - 2)
        ]
        body = [layers.Flatten(), *hidden]
    else:
        body = [layers.Conv2D(8, 3, activation="relu"), layers.MaxPooling2D()]
        body += [layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D()]
        body += [layers.Flatten(), layers.Dense(32, "relu")]
    head = layers.Dense(10, "softmax", dtype="float32")
    model = keras.Sequential([keras.Input((28, 28, 1)), *body, head])
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=False)
    return model


def measure(depth: int, copies: int) -> tuple[float, float, int, str]:
    """CPU seconds, extra megabytes, the steps run and the status."""
    model = build(depth)
    x, y = (array.repeat(copies, axis=0) for array in digits()[:2])
    process, finished = psutil.Process(), threading.Event()
    held = [process.memory_info().rss]

    def watch() -> None:
        while not finished.wait(0.02):
            held.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.process_time()
    report = diagnose(model, x, y)
    seconds = time.process_time() - started
    finished.set()
    return seconds, (max(held) - held[0]) / 1e6, report.steps, report.status


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        results = list(pool.map(measure, *zip(*CASES.values(), strict=True)))
    base_seconds, base_memory = results[0][:2]
    print(f"{'case':24}{'CPU s':>7}{'ratio':>7}{'MB':>7}{'ratio':>7}{'steps':>7}  status")
    for name, (seconds, memory, steps, status) in zip(CASES, results, strict=True):
        print(
            f"{name:24}{seconds:7.1f}{seconds / base_seconds:7.1f}"
            f"{memory:7.0f}{memory / base_memory:7.1f}{steps:7}  {status}"
        )


if __name__ == "__main__":
    main()
