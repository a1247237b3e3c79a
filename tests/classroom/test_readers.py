"""The roster and the course file: read as people save them, or refused with the cause."""

import json

import openpyxl
import pytest

from classroom.support import write
from halfmeasures.classroom.course import Course, read_course
from halfmeasures.classroom.intake.rosters import read_roster
from halfmeasures.classroom.intake.tables import as_csv, read_table
from halfmeasures.errors import HalfMeasuresError
from submissions import LIGHT

CLEAN = 'id,name,email\n007,"Núñez, Zoë",z@example.org\ns2,Bob Byron,b@example.org\n'
SEMICOLONS = "id;name;email\n007;Núñez, Zoë;z@example.org\ns2;Bob Byron;b@example.org\n"


@pytest.fixture
def saved(tmp_path):
    return lambda content: write(tmp_path, {"file": content}) / "file"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16-le"),
        SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        f"```csv\n{CLEAN}```\n".replace("007", "007.0").replace("Byron", "Byron\0"),
        CLEAN.replace("id,name,email", " Student_ID ,FULL NAME,E-mail").replace("\n", ",\n,,,\n\n"),
        CLEAN.replace(',"', ', "').replace('",', '" ,'),
        CLEAN + "Total: 2,,\n",
        CLEAN + "Total,2,\n,2 students,\nExported on: 2027-03-01\n",
        "sep=;\nClass list;;\n" + SEMICOLONS.replace("007", '="007"'),
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(saved, content):
    found = [(s.id, s.name, s.email) for s in read_roster(saved(content))]
    assert found == [("007", "Núñez, Zoë", "z@example.org"), ("s2", "Bob Byron", "b@example.org")]


def test_valid_utf_8_is_never_taken_for_another_encoding(saved):
    names = ["扛皑故将", "Søren Łęcki", "Ã©"]
    text = "id,name\n" + "".join(f"{n},{name}\n" for n, name in enumerate(names))
    assert [each.name for each in read_roster(saved(text))] == names


def test_a_workbook_is_a_roster(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet()
    for row in (["Class list"], [], ["ID", "Name", "Canvas ID"], [7, "Zoë", 101.0], [123456789012]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "r.xlsx")
    found = [(s.id, s.name, s.canvas_id) for s in read_roster(tmp_path / "r.xlsx")]
    assert found == [("007", "Zoë", "101"), ("123456789012", "", "")]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "r.xlsx")
    with pytest.raises(HalfMeasuresError, match="2 sheets that list students"):
        read_roster(tmp_path / "r.xlsx")


def test_canvas_gradebook_export_is_a_roster(saved):
    text = "Student,ID,SIS User ID,SIS Login ID,Section,A (1)\n    Points Possible,,,,,10\n"
    (ada,) = read_roster(saved(text + '"Lovelace, Ada",101,s1,ada,A,\n'))
    assert (ada.id, ada.canvas_id, ada.ids) == ("101", "101", ("101", "s1", "ada"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column of ids"),
        ("name\nAda\n", "no column of ids"),
        ("id,name\n", "no students"),
        ("id,name\n1,Ada\n1,Bob\n", "line 3: the id 1 is used twice"),
        ("id,name\n,Ada\n", "line 2: Ada has no id"),
        ("id,name\n1,Lovelace, Ada\n", "line 2, has more cells"),
        ('id,name\n1,"Ada\n2,Bob\n', "quotation mark"),
        ("id,name\n1.23E+11,Ada\n", "rounded the id"),
        ("id,canvas id\n1,7\n2,7\n", "line 3: the Canvas id 7 is used twice"),
        ("id,ID\n1,2\n", "two columns"),
        (b"PK\x03\x04", "Save it as CSV"),
        ("id,name\n1,Łucja\n".encode("cp1250"), "line 2 has £ if it is Windows-1252, and Ł if"),
        ("id,name\n1,Ada Kamińska\n".encode("cp1250"), "Windows-1250"),
        ("id,name\n1,Ada Vlčková\n".encode("cp1250"), "Windows-1250"),
        ("id,name\n1,Ada Šťastná\n".encode("cp1250"), "its encoding is not UTF-8"),
        ("id,name\n1,Ada Yılmaz\n".encode("cp1254"), "encoding cannot be told"),
        ("id,name\n1,Ада\n".encode("cp1251"), "encoding cannot be told"),
    ],
)
def test_a_roster_that_cannot_be_trusted_names_the_cause(saved, content, cause):
    with pytest.raises(HalfMeasuresError, match=cause):
        read_roster(saved(content))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (
            "OrgDefinedId,Username,Last Name,First Name,End-of-Line Indicator\n#07,#al,Lee,Ana,#\n",
            ("al", "07", "#al", "#07"),
        ),
        ("OrgDefinedId,Last Name,First Name\n#07,Lee,Ana\n", ("07", "#07")),
        ("First Name,Last Name,SID,Email\nAna,Lee,07,a@example.org\n", ("a@example.org", "07")),
        ('"Last Name"\t"First Name"\t"Username"\t"Student ID"\nLee\tAna\tal\t07\n', ("07", "al")),
        ("username,name\ntotal,Ana Lee\n", ("total",)),
    ],
)
def test_each_lms_roster_gives_its_ids(saved, text, ids):
    (ana,) = read_roster(saved(text))
    assert (ana.id, ana.ids, ana.name) == (ids[0], ids, "Ana Lee")


