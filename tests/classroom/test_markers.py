"""Several markers, each with a folder of their own: no mark is lost or goes to another student."""

import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from classroom.support import (
    download,
    last_number,
    mark,
    number_of,
    partly,
    right,
    run,
    snapshot,
    standing,
    write,
)

pytestmark = pytest.mark.usefixtures("run_once")

FILES = {
    "roster.csv": "id,name,canvas id\ns1,Mira Okafor,101\ns2,Tomas Berg,102\ns3,Wen Ade,103\n",
    "course.toml": 'format = 1\nroster = "roster.csv"\n',
    "mail.ipynb": partly(),
}
WEEK1 = {"okaformira_101_9001_hw.ipynb": partly()}


@pytest.fixture
def theirs(tmp_path_factory):
    """A copy of the course, made after the first download."""
    write(Path(), FILES)
    download(WEEK1)
    return shutil.copytree(Path(), tmp_path_factory.mktemp("marker") / "course")


def grades():
    return list(standing().values())


def each_takes_an_email(theirs):
    """The two submissions get the same number."""
    assert run("grade", "mail.ipynb", "--student", "s3") == 0
    with chdir(theirs):
        assert run("grade", "mail.ipynb", "--student", "s2") == 0
        mark("s2", 2, "Theirs.")


def test_join_brings_submissions_marks_and_decisions_and_only_reads_their_folder(theirs, capsys):
    each_takes_an_email(theirs)
    mark("s1", 1)
    with chdir(theirs):
        assert run("excuse", "s3", "01") == 0
        mark("s1", 1, exercise="decode")
    before, expected = snapshot(theirs), [6, "missing", 9, "missing", 7, "excused"]
    assert run("join", theirs / "grades") == 0
    assert (grades(), snapshot(theirs)) == (expected, before)
    assert "Theirs." in next(Path("grades/feedback/s2").rglob("*.html")).read_text()
    ours, count = Path.cwd(), last_number()
    with chdir(theirs):
        assert run("join", ours) == 0
        assert grades() == expected
    assert run("join", theirs) == 0
    assert (last_number(), "has nothing new" in capsys.readouterr().out) == (count, True)


def test_a_join_can_be_previewed_undone_and_made_again(theirs):
    each_takes_an_email(theirs)
    assert run("join", theirs, "--dry-run") == 0
    assert grades() == [7, "missing", 7]
    number = last_number() + 1
    assert run("join", theirs) == run("undo", number) == 0
    assert grades() == [7, "missing", 7]
    assert run("join", theirs) == 0
    assert grades() == [7, 9, 7]


def test_markers_who_each_graded_the_download_and_have_no_roster(tmp_path_factory):
    week = WEEK1 | {"bergtomas_102_9002_hw.ipynb": right()}
    with chdir(other := tmp_path_factory.mktemp("marker")):
        download(dict(list(week.items())[1:]))
        download(week)
        assert run("set-grade", "bergtomas_102", "00", 4) == 0
        mark("okaformira_101", 1)
    download(week)
    assert run("join", other) == 0
    assert standing() == {"bergtomas_102 00": 4, "okaformira_101 00": 8}


def by_mark(score):
    mark("s1", score - 7)


def by_decision(score):
    assert run("set-grade", "s1", "00", score) == 0


@pytest.mark.parametrize("give", [by_mark, by_decision])
@pytest.mark.parametrize(("side", "grade"), [(0, 8), (1, 9)], ids=["ours", "theirs"])
def test_a_conflict_waits_for_a_choice_which_the_other_marker_then_gets(
    theirs, give, side, grade, capsys
):
    give(8)
    with chdir(theirs):
        give(9)
    assert run("join", theirs) == 0
    sides = re.findall(r"choose (\d+)", capsys.readouterr().out.partition("Two markers")[2])
    assert (len(sides), grades()[0]) == (2, "waiting")
    assert run("choose", sides[side]) == run("join", theirs) == 0
    assert grades()[0] == grade
    ours = Path.cwd()
    with chdir(theirs):
        assert run("join", ours) == 0
        assert grades()[0] == grade


def choices(capsys):
    return re.findall(r"(?:choose|undo) (\d+)", capsys.readouterr().out.partition("Two markers")[2])


@pytest.mark.parametrize(
    ("ours", "other", "expected"),
    [("late 6 1", "late 6 4", [6, 3]), ("drop 7", "choose 7", ["missing", "waiting"])],
    ids=["a-download", "drop-or-choose"],
)
def test_other_decisions_conflict_too(theirs, ours, other, expected, capsys):
    late = "[late]\npercent_per_day = 10\n[lessons.00]\ndue = 2026-03-01T12:00:00Z"
    download({"bergtomas_LATE_102_9002_a.ipynb": partly(), "adewen_103_9003_a.ipynb": right()})
    write(Path(), {"course.toml": FILES["course.toml"] + late})
    assert (run("show"), number_of("9002")) == (0, 7)
    shutil.copytree(Path(), theirs, dirs_exist_ok=True)
    with chdir(theirs):
        assert run(*other.split()) == 0
    assert run(*ours.split()) == run("join", theirs) == 0
    sides = choices(capsys)[:2]
    assert grades() == [7, "waiting", 10]
    for side, grade in zip(sides, expected, strict=True):
        assert run("choose", side) == 0
        number = last_number()
        assert grades()[1] == grade
        assert run("undo", number) == 0


