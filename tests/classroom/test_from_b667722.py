"""A term that release b667722 itself stored opens with the same grades, marks and decisions."""

import shutil
from pathlib import Path

import pytest

from classroom.support import download, mark, number_of, read_csv, right, run, snapshot, standing

pytestmark = pytest.mark.usefixtures("run_once")


@pytest.fixture(autouse=True)
def _released(_in_an_empty_folder):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/results-b667722.zip")


def is_as_it_was(out="grades"):
    assert run("export", out) == 0
    return read_csv(Path(out, "grades.csv")) == read_csv(Path("before.csv"))


def edit_course(old, new):
    Path("course.toml").write_text(Path("course.toml").read_text().replace(old, new))


def test_it_exports_and_lists_what_that_release_did(capsys):
    before = snapshot("grades")
    assert run("excuse", "s1", "00", "--dry-run") == 0
    assert snapshot("grades") == before
    assert is_as_it_was()
    assert run("show") == 0
    said = capsys.readouterr()
    decided = Path("show.txt").read_text().partition("\n\n")[0].splitlines()[1:]
    assert len(decided) > 8
    assert set(decided) <= set(said.out.splitlines())
    assert "rules" not in said.err
    assert run("show", "s2", "--save", "copy") == 0
    assert len(snapshot("copy")) == 1


def test_its_commands_run_again_and_change_no_grade():
    for words in (
        ["week1.zip", "moodle.zip", "submitted"],
        ["in"],
        ["mail.ipynb", "--student", "s1"],
    ):
        assert run("grade", *words) == 0
    assert is_as_it_was()


def test_once_it_is_opened_its_visible_files_are_all_that_it_needs():
    mark("s7", 1)  # Made with that release, and not yet in its record.
    assert standing()["s7 00"] == 16
    shutil.copytree("grades", "spring", ignore=shutil.ignore_patterns(".*", "gradebook.db"))
    before = standing()
    edit_course("points = 20", "points = 5")
    assert standing("spring") == before


def test_todays_commands_apply_to_its_grades():
    was = standing()
    assert (was["s2 00"], was["s3 00"], was["s7 00"]) == (15, 14, 14)
    assert run("extend", "s2", "00", 1) == run("late", number_of("hw1_s7"), 2) == 0
    edit_course("s3 = 3", "")
    assert standing() == was | {"s2 00": 17, "s3 00": 20, "s7 00": 10}
    download({"youngcy_LATE_109_9100_a.ipynb": right(), "novakdi_110_9101_a.ipynb": right()})
    assert standing()["s9 00"] == 17


def test_undoing_the_upgrade_holds_back_what_was_only_assumed(capsys):
    assert run("show") == 0
    [line] = [each for each in capsys.readouterr().out.splitlines() if "an upgrade" in each]
    assert run("undo", line.split()[0]) == 0
    now = standing()
    assert (now["s2 00"], now["s3 00"], now["s7 00"]) == ("waiting", 20, "waiting")


def test_renamed_before_the_upgrade_it_does_not_take_the_next_terms_rules(capsys):
    Path("grades").rename("spring")
    shutil.copy("course.toml", "spring.toml")
    edit_course("points = 20", "points = 5")
    assert run("export", "spring") == 2
    assert "such as s1 in 00-float16, 14 -> 3.5/5" in capsys.readouterr().err
    assert run("show", "--out", "spring", "--course", "spring.toml") == 0
    assert is_as_it_was("spring")


def test_its_course_file_must_be_there_the_first_time(capsys):
    Path("course.toml").rename("moved.toml")
    assert run("export") == 2
    assert "which is gone. Give --course" in capsys.readouterr().err
    assert run("show", "--course", "moved.toml") == 0
    assert is_as_it_was()
