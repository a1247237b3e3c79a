"""A whole term: who is who, which submission counts, and how the instructor puts either right."""

import shutil
import zipfile
from pathlib import Path

import pytest
from nbgrader.api import Gradebook

from classroom.support import (
    RIGHT_LENGTH,
    blank,
    download,
    mark,
    number_of,
    partly,
    read_csv,
    report,
    right,
    run,
    snapshot,
    standing,
    write,
    write_zip,
)
from submissions import LIGHT, Work, as_bytes, submission

pytestmark = pytest.mark.usefixtures("run_once")

TEN, SEVEN, STARTER = right(), partly(), blank()
THREE = bytes(Work(unsolved=["length", "small-updates"]))
LESSON_01 = as_bytes(submission("01-custom-activation", solved=False))
ROSTER = "id,name,canvas id\ns1,Mira Okafor,101\ns2,Tomas Lindqvist,102\ns3,Wen Adeyemi,103\n"
WITH_ROSTER = ("--roster", "roster.csv")
WEEK1 = {"s1 00": 3, "s2 00": 10, "s3 00": "missing"}


@pytest.fixture(autouse=True)
def _downloads(tmp_path, _in_an_empty_folder):
    write(tmp_path, {"roster.csv": ROSTER, "s1.ipynb": TEN, f"Downloads/{LIGHT}.ipynb": TEN})
    write_zip(
        "week1.zip",
        {"okaformira_101_9001_hw.ipynb": THREE, "lindqvisttomas_102_9002_hw.ipynb": TEN},
    )


def moodle(name, number, content):
    return {f"{name}_{number}_assignsubmission_file/hw.ipynb": content}


def class_page():
    return Path("grades/class.html").read_text()


def test_numbers_in_plain_names_do_not_make_one_student_of_three(tmp_path, capsys):
    files = {"lab_00_1001_mira": TEN, "lab_00_1002_tomas": TEN, "lab_00_1003_wen": THREE}
    assert run("grade", write(tmp_path / "plain", {f"{n}.ipynb": c for n, c in files.items()})) == 0
    assert list(standing().values()) == [10, 10, 3]
    assert "read as a file for each student" in capsys.readouterr().out


def test_a_starter_never_displaces_work():
    download({"okaformira_101_9001_mine.ipynb": TEN, f"okaformira_101_9002_{LIGHT}.ipynb": STARTER})
    download({"okaformira_101_9003_hw.ipynb": STARTER, "b_102_9005_hw.ipynb": STARTER})
    download({"b_102_9004_hw.ipynb": THREE})
    assert standing() == {"b_102 00": 3, "okaformira_101 00": 10}


def test_a_module_beside_a_notebook_counts():
    notebook = as_bytes(submission(length="from mine import length"))
    module = f"import numpy as np\n{RIGHT_LENGTH}"
    download({"okaformira_101_9001_hw.ipynb": notebook, "okaformira_101_9002_mine.py": module})
    assert standing() == {"okaformira_101 00": 10}


def test_a_download_graded_again_does_not_undo_an_email(capsys):
    for path in ("week1.zip", "s1.ipynb", "week1.zip", shutil.copy("week1.zip", "copy.zip")):
        assert run("grade", path, *WITH_ROSTER) == 0
    assert standing() == WEEK1 | {"s1 00": 10}
    assert "Wen Adeyemi" in class_page().partition('id="missing"')[2].partition("</table>")[0]
    said = capsys.readouterr().out
    assert (said.count("3/10 -> 10/10"), said.count("No grade changed")) == (1, 2)
    assert report(Path("grades"))["submissions"][0]["superseded_by"] == "s1.ipynb"