def test_a_student_is_never_taken_for_a_summary(saved):
    found = read_roster(saved("name,id\nStudent 1,student1\nMax,2\nCount,count3\nTotal,3\n"))
    assert [each.id for each in found] == ["student1", "2", "count3"]


def test_a_table_gives_back_the_cells_that_are_not_ours_as_they_came(saved):
    text = 'id; Grade ;Note\r\n  a;;- good\r\n=1+1;2;"one\r\n```\r\ne\u0301\u200b "\r\n'
    table = read_table(saved(text), lambda row, _: "id" in row, "")
    assert table.rows == [["a", "", "- good"], ["=1+1", "2", "one\n```\né"]]
    assert table.filled({}).decode("utf-8-sig") == text
    ours = {(0, 1): "=2", (0, 2): "- good, too"}
    assert table.only([0]).filled(ours, [1, 2]) == b" Grade ;Note\r\n'=2;- good, too\r\n"


def test_text_stays_text_in_a_spreadsheet():
    row = ["=1+1", " @x", "-2+3", "+cmd", "a,b", "-", -1.5, None]
    assert as_csv([row]) == b"'=1+1,' @x,'-2+3,'+cmd,\"a,b\",-,-1.5,\r\n"


COURSE = """format = 1
roster = "lists/r.csv"
gradebook = "sqlite:///book.db"
[late]
percent_per_day = 10
max_percent = 25
grace_minutes = 5
[lessons.00]
points = 20
due = 2027-03-01T23:59:00-05:00
days_late = { excused = 0 }
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_course_file(saved, tmp_path, encoding):
    course = read_course(saved(COURSE.replace("\n", "\r\n").encode(encoding)))
    assert (course.points(LIGHT), course.solutions) == (20, False)
    assert course.roster == tmp_path / "lists" / "r.csv"
    assert course.gradebook == f"sqlite:///{tmp_path / 'book.db'}"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("format = 1", "", "format = 1"),
        ("format = 1", "format = 2", "newer"),
        ("[late]", "is_given = true\n[late]", "no setting is_given"),
        ("[late]", "[limits]\nmemory = 2000\n[late]", "no setting limits.memory. Try: memory_mb"),
        ('"lists/r.csv"', "3", "roster must be text"),
        ("points", "pionts", "no setting lessons.00.pionts"),
        ("s = 20", "s = nan", "points must be a number"),
        ("s = 20", "s = true", "points must be a number"),
        ("excused = 0", "excused = -1", "lessons.00.days_late.excused must be a whole number"),
        ("[late]", "late = 3\n[later]", "late must be a table"),
        ("-05:00", "", "with its offset"),
        ("lessons.00", "lessons.99", "no lesson '99'"),
        ("= 10", "= 110", "above 100"),
        ('"lists/r.csv"', "“r.csv”", "straight quotation marks"),
        ("[late]", "[limits]\nmemory_mb = 100\n[late]", "could fail a right answer"),
    ],
)
def test_a_faulty_course_file_names_the_cause(saved, old, new, cause):
    with pytest.raises(HalfMeasuresError, match=cause):
        read_course(saved(COURSE.replace(old, new)))


def test_rules_as_a_record_stores_them_equal_the_course_file(saved):
    stored = """{"path": null, "title": "Half Measures", "roster": null, "gradebook": null,
    "solutions": false, "late": {"percent_per_day": 10.0, "max_percent": 25.0, "grace_minutes": 5},
    "lessons": {"00-float16": {"points": 20.0, "due": "2027-03-01T23:59:00-05:00",
    "canvas_column": null, "column": null, "days_late": {"excused": 0}}}, "limits": {"memory_mb":
    4096, "disk_mb": 512, "files": 10000, "processes": 64, "threads": 2000}, "timezone": null,
    "is_given": false}"""
    rules = read_course(saved(COURSE.encode())).rules
    assert Course.model_validate_json(stored) == rules
    assert json.loads(rules.model_dump_json()) == json.loads(stored)


def test_empty_text_leaves_a_setting_at_its_default(saved):
    course = read_course(saved(b'format = 1\ntitle = ""\nroster = ""\ngradebook = ""'))
    assert (course.title, course.roster, course.gradebook) == ("Half Measures", None, None)
