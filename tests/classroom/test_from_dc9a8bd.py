"""A results folder that release dc9a8bd itself made opens whole."""

import shutil
from pathlib import Path

import pytest
from nbgrader.api import Gradebook

from classroom.support import partly, read_csv, right, run, snapshot, standing, write_zip
from submissions import LIGHT

pytestmark = pytest.mark.usefixtures("run_once")


@pytest.fixture(autouse=True)
def _released(_in_an_empty_folder):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/results-dc9a8bd.zip")


def test_it_exports_what_that_release_did():
    before = snapshot("grades")
    assert run("excuse", "s1", "00", "--dry-run") == 0
    assert snapshot("grades") == before
    assert run("export") == 0
    now = [row[:10] for row in read_csv(Path("grades/grades.csv")) if row[4] != "missing"]
    assert now == [row[:10] for row in read_csv(Path("before.csv"))]
    page = Path("grades/class.html").read_text()
    assert page.count("were for an earlier file") == 1
    assert "1 left the starter untouched" in page
    assert "Close." in Path("grades/feedback/s2", LIGHT, f"{LIGHT}.html").read_text()
    assert Path("grades/feedback/kai", LIGHT, "submission_secret.txt").read_text() == "abc"
    with Gradebook("sqlite:///grades/gradebook.db") as book:
        assert book.find_grade("test-length", LIGHT, LIGHT, "s1").needs_manual_grade
        assert book.find_submission(LIGHT, "s2").score == 8.5


@pytest.mark.parametrize("roster", [[], ["--roster", "roster.csv"]], ids=["alone", "with-roster"])
def test_that_terms_commands_run_again_and_change_no_grade(roster):
    before = {name: grade for name, grade in standing().items() if isinstance(grade, float)}
    for path in (
        "week1.zip",
        "moodle.zip",
        "submitted",
        "s1.ipynb",
        shutil.copy("week1.zip", "w.zip"),
    ):
        assert run("grade", path, *roster) in (0, 1)
        after = standing()
        assert {name: grade for name, grade in after.items() if isinstance(grade, float)} == before
    assert len(after) == 6


def test_a_newer_submission_replaces_a_migrated_one_and_an_undated_lower_one_waits(capsys):
    run("grade", write_zip("late.zip", {"adeyemiwen_103_9050_hw.ipynb": right()}))
    Path("kai.ipynb").write_bytes(partly())
    run("grade", "kai.ipynb")
    assert (standing()["s3 00"], standing()["kai 00"]) == (20, 18)
    assert "may be older. To count it: choose" in capsys.readouterr().out
