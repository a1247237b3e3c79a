"""Grading on a machine with GPUs. Stand-ins list the cards and answer the trial: none is real."""

import os
import sys

import pytest

from classroom.support import needs_sandbox, printed, right, rows, run, scores, write
from halfmeasures.classroom.workers import backend, cards, machine
from halfmeasures.classroom.workers.isolation import sandbox

SHOW_CARD = "import os\nprint(os.getenv('CUDA_VISIBLE_DEVICES'), end='')"
SHOW_COMMAND = "print(open('/proc/self/cmdline').read(), end='')"
PAIR = {"ada.ipynb": right(SHOW_CARD), "bob.ipynb": right(SHOW_CARD, "pass")}


@pytest.fixture
def with_cards(tmp_path, monkeypatch):
    def with_cards(*names, trial=""):
        """`trial` is code that runs first in each trial, and sets what lesson 00's device is."""
        script = f"#!/bin/sh\nprintf '%s\\n' {' '.join(names)}\n"
        (write(tmp_path / "bin", {"nvidia-smi": script}) / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(machine, "default_jobs", lambda: 2)
        monkeypatch.setattr(cards, "_TRIAL", trial + cards._TRIAL)

    return with_cards


def usable_only(*names, then=""):
    return f"""
import os
from halfmeasures.frameworks.protocol import Adapter
works = os.environ["CUDA_VISIBLE_DEVICES"] in {names!r}
Adapter.gpu_count = lambda self: 1
Adapter.why_gpu_fails = lambda self: None if works else "It is too old."
Adapter.start = lambda self, request: request != "cpu"
{then}
"""


@pytest.mark.skipif(os.name != "posix", reason="the fork server is for Linux")
@pytest.mark.sweep
def test_a_lesson_that_runs_on_the_cpu_keeps_every_core_and_the_fork_server(
    with_cards, tmp_path, monkeypatch
):
    with_cards("GPU-a")
    pools, make = [], backend.LocalPool
    monkeypatch.setattr(backend, "LocalPool", lambda *a: pools.append(a[1]) or make(*a))
    files = {"ada.ipynb": right(SHOW_COMMAND), "bob.ipynb": right()}
    assert run("grade", write(tmp_path / "in", files)) == 0
    assert pools == [[None, None]]
    assert "forkserver" in printed(tmp_path / "grades", "ada")


def test_each_card_that_can_run_the_lesson_gets_a_worker(with_cards, tmp_path):
    with_cards("GPU-a", "GPU-b", "GPU-c", trial=usable_only("GPU-a", "GPU-c"))
    assert run("grade", write(tmp_path / "in", PAIR)) == 0
    assert [printed(tmp_path / "grades", name) for name in ("ada", "bob")] == ["GPU-a", "GPU-c"]


def test_where_no_card_can_auto_says_why_and_gpu_gives_no_score(with_cards, tmp_path, capsys):
    with_cards("GPU-a", trial=usable_only())
    folder = write(tmp_path / "in", {"ada.ipynb": right()})
    assert run("grade", folder, "--out", "strict", "--device", "gpu") == 1
    assert scores(rows(tmp_path / "strict")) == {"ada": None}
    assert "cannot run the lesson. It is too old." in rows(tmp_path / "strict")["ada"]["message"]
    assert run("grade", folder) == 0
    assert scores(rows(tmp_path / "grades")) == {"ada": 10}
    assert "00-float16 is graded on the CPU. It is too old." in "".join(capsys.readouterr())


def test_a_trial_that_crashes_is_a_reason_too(monkeypatch):
    monkeypatch.setattr(cards, "_TRIAL", "import os\nos.abort()")
    assert not cards.place("00", None, "auto", ("GPU-a",)).refused
    refused = cards.place("00", None, "gpu", ("GPU-a",))
    assert (refused.refused, refused.cards) == (True, ())
    assert "crashed" in refused.reason


@needs_sandbox
def test_a_device_file_that_appears_on_first_use_reaches_the_sandbox(
    with_cards, tmp_path, monkeypatch
):
    """A folder stands in for /dev, and the trial makes the file, as the driver would."""
    device = tmp_path / "dev" / "nvidia-uvm"
    device.parent.mkdir()
    monkeypatch.setattr(sandbox, "DEVICE_FOLDER", device.parent)
    with_cards("GPU-a", trial=usable_only("GPU-a", then=f"open({str(device)!r}, 'w').close()"))
    assert cards.place("00", None, "cpu", ()) == cards.Placement() and not device.exists()
    assert cards.place("00", None, "auto", ("GPU-a",)).cards == ("GPU-a",)
    box = sandbox.Sandbox(sys.executable, os.environ, (), gpu=True)
    assert f"--dev-bind {device} {device}" in " ".join(box.command(tmp_path, tmp_path))