@pytest.mark.parametrize("options", [((), WITH_ROSTER), (WITH_ROSTER, ())], ids=["late", "dropped"])
@pytest.mark.parametrize(
    "roster", [ROSTER, ROSTER.replace("canvas id", "room")], ids=["ids", "names"]
)
def test_a_roster_joins_students_and_their_marks_follow(options, roster):
    Path("roster.csv").write_text(roster)
    assert run("grade", "week1.zip", *options[0]) == 0
    mark("s1" if options[0] else "okaformira_101", 2, "Close.")
    assert run("grade", "week1.zip", *options[1]) == 0
    Path("roster.csv").unlink()
    assert standing() == WEEK1 | {"s1 00": 5}
    assert run("export", "--format", "canvas") == 0
    assert [(row[1], row[5]) for row in read_csv(Path("grades/canvas.csv"))[2:]] == [
        ("101", "5"),
        ("102", "10"),
    ]
    assert sorted(path.name for path in Path("grades/autograded").iterdir()) == ["s1", "s2"]
    with Gradebook("sqlite:///grades/gradebook.db") as book:
        names = {each.id: (each.last_name, each.first_name) for each in book.students}
        assert names == {"s1": ("Okafor", "Mira"), "s2": ("Lindqvist", "Tomas")}
        assert book.find_comment("length", LIGHT, LIGHT, "s1").comment == "Close."


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (ROSTER.replace("\ns", "\nA"), {"A1 00": 3, "A2 00": 10, "A3 00": "missing"}),
        ("email,name\nm@x,Mira Okafor\nt@x,Tomas Lindqvist", {"m@x 00": 3, "t@x 00": 10}),
        (
            ROSTER.replace("101", "X").replace("102", "101").replace("X", "102"),
            WEEK1 | {"s1 00": 10, "s2 00": 3},
        ),
        ("id,name\ns1,Mira Smith\ns4,New Comer", {"s1 00": 3, "s2 00": 10, "s4 00": "missing"}),
    ],
    ids=["new-ids", "only-names-in-common", "canvas-ids-were-swapped", "one-left-one-came"],
)
def test_a_changed_roster_makes_no_second_student(changed, expected):
    assert run("grade", "week1.zip", *WITH_ROSTER) == 0
    Path("new.csv").write_text(changed)
    for roster in ("new.csv", "roster.csv"):  # The second repeats the first command.
        assert run("grade", "week1.zip", "--roster", roster) == 0
        assert standing() == expected


def test_a_name_changed_in_the_lms_is_the_same_student():
    download({"okaformira_101_9001_hw.ipynb": THREE})
    download({"smithmira_101_9002_hw.ipynb": TEN})
    download(moodle("Wen Adeyemi", 7, THREE))
    download(moodle("Wen Jones", 7, TEN))
    download(moodle("Wen Jones", 21, LESSON_01))
    assert standing() == {
        "okaformira_101 00": 10,
        "okaformira_101 01": "missing",
        "Wen Adeyemi 00": 10,
        "Wen Adeyemi 01": 0,
    }


def test_namesakes_stay_apart_until_a_worksheet_tells_who_is_who(capsys):
    Path("roster.csv").write_text("id,name,email\ns1,Sam Lee,a@x.org\ns2,Sam Lee,b@x.org")
    download(moodle("Sam Lee", 7, THREE), *WITH_ROSTER)
    download(moodle("Sam Lee", 8, TEN))
    assert "May be s1 or s2" in capsys.readouterr().out
    assert standing() == {
        "s1 00": "missing",
        "s2 00": "missing",
        "Sam Lee 00": "waiting",
        "Sam Lee_8 00": "waiting",
    }
    rows = "Participant 7,Sam Lee,b@x.org,,10\nParticipant 8,Sam Lee,a@x.org,,10"
    Path("w.csv").write_text(f"Identifier,Full name,Email address,Grade,Maximum Grade\n{rows}")
    assert run("export", "--format", "moodle", "--worksheet", "w.csv") == 0
    assert standing() == {"s1 00": 10, "s2 00": 3}


def test_a_stray_notebook_changes_nothing_until_it_is_accepted(capsys):
    run("grade", "week1.zip", *WITH_ROSTER)
    sent = {
        "a_101_9101_hw.ipynb": LESSON_01,
        "b_102_9102_hw.ipynb": THREE,
        "c_103_9103_hw.ipynb": LESSON_01,
    }
    download(sent, status=1)
    expected = WEEK1 | {"s1 01": 0, "s2 01": "refused", "s3 01": 0}
    assert standing() == expected
    stray = number_of("9102")
    assert (
        f"and not 01-custom-activation. To count it for {LIGHT}: accept {stray}"
        in capsys.readouterr().out
    )
    assert run("accept", stray) == 0
    assert standing() == expected | {"s2 00": 3}


