"""From an LMS download to the file that goes back, with manual marks on the way."""

import csv
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from nbgrader.api import Gradebook

from classroom.support import grade, mark, number_of, partly, read_csv, right, run, write, write_zip
from halfmeasures.classroom.exports import numbers
from halfmeasures.lessons import all_lessons
from submissions import LIGHT

COURSE = """format = 1
roster = "roster.csv"
[late]
percent_per_day = 10
max_percent = 10
[lessons.00]
points = 20
due = 2026-03-01T12:00:00Z
"""
ROSTER = """id,name,email,canvas id
s1,"Lovelace, Ada",ada@example.org,101
s2,=cmd|calc,bob@example.org,102
s3,Cy Young,cy@example.org,103
s4,Di Prince,di@example.org,104
s5,Eve Absent,eve@example.org,105
"""
ENGLISH = (
    "Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,"
    "Last modified (submission),Last modified (grade),Feedback comments\n"
    "Participant 11,Ada Lovelace,ada@example.org,Submitted,,100.00,Yes,-,-,\n"
    "Participant 12,=cmd|calc,bob@example.org,Submitted,,100.00,Yes,-,-,See me\n"
    "Participant 13,Cy Young,,Submitted,,100.00,Yes,-,-,\n"
    "Participant 14,Di Prince,di@example.org,Submitted,,100.00,Yes,-,-,\n"
    "Participant 15,Eve Absent,eve@example.org,No submission,,100.00,Yes,-,-,\n"
)
GERMAN = (
    "ID;Vollständiger Name;E-Mail-Adresse;Status;Bewertung;Bestwertung;Bewertung kann geändert "
    "werden;Zuletzt geändert (Abgabe);Zuletzt geändert (Bewertung);Feedback als Kommentar\n"
    + ENGLISH.partition("\n")[2].replace(",", ";").replace(".00", ",00")
).replace("Participant ", "Teilnehmer/in")


@functools.cache
def graded(scratch):
    """Ada is right, Bob is partly right and late, Cy came through Moodle, Di's file is cut."""
    folder = write(scratch / "exported-term", {"course.toml": COURSE, "roster.csv": ROSTER})
    files = {
        "lovelaceada_101_900_a.ipynb": partly(),
        "lovelaceada_101_901_a-1.ipynb": right(),
        "bob_LATE_102_902_b.ipynb": partly(),
        "Cy Young_13_assignsubmission_file/c.ipynb": partly(),
        f"di_104_904_{LIGHT}.ipynb": right()[:500],
    }
    download = write_zip(folder / "d.zip", files)
    assert grade(download, folder / "grades", "--course", folder / "course.toml")[0] == 1
    assert run("late", number_of("c.ipynb", folder / "grades"), 0, "--out", folder / "grades") == 0
    return folder


@pytest.fixture
def term(run_once, tmp_path_factory, tmp_path):
    return shutil.copytree(graded(tmp_path_factory.getbasetemp()), tmp_path, dirs_exist_ok=True)


def export(term, kind, *options, status=0):
    assert run("export", "--format", kind, "--out", term / "x.csv", *options) == status
    return read_csv(term / "x.csv")


def test_plain_csv(term):
    header, *table = export(term, "csv")
    assert header[:6] == ["student", "name", "email", "lesson", "status", "grade"]
    assert [(row[0], row[1], *row[4:9]) for row in table] == [
        ("s1", "Lovelace, Ada", "graded", "20", "20", "0", "0"),
        ("s2", "'=cmd|calc", "graded", "12", "20", "1", "2"),
        ("s3", "Cy Young", "graded", "14", "20", "0", "0"),
        ("s4", "Di Prince", "refused", "", "20", "", ""),
        ("s5", "Eve Absent", "missing", "", "20", "", ""),
    ]


