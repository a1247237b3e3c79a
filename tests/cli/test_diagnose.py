"""`halfmeasures diagnose SCRIPT`."""

import json
import subprocess
import sys

import pytest

from halfmeasures.cli import main
from sweeps import sweep

TORCH = """
import os, sys
from sizes import WIDTH
import torch
os.chdir("..")
model = torch.nn.ModuleDict({"first": torch.nn.Linear(4, WIDTH), "head": torch.nn.Linear(WIDTH, 1)})
optimizer, x = torch.optim.SGD(model.parameters(), 0.01), torch.randn(16, 4)
if __name__ == "__main__":
    for step in range(6):
        with torch.autocast("cpu", torch.float16):
            loss = model.head(model.first(x * float(sys.argv[2]))).float().square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
"""
WATCHES_ITSELF = TORCH.replace(
    'if __name__ == "__main__":', "import halfmeasures\nwith halfmeasures.watch(model):"
)
KERAS = """
import sys
import numpy as np, keras
keras.config.set_dtype_policy("mixed_float16")
inputs = keras.Input((4,))
body = keras.Sequential([keras.layers.Dense(8, name="first")])
model = keras.Model(inputs, keras.layers.Dense(1, dtype="float32")(body(inputs)))
model.compile("sgd", "mse")
x = np.random.default_rng(0).normal(size=(192, 4))
model.fit(x * float(sys.argv[2]), x[:, :1], verbose=0)
"""


@pytest.mark.parametrize(
    ("code", "gain", "status"),
    [
        pytest.param(TORCH, "1", "healthy", id="torch-healthy"),
        sweep(TORCH, "1e6", "precision-fault", id="torch-fault"),
        pytest.param(WATCHES_ITSELF, "1e6", "precision-fault", id="torch-watching-itself"),
        sweep(KERAS, "1", "healthy", id="keras-healthy"),
        pytest.param(KERAS, "1e6", "precision-fault", id="keras-fault"),
    ],
)
def test_a_script_is_diagnosed_unedited(tmp_path, code, gain, status):
    (tmp_path / "my code").mkdir()
    (tmp_path / "my code/train.py").write_text(code)
    (tmp_path / "my code/sizes.py").write_text("WIDTH = 8")
    outputs = ["--html", "page.html", "--json", "found.json"]
    command = [sys.executable, "-m", "halfmeasures", "diagnose", *outputs, "my code/train.py"]
    done = subprocess.run([*command, "--json", gain], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (status != "healthy"), done.stderr
    found = json.loads((tmp_path / "found.json").read_text())
    assert (found["format"], found["status"], found["steps"]) == (1, status, 6)
    assert [each["where"] for each in found["findings"]] == ["first"] * done.returncode
    assert found["headline"] in done.stdout
    assert found["headline"] in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        ("1 / 0", 2, "ZeroDivisionError"),
        ("def (", 2, "SyntaxError"),
        ("raise SystemExit('no data')", 2, "no data"),
        ("raise SystemExit", 0, ""),
        ("raise KeyboardInterrupt", 130, "interrupted"),
    ],
)
def test_a_script_that_ends_early_still_gets_a_report(tmp_path, capsys, code, status, words):
    (tmp_path / "train.py").write_text(code)
    assert main(["diagnose", str(tmp_path / "train.py")]) == status
    printed = capsys.readouterr()
    assert "Inconclusive" in printed.out
    assert words in printed.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.py"], "not a Python script"),
        (["--html", "absent/page.html", "train.py"], "Cannot write"),
        (["--json", "train.py", "train.py"], "Cannot write"),
    ],
)
def test_bad_arguments_stop_it_before_the_script_runs(
    tmp_path, monkeypatch, capsys, arguments, words
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("open('ran', 'w').close()")
    assert main(["diagnose", *arguments]) == 2
    assert words in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


@pytest.mark.sweep
def test_fix_says_that_it_is_not_for_keras(tmp_path):
    (tmp_path / "train.py").write_text(KERAS)
    command = [sys.executable, "-m", "halfmeasures", "diagnose", "--fix", "train.py", "-", "1e6"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "only PyTorch" in done.stdout and "No op ran" not in done.stdout