def test_a_conflict_stays_open_until_someone_who_has_seen_it_decides(theirs, capsys):
    by_decision(9)
    for score in (7, 6.5):
        with chdir(theirs):
            by_decision(score)
        assert (run("join", theirs), grades()[0]) == (0, "waiting")
    ours = Path.cwd()
    assert run("choose", choices(capsys)[0]) == 0
    with chdir(theirs):
        by_decision(5)
    assert (run("join", theirs), grades()[0]) == (0, "waiting")
    with chdir(theirs):
        assert run("join", ours) == 0
        by_decision(8)
    assert (run("join", theirs), grades()[0]) == (0, 8)


def test_each_choosing_their_own_side_is_a_conflict_again(theirs, capsys):
    ours = Path.cwd()
    by_decision(9)
    with chdir(theirs):
        by_decision(8)
        assert run("join", ours) == 0
        their_own = choices(capsys)[0]
    assert run("join", theirs) == 0
    assert run("choose", re.search(r"For 9: choose (\d+)", capsys.readouterr().out)[1]) == 0
    with chdir(theirs):
        assert run("choose", their_own) == 0
        assert grades()[0] == 8
    assert grades()[0] == 9
    assert (run("join", theirs), grades()[0]) == (0, "waiting")


@pytest.mark.parametrize("undoer", ["they", "we"])
def test_one_markers_undo_leaves_the_same_work_of_the_other(theirs, undoer):
    for who, folder in (("we", Path.cwd()), ("they", theirs)):
        with chdir(folder):
            assert run("grade", "mail.ipynb", "--student", "s2") == run("excuse", "s3", "00") == 0
            if who == undoer:
                assert run("undo", last_number()) == run("undo", number_of("mail") - 1) == 0
    for _ in range(2):
        assert run("join", theirs) == 0
        assert grades() == [7, 7, "excused"]


def test_two_merges_of_one_sender_never_make_one_student_of_two(theirs, capsys):
    download({"hw1_s2.ipynb": partly(), "s1.ipynb": partly()})
    shutil.copytree(Path(), theirs, dirs_exist_ok=True)
    with chdir(theirs):
        assert run("merge", "s3", "hw1_s2") == 0
    assert run("merge", "s2", "hw1_s2") == run("join", theirs) == 0
    for_s2 = choices(capsys)[0]
    assert grades() == ["waiting", 7, "missing", "missing"]
    assert run("undo", for_s2) == 0
    assert grades() == [7, 7, "missing"]


def test_another_class_is_not_joined(theirs, capsys):
    with chdir(write(theirs, {"other.csv": "id,name\ns1,Omar Quist"})):
        assert run("export", "--roster", "other.csv") == 0
    assert run("join", theirs) == 2
    assert "another class's" in capsys.readouterr().err


def test_agreeing_or_knowingly_changing_a_mark_is_no_conflict(theirs):
    mark("s1", 1)
    ours = Path.cwd()
    with chdir(theirs):
        mark("s1", 1)
        assert run("join", ours) == 0
        mark("s1", 2)
    assert run("join", theirs) == 0
    assert grades()[0] == 9


def test_comments_that_differ_are_listed_and_hold_no_grade_back(theirs, capsys):
    mark("s1", comment="Ours.")
    with chdir(theirs):
        mark("s1", comment="Theirs.")
    assert run("join", theirs) == 0
    assert "differ on the comment for length. For 'Ours.'" in capsys.readouterr().out
    assert grades()[0] == 7


def test_the_later_file_counts_whoever_graded_it(theirs):
    with chdir(theirs):
        assert (
            run("grade", write(Path(), {"a.ipynb": right("a = 1")}) / "a.ipynb", "--student", "s2")
            == 0
        )
    assert run("grade", "mail.ipynb", "--student", "s2") == 0
    assert run("join", theirs) == 0
    assert grades()[1] == 7


def test_their_rules_are_named_and_not_taken(theirs, capsys):
    with chdir(write(theirs, {"course.toml": FILES["course.toml"] + "[lessons.00]\npoints = 20"})):
        assert run("set-grade", "s1", "00", 18) == 0
    assert run("join", theirs) == 0
    assert "has another course file" in capsys.readouterr().err
    assert grades()[0] == 9


@pytest.mark.parametrize("recorded", [False, True], ids=["just-typed", "in-their-record"])
def test_a_gradebook_that_is_copied_back_gives_each_mark_to_its_student(theirs, recorded, capsys):
    each_takes_an_email(theirs)
    mark("s3", 3)
    assert grades() == [7, "missing", 10]
    with chdir(theirs):
        mark("s1", 1)
        assert not recorded or run("show") == 0
    shutil.copy(theirs / "grades/gradebook.db", "grades")
    assert grades() == [8, "missing", 10]
    assert run("show") == 0
    assert "for a file that this folder lacks" in capsys.readouterr().out
    assert run("join", theirs) == 0
    assert grades() == [8, 9, 10]


def test_a_copied_gradebook_that_disagrees_is_a_conflict_and_an_old_one_erases_nothing(theirs):
    mark("s1", 1)
    assert grades()[0] == 8
    shutil.copy(theirs / "grades/gradebook.db", "grades")
    assert grades()[0] == 8
    with chdir(theirs):
        mark("s1", 2)
    shutil.copy(theirs / "grades/gradebook.db", "grades")
    assert grades()[0] == "waiting"
    mark("s1", 3)
    assert grades()[0] == 10


@pytest.mark.parametrize(("folder", "cause"), [("grades", "this very"), ("x", "not a results")])
def test_a_wrong_folder_is_named(theirs, folder, cause, capsys):
    assert run("join", folder) == 2
    assert cause in capsys.readouterr().err