def test_canvas_csv(term, capsys):
    assert export(term, "canvas") == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", LIGHT],
        ["Points Possible", "", "", "", "", "20"],
        ["Lovelace, Ada", "101", "", "", "", "20"],
        ["'=cmd|calc", "102", "", "", "", "12"],
        ["Cy Young", "103", "", "", "", "14"],
    ]
    assert "make a new assignment" in capsys.readouterr().err
    sheet = "Student,ID,Quiz (4),Week 1: Sixteen Bits (77)\nPoints Possible,,5,50.00\n"
    write(term, {"w.csv": sheet + "Ada,101,1,\nBob,102,1,12.00\nDi,104,1,40.00"})
    header, *table = export(term, "canvas", "--worksheet", "w.csv", status=1)
    assert header[5:] == ["Week 1: Sixteen Bits (77)"]
    assert [(row[1], row[5]) for row in table] == [("", "50"), ("101", "50"), ("102", "30")]
    said = capsys.readouterr().err
    assert "s3 (00-float16) is not in the worksheet" in said
    assert "s2 (00-float16) has 12.00 in Canvas, which this replaces" in said


def test_a_canvas_export_never_clears_a_grade(term):
    assert run("set-grade", "s1", "01", 4) == run("excuse", "s5", "01") == 0
    assert [row[1:2] + row[5:] for row in export(term, "canvas", status=1)[2:]] == [
        ["101", "20", "4"]
    ]
    further = {
        name[:2]: read_csv(term / f"x-{name}.csv")[2:] for name in (LIGHT, "01-custom-activation")
    }
    assert {name: [(row[1], *row[5:]) for row in table] for name, table in further.items()} == {
        "00": [("102", "12"), ("103", "14")],
        "01": [("105", "EX")],
    }
    sheet = f"Student,ID,{LIGHT} (1),01-custom-activation (2)\nPoints Possible,,20,10\n"
    write(term, {"w.csv": sheet + "A,101,,\nB,102,,8.50\nC,103,,\nE,105,EX,"})
    table = export(term, "canvas", "--worksheet", "w.csv")
    assert [row[5:] for row in table[2:]] == [["20", "4"], ["12", "8.50"], ["14", ""], ["EX", "EX"]]


def pages_in(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


def test_canvas_would_return_each_page_to_its_student(term, capsys):
    """Canvas takes a name's first two whole numbers as the user and their current attachment."""
    assert run("choose", number_of("_900_")) == 0
    assert run("export", "--format", "canvas-feedback", "--out", "f.zip") == 1
    pages = {
        tuple(filter(str.isdigit, n.split("_"))): page for n, page in pages_in("f.zip").items()
    }
    assert pages.keys() == {("101", "901"), ("102", "902"), ("104", "904")}
    assert "14 / 20" in pages["101", "901"]
    assert "Not graded" in pages["104", "904"]
    assert "s3 (00-float16) has no file in Canvas" in capsys.readouterr().err


def test_moodle_would_return_each_page_to_its_student(term, capsys):
    """Moodle splits a name at its first four underscores."""
    assert run("export", "--format", "moodle-feedback") == 2
    assert "--worksheet" in capsys.readouterr().err
    write(term, {"w.csv": ENGLISH.replace("Ada Lovelace", "Ada_1_Lovelace")})
    assert (
        run("export", "--format", "moodle-feedback", "--worksheet", "w.csv", "--out", "f.zip") == 0
    )
    pages = {tuple(name.split("_", 4)[1:4]): page for name, page in pages_in("f.zip").items()}
    assert pages.keys() == {(str(number), "assignsubmission", "file") for number in range(11, 15)}
    assert "Cy Young" in pages["13", "assignsubmission", "file"]


def test_export_warns_of_days_late_for_nobody(term, capsys):
    write(term, {"course.toml": COURSE + 'days_late = { s9 = 1, "bob@example.org" = 0 }'})
    assert export(term, "csv")[2][5] == "14"
    warnings = [line for line in capsys.readouterr().err.splitlines() if "days_late" in line]
    assert warnings == [f"days_late names s9, but no one of that id has handed in {LIGHT}."]


@pytest.mark.parametrize(
    ("content", "point"),
    [(f"{ENGLISH}Total,,,,,500".encode("utf-8-sig"), "."), (GERMAN.encode("utf-16"), ",")],
    ids=["english", "german"],
)
def test_moodle_worksheet(term, content, point, capsys):
    write(term, {"w.csv": content})
    _, *table = export(term, "moodle", "--worksheet", "w.csv")
    assert [row[4].replace(point, "_") for row in table] == ["100_00", "60_00", "70_00", "", ""]
    assert table[1][9].startswith("See me<br>Half Measures, 00-float16<br>decode: 3/3<br>length: 0")
    assert "not graded: The notebook is truncated" in table[3][9]
    assert (table[4][9], (term / "w.csv").read_bytes()) == ("", content)
    assert "download a fresh worksheet" in capsys.readouterr().err
    shutil.copy(term / "x.csv", term / "again.csv")
    assert export(term, "moodle", "--worksheet", "again.csv")[1:] == table


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROSTER, "not a Moodle grading worksheet"),
        (ENGLISH.replace("Participant 1", "Participant 9").replace("@", "."), "another assignment"),
        (ENGLISH.replace("Maximum Grade", "Scale").replace("100.00", "Pass"), "not on a scale"),
    ],
)
def test_a_wrong_worksheet_is_named(term, capsys, content, cause):
    write(term, {"w.csv": content})
    assert run("export", "--format", "moodle", "--worksheet", "w.csv") == 2
    assert cause in capsys.readouterr().err


