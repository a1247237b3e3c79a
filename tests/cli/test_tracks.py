"""Two tracks: what is next, what is installed, and what happens where one is missing."""

import json
import runpy
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from halfmeasures import resources
from halfmeasures.cli import learner, main
from halfmeasures.frameworks.registry import ADAPTERS
from halfmeasures.lab import overview, progress
from halfmeasures.lessons import all_lessons
from halfmeasures.lessons.tracks import TRACKS

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("done", "track", "said"),
    [
        ("", "torch", "Next: decode, in 00-float16."),
        (
            "00",
            None,
            "Next: arelu, in 01-custom-activation. The PyTorch track begins with trainable",
        ),
        ("00", "torch", "Next: trainable-weights, in 08-autocast."),
        ("00 08", None, "Next: stochastic-rounding, in 09-bfloat16."),
        ("00 01 08", "torch", "Next: stochastic-rounding, in 09-bfloat16."),
        (
            "00 08 09 10 11 12 13",
            None,
            "The PyTorch track is done. The core track begins with arelu",
        ),
        ("00 01 02 03 04 05 06 07", None, "The core track is done. The PyTorch track begins"),
        ("00 01 02 03 04 05 06 07 08 09 10 11 12 13", None, "You have finished the course."),
    ],
)
def test_the_next_step_follows_the_track(done, track, said):
    kept = progress.Progress()
    kept.stored["track"] = track
    for lesson in (each for each in all_lessons() if each.id[:2] in done.split()):
        for name in lesson.points:
            kept.entry(lesson.id, name)["passed"] = "then"
    assert overview.next_step(kept).startswith(said)


@pytest.fixture
def without(monkeypatch):
    def without(*frameworks):
        for name in frameworks:
            monkeypatch.setattr(ADAPTERS[name], "is_installed", lambda: False)

    return without


def test_start_and_progress_put_the_chosen_track_first(tmp_path, without, capsys, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))  # An environment that run.py did not make.
    without("tensorflow", "mxnet")
    assert main(["start", str(tmp_path), "--no-launch"]) == 0
    started = capsys.readouterr().out
    assert started.count("It is not installed") == started.count('".[course]"') == 1
    assert all(track.advice in started for track in TRACKS.values())

    assert main(["start", str(tmp_path), "--track", "torch", "--no-launch"]) == 0
    assert progress.read(tmp_path).track == "torch"
    assert capsys.readouterr().out.splitlines()[1].startswith("Your track: 00, 08, 09, ")
    assert main(["progress", str(tmp_path)]) == 0
    for shown in (capsys.readouterr().out, (tmp_path / "welcome.ipynb").read_text()):
        assert shown.index("The PyTorch track") < shown.index("The core track")
    assert tuple(TRACKS) == learner._TRACKS


def test_verify_skips_what_is_not_installed_unless_it_is_named(
    tmp_path, without, capsys, monkeypatch
):
    without("torch", "tensorflow", "mxnet")
    assert main(["verify", "--out", str(tmp_path)]) == 0
    said = "Skipped, since PyTorch is not installed: 08-autocast, 09-bfloat16, 10-float8, "
    assert said in capsys.readouterr().out
    report = json.loads((tmp_path / "report.json").read_text())
    assert (len(report["lessons"]), len(report["skipped"])) == (1, len(all_lessons()) - 1)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))  # An environment that run.py did not make.
    assert main(["verify", "00", "09", "--out", str(tmp_path)]) == 2
    assert 'pip install ".[classroom,torch]"' in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "installed", "extras"),
    [
        ("verify", "", "course torch"),
        ("verify --seed 8", "", "course torch"),
        ("verify 08 9 float8 --seed 1", "", "classroom torch"),
        ("verify 01", "", "course"),
        ("grade 00", "", "classroom"),
        ("grade 08 missing.zip", "", "classroom torch"),
        ("start --help", "", ""),
        ("", "", ""),
        ("diagnose train.py --help", "", "course torch"),
        ("start", "", "course"),
        ("start", "classroom torch", "classroom"),
        ("start here --track=torch", "", "classroom torch"),
        ("start --track tensorflow", "classroom torch", "course"),
        ("progress", "", "classroom"),
        ("site --out here", "", "course torch site"),
    ],
)
def test_run_py_installs_what_a_command_needs(command, installed, extras):
    extras_for = runpy.run_path(str(ROOT / "run.py"))["extras_for"]
    assert extras_for(command.split(), set(installed.split())) == set(extras.split())


def test_run_py_reads_the_lessons_in_what_is_to_be_graded(tmp_path):
    extras_for = runpy.run_path(str(ROOT / "run.py"))["extras_for"]

    def needs(name):
        return extras_for(["grade", str(tmp_path / name), "--no-sandbox"], set())

    (folder := tmp_path / "week/ada").mkdir(parents=True)
    shutil.copy(resources.starter_notebook("00-float16"), folder / "first.ipynb")
    shutil.copy(resources.starter_notebook("08-autocast"), folder / "second.ipynb")
    (folder / "bad.ipynb").write_bytes(b"\xff{")
    shutil.make_archive(tmp_path / "week", "zip", tmp_path / "week")
    assert needs("week/ada/first.ipynb") == needs("week/ada/bad.ipynb") == {"classroom"}
    assert needs("week") == needs("week.zip") == {"classroom", "torch"}
    shutil.make_archive(tmp_path / "nested", "zip", tmp_path, "week.zip")
    assert needs("nested.zip") == {"course", "torch"}


def test_course_is_the_classroom_tensorflow_and_mxnet_and_the_torch_track_is_free_of_them():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    parts = {*extras["classroom"], *extras["tensorflow"]}
    assert parts < set(extras["course"])
    for_mxnet = {Requirement(each).name for each in set(extras["course"]) - parts}
    assert for_mxnet == {"mxnet", "numpy", "setuptools"}
    lean = extras["classroom"] + extras["torch"]
    assert not [each for each in lean if each.startswith(("tensorflow", "keras", "mxnet", "numpy"))]
