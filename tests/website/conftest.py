import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from halfmeasures.authoring.build import build
from halfmeasures.lessons import all_lessons, find_lesson
from sweeps import sweep

ROOT = Path(__file__).parents[2]
FORK = "https://github.com/someone/half-measures"


@pytest.fixture(scope="session", params=["two lessons", sweep("every lesson")])
def site(request, tmp_path_factory):
    """A fork's site, built by its installed wheel with no checkout, in a folder under `served`."""
    top = tmp_path_factory.mktemp("site")
    source, installed = top / "source", top / "installed"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "site"))
    build(source, repository=FORK)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--no-index", "--target", installed, source], check=True)
    shutil.rmtree(source)

    named = ["00", "13"] if request.param == "two lessons" else []
    folder = top / "served/some/where"
    command = [sys.executable, "-m", "halfmeasures", "site", *named, "--out", folder]
    subprocess.run(command, cwd=top, env=os.environ | {"PYTHONPATH": str(installed)}, check=True)
    can_run = [lesson for lesson in all_lessons() if lesson.adapter.is_installed()]
    return SimpleNamespace(
        folder=folder,
        served=top / "served",
        installed=installed,
        repository=FORK,
        ran=[*map(find_lesson, named)] or can_run,
    )