def test_an_export_never_replaces_its_worksheet(term):
    write(term, {"w.csv": ENGLISH})
    assert run("export", "--format", "moodle", "--worksheet", "w.csv", "--out", "w.csv") == 2
    assert (term / "w.csv").read_text() == ENGLISH


def test_manual_marks_and_comments_survive_a_regrade_and_are_exported(term):
    with Gradebook(f"sqlite:///{term}/grades/gradebook.db") as book:
        book.find_grade("test-length", LIGHT, LIGHT, "s3").manual_score = 1.5
        book.find_comment("length", LIGHT, LIGHT, "s3").manual_comment = "<b>Close</b>"
        book.db.commit()
    _, found = grade(term / "d.zip", term / "grades", "--force")
    assert (found["s3"]["score"], found["s3"]["grade"], found["s3"]["cached"]) == (7, 17, False)
    cy = export(term, "csv")[3]
    assert (cy[5], cy[9]) == ("17", "length: <b>Close</b>")
    assert export(term, "canvas")[-1][5] == "17"
    write(term, {"w.csv": ENGLISH})
    cy = export(term, "moodle", "--worksheet", "w.csv")[3]
    assert cy[4] == "85.00"
    assert "&lt;b&gt;Close" in cy[9]
    assert "&lt;b&gt;Close" in (term / "grades" / found["s3"]["feedback"]).read_text()


def test_nbgraders_timestamp_and_extension_set_the_penalty(term):
    write(term, {"course.toml": COURSE.replace("max_percent = 10", "")})
    assert run("late", number_of("_902_"), 1) == 0
    files = {"x.ipynb": right(), "timestamp.txt": "2026-03-03 13:00:00.000000 UTC"}
    write(term / "submitted" / "s5" / LIGHT, files)
    _, found = grade(term / "submitted", term / "grades")
    assert (found["s5"]["days_late"], found["s5"]["grade"]) == (3, 14)
    with Gradebook(f"sqlite:///{term}/grades/gradebook.db") as book:
        assert book.find_submission(LIGHT, "s5").late_submission_penalty == pytest.approx(3)
        book.grant_extension(LIGHT, "s5", days=2)
    assert [row[5] for row in export(term, "csv")[1:]] == ["20", "12", "14", "", "18"]


def test_a_gradebook_that_cannot_be_used_is_named(term, capsys):
    write(term, {"grades/gradebook.db": "not a database" * 99})
    assert run("export") == 2
    assert "file is not a database" in capsys.readouterr().err
    assert run("export", "elsewhere") == 2
    assert "Run `halfmeasures grade` first" in capsys.readouterr().err


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def as_csv(rows, delimiter=","):
    csv.writer(stream := io.StringIO(), delimiter=delimiter).writerows(rows)
    return stream.getvalue()


def canvas_sheet(points, held):
    rows = [[f"Student {n}", 100 + n, "", "", "A", "1.50", held.get(n, "")] for n in range(1, 6)]
    header = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Quiz (4)", f"{LIGHT} (7)"]
    return as_csv([header, ["    Points Possible", "", "", "", "", "5.00", points], *rows])


def moodle_sheet(points, held, comments=()):
    header, *rows = csv.reader(io.StringIO(ENGLISH))
    for n, row in enumerate(rows, 1):
        row[4:6], row[9] = (held.get(n, ""), points), dict(comments).get(n, "")
    return as_csv([header, *rows])


