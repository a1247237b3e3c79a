"""The handout carries the package, and works once it is installed."""

import io
import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import metadata

import nbformat
import pytest
from nbgrader.validator import Validator
from packaging.requirements import Requirement

from classroom.support import RIGHT_LENGTH, call, grade, partly, printed, right, run, scores, write
from halfmeasures import resources
from halfmeasures.authoring.known_answers import cell_of
from halfmeasures.classroom.handout import wheel
from halfmeasures.classroom.handout.archive import learner_copy
from halfmeasures.classroom.workers.isolation.sandbox import why_unusable
from halfmeasures.grading import cells
from halfmeasures.lessons import all_lessons
from halfmeasures.website import lite
from submissions import LIGHT, as_bytes, submission

ASKS = """
from halfmeasures import lab
{setup}
for _ in range(3):
    lab.hint("length")
lab.solution("length")
"""


@pytest.fixture(autouse=True)
def _only_the_installed_copy(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def install(packed, folder, base=sys.executable):
    """A new environment with this wheel, which borrows every other package from ours."""
    subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
    python = folder / "bin" / "python"
    options = ("--no-index", "--no-deps", "--no-compile", "--ignore-installed")
    call("pip", "--python", python, "install", *options, packed)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python


def unzip(path, folder):
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        for info in archive.infolist():
            (folder / info.filename).chmod(info.external_attr >> 16)
    return folder


@pytest.mark.parametrize("solutions", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_a_handout_has_solutions_only_if_the_course_says_so(tmp_path, solutions):
    if solutions:
        write(tmp_path, {"course.toml": "format = 1\nsolutions = true"})
    assert run("handout", "00", "--out", "x.zip") == 0
    folder = unzip("x.zip", tmp_path / "x")
    assert {path.name for path in folder.iterdir()} == {"README.txt", f"{LIGHT}.ipynb", wheel.NAME}
    with zipfile.ZipFile(folder / wheel.NAME) as packed:
        everything = [packed.read(name) for name in packed.namelist()]
        assert any("/solutions/" in name for name in packed.namelist()) == solutions
    solved = cell_of(submission(), cells.ANSWER, "small-updates").source.partition("\n")[2].strip()
    as_json = json.dumps(max(solved.splitlines(), key=len))[1:-1]
    assert any(solved.encode() in content for content in everything) == solutions
    assert as_json not in (folder / f"{LIGHT}.ipynb").read_text()

    nb = nbformat.read(folder / f"{LIGHT}.ipynb", as_version=4)
    script = ASKS.format(setup='device, seed = "cpu", 0\n' + cell_of(nb, cells.SETUP).source)
    python = install(folder / wheel.NAME, tmp_path / "venv")
    done = subprocess.run([python, "-c", script], capture_output=True, text=True)
    assert ("def length" in done.stdout) == solutions
    assert ("turned off" in done.stdout) != solutions


def test_points_that_are_scaled_are_shown_with_the_scores_own_scale(tmp_path, capsys):
    write(tmp_path, {"course.toml": "format = 1\n[lessons.00]\npoints = 20"})
    assert run("handout", "00") == 0
    readme = zipfile.ZipFile("handout.zip").read("README.txt").decode()
    assert re.search(rf"{LIGHT}.ipynb.*\b20 .* 10\b", readme)
    assert run("grade", write(tmp_path / "class", {"ada.ipynb": partly()})) == 0
    capsys.readouterr()
    assert run("show", "ada") == 0
    assert re.findall(r"\d+/[12]0\b", capsys.readouterr().out) == ["14/20", "7/10"]


@pytest.mark.parametrize("where", ["a handout", "the browser"])
def test_a_rewritten_notebook_passes_nbgraders_validate_and_is_graded(where, tmp_path):
    text = learner_copy(LIGHT, solutions=False) if where == "a handout" else lite._notebook()
    nb, solved = nbformat.reads(text, as_version=4), submission()
    for cell in (cell for cell in nb.cells if cells.role(cell) == cells.ANSWER):
        cell.source = cell_of(solved, cells.ANSWER, cells.exercise(cell)).source
    write(tmp_path / "class", {"ada.ipynb": as_bytes(nb)})
    assert Validator().validate(str(tmp_path / "class/ada.ipynb")) == {}
    assert scores(grade(tmp_path / "class", tmp_path / "out")[1]) == {"ada": 10}


@pytest.mark.sweep
def test_a_learner_grades_their_own_notebook_from_a_handouts_wheel(tmp_path):
    assert run("handout", "00", "--out", "x.zip") == 0
    folder = unzip("x.zip", tmp_path / "week1")
    python = install(folder / wheel.NAME, tmp_path / "venv")
    mine = {
        f"{LIGHT}.ipynb": as_bytes(submission(decode="decode = 1", length="from mine import *"))
    }
    write(folder, mine | {"mine.py": f"import numpy as np\n{RIGHT_LENGTH}"})
    command = [python, "-m", "halfmeasures", "grade", f"{LIGHT}.ipynb"]
    no_isolation = os.environ | {"PATH": "/nowhere"}
    said = subprocess.check_output(command, cwd=folder, env=no_isolation, text=True)
    assert f"{LIGHT}: 7/10\n  decode: 0/3\n    For decode" in said
    assert [path.name for path in (folder / "grades/feedback").iterdir()] == ["you"]


def test_the_wheel_asks_for_what_the_project_does():
    project = tomllib.loads((resources.course_root() / "pyproject.toml").read_text())["project"]
    packed = zipfile.Path(io.BytesIO(wheel.build({})))
    found = metadata.PathDistribution(next(p for p in packed.iterdir() if "dist-info" in p.name))

    def for_course(texts):
        needed = [
            r
            for r in map(Requirement, texts)
            if not r.marker or r.marker.evaluate({"extra": "course"})
        ]
        return {(each.name, each.specifier) for each in needed}

    wanted = project["dependencies"] + project["optional-dependencies"]["course"]
    assert for_course(found.requires) == for_course(wanted)


def test_the_wheel_is_the_same_each_time_and_its_digests_are_right(tmp_path):
    write(tmp_path, {wheel.NAME: (packed := wheel.build({}))})
    call("wheel", "unpack", tmp_path / wheel.NAME)
    assert wheel.build({}) == packed


@pytest.mark.parametrize(
    ("lessons", "extras"),
    [
        ("00", "classroom"),
        ("00 08", "classroom,torch"),
        ("02", "course"),
        ("01 10", "course,torch"),
    ],
)
def test_a_handout_installs_only_what_its_lessons_need(lessons, extras):
    assert run("handout", *lessons.split()) == 0
    instructions = zipfile.ZipFile("handout.zip").read("README.txt").decode()
    assert f'.whl[{extras}]"' in instructions
    assert ("--torch-backend cpu" in instructions) == ("torch" in extras)
    assert "The PyTorch track, lessons 08 to 13." in instructions


def test_a_notebook_from_a_handout_is_graded(tmp_path, run_once):
    run("handout", "00")
    nb = nbformat.read(unzip("handout.zip", tmp_path / "x") / f"{LIGHT}.ipynb", as_version=4)
    answer = cell_of(submission(), cells.ANSWER, "decode").source
    cell_of(nb, cells.ANSWER, "decode").source = answer
    write(tmp_path, {"ada.ipynb": nbformat.writes(nb)})
    assert scores(grade("ada.ipynb", tmp_path / "out")[1]) == {"ada": 3}


@pytest.mark.sweep
def test_an_installed_copy_packs_itself_again_and_hides_its_solutions(tmp_path):
    write(tmp_path, {wheel.NAME: wheel.build(wheel.notebooks("notebooks", "solutions"))})
    python = install(tmp_path / wheel.NAME, tmp_path / "venv")
    subprocess.run([python, "-m", "halfmeasures", "handout", "00"], check=True)
    with zipfile.ZipFile("handout.zip") as handout:
        names = zipfile.ZipFile(io.BytesIO(handout.read(wheel.NAME))).namelist()
    assert "halfmeasures/_course/data/digits.npz" in names
    assert not any("/solutions/" in name for name in names)
    if not why_unusable():
        look = (
            "from halfmeasures.resources import course_root as root\nlab.digits()\n"
            "print(root().name, list(root().glob('solutions/*')), end='')"
        )
        write(tmp_path, {"ada.ipynb": right(look)})
        subprocess.run([python, "-m", "halfmeasures", "grade", "ada.ipynb"], check=True)
        assert printed(tmp_path / "grades", "ada") == "_course []"


@pytest.mark.parametrize("lesson", [lesson.id for lesson in all_lessons()])
def test_a_handed_out_notebook_links_to_no_other(lesson):
    assert ".ipynb)" not in learner_copy(lesson, solutions=False)
