"""Step time and peak memory, float16 against float32, for a model large enough to gain.

Each dtype is measured in a process of its own, so that neither inherits the other's memory.
"""

import json
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from typing import Any

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import devices
from halfmeasures.frameworks import tf as tensorflow

POLICIES = {"float32": "float32", "float16": "mixed_float16"}
WARM_UP_STEPS = 5


@dataclass(frozen=True)
class Workload:
    """Dense layers with far more activations than weights. Sizes are multiples of 8."""

    layers: int = 8
    width: int = 2048
    batch_size: int = 16384
    steps: int = 20


def measure(request: str, policy: str, workload: Workload) -> dict[str, Any]:
    """Train on random data. Peak memory is TensorFlow's own count, which only a GPU keeps."""
    device = devices.select("tensorflow", request)
    tf, keras = tensorflow.load(), tensorflow.load_keras()
    with devices.isolated(device, seed=0), tensorflow.policy(policy):
        hidden = [keras.layers.Dense(workload.width, "relu") for _ in range(workload.layers)]
        model = keras.Sequential([*hidden, keras.layers.Dense(8, dtype="float32")])
        model.compile("sgd", "mse", jit_compile=False)
        x = tf.random.normal((workload.batch_size, workload.width))
        y = tf.random.normal((workload.batch_size, 8))
        model(x[:8])
        seen = hidden[0](x[:8])
        step = tf.function(model.train_step)

        def seconds(steps: int) -> float:
            started = time.perf_counter()
            for _ in range(steps):
                step((x, y))
            tf.test.experimental.sync_devices()
            return (time.perf_counter() - started) / steps

        seconds(WARM_UP_STEPS)
        name = device.label.upper()
        if device.kind == "gpu":
            tf.config.experimental.reset_memory_stats(name)
        step_ms = 1000 * seconds(workload.steps)
        peak = (
            tf.config.experimental.get_memory_info(name)["peak"] if device.kind == "gpu" else None
        )
    return {
        "device": devices.label_of(seen.device),
        "dtype": seen.dtype.name,
        "step_ms": round(step_ms, 3),
        "peak_memory_mb": peak and round(peak / 2**20),
    }


def compare(request: str, workload: Workload) -> dict[str, Any]:
    """The `speed` entry of report.json."""
    result: dict[str, Any] = {"workload": asdict(workload)}
    for dtype, policy in POLICIES.items():
        command = [sys.executable, "-m", __name__, request, policy, json.dumps(asdict(workload))]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise HalfMeasuresError(f"The {dtype} speed measurement failed: {cause}")
        result[dtype] = json.loads(done.stdout.splitlines()[-1])
    return result


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], Workload(**json.loads(sys.argv[3])))))
