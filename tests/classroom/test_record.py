"""The record holds a term's rules and all else that matters, and all that is shown agrees."""

import re
import shutil
from contextlib import chdir
from datetime import datetime
from pathlib import Path

import pytest
from nbgrader.api import Gradebook

from classroom.support import (
    download,
    last_number,
    mark,
    partly,
    right,
    run,
    snapshot,
    standing,
    write,
)
from halfmeasures.grading.reading import MAX_BYTES
from submissions import LIGHT

pytestmark = pytest.mark.usefixtures("run_once")

ROSTER = "id,name,canvas id\ns1,Mira Okafor,101\ns2,Tomas Berg,102\n"
COURSE = 'format = 1\nroster = "roster.csv"\n[lessons.00]\npoints = 20\n'
NEXT_TERM = {"course.toml": COURSE.replace("20", "5"), "roster.csv": "id,name\ns1,Omar Quist\n"}
WEEK1 = {"s1 00": 14, "s2 00": 20}


@pytest.fixture(autouse=True)
def _graded(_in_an_empty_folder, run_once):
    write(Path(), {"roster.csv": ROSTER, "course.toml": COURSE})
    download({"okaformira_101_9001_hw.ipynb": partly(), "bergtomas_102_9002_hw.ipynb": right()})


def page(student=None):
    name = f"feedback/{student}/{LIGHT}/{LIGHT}.html" if student else "class.html"
    return Path("grades", name).read_text()


@pytest.mark.parametrize(
    "command", ["export", "show", "show s1", "excuse s2 01", "grade download-0.zip"]
)
def test_any_command_lists_what_an_edit_of_the_course_file_changes(command, capsys):
    write(Path(), {"course.toml": COURSE.replace("20", "30")})
    assert run(*command.split()) == 0
    assert f"s1 (Mira Okafor), {LIGHT}: 14/20 -> 21/30" in capsys.readouterr().out
    assert "21 / 30" in page("s1")


def test_an_edit_can_be_undone_and_stays_so(capsys):
    write(Path(), {"course.toml": COURSE.replace("20", "30")})
    assert standing()["s2 00"] == 30
    [number] = re.findall(r"course.toml has changed.*undo (\d+)", capsys.readouterr().err)
    assert run("undo", number) == 0
    assert standing() == WEEK1
    assert "The last edit of course.toml was undone" in capsys.readouterr().err


def test_a_comment_or_a_lost_course_file_changes_nothing():
    before = last_number()
    write(Path(), {"course.toml": f"# Spring\n{COURSE}"})
    assert standing() == WEEK1
    Path("course.toml").unlink()
    assert (standing(), last_number()) == (WEEK1, before)


@pytest.mark.parametrize("name", ["grades-spring", "other/grades", "archive/grades"])
def test_next_terms_files_do_not_reach_last_terms_folder(name, capsys):
    for folder in (".", "other", "archive"):
        write(Path(folder), NEXT_TERM if folder == "other" else {"notes.txt": ""})
    Path("grades").rename(name)
    assert standing(name) == WEEK1
    write(Path(), NEXT_TERM)
    assert standing(name) == WEEK1
    assert "Omar" not in Path(name, "class.html").read_text()
    assert "keeps its own rules" in capsys.readouterr().err
    assert run("show", "--out", name, "--course", "course.toml") == 0
    assert "14/20 -> 3.5/5" in capsys.readouterr().out


def test_a_folder_that_was_renamed_stays_apart_when_it_is_named_back():
    assert standing(Path("grades").rename("spring")) == WEEK1
    write(Path(), {"course.toml": NEXT_TERM["course.toml"]})
    assert standing(Path("spring").rename("grades")) == WEEK1


def test_a_folder_keeps_its_rules_when_its_files_are_rewritten_for_another_class(capsys):
    write(Path(), NEXT_TERM)
    assert standing() == standing() == WEEK1
    assert "now lists another class" in capsys.readouterr().err


def test_another_courses_folder_as_the_working_folder_changes_nothing():
    with chdir(write(Path("other"), NEXT_TERM)):
        assert standing("../grades") == WEEK1
    Path("course.toml").unlink()
    assert run("grade", "download-0.zip", "--out", "plain") == 0
    with chdir("other"):
        assert list(standing("../plain").values()) == [10, 7]
    assert list(standing(Path("plain").rename("other/plain")).values()) == [10, 7]


def test_a_course_that_is_moved_whole_still_follows_its_files(tmp_path_factory):
    with chdir(shutil.copytree(Path(), tmp_path_factory.mktemp("laptop") / "course")):
        write(Path(), {"course.toml": COURSE.replace("20", "30")})
        assert standing()["s2 00"] == 30