def test_a_damaged_resubmission_has_no_score_until_the_instructor_decides(capsys):
    run("grade", "week1.zip", *WITH_ROSTER)
    download({"okaformira_101_9033_hw-1.ipynb": b""}, status=2)
    assert "Give --lesson" in capsys.readouterr().err
    download({"okaformira_101_9033_hw-1.ipynb": b""}, "--lesson", "00", status=1)
    run("grade", "week1.zip")
    assert standing() == WEEK1 | {"s1 00": "refused"}
    assert "The file is empty" in class_page()
    assert run("choose", number_of("9001")) == 0
    assert standing() == WEEK1
    run("show", "Mira Okafor")
    assert "no score. The file is empty." in capsys.readouterr().out


def test_canvas_knows_which_is_newer_whatever_the_order_of_grading():
    download({"a_1_1005_x.ipynb": SEVEN})
    download({"a_1_1001_x.ipynb": TEN})
    assert standing() == {"a_1 00": 7}
    download({"a_1_1009_x.ipynb": TEN})
    assert standing() == {"a_1 00": 10}


def test_the_instructor_says_whose_a_file_is(tmp_path, capsys):
    emailed = f"Downloads/{LIGHT}.ipynb"
    assert run("grade", emailed) == 0
    assert run("grade", "week1.zip", *WITH_ROSTER) == 0
    assert not Path("grades/feedback/you").exists()
    for path in (emailed, write(tmp_path, {"hw.ipynb": TEN}) / "hw.ipynb"):
        assert run("grade", path) == 2
        assert "--student ID" in capsys.readouterr().err
    assert run("grade", emailed, "--student", "Wen Adeyem") == 2
    assert "Did you mean s3 (Wen Adeyemi)?" in capsys.readouterr().err
    assert run("grade", "week1.zip", "--student", "s3") == 2
    assert standing() == WEEK1
    assert run("grade", emailed, "--student", "s3") == 0
    assert standing() == WEEK1 | {"s3 00": 10}


def test_a_file_taken_as_the_wrong_students_moves_with_its_marks(tmp_path):
    path = write(tmp_path, {f"inbox/{LIGHT}.ipynb": SEVEN}) / f"inbox/{LIGHT}.ipynb"
    run("grade", path)
    mark("inbox", 1)
    for options in (["--student", "ada"], []):
        assert run("grade", path, *options) == 0
        assert standing() == {"ada 00": 8}


def test_grades_are_scaled_to_the_canvas_assignment():
    rows = 'Points Possible,,,100.00\n"Okafor, Mira",101,s1,\nTomas,102,s2,\nWen,103,s3,85.00'
    Path("w.csv").write_text(f"Student,ID,SIS User ID,{LIGHT} (4711)\n{rows}")
    run("grade", "week1.zip")
    assert run("export", "--format", "canvas", "--worksheet", "w.csv") == 0
    assert {row[1]: row[5] for row in read_csv(Path("grades/canvas.csv"))[1:]} == {
        "": "100",
        "101": "30",
        "102": "100",
    }


@pytest.mark.parametrize(
    "header",
    [
        "Identifier,Full name,Status,Group,Grade,Maximum Grade",
        "ID,Name,Status,Gruppe,Note,Bestwertung",
    ],
)
def test_a_moodle_team_shares_its_grade(header):
    download(moodle("Team Red", 12, TEN) | moodle("Team Blue", 13, THREE))
    mark("Team Blue", 1)
    members = [(11, "Mira Okafor", "Red"), (12, "Tomas Blue", "Blue"), (13, "Wen Adeyemi", "Red")]
    rows = [f"Participant {number},{name},-,Team_{team},,10.00" for number, name, team in members]
    Path("w.csv").write_text("\n".join([header, *rows]))
    assert run("export", "--format", "moodle", "--worksheet", "w.csv") == 0
    assert [row[4] for row in read_csv(Path("grades/moodle.csv"))[1:]] == ["10.00", "4.00", "10.00"]
    mark("Wen Adeyemi", 0)
    assert list(standing().values()) == [10, 4, 7]


