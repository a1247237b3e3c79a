"""Import TensorFlow quietly, and keep its global state from leaking in or out of a check."""

import functools
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from halfmeasures.errors import HalfMeasuresError, how_to_install
from halfmeasures.frameworks import cuda
from halfmeasures.frameworks.protocol import WHAT_IS_MISSING, Adapter, Findings
from halfmeasures.frameworks.quiet import native_stderr

_WHERE_IT_WAS_BUILT = re.compile(r"^(Graph execution error|Detected at|Node:| +File ).*", re.M)


@functools.cache
def load() -> Any:
    """The `tensorflow` module, with Keras imported on top of it."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if cuda.has_driver():
        cuda.preload()
    try:
        with warnings.catch_warnings(), native_stderr():
            warnings.simplefilter("ignore")
            import tensorflow as tf  # isort: skip
            import keras
    except ModuleNotFoundError as error:
        if error.name in ("tensorflow", "keras"):
            raise HalfMeasuresError(ADAPTER.missing) from None
        raise HalfMeasuresError(f"TensorFlow is installed, but needs {error.name}.") from None
    if keras.backend.backend() != "tensorflow":
        raise HalfMeasuresError(
            f"Keras is already running on {keras.backend.backend()}, and the lessons need "
            "TensorFlow. Restart the kernel, and run the set-up cells before importing Keras."
        )
    tf.get_logger().setLevel(logging.ERROR)
    logging.getLogger("absl").setLevel(logging.ERROR)
    return tf


def load_keras() -> Any:
    """The `keras` module, running on TensorFlow."""
    load()
    import keras

    return keras


def gpu_count() -> int:
    """How many GPUs TensorFlow can use."""
    with native_stderr():
        return len(load().config.list_physical_devices("GPU"))


@functools.cache
def why_gpu_fails() -> str | None:
    """The op runs in a session: after an eager one, `start` could no longer hide the GPU."""
    tf = load()
    v1 = tf.compat.v1
    try:
        with native_stderr(), tf.Graph().as_default(), tf.device("/device:GPU:0"):
            fed = v1.placeholder("float16", (2, 2))
            with v1.Session(config=v1.ConfigProto(allow_soft_placement=False)) as session:
                session.run((fed + 1) @ fed, {fed: [[1, 1], [1, 1]]})
    except tf.errors.OpError as error:
        return cuda.failed_op("TensorFlow", _WHERE_IT_WAS_BUILT.sub("", error.message))
    return None


def start(use_gpu: bool) -> None:
    """Start the runtime, which logs as it does so. For a CPU run, hide the GPUs first."""
    tf = load()
    with native_stderr():
        if not use_gpu:
            with suppress(RuntimeError):  # Already started: `isolated` still places each check.
                tf.config.set_visible_devices([], "GPU")
        tf.zeros(1)


@contextmanager
def policy(name: str) -> Iterator[None]:
    """Set Keras's global dtype policy for the length of a block."""
    mixed_precision = load_keras().mixed_precision
    before = mixed_precision.global_policy()
    mixed_precision.set_global_policy(name)
    try:
        yield
    finally:
        mixed_precision.set_global_policy(before)


@contextmanager
def isolated(device_name: str) -> Iterator[None]:
    """Run a block on one device from the default settings, and put the caller's back after it."""
    tf, keras = load(), load_keras()
    from tensorflow.python.eager import context

    floatx, epsilon = keras.config.floatx(), keras.config.epsilon()
    eagerly = tf.config.functions_run_eagerly()
    try:
        with context.eager_mode(), tf.device(device_name), policy("float32"):
            keras.config.set_floatx("float32")
            keras.config.set_epsilon(1e-7)
            tf.config.run_functions_eagerly(False)
            yield
    finally:
        keras.config.set_floatx(floatx)
        keras.config.set_epsilon(epsilon)
        tf.config.run_functions_eagerly(eagerly)


class _TensorFlow(Adapter):
    name, title, track = "tensorflow", "TensorFlow", "tensorflow"
    no_gpu = (
        "A GPU was asked for, but TensorFlow sees none. It needs an NVIDIA card, its driver, "
        f"and the CUDA libraries. {WHAT_IS_MISSING}"
    )
    has_speed_test = True

    @property
    def missing(self) -> str:
        how = how_to_install("course", "python3 run.py start --track tensorflow")
        return f"TensorFlow is not installed, and this lesson needs it. {how}"

    def load(self) -> None:
        load()

    def gpu_count(self) -> int:
        return gpu_count()

    def why_gpu_fails(self) -> str | None:
        return why_gpu_fails()

    def start(self, request: str) -> bool:
        use_gpu = self.uses_gpu(request, gpu_count())
        start(use_gpu)
        return use_gpu

    def seed(self, seed: int) -> None:
        load_keras().utils.set_random_seed(seed)

    def isolated(self, kind: str, index: int) -> AbstractContextManager[object]:
        return isolated(f"/device:{kind.upper()}:{index}")

    def to_numpy(self, value: Any) -> Any:
        is_ours = type(value).__module__.startswith(("tensorflow.", "keras."))
        return value.numpy() if is_ours and hasattr(value, "numpy") else value

    def survey(self) -> Findings:
        config = load().config
        details = map(config.experimental.get_device_details, config.list_physical_devices("GPU"))
        gpus = [
            cuda.describe_gpu(each.get("device_name", "GPU"), each.get("compute_capability"))
            for each in details
        ]
        advice = []
        if not gpus and cuda.has_driver() and (missing := cuda.unresolved_libraries()):
            advice.append(
                f"For a GPU, TensorFlow lacks these CUDA libraries: {', '.join(missing)}. "
                + how_to_install("gpu", "HALFMEASURES_EXTRAS=gpu python3 run.py env")
            )
        return Findings(True, gpus, advice)


ADAPTER = _TensorFlow()
