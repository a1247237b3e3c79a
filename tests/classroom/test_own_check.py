"""With no isolation, a learner's own notebook is run, and one that may be a student's is not."""

from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from classroom.support import right, write
from halfmeasures.classroom import own_check, paths
from halfmeasures.classroom.course import find_course
from halfmeasures.classroom.intake.notebooks import list_files
from halfmeasures.classroom.workers.isolation import sandbox
from halfmeasures.cli import main
from halfmeasures.lab import progress, workspace
from submissions import LIGHT

NOTEBOOK = f"{LIGHT}.ipynb"
IN_A_COURSE = f"{LIGHT}/{NOTEBOOK}"
SENT = {f"course/{progress.FILE_NAME}": "{}"}


@pytest.fixture(autouse=True)
def _no_isolation_and_no_course_started(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def is_sandboxed(notebook):
    out = Path("grades")
    return own_check.sandboxed(list_files([Path(notebook)], out), out, find_course(None))


@pytest.mark.parametrize(
    ("standing_in", "notebook", "beside", "expected"),
    [
        ("work", f"work/{NOTEBOOK}", {}, False),
        ("course", f"course/{IN_A_COURSE}", SENT, False),
        (f"course/{LIGHT}", f"course/{IN_A_COURSE}", SENT, False),
        (".", f"course/{IN_A_COURSE}", SENT, True),
        (".", f"ada/{NOTEBOOK}", {"ada/halfmeasures-0.1.0-py3-none-any.whl": ""}, True),
        (".", f"Downloads/{NOTEBOOK}", {}, True),
        ("Downloads", f"Downloads/{NOTEBOOK}", {}, True),
        ("Downloads/ada", f"Downloads/ada/{NOTEBOOK}", {}, True),
        ("work", f"work/{NOTEBOOK}", {"work/course.toml": "format = 1"}, True),
        ("work", f"work/{NOTEBOOK}", {f"work/grades/{paths.RECORD}": "a term"}, True),
        ("course", f"course/{IN_A_COURSE}", SENT | {"course.toml": "format = 1"}, True),
    ],
)
def test_whose_it_is(tmp_path, monkeypatch, standing_in, notebook, beside, expected):
    write(tmp_path, {notebook: right()} | beside)
    monkeypatch.chdir(tmp_path / standing_in)
    assert is_sandboxed(tmp_path / notebook) == expected


def test_a_notebook_of_helpers_beside_ones_own_changes_nothing(tmp_path):
    helpers = nbformat.writes(new_notebook(cells=[new_code_cell("x = 1")]))
    write(tmp_path, {NOTEBOOK: right(), "helpers.ipynb": helpers})
    assert own_check.is_nobodys(list_files([Path()], Path("grades")))
    assert not is_sandboxed(".")


def test_the_course_that_was_started_is_ones_own_and_bubblewrap_is_still_used(monkeypatch):
    workspace.prepare(Path("mine"))
    assert not is_sandboxed(f"mine/{IN_A_COURSE}")
    monkeypatch.setattr(sandbox, "why_unusable", lambda: None)
    assert is_sandboxed(f"mine/{IN_A_COURSE}")


def test_a_lessons_number_is_graded_and_the_same_file_by_its_name_is_not(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(write(tmp_path / "Downloads", {NOTEBOOK: right()}))
    assert main(["grade", NOTEBOOK]) == 2
    assert "your own, or other code that you trust, add --no-sandbox" in capsys.readouterr().err
    assert main(["grade", "00"]) == 0
    said = capsys.readouterr()
    assert "10/10" in said.out
    assert "sandbox" not in said.out + said.err