def test_a_canvas_team_is_the_rosters_of_its_day(capsys):
    teams = "id,name,canvas id,group\ns1,Mira,101,Team Red\ns2,Tomas,102,Team Blue\ns3,Wen,103,{}"
    Path("roster.csv").write_text(teams.format("Team Red"))
    assert run("grade", "week1.zip", *WITH_ROSTER) == 2
    assert "--teams" in capsys.readouterr().err
    download({"teamred_101_9001_hw.ipynb": THREE, "teamblue_102_9002_hw.ipynb": TEN}, *WITH_ROSTER)
    assert run("export", "--format", "canvas-feedback", "--out", "f.zip") == 0
    assert len(zipfile.ZipFile("f.zip").namelist()) == 2
    Path("roster.csv").write_text(teams.format("Team Blue"))
    assert standing() == WEEK1 | {"s3 00": 3}
    download({"tomas_102_9005_hw.ipynb": SEVEN}, "--teams")
    assert standing() == {"s1 00": 3, "s2 00": 7, "s3 00": 7}


@pytest.mark.parametrize(
    ("command", "effect"),
    [
        ("drop 9001", {"s1 00": "missing"}),
        ("set-grade s3 00 6.5", {"s3 00": 6.5}),
        ("set-grade 101 0 0", {"s1 00": 0}),
        ("excuse s2 00", {"s2 00": "excused"}),
        ("merge s3 s2", {"s3 00": 10, "s2 00": None}),
    ],
)
def test_a_decision_can_be_previewed_undone_and_made_again(command, effect, capsys):
    run("grade", "week1.zip", *WITH_ROSTER)
    words, before = command.replace("9001", str(number_of("9001"))).split(), snapshot("grades")
    assert run(*words, "--dry-run") == 0
    assert ("Would change" in capsys.readouterr().out, snapshot("grades")) == (True, before)
    assert run(*words) == 0
    number = capsys.readouterr().out.partition("halfmeasures undo ")[2].split()[0]
    decided = {name: grade for name, grade in (WEEK1 | effect).items() if grade is not None}
    assert standing() == decided
    assert run("undo", number) == run(*words) == run("undo", number) == 0
    assert standing() == WEEK1
    assert run(*words, "--again") == 0
    assert standing() == decided