def blackboard_sheet(points, held):
    header = ["Last Name", "First Name", "Username", "Student ID", "Last Access", "Availability"]
    header += ["Total [Total Pts: up to 55 Score] |5", f"{LIGHT} [Total Pts: {points} Score] |7"]
    rows = [["=x", "A", f"u{n}", f"s{n}", "", "Yes", "1.50", held.get(n, "")] for n in range(1, 6)]
    return as_csv([header, *rows], "\t").encode("utf-16")


def brightspace_sheet(points, held):
    header = ["OrgDefinedId", "Username", "Last Name", "Quiz Points Grade <Numeric MaxPoints:5>"]
    header += [
        f"{LIGHT} Points Grade <Numeric MaxPoints:{points} Weight:10>",
        "End-of-Line Indicator",
    ]
    rows = [[f"#s{n}", f"#u{n}", "A", "1.5", held.get(n, ""), "#"] for n in range(1, 6)]
    return as_csv([header, *rows])


# Each LMS's own export, and the columns of its upload that have a student's number and our grade.
SHEETS = {
    "canvas": (canvas_sheet, 1, 5),
    "moodle": (moodle_sheet, 0, 4),
    "blackboard": (blackboard_sheet, 2, 6),
    "brightspace": (brightspace_sheet, 0, 2),
}


def every_lms(*quick):
    return pytest.mark.parametrize("lms", [lms if lms in quick else sweep(lms) for lms in SHEETS])


def filled(lms, points="50", held=(), *options, status=0, age=0):
    """The upload's cells that are not empty, by student. The worksheet is `age` seconds old."""
    make, who, cell = SHEETS[lms]
    write(Path(), {"w.csv": make(points, dict(held))})
    os.utime("w.csv", (time.time() - age,) * 2)
    rows = export(Path(), lms, "--worksheet", "w.csv", *options, status=status)[1:]
    return {int(r[who][-1]): r[cell].removesuffix(".00") for r in rows if r[who] and r[cell]}


def decide(capsys, *command):
    """Returns the number that undoes it."""
    capsys.readouterr()
    assert run(*command) == 0
    return re.search(r"undo (\d+)", capsys.readouterr().out)[1]


@every_lms("canvas")
def test_a_lesson_worth_no_points_is_scaled_by_its_share(term, lms):
    write(term, {"course.toml": COURSE.replace("points = 20", "points = 0")})
    assert filled(lms) == {1: "50", 2: "30", 3: "35"}


def test_no_export_gives_a_silent_zero_for_a_lesson_worth_no_points(term, capsys):
    write(term, {"course.toml": COURSE.replace("points = 20", "points = 0")})
    assert export(term, "canvas", status=1)[2:] == []
    said = capsys.readouterr()
    assert "Left out: 00-float16 is worth 0 points" in said.err
    assert "s3 (Cy Young), 00-float16: 14/20 -> 0/0" in said.out
    assert filled("canvas", "0.00", status=1) == {}
    assert run("export", "--format", "gradescope-grades") == 0
    assert reported("cy@example.org")["score"] == 7
    assert "The score is 70%" in export(term, "csv")[3][10]


@every_lms("canvas", "moodle")
def test_a_grade_above_the_maximum_is_named(term, capsys, lms):
    decide(capsys, "set-grade", "s1", "00", 36)
    assert filled(lms) == {1: "50" if lms == "moodle" else "90", 2: "30", 3: "35"}
    assert "s1 (00-float16) has 90 of 50, above the maximum" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "number"),
    [
        *[(text, 1000) for text in ("1000", "1,000.00", "1.000,00", "1 000,00", "1\u202f000")],
        *[("1'000.50", 1000.5), ("12,5", 12.5), ("0.125", 0.125), ("1.00E+02", 100)],
        *[(text, None) for text in ("1,000", "1.000", "1,00,0", "1.000.00", "50%", "nan", "")],
    ],
)
def test_a_number_is_read_rightly_or_not_at_all(text, number):
    assert numbers.read(text) == number


@every_lms("canvas")
def test_a_thousand_points(term, capsys, lms):
    assert filled(lms, "1,000.00") == {1: "1000", 2: "600", 3: "700"}
    write(term, {"w.csv": SHEETS[lms][0]("1,000", {})})
    assert run("export", "--format", lms, "--worksheet", "w.csv") == 2
    assert "1,000, which could be 1000 or 1" in capsys.readouterr().err


