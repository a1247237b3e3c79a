import json
import subprocess
import sys

import nbformat
import pytest

from halfmeasures import resources
from halfmeasures.cli import main
from halfmeasures.errors import how_to_install, to_type
from halfmeasures.frameworks import cuda, survey
from halfmeasures.frameworks.registry import ADAPTERS
from halfmeasures.lab import progress
from halfmeasures.lessons import all_lessons

FIRST = "00-float16"


@pytest.fixture
def course(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["start", "my [bold] course", "--no-launch"]) == 0
    return tmp_path / "my [bold] course"


def test_start_copies_starters_and_never_overwrites(course, capsys):
    copies = sorted(course.glob("*/*"))
    assert [path.stem for path in copies] == [lesson.id for lesson in all_lessons()]
    assert not any("BEGIN SOLUTION" in path.read_text() for path in copies)
    earlier = json.loads(copies[0].read_text())
    earlier["metadata"]["halfmeasures"]["edition"] = "earlier"
    copies[0].write_text(json.dumps(earlier))
    copies[1].write_text("not even JSON")
    copies[2].unlink()

    assert main(["start", "--no-launch"]) == 0
    assert json.loads(copies[0].read_text()) == earlier
    assert copies[1].read_text() == "not even JSON"
    assert copies[2].exists()
    assert capsys.readouterr().out.count("has a new edition") == 1


@pytest.mark.parametrize("given", [[], ["."], ["course"]])
def test_start_inside_a_lessons_folder_opens_its_course(given, course, monkeypatch, capsys):
    (course / progress.FILE_NAME).unlink()  # As in a folder that was copied without it.
    monkeypatch.chdir(course / FIRST)
    assert main(["start", *given, "--no-launch"]) == 0
    assert f"in {course.resolve()} (0 newly copied)" in capsys.readouterr().out
    assert [path.name for path in (course / FIRST).iterdir()] == [f"{FIRST}.ipynb"]


def test_start_says_when_it_goes_to_a_folder_elsewhere(course, monkeypatch, capsys):
    (clone := course.with_name("second clone")).mkdir()
    monkeypatch.chdir(clone)
    for given, folder in (([], course), (["course"], clone / "course"), ([], clone / "course")):
        assert main(["start", *given, "--no-launch"]) == 0
        said = capsys.readouterr().out
        assert f"in {folder.resolve()} (" in said
        assert ("last started" in said) == (folder == course)


