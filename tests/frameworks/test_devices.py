"""Placement, with a second logical CPU device standing in for a GPU."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import cuda, devices, mx, tf
from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.tracks import TRACKS
from sweeps import sweep

ON_SECOND_CPU = """
import json, sys
from halfmeasures.frameworks import devices, tf
config = tf.load().config
config.set_logical_device_configuration(
    config.list_physical_devices("CPU")[0], [config.LogicalDeviceConfiguration()] * 2
)
devices.select = lambda framework, *_: devices.Device(framework, "cpu", 1)

from halfmeasures.grading import cells
from halfmeasures.lab import checks
from halfmeasures.authoring.known_answers import after_setup, cell_of, notebook, run
seen, judge = {}, checks.judged
checks.judged = lambda *args: seen.setdefault(lesson, judge(*args))
for lesson in sys.argv[1:]:
    names, master = after_setup(lesson), notebook(lesson, "solution")
    for cell in master.cells:
        if cells.role(cell) == cells.ANSWER:
            run(cell.source, names)
    run(cell_of(master, cells.TEST, "converges").source, names)
print(json.dumps({k: v.details["convergence"]["tensors"] for k, v in seen.items()}))
"""


@pytest.mark.parametrize(
    "lessons",
    [
        pytest.param(["05-amp-optimizer"], id="one"),
        sweep([lesson.id for lesson in TRACKS["tensorflow"].lessons], id="all"),
    ],
)
def test_core_lessons_train_on_the_device_that_was_chosen(lessons):
    done = subprocess.run(
        [sys.executable, "-c", ON_SECOND_CPU, *lessons],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    seen = json.loads(done.stdout.splitlines()[-1])
    placed = {lesson: {each["device"] for each in seen[lesson].values()} for lesson in lessons}
    assert placed == {lesson: {"cpu:1"} for lesson in lessons}


@pytest.mark.parametrize(
    ("gpus", "request_", "kind"),
    [(1, "auto", "gpu"), (1, "gpu", "gpu"), (1, "cpu", "cpu"), (0, "auto", "cpu")],
)
def test_the_choice_of_device(gpus, request_, kind, monkeypatch):
    for module in (mx, pytorch):
        monkeypatch.setattr(module, "gpu_count", lambda: gpus)
        monkeypatch.setattr(module, "why_gpu_fails", lambda: None)
        assert devices.select(module.ADAPTER.name, request_).kind == kind


def test_gpu_never_falls_back(monkeypatch):
    monkeypatch.setattr(tf, "gpu_count", lambda: 0)
    with pytest.raises(HalfMeasuresError, match="TensorFlow sees none"):
        devices.select("tensorflow", "gpu")
    monkeypatch.setattr(cuda, "has_driver", lambda: False)
    with pytest.raises(HalfMeasuresError, match="no NVIDIA driver"):
        devices.select("numpy", "gpu")


def test_each_frameworks_names_for_a_device_are_read():
    assert devices.label_of("/job:localhost/replica:0/task:0/device:GPU:1") == "gpu:1"
    assert devices.label_of(mx.load().gpu(2)) == "gpu:2"
    named = map(pytorch.load().device, ("cuda:0", "cuda:3", "cpu"))
    assert list(map(devices.label_of, named)) == ["gpu:0", "gpu:3", "cpu:0"]


def test_importing_mxnet_leaves_numpy_as_it_was():
    mx.load()
    assert not {"mirr", "pmt", "npv"} & set(vars(np))
    assert vars(np).get("bool") is not bool


def test_a_block_starts_from_defaults_and_restores_the_callers_state():
    keras, state = tf.load_keras(), random.getstate()
    with tf.policy("mixed_bfloat16"):
        with pytest.raises(KeyError), devices.isolated(devices.Device("tensorflow"), 5):
            assert keras.mixed_precision.global_policy().name == "float32"
            keras.mixed_precision.set_global_policy("float16")
            keras.config.set_floatx("float16")
            raise KeyError
        assert keras.mixed_precision.global_policy().name == "mixed_bfloat16"
    assert (keras.config.floatx(), random.getstate()) == ("float32", state)


def test_a_pytorch_block_starts_from_defaults_and_restores_the_callers_state():
    torch = pytorch.load()
    state = torch.get_rng_state()
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.no_grad():
            with devices.isolated(devices.Device("torch"), 5):
                assert (torch.rand(1).dtype, torch.is_grad_enabled()) == (torch.float32, True)
            assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.bfloat16, False)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