def test_the_scale_comes_from_the_points_row_wherever_it_is(term, capsys):
    header, points, *rows = canvas_sheet("1000.00", {}).splitlines()
    write(term, {"w.csv": "\n".join([header, "Average,,,,,1.5,325.25", *rows, points])})
    table = export(term, "canvas", "--worksheet", "w.csv")
    assert [row[5] for row in table[1:]] == ["1000", "1000", "600", "700"]
    write(term, {"w.csv": "\n".join([header, "Average,,,,,1.5,325.25", *rows])})
    assert run("export", "--format", "canvas", "--worksheet", "w.csv") == 2
    assert "0 Points Possible rows" in capsys.readouterr().err


def test_cells_that_are_not_ours_go_back_as_they_came(term):
    comments = {1: "- good start", 4: " Oddał pracę ", 5: "-2 for lateness\r\n=see me"}
    write(term, {"w.csv": (sheet := moodle_sheet("50.00", {5: "012.50"}, comments))})
    came, went = (
        list(csv.reader(io.StringIO(sheet))),
        export(term, "moodle", "--worksheet", "w.csv"),
    )
    assert (went[0], went[5]) == (came[0], came[5])
    assert went[1][9].startswith("- good start<br>Half Measures, ")
    assert went[4][9].startswith(" Oddał pracę <br>Half Measures, not graded")
    assert went[2][1] == "'=cmd|calc"


def test_a_worksheet_in_a_doubtful_encoding_is_refused(term, capsys):
    write(term, {"w.csv": moodle_sheet("50.00", {}, {5: "Oddał pracę"}).encode("cp1250")})
    assert run("export", "--format", "moodle", "--worksheet", "w.csv") == 2
    assert "Windows-1250" in capsys.readouterr().err


@pytest.mark.parametrize(
    "resaved",
    [
        sweep(lambda text: text),
        lambda text: text.replace("<br>", ""),
        sweep(lambda text: text.replace("<br>", "<br />\n").replace("&#x27;", "'")),
    ],
    ids=["as sent", "without tags", "by an editor"],
)
def test_only_our_own_comment_is_replaced(term, resaved):
    mark("s3", 1.5, "It's close.\nTry float32.")
    write(term, {"w.csv": moodle_sheet("100.00", {})})
    first = export(term, "moodle", "--worksheet", "w.csv")
    before, after = (
        "Half Measures, as you know, is hard. ",
        "<p>decode: 2 more points if you ask</p>",
    )
    sent = {n: before + resaved(first[n][9]) + after for n in (2, 3, 4)}
    write(term, {"w.csv": moodle_sheet("100.00", {}, sent)})
    mark("s3", 2, "Better.")
    assert run("drop", number_of("_904_")) == 0
    again = export(term, "moodle", "--worksheet", "w.csv")
    now = first[3][9].replace("1.5/", "2/").replace("It&#x27;s close.<br>Try float32.", "Better.")
    assert [row[9] for row in again[2:5]] == [
        before + each + after for each in (first[2][9], now, "")
    ]


@every_lms("brightspace")
def test_a_grade_that_waits_is_left_out(term, capsys, lms):
    write(term, {"course.toml": COURSE.replace("max_percent = 10", "")})
    assert filled(lms, status=1) == {1: "50", 3: "35"}
    assert "Left out: s2 (00-float16) waits: Nothing shows how late" in capsys.readouterr().err


def test_a_grade_that_waits_has_a_row_but_no_page(term, capsys):
    write(term, {"course.toml": COURSE.replace("max_percent = 10", ""), "w.csv": ENGLISH})
    bob = export(term, "csv")[2]
    assert (bob[4], bob[5], bob[10][:13]) == ("waiting", "", "Nothing shows")
    for kind, own in (("canvas-feedback", "_102_"), ("moodle-feedback", "_12_")):
        assert run("export", "--format", kind, "--worksheet", "w.csv", "--out", "f.zip") == 1
        assert [own in name for name in pages_in("f.zip")].count(True) == 0 < len(pages_in("f.zip"))
        assert "s2 (00-float16) waits" in capsys.readouterr().err


