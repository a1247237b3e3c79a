"""From an LMS download to the file that goes back, with manual marks on the way."""

import shutil
import zipfile

import pytest
from nbgrader.api import Gradebook

from classroom.support import grade, number_of, partly, read_csv, right, run, write, write_zip
from submissions import LIGHT

COURSE = """format = 1
roster = "roster.csv"
[late]
percent_per_day = 10
[lessons.00]
points = 20
due = 2027-03-01T12:00:00Z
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


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """Ada is right, Bob is partly right and late, Cy came through Moodle, Di's file is cut."""
    folder = write(tmp_path_factory.mktemp("term"), {"course.toml": COURSE, "roster.csv": ROSTER})
    files = {
        "lovelaceada_101_900_a.ipynb": partly(),
        "lovelaceada_101_901_a-1.ipynb": right(),
        "bob_LATE_102_902_b.ipynb": partly(),
        "Cy Young_13_assignsubmission_file/c.ipynb": partly(),
        f"di_104_904_{LIGHT}.ipynb": right()[:500],
    }
    download = write_zip(folder / "d.zip", files)
    assert grade(download, folder / "grades", "--course", folder / "course.toml")[0] == 1
    return folder


@pytest.fixture
def term(graded, tmp_path):
    return shutil.copytree(graded, tmp_path, dirs_exist_ok=True)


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
    write(term, {"course.toml": COURSE + 'days_late = { s9 = 1, "ada@example.org" = 2 }'})
    assert export(term, "csv")[1][5] == "16"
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
    files = {"x.ipynb": right(), "timestamp.txt": "2027-03-03 13:00:00.000000 UTC"}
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
