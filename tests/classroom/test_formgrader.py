"""formgrader's buttons and lists, and `nbgrader export`, through nbgrader's own objects."""

import csv
import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from nbgrader.apps import AutogradeApp, ExportApp, NbGraderAPI
from nbgrader.apps.baseapp import NbGrader
from nbgrader.converters import NbGraderException
from nbgrader.validator import Validator
from traitlets import TraitError

from classroom.support import mark, partly, right, run, snapshot, write
from halfmeasures import resources
from halfmeasures.classroom.handout import exchange
from submissions import LIGHT

pytestmark = pytest.mark.usefixtures("run_once")

ROSTER = (
    'id,name,email\nada,"Okafor, Mira",m@example.org\nbob,=1+1,b@example.org\n'
    "cy,Cy,c@example.org\ndi,Di,d@example.org\ned,Ed,e@example.org\n"
)
RELEASED_CONFIG = """\
# Written by Half Measures, format 1. Add your own settings below: it is not written again.
from pathlib import Path

from halfmeasures.classroom.course import find_course

root = Path(__file__).resolve().parent
c = get_config()
c.CourseDirectory.root = str(root)
c.CourseDirectory.course_id = "halfmeasures"
c.CourseDirectory.db_url = find_course(None, root).gradebook_url(root)
c.ClearSolutions.code_stub = {"python": ""}
c.Execute.timeout = 300
"""
MINE = 'c.Exchange.timezone = "Europe/Oslo"'


def collected(student, content, time="2027-03-01 10:00:00.000000 UTC"):
    folder = f"submitted/{student}/{LIGHT}"
    return {f"{folder}/{LIGHT}.ipynb": content, f"{folder}/timestamp.txt": time}


@pytest.fixture
def out(tmp_path, monkeypatch):
    """Graded from e-mails: ada has 10, bob and cy 7, di no score, and ed sent nothing."""
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(tmp_path / "config"))
    files = {"ada": right(), "bob": partly(), "cy": partly(), "di": right()[:3000]}
    write(tmp_path / "mail", {f"{name}.ipynb": content for name, content in files.items()})
    write(tmp_path, {"roster.csv": ROSTER})
    run("grade", "mail", "--roster", "roster.csv", "--lesson", "00", "--jobs", 1)
    return tmp_path / "grades"


def started(kind, folder, *arguments):
    with chdir(folder):
        app = kind()
        app.initialize([*arguments, f"--Exchange.root={folder.parent}"])
    return app


def formgrader(folder):
    """What formgrader's handlers call."""
    app = started(NbGrader, folder)
    return NbGraderAPI(app.coursedir, parent=app)


def test_autograde_is_stopped_before_any_file_changes(out):
    write(out, collected("ada", partly()))
    api, command = formgrader(out), started(AutogradeApp, out, LIGHT, "--force")
    before = snapshot(out)
    for student in ("ada", "bob"):  # bob has no folder in submitted/.
        pressed = api.autograde(LIGHT, student)
        assert not pressed["success"] and "`halfmeasures grade`" in pressed["log"]
    with pytest.raises(SystemExit, match="1"):
        command.start()
    for folder in ("submitted", "autograded"):
        with pytest.raises(NbGraderException, match="`halfmeasures grade`"):
            Validator(config=api.config).validate(f"{out}/{folder}/ada/{LIGHT}/{LIGHT}.ipynb")
    assert snapshot(out) == before


def test_an_option_lets_autograde_start(out):
    write(out, collected("ada", partly()))
    options = ["--Autograde.exporter_class=nbconvert.NotebookExporter"]
    options += ["--CourseDirectory.student_id_exclude=ada"]
    with pytest.raises(SystemExit):
        started(AutogradeApp, out, LIGHT, options[1]).start()
    started(AutogradeApp, out, LIGHT, *options).start()


@pytest.mark.parametrize(
    ("config", "settings_hold"),
    [
        (f"{RELEASED_CONFIG}{MINE}\nc.Exchange.cache = str(root)\n", True),
        (f"{RELEASED_CONFIG}{MINE}\n".replace("\n", "\r\n").replace("300", "600"), True),
        (f"c = get_config()\nc.Autograde.exporter_class = 'nbconvert.Exporter'\n{MINE}", True),
        (f"{RELEASED_CONFIG}{MINE}\nmistyped\n", False),
    ],
    ids=["released", "edited", "own", "broken"],
)
def test_any_configuration_gets_the_guard_and_keeps_its_settings(out, config, settings_hold):
    own_json = '{"Autograde": {"permissions": 440}}'
    write(out, {"nbgrader_config.py": config, "nbgrader_config.json": own_json})
    write(out, collected("ada", partly()))
    exchange.update_config(out)
    updated = snapshot(out)
    exchange.update_config(out)
    assert snapshot(out) == updated and MINE in (out / "nbgrader_config.py").read_text()
    api = formgrader(out)
    assert "`halfmeasures grade`" in api.autograde(LIGHT, "ada")["log"]
    assert api.config.Autograde.permissions == 440
    if settings_hold:
        assert api.config.Exchange.timezone == "Europe/Oslo"
        assert api.get_assignment(LIGHT)["num_submissions"] == 4