@every_lms("canvas", "blackboard")
def test_a_withdrawn_grade_is_cleared_or_named(term, capsys, lms):
    wrong = decide(capsys, "set-grade", "s5", "00", 18)
    assert filled(lms)[5] == "45"
    assert run("undo", wrong) == 0
    for _ in range(2):  # The first file may never be uploaded.
        capsys.readouterr()
        cells = filled(lms, "50", {4: "12.5", 5: "45.00"}, status=int(lms != "canvas"))
        said = capsys.readouterr().err
        assert "none here: s4, 12.5." in said
        if lms == "canvas":
            assert (5 not in cells, read_csv(term / "x.csv")[-1][1::4]) == (True, ["105", ""])
        else:
            assert f"our 45.00 no longer stands, but {lms.title()} still has it" in said


def test_a_withdrawn_grade_is_followed_until_the_lms_is_seen_without_it(term, capsys):
    wrong = decide(capsys, "set-grade", "s5", "00", 18)
    filled("moodle"), filled("canvas")
    assert run("undo", wrong) == 0
    filled("moodle", status=1, age=3600)
    export(term, "canvas", status=1)
    said = capsys.readouterr().err
    assert "Moodle still has it" in said
    assert "s5 (00-float16): our 45 no longer stands, but Canvas still has it" in said
    filled("canvas", "50", {5: "40"}, age=-5)
    assert "105" not in {row[1] for row in read_csv(term / "x.csv")}
    assert "none here: s5, 40." in capsys.readouterr().err
    export(term, "canvas")


def test_a_grade_that_was_merged_away_is_cleared(term):
    assert filled("canvas") == {1: "50", 2: "30", 3: "35"}
    assert run("merge", "s1", "s2") == 0
    assert filled("canvas", "50", {1: "50", 2: "30", 3: "35"}).keys() == {1, 3}
    assert ["102", ""] in [row[1::4] for row in read_csv(term / "x.csv")]


def test_a_lesson_whose_only_grade_was_withdrawn(term, capsys):
    wrong = decide(capsys, "set-grade", "s5", "01", 9)
    sheet = "Student,ID,01-custom-activation (2)\nPoints Possible,,50\nEve,105,"
    write(term, {"w.csv": sheet, "m.csv": ENGLISH})
    options = "--lesson", "01", "--worksheet"
    assert export(term, "canvas", *options, "w.csv")[2][5] == "45"
    assert export(term, "moodle", *options, "m.csv")[5][4] == "90.00"
    assert run("undo", wrong) == 0
    write(term, {"w.csv": sheet + "45.00", "m.csv": (term / "x.csv").read_bytes()})
    assert export(term, "canvas", *options, "w.csv")[2][1::4] == ["105", ""]
    assert export(term, "moodle", *options, "m.csv", status=1)[5][4::5] == ["90.00", ""]
    assert "our 90.00 no longer stands" in capsys.readouterr().err


def test_a_row_is_matched_by_whole_ids_alone(term, capsys):
    roster = ROSTER + "s6,Fay Young,,\ns7,Gil Ode,,\n"
    rows = ["Points Possible,,,,50", "Ada,101,,,", "Bob,102,,,", "Cy,103,,,"]
    sheet = "\n".join([f"Student,ID,SIS User ID,SIS Login ID,{LIGHT} (7)", *rows])
    write(term, {"r.csv": roster, "w.csv": f"{sheet}\nX,201,,young fay,\nY,202,s6,s7,"})
    assert run("export", "--roster", "r.csv") == run("set-grade", "s6", "00", 5) == 0
    table = export(term, "canvas", "--worksheet", "w.csv", "--roster", "r.csv", status=1)
    assert [row[1] for row in table[2:]] == ["101", "102", "103"]
    assert "s6 (00-float16) is ambiguous: the row of Y, Canvas id 202 fits s6 and s7" in (
        capsys.readouterr().err
    )
    write(term, {"w.csv": brightspace_sheet("50", {}).replace("#s4,#u4", "#s9,#cy@example.org")})
    assert [
        row[0] for row in export(term, "brightspace", "--worksheet", "w.csv", status=1)[1:]
    ] == [
        "#s1",
        "#s2",
    ]
    assert "the rows of u3 and cy@example.org fit them" in capsys.readouterr().err