def test_the_visible_files_are_a_whole_backup():
    mark("s1", 2, "Close.")
    assert run("excuse", "s2", "00") == 0
    shutil.copytree("grades", "restored", ignore=shutil.ignore_patterns(".*"))
    for name in ("course.toml", "roster.csv", "download-0.zip"):
        Path(name).unlink()
    shutil.rmtree("grades")
    assert standing("restored") == {"s1 00": 18, "s2 00": "excused"}
    assert run("show", "s1", "--out", "restored", "--save", "copy") == 0
    assert list(snapshot("copy").values()) == [partly()]


@pytest.mark.parametrize("folder", ["grades", "grades/feedback/s1"])
def test_commands_find_the_term_that_they_stand_in(folder):
    with chdir(folder):
        assert run("set-grade", "s1", "00", 9) == run("export") == 0
    assert "s1,Mira Okafor,,00-float16,graded,9," in Path("grades/grades.csv").read_text()
    assert not Path(folder, "grades").exists()


def test_show_brings_the_pages_into_line_and_numbers_what_undo_takes(capsys):
    mark("s1", 2)
    assert run("show", "s1") == 0
    said = capsys.readouterr().out
    assert ("18/20" in said, "18 / 20" in page("s1"), ">18</a>" in page()) == (True, True, True)
    assert "Canvas gives no time, and says on time. THIS ONE COUNTS, as the only one." in said
    assert run("undo", re.search(r"(\d+) .* formgrader: length score 2", said)[1]) == 0
    assert standing() == standing() == WEEK1


def test_a_mark_under_a_set_grade_is_listed(capsys):
    assert run("set-grade", "s1", "00", 15) == 0
    ruling = last_number()
    mark("s1", 2)
    assert run("show") == 0
    assert f"The marks on length do not count, since decision {ruling}" in capsys.readouterr().out
    assert "in place of the sum of the exercises" in page("s1")
    assert run("undo", ruling) == 0
    assert standing()["s1 00"] == 18


def test_a_grade_above_the_points_is_named(capsys):
    assert run("set-grade", "s1", "00", 25) == 0
    assert "25 is above the 20 points" in capsys.readouterr().err


def test_no_score_makes_no_total():
    download({"okaformira_101_9005_hw.ipynb": b""}, "--lesson", "00", status=1)
    totals = re.findall(r'<td data-n="([^"]*)"[^>]*>(?:<b>|not yet).*</tr>', page())
    assert totals == ["-1", "20.0"]


def test_a_due_date_reaches_formgrader_and_one_typed_there_reaches_the_record():
    def due_date(**change):
        with Gradebook("sqlite:///grades/gradebook.db") as book:
            return book.update_or_create_assignment(LIGHT, **change).duedate

    write(Path(), {"course.toml": f"{COURSE}due = 2026-03-01T12:00:00+01:00"})
    assert (run("show"), due_date()) == (0, datetime(2026, 3, 1, 11))
    write(Path(), {"course.toml": COURSE})
    assert (run("show"), due_date()) == (0, None)
    due_date(duedate=datetime(2026, 4, 1))
    assert run("show") == 0
    Path("grades/gradebook.db").unlink()
    assert (run("show"), due_date()) == (0, datetime(2026, 4, 1))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (r'roster = "C:\Users\me\roster.csv"', "has a backslash"),
        (r'roster = "lists\new.csv"', "has a backslash"),
        ('timezone = "America"', "timezone must be a time zone's name"),
        ('timezone = "Eastern"', "timezone must be a time zone's name"),
    ],
)
def test_a_fault_in_the_course_file_is_named(line, cause, capsys):
    write(Path(), {"course.toml": f"format = 1\n{line}"})
    assert run("export") == 2
    assert cause in capsys.readouterr().err


def test_a_course_file_in_windows_1252_and_a_roster_that_can_no_longer_be_read(capsys):
    course, roster = f'title = "Modèles"\n{COURSE}', ROSTER.replace("Berg", "Sørby")
    write(Path(), {"course.toml": course.encode("cp1252"), "roster.csv": roster.encode("cp1252")})
    assert (standing(), "Modèles" in page()) == (WEEK1, True)
    assert "Until then, the roster stays as it was last read" in capsys.readouterr().err


def test_an_oversized_notebook_is_never_saved_as_a_part_of_itself(capsys):
    write(Path(), {"big.ipynb": right() + b" " * MAX_BYTES})
    assert run("grade", "big.ipynb", "--student", "s1") == 1
    assert run("show", "s1", "--save", "copy") == 0
    assert list(snapshot("copy").values()) == [partly()]
    assert "limit of 50 MB" in capsys.readouterr().out


def test_an_unrelated_notebook_sent_last_replaces_nothing():
    notes = '{"cells": [{"cell_type": "code", "source": "1", "metadata": {}}], "nbformat": 4}'
    download({"okaformira_101_9005_notes.ipynb": notes}, "--lesson", "00", status=1)
    assert standing() == WEEK1