def test_autograde_fails_where_jupyter_lacks_the_package(out):
    for path in out.glob("nbgrader_config.*"):
        path.write_text(path.read_text().replace("halfmeasures.", "not_installed."))
    write(out, collected("ada", partly()))
    with pytest.raises(TraitError, match="could not be imported"):
        formgrader(out).autograde(LIGHT, "ada")


def test_a_clone_stops_the_button_but_not_the_command(tmp_path):
    clone = write(tmp_path / "clone", collected("ada", right()))
    shutil.copy(resources.course_root() / "nbgrader_config.py", clone)
    before = snapshot(clone)
    exchange.update_config(clone)
    assert "`halfmeasures grade`" in formgrader(clone).autograde(LIGHT, "ada")["log"]
    assert snapshot(clone) == before
    command = started(AutogradeApp, clone, LIGHT, "--CourseDirectory.student_id_exclude=ada")
    command.start()  # It exits if it is stopped. test_stock_nbgrader.py lets it run a notebook.


@pytest.mark.parametrize("student", [None, "bob"])
def test_generate_feedback_keeps_our_page_and_adds_new_marks(out, student):
    pages = {name: out / "feedback" / name / LIGHT / f"{LIGHT}.html" for name in ("ada", "bob")}
    before = pages["ada"].read_bytes()
    mark("bob", 2, "Nearly there")
    assert formgrader(out).generate_feedback(LIGHT, student)["success"]
    assert pages["ada"].read_bytes() == before
    assert all(text in pages["bob"].read_text() for text in ("9 / 10", "Nearly there"))


def test_the_lists_have_every_submission(out):
    def listed():
        return {each["student"]: each["autograded"] for each in api.get_submissions(LIGHT)}

    api = formgrader(out)
    assert [each["num_submissions"] for each in api.get_assignments()] == [4]
    assert listed() == {"ada": True, "bob": True, "cy": True, "di": False}
    assert [each["score"] for each in api.get_student_submissions("bob")] == [7]
    write(out, collected("bob", right()) | collected("ed", right()))
    assert listed() == {"ada": True, "bob": False, "cy": True, "di": False, "ed": False}
    assert run("grade", out / "submitted", "--jobs", 1) == 0
    shutil.rmtree(out / "submitted/ed")
    assert listed() == {"ada": True, "bob": True, "cy": True, "di": False, "ed": True}


def exported(out, *options):
    started(ExportApp, out, f"--to={out}/nbgrader.csv", *options).start()
    with (out / "nbgrader.csv").open(encoding="utf-8", newline="") as stream:
        return {row["student_id"]: row for row in csv.DictReader(stream)}


def test_nbgrader_export_gives_the_records_grades(out):
    assert run("excuse", "cy", "00") == 0
    mark("bob", 1.5)
    rows = exported(out)
    found = {name: row["score"] and float(row["score"]) for name, row in rows.items()}
    assert found == {"ada": 10, "bob": 8.5, "cy": "", "di": "", "ed": ""}
    assert not any(rows[name]["raw_score"] for name in ("cy", "di", "ed"))
    assert "Okafor" in rows["ada"]["last_name"] and rows["ada"]["email"] == "m@example.org"
    assert not any(cell.startswith("=") for cell in rows["bob"].values())
    stock = exported(out, "--exporter=nbgrader.plugins.CsvExportPlugin")
    assert list(rows["bob"]) == list(stock["bob"])
    assert list(exported(out, "--student=bob")) == ["bob"]


def test_the_exchanges_buttons_work(out):
    api = formgrader(out)
    assert api.generate_assignment(LIGHT)["success"]
    assert api.release_assignment(LIGHT)["success"]
    shared = Path(api.exchange_root, "halfmeasures")
    released = json.loads((shared / "outbound" / LIGHT / f"{LIGHT}.ipynb").read_text())
    assert "BEGIN SOLUTION" not in str(released) and "solutions=False" in str(released)
    time = "2027-03-01 10:00:00.000000 UTC"
    sent = {f"{LIGHT}.ipynb": partly(), "timestamp.txt": time, "submission_secret.txt": "s"}
    write(shared / "inbound" / f"ed+{LIGHT}+{time}+x", sent)
    assert api.collect(LIGHT)["success"]
    assert run("grade", out / "submitted", "--jobs", 1) == 0
    assert api.generate_feedback(LIGHT)["success"] and api.release_feedback(LIGHT)["success"]
    ours = (out / "feedback/ed" / LIGHT / f"{LIGHT}.html").read_bytes()
    assert b"7 / 10" in ours and ours in snapshot(shared / "feedback").values()