def test_what_blackboard_and_brightspace_get_back(term):
    filled("blackboard")
    header, ada, *_ = read_csv(term / "x.csv")
    assert header[2:] == [
        *["Username", "Student ID", "Last Access", "Availability"],
        f"{LIGHT} [Total Pts: 50 Score] |7",
    ]
    assert ada == ["'=x", "A", "u1", "s1", "", "Yes", "50"]
    write(term, {"course.toml": COURSE + 'column = "Quiz"'})
    assert filled("brightspace") == {1: "5", 2: "3", 3: "3.5"}
    assert read_csv(term / "x.csv")[:2] == [
        [
            "OrgDefinedId",
            "Username",
            "Quiz Points Grade <Numeric MaxPoints:5>",
            "End-of-Line Indicator",
        ],
        ["#s1", "#u1", "5", "#"],
    ]


@pytest.mark.parametrize(
    ("lms", "heading", "cause"),
    [
        ("blackboard", f"{LIGHT} [Total Pts: 50 Percentage] |7", "as a Score"),
        sweep("blackboard", f"{LIGHT} [Total Pts: up to 50 Score] |7", "0 columns"),
        ("brightspace", f"{LIGHT} Points Grade <PassFail MaxPoints:50>", "no Numeric MaxPoints"),
        sweep("brightspace", f"{LIGHT} Weighted Grade <Numeric MaxPoints:50>", "0 columns"),
    ],
)
def test_a_column_that_takes_no_points_is_refused(term, capsys, lms, heading, cause):
    write(term, {"w.csv": f"Username,{heading}\ns1,"})
    assert run("export", "--format", lms, "--worksheet", "w.csv") == 2
    assert cause in capsys.readouterr().err


def test_blackboard_in_both_directions(term, capsys):
    files = {"Week 1_eabsent_attempt_2026-03-01-01-00-00_hw.ipynb": partly()}
    files["Week 1_eabsent_attempt_2026-03-01-01-00-00.txt"] = "Name: Eve Absent (eabsent)\n"
    column = "Week 1 [Total Pts: 50 Score] |7"
    write(term, {"course.toml": f'timezone = "UTC"\n{COURSE}column = "{column}"'})
    run("grade", write_zip(term / "b.zip", files))
    assert export(term, "blackboard", status=1) == [["Username", column], ["eabsent", "35"]]
    assert "s1 (00-float16) has no known username" in capsys.readouterr().err
    header = (
        "Username,New [Total Pts: 100 Score] |7,Grading Notes,Feedback to Learner,Feedback Format"
    )
    write(term, {"w.csv": f"{header}\neabsent,Needs Grading,-private,,\nother,3,,,"})
    [eve] = export(term, "blackboard", "--worksheet", "w.csv", status=1)[1:]
    assert (*eve[:3], eve[4]) == ("eabsent", "70", "-private", "HTML")
    assert eve[3].startswith("Half Measures, 00-float16<br>decode: 3/3<br>length: 0/3")


def test_brightspace_in_both_directions(term):
    folder, flat = (
        f"{who} - Feb 1, 2026 902 AM" for who in ("8-4 - Eve Absent", "9-4 - Di Prince")
    )
    files = {f"{folder}/hw.ipynb": partly(), f"{flat} - hw.ipynb": right()}
    run("grade", write_zip(term / "b.zip", files))
    assert export(term, "brightspace") == [
        ["OrgDefinedId", f"{LIGHT} Points Grade", "End-of-Line Indicator"],
        *([f"#s{n}", grade, "#"] for n, grade in enumerate(["20", "12", "14", "20", "14"], 1)),
    ]
    assert run("export", "--format", "brightspace-feedback") == 1
    pages = pages_in(f"grades/brightspace-feedback-{LIGHT}.zip")
    assert {name: "14 / 20" in page for name, page in pages.items()} == {
        f"{folder}/{LIGHT}-feedback.html": True,
        f"{flat} - hw-feedback.html": False,
    }


def reported(*addresses):
    """Runs the zip's program on a stand-in for Gradescope's folder, which has no submission."""
    write(Path("g/source"), pages_in(f"grades/gradescope-grades-{LIGHT}.zip"))
    users = [{"email": each, "id": 1, "name": "Any"} for each in addresses]
    write(Path("g"), {"submission_metadata.json": json.dumps({"users": users})})
    command = [sys.executable, "-I", "-S", "g/source/run_autograder"]
    subprocess.run(command, env={"AUTOGRADER": "g"}, check=True)
    return json.loads(Path("g/results/results.json").read_text())


