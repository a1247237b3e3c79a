"""The package outside its checkout, and the files that describe its environments."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement

from submissions import LIGHT, as_bytes, submission

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_start_verify_and_grade_with_no_checkout(tmp_path):
    site, source = tmp_path / "site", tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "results"))
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--no-index", "--target", site, source], check=True)
    shutil.rmtree(source)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment)

    root = run(
        "-c", "from halfmeasures import lab, resources as r; lab.words(); print(r.course_root())"
    )
    assert Path(root.decode().strip()).is_relative_to(site)
    assert (site / "halfmeasures/lab/jupyter_config/labconfig/page_config.json").is_file()
    run("-m", "halfmeasures", "start", "--no-launch")
    run("-m", "halfmeasures", "verify", LIGHT)
    mine = tmp_path / "course" / LIGHT / f"{LIGHT}.ipynb"
    assert mine.is_file()
    mine.write_bytes(as_bytes(submission(length="length = len")))
    run("-m", "halfmeasures", "grade", mine, "--out", "graded")
    [graded] = json.loads((tmp_path / "graded/report.json").read_text())["submissions"]
    assert graded["score"] == 7


def test_binder_and_conda_give_the_same_course():
    root, binder = (
        yaml.safe_load((ROOT / f / "environment.yml").read_text()) for f in (".", "binder")
    )
    from_pip = root["dependencies"].pop()["pip"]
    assert root == binder
    post_build = ROOT / "binder/postBuild"
    [line] = re.findall(r"pip install --no-cache-dir (.*)", post_build.read_text())
    assert line.replace('"', "") == " ".join(from_pip)
    assert os.access(post_build, os.X_OK)


def test_every_requirement_has_a_pin_that_meets_it():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    for python in ("3.11", "3.12", "3.13"):

        def applies(requirement, python=python):
            return not requirement.marker or requirement.marker.evaluate({"python_version": python})

        pinned = {pin.name: str(pin.specifier).removeprefix("==") for pin in filter(applies, pins)}
        for wanted in filter(applies, (Requirement(text) for group in groups for text in group)):
            assert pinned[wanted.name.lower().replace("_", "-")] in wanted.specifier