def test_a_suggested_command_runs_where_the_environment_is_not_active(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setattr(sys, "base_prefix", "elsewhere")
    monkeypatch.setenv("PATH", str(tmp_path))
    subprocess.run(to_type("halfmeasures --version"), shell=True, check=True, cwd=tmp_path)


def test_what_installs_an_extra_depends_on_how_the_course_came(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert how_to_install("torch", "run.py").endswith('pip install ".[torch]"')
    (tmp_path / "installed.txt").touch()
    assert how_to_install("torch", "run.py").endswith("run.py")
    (tmp_path / "halfmeasures-1.whl").touch()
    assert how_to_install("torch", "run.py").endswith('pip install "./halfmeasures-1.whl[torch]"')


def test_reset_keeps_every_old_copy(course):
    notebook = course / FIRST / f"{FIRST}.ipynb"
    progress.update(course, lambda kept: kept.entry(FIRST, "decode").update(passed="then"))
    for work in ("first try", "second try"):
        notebook.write_text(work)
        assert main(["reset", "0"]) == 0
    assert notebook.read_bytes() == resources.starter_notebook(FIRST).read_bytes()
    assert {p.read_text() for p in notebook.parent.glob("*reset*")} == {"first try", "second try"}
    assert not progress.read(course).has_passed(FIRST, "decode")


def test_the_copy_that_reset_set_aside_is_graded_only_when_named(course, monkeypatch):
    def score(path):
        main(["grade", path, "--out", str(course.parent / "out")])
        return json.loads((course.parent / "out/report.json").read_text())["submissions"][0][
            "score"
        ]

    (course / FIRST / f"{FIRST}.ipynb").write_bytes(resources.solution_notebook(FIRST).read_bytes())
    assert main(["reset", "00"]) == 0
    monkeypatch.chdir(course)
    assert score(FIRST) == 0
    assert score(f"{FIRST}/{FIRST}-before-reset.ipynb") == 10


@pytest.mark.parametrize("has_map_cell", [True, False])
def test_the_next_day_start_shows_where_you_are(has_map_cell, course, capsys):
    page = nbformat.read(course / "welcome.ipynb", as_version=4)
    page.cells = [cell for cell in page.cells if has_map_cell or cell.id != "course-map"]
    page.cells[-1].outputs = [nbformat.v4.new_output("stream", text="yesterday's map")]
    page.cells.append(nbformat.v4.new_markdown_cell("My own notes."))
    nbformat.write(page, course / "welcome.ipynb")
    progress.update(course, lambda kept: kept.entry(FIRST, "decode").update(passed="then"))

    assert main(["start", "--no-launch"]) == 0
    assert "Next: length, in 00-float16." in capsys.readouterr().out
    nbformat.validate(now := nbformat.read(course / "welcome.ipynb", as_version=4))
    (shown,) = (cell.source for cell in now.cells if cell.id == "course-map")
    assert shown.startswith("**Next: length") and "| 1 of 3 checks |" in shown
    assert "yesterday" not in str(now)
    others = [[c.source for c in each.cells if c.id != "course-map"] for each in (page, now)]
    assert others[0] == others[1]


def test_progress_says_what_is_done_and_next(course, capsys):
    for name in all_lessons()[0].points:
        progress.update(course, lambda kept, name=name: kept.entry(FIRST, name).update(passed="t"))
    progress.update(course, lambda kept: kept.entry("02-gluon-cast", "evaluate").update(passed="t"))
    assert main(["progress"]) == 0
    shown = capsys.readouterr().out
    assert shown.count("✓ done") == 1
    assert "1 of 5 checks" in shown
    assert "Next: trainer, in 02-gluon-cast." in shown


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["reset", "42"], "There is no lesson '42'"),
        (["progress", "elsewhere"], "elsewhere is not a course folder"),
        (["start", __file__], "is a file"),
        (["verify", "42"], "There is no lesson '42'"),
        (["verify", "00", "--seed", "-3"], "whole number"),
        (["verify", "00", "--kernel", "02=nowhere"], "No kernel is called 'nowhere'"),
    ],
)
def test_bad_input_is_one_clear_line(course, arguments, cause, capsys):
    assert main(arguments) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line


def test_help_and_the_lab_import_nothing_heavy():
    code = (
        "import sys, contextlib, halfmeasures.cli, halfmeasures.lab\n"
        "halfmeasures.lessons.all_lessons()\n"
        "with contextlib.suppress(SystemExit): halfmeasures.cli.main(['--help'])\n"
        "print(list({'tensorflow', 'keras', 'mxnet', 'torch', 'nbgrader', 'papermill'}"
        " & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\n[]\n")


def test_env_reports_a_working_framework_and_a_crashing_one(tmp_path, monkeypatch, capsys):
    (tmp_path / "mxnet.py").write_text("import os\nos.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert main(["env"]) == 0
    shown = capsys.readouterr().out
    assert f"tensorflow  {survey.versions()['tensorflow']}" in shown
    assert shown.count("CPU (real float16") == 2
    assert "Importing mxnet crashed" in shown


@pytest.mark.parametrize("has_driver", [False, True])
@pytest.mark.parametrize("framework", ["tensorflow", "mxnet"])
def test_env_advises_on_cuda_only_where_there_is_a_driver(framework, has_driver, monkeypatch):
    if ADAPTERS[framework].survey().gpus:
        pytest.skip("It has a GPU, so there is nothing to advise.")
    monkeypatch.setattr(cuda, "has_driver", lambda: has_driver)
    monkeypatch.setattr(cuda, "unresolved_libraries", lambda: [cuda.SOLVER])
    assert bool(ADAPTERS[framework].survey().advice) == has_driver


def test_env_knows_bad_pairs_and_tensor_cores():
    advice = survey.version_advice({"numpy": "1.26.4", "tensorflow": "2.22.0", "keras": "3.16.0"})
    assert [line.split()[1] for line in advice] == ["verify", "TensorFlow", "Keras"]
    assert survey.version_advice(survey.versions()) == []
    assert cuda.describe_gpu("Tesla T4", (7, 5)).endswith("has Tensor Cores")
    assert "no Tensor Cores" in cuda.describe_gpu("Tesla P100", (6, 0))
    assert "no Tensor Cores" in cuda.describe_gpu("GeForce GTX 1660", (7, 5))