def test_gradescope_reports_the_records_grades(term, capsys):
    mark("s3", 1.5, "Close")
    wrong = decide(capsys, "set-grade", "s5", "00", 14)
    assert run("export", "--format", "gradescope-grades") == 0
    assert "Your instructor: Close" in reported("Cy@example.org")["output"]
    names = "cy", "bob", "eve", "di", "nobody"
    assert [reported(f"{name}@example.org").get("score") for name in names] == [
        17,
        12,
        14,
        None,
        None,
    ]
    assert "score" not in reported("ada@example.org", "bob@example.org")
    assert run("undo", wrong) == run("export", "--format", "gradescope-grades") == 0
    assert "score" not in reported("eve@example.org")
    assert "s5 (00-float16) has no grade any more" in capsys.readouterr().err


def test_gradescope_cannot_tell_a_groups_members_apart(term, capsys):
    members = "".join(f"  - :sid: s{n}\n    :email: own{n}@example.org\n" for n in (4, 5))
    about = f"submission_1:\n  :submitters:\n{members}  :created_at: 2026-02-01 20:00:00.0 Z\n"
    files = {"submission_1/hw.ipynb": right(), "submission_metadata.yml": about}
    run("grade", write_zip(term / "g.zip", files))
    assert run("export", "--format", "gradescope-grades") == 1
    assert "s1 (00-float16) has no submission in Gradescope" in capsys.readouterr().err
    assert reported("own4@example.org", "own5@example.org")["score"] == 20
    assert run("set-grade", "s4", "00", 5) == 0
    assert run("export", "--format", "gradescope-grades") == 1
    assert "s5 (00-float16) is in a group whose grades differ" in capsys.readouterr().err


def test_an_export_removes_the_further_files_of_earlier_ones(term, capsys):
    assert run("set-grade", "s1", "01", 8) == run("excuse", "s5", "01") == 0
    export(term, "canvas", status=1)
    first, second = term / f"x-{LIGHT}.csv", term / "x-01-custom-activation.csv"
    third, fourth = (term / f"x-{each.id}.csv" for each in all_lessons()[2:4])
    third.write_bytes(first.read_bytes())  # As a release that kept no notes left it.
    fourth.write_text(canvas_sheet("50", {}))
    second.write_bytes(second.read_bytes().replace(b"EX", b"3"))
    export(term, "canvas", "--lesson", "00")
    assert sorted(term.glob("x-*")) == [second, fourth]
    assert f"{second} is out of date, but was edited" in capsys.readouterr().err
    first.write_text("My notes")
    assert run("export", "--format", "canvas", "--out", "x.csv") == 2
    assert first.read_text() == "My notes"


def test_an_export_in_the_results_folder_goes_when_its_grades_change(term):
    def left():
        return {path.name for path in term.glob("grades/*.csv")}

    assert run("export") == run("export", "--format", "canvas") == 0
    assert run("export", "--out", "grades/edited.csv") == run("export", "--out", "out.csv") == 0
    (term / "grades/edited.csv").write_text("Mine now")
    assert run("set-grade", "s1", "01", 8) == 0
    assert left() == {"grades.csv", "canvas.csv", "edited.csv"}
    assert run("export", "--format", "canvas") == 1
    assert run("set-grade", "s2", "00", 9) == 0
    assert (left(), (term / "out.csv").exists()) == ({"edited.csv"}, True)


def test_export_from_inside_the_results_folder(term, monkeypatch):
    monkeypatch.chdir("grades")
    assert run("export") == 0
    assert read_csv(term / "grades/grades.csv")[1][5] == "20"


@pytest.mark.parametrize(
    "name",
    [
        "grades/record/record.db",
        "d.zip",
        *map(sweep, ["grades/gradebook.db", "grades/class.html", "roster.csv", "course.toml"]),
    ],
)
def test_an_export_replaces_neither_the_record_nor_an_input(term, name):
    before = (term / name).read_bytes()
    assert run("export", "--out", name) == 2
    assert (term / name).read_bytes() == before
