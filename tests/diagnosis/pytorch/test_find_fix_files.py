"""Trials write and read files as usual, and the user's own stay as they were."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from shutil import rmtree

import numpy as np
import pytest
import safetensors.torch
import torch

from diagnosis.pytorch.test_find_fix import Norm, served
from halfmeasures import find_fix


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    for name in ("best.pt", "model.safetensors", "log.txt", "notes.txt", "old/1.pt", "a.npy"):
        (tmp_path / name).write_text("mine\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_trial_sees_its_own_writes_and_nobody_else_does(folder):
    before, (model, run) = contents(folder), served(Norm())

    def work():
        assert not Path("runs").exists() and Path("log.txt").read_text() == "mine\n"
        torch.save(model.state_dict(), "best.pt")
        model.load_state_dict(torch.load(folder / "best.pt"))
        safetensors.torch.save_file({"x": torch.ones(2)}, "model.safetensors")
        assert safetensors.torch.load_file("model.safetensors")["x"].sum() == 2
        np.save("a.npy", [1])
        with Path("log.txt").open("a") as log:
            log.write("more\n")
        assert Path("log.txt").read_text() == "mine\nmore\n"
        Path("runs/1").mkdir(parents=True)
        shutil.copy("log.txt", "runs/1")
        Path("runs/1/log.txt").replace("notes.txt")
        assert Path("notes.txt").read_text() == "mine\nmore\n"
        rmtree("old")
        Path("a.npy").unlink()
        assert {"runs", "old", "a.npy"} & {path.name for path in Path().iterdir()} == {"runs"}
        with sqlite3.connect("runs.db") as database:
            database.execute("create table runs (loss)")
        with tempfile.TemporaryDirectory() as scratch, tempfile.NamedTemporaryFile() as file:
            torch.save(1, Path(scratch, "x"))
            assert Path(file.name).exists()
        return run()

    report = find_fix(work)
    assert report.remedy, report.remark
    assert contents(folder) == before
    assert type(os.stat).__name__ == type(open).__name__ == "builtin_function_or_method"


SCRIPT = """
import subprocess, sys
import torch
from parts import model

x = torch.randn(256, 8)
optimizer = torch.optim.SGD(model.parameters(), float(sys.argv[1]))
for step in range(60):
    with torch.autocast("cpu", torch.float16):
        loss = (model(x) - x[:, :1]).square().mean()
    optimizer.zero_grad()
    (1e-7 * loss).backward()
    optimizer.step()
    print(step, loss.item())
torch.save(model.state_dict(), "best.pt")
if sys.argv[2:]:
    subprocess.run([sys.executable, "-c", "open('notes.txt', 'w')"], check=True)
sys.exit(0)
"""


def fixed(folder, *arguments):
    (folder / "train.py").write_text(SCRIPT)
    (folder / "parts.py").write_text("import torch\nmodel = torch.nn.Linear(8, 1)\n")
    before = contents(folder)
    command = [sys.executable, "-m", "halfmeasures", "diagnose", "--fix", "--json", "r.json"]
    done = subprocess.run([*command, "train.py", *arguments], capture_output=True, text=True)
    saved = json.loads((folder / "r.json").read_text())
    (folder / "r.json").unlink()
    assert contents(folder) == before
    return done, saved


def test_a_script_is_fixed_with_no_edit(folder):
    done, saved = fixed(folder, "1e6")
    assert (done.returncode, saved["status"]) == (1, "precision-fault"), done.stdout
    assert "Fix: Scale the loss." in done.stdout and "Trial 3" in done.stderr
    assert "59 " not in done.stdout


def has_landlock():
    code = "from halfmeasures.diagnosis.experiment.landlock import *; exit(write_only_under([]))"
    return subprocess.run([sys.executable, "-c", code], check=False).returncode == 1


@pytest.mark.sweep
def test_another_program_cannot_write_the_users_files(folder):
    if not has_landlock():
        pytest.skip("This system has no Landlock.")
    done, saved = fixed(folder, "1e6", "and call another program")
    assert (done.returncode, saved["status"]) == (2, "inconclusive")
    assert "may not write" in saved["remark"]