def test_a_download_can_be_undone_and_stays_so(capsys):
    run("grade", "week1.zip", *WITH_ROSTER)
    download({"a_101_9009_x.ipynb": SEVEN})
    assert run("undo", number_of("9009") - 1) == run("grade", "download-0.zip") == 0
    assert standing() == WEEK1
    assert "These files were undone" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("choose 999", "no submission 999"),
        ("undo 3", "is a submission"),
        ("set-grade s1 00 85", "out of 10"),
        ("set-grade s1 00 nan", "is no grade"),
        ("excuse s9 00", "no student 's9'"),
        ("confirm s3 00", "has no submission"),
        ("show s1 --out elsewhere", "Nothing has been graded"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(command, cause, capsys):
    run("grade", "week1.zip", *WITH_ROSTER)
    assert run(*command.split()) == 2
    assert cause in capsys.readouterr().err
    assert standing() == WEEK1


@pytest.mark.parametrize("review", ["confirm", "clear", "formgrader"])
def test_a_mark_on_a_replaced_file_is_flagged_until_it_is_reviewed(review):
    run("grade", "week1.zip", *WITH_ROSTER)
    mark("s1", 1)
    for path in ("s1.ipynb", "week1.zip", "s1.ipynb"):
        run("grade", path)
        assert "were for an earlier file" in class_page()
    assert standing()["s1 00"] == 8
    if review == "formgrader":
        mark("s1", 1)
    else:
        run("confirm", "s1", "00", *["--clear-marks"] * (review == "clear"))
    assert standing()["s1 00"] == (10 if review == "clear" else 8)
    assert "were for an earlier file" not in class_page()


def test_a_decision_outlasts_a_later_submission_and_says_so(capsys):
    run("grade", "week1.zip", *WITH_ROSTER)
    run("set-grade", "s1", "00", 5)
    run("grade", "s1.ipynb")
    assert "s1.ipynb came after your decision" in capsys.readouterr().out
    assert standing()["s1 00"] == 5


def test_a_dry_run_shows_the_changes_and_writes_nothing(capsys):
    assert run("grade", "week1.zip", "--dry-run") == 0
    assert not Path("grades").exists()
    run("grade", "week1.zip", *WITH_ROSTER)
    mark("s2", 1)
    before = snapshot("grades")
    assert run("grade", "s1.ipynb", "--dry-run") == 0
    assert (
        "Would change (1):\n  s1 (Mira Okafor), 00-float16: 3/10 -> 10/10"
        in capsys.readouterr().out
    )
    assert snapshot("grades") == before


def test_a_large_class_ends_in_a_short_summary(capsys):
    download({f"s_{n}_{1000 + n}_hw.ipynb".replace("s_", f"s{n}_"): SEVEN for n in range(1, 100)})
    assert len(capsys.readouterr().out.splitlines()) < 30


def test_a_submissions_bytes_outlive_its_download():
    run("grade", "week1.zip", *WITH_ROSTER)
    Path("week1.zip").unlink()
    assert run("show", "s1", "--save", "copy") == 0
    assert list(snapshot("copy").values()) == [THREE]


def test_the_review_list_changes_no_score():
    odd = "def length(v):\n    total = sum(float(each) ** 2 for each in v)\n"
    odd += "    return np.float16(total ** 0.5)"
    copied, forged = as_bytes(submission(length=odd)), right("dir(lab.checks)")
    download({"a_1_101_x.ipynb": copied, "b_2_102_x.ipynb": copied, "c_3_103_x.ipynb": forged})
    notes = [(each["student"], each["message"]) for each in report(Path("grades"))["review"]]
    assert ("a_1", "The same unusual answer to length as: b_2.") in notes
    assert ("b_2", "The same code as the published solution: decode, small-updates.") in notes
    assert ("c_3", "Reaches into the package: dir(lab.checks)") in notes
    assert set(standing().values()) == {10}


def test_a_pass_that_cannot_be_repeated_is_on_both_pages():
    work = Work(length="def length(x):\n    return up(x)")
    work["test-length"].outputs = [
        {"output_type": "stream", "name": "stdout", "text": "✓ length: passed"}
    ]
    download({"a_1_101_x.ipynb": bytes(work)})
    for page in (class_page(), Path("grades/feedback/a_1", LIGHT, f"{LIGHT}.html").read_text()):
        assert "It uses up, which no cell defines now" in page


def test_a_decision_follows_its_student_when_their_roster_is_undone(capsys):
    assert run("grade", "week1.zip", *WITH_ROSTER) == run("set-grade", "s1", "00", "8") == 0
    assert run("merge", "s2", "s3") == run("show") == 0
    listed = capsys.readouterr().out.splitlines()
    assert any(line.endswith("merge s2 s3") for line in listed)
    [roster] = [line for line in listed if line.endswith("a roster of 3: roster.csv")]
    assert run("undo", roster.split()[0]) == 0
    assert standing() == {"lindqvisttomas_102 00": 10, "okaformira_101 00": 8}


def test_canvas_ids_that_were_saved_as_floats(tmp_path):
    rows = ["Student,ID,00-float16 (7)", "Points Possible,,100.0", "Mira,101.0,", "Tomas,102.0,"]
    write(tmp_path, {"sheet.csv": "\n".join(rows)})
    assert run("grade", "week1.zip") == 0
    assert run("export", "--format", "canvas", "--worksheet", "sheet.csv") == 0
    grades = {row[1]: row[-1] for row in read_csv(tmp_path / "grades/canvas.csv")[2:]}
    assert grades == {"101": "30", "102": "100"}
