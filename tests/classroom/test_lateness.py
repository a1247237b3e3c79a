"""A late penalty is charged on what is known of a submission's time, or else the grade waits."""

from datetime import datetime
from pathlib import Path

import pytest
from nbgrader.api import Gradebook

from classroom.support import (
    blank,
    download,
    last_number,
    number_of,
    partly,
    right,
    run,
    standing,
    write,
)
from halfmeasures.classroom.intake.times import Stamp
from submissions import LIGHT

pytestmark = pytest.mark.usefixtures("run_once")

TEN, SEVEN = right(), partly()
DUE = "due = 2026-03-01T23:59:00-05:00"
NEW_YORK = 'timezone = "America/New_York"'
ROSTER = "id,name,email,canvas id\ns1,Mira Okafor,m@x.org,101\ns2,Tomas Berg,t@x.org,102\n"
LATE, ON_TIME = "okaformira_LATE_101_9001_hw.ipynb", "bergtomas_102_9002_hw.ipynb"


def course(top="", late="", lesson=DUE):
    text = f'format = 1\nroster = "roster.csv"\n{top}\n[late]\npercent_per_day = 10\n{late}\n'
    write(Path(), {"roster.csv": ROSTER, "course.toml": f"{text}[lessons.00]\n{lesson}\n"})


def grades():
    return [grade for name, grade in standing().items() if name.endswith("00")]


def email(content=TEN, student="s1"):
    assert (
        run("grade", write(Path(), {"mail.ipynb": content}) / "mail.ipynb", "--student", student)
        == 0
    )
    return number_of("mail.ipynb")


def exchange(**stamps):
    for student, stamp in stamps.items():
        write(Path("submitted", student, LIGHT), {"a.ipynb": TEN, "timestamp.txt": stamp})
    assert run("grade", "submitted") == 0


@pytest.mark.parametrize(
    ("stamp", "zone", "earliest", "latest"),
    [
        (Stamp("2026-05-03T13:31", "CEST"), None, "11:31", "11:31"),
        (Stamp("2026-05-03T13:31", "PDT"), "Europe/Berlin", "20:31", "20:31"),
        (Stamp("2026-05-03T13:31", "IST"), None, "08:01", "12:31"),
        (Stamp("2026-05-03T13:31", "IST"), "Asia/Kolkata", "08:01", "08:01"),
        (Stamp("2026-05-03T13:31+08:00", within=60), "UTC", "05:31", "05:32"),
        (Stamp("2026-11-01T01:30"), "America/New_York", "05:30", "06:30"),
    ],
)
def test_a_time_is_read_in_every_zone_that_it_can_mean(stamp, zone, earliest, latest):
    assert [f"{each:%H:%M}" for each in stamp.bounds(zone)] == [earliest, latest]


@pytest.mark.parametrize(
    ("late", "lesson", "expected"),
    [
        ("", DUE, "waiting"),
        ("", "", "waiting"),
        ("max_percent = 10", DUE, 9),
        ("max_percent = 10\ngrace_minutes = 15", DUE, "waiting"),
        ("max_percent = 0", DUE, 10),
        ("", "due = 2099-01-01T00:00:00Z", 10),
    ],
    ids=["daily", "no-due-date", "capped", "maybe-in-grace", "no-penalty", "seen-before-due"],
)
def test_canvas_says_only_late(late, lesson, expected):
    course(late=late, lesson=lesson)
    download({LATE: TEN, ON_TIME: SEVEN})
    assert grades() == [expected, 7]


def test_a_waiting_grade_is_listed_and_one_command_settles_it(capsys):
    course()
    download({LATE: TEN, ON_TIME: SEVEN})
    number = number_of(LATE)
    assert f"Give its days late, or its time: late {number} DAYS" in capsys.readouterr().out
    assert "No grade yet" in Path("grades/feedback/s1", LIGHT, f"{LIGHT}.html").read_text()
    assert run("late", number, 3) == 0
    assert "waiting -> 7/10" in capsys.readouterr().out
    assert run("late", number, "2026-03-03T00:30-05:00") == 0
    assert grades() == [8, 7]
    assert run("undo", last_number()) == 0
    assert grades() == [7, 7]


def test_days_for_a_download_touch_only_the_files_in_doubt():
    course()
    download({LATE: TEN, ON_TIME: SEVEN})
    first = min(number_of(LATE), number_of(ON_TIME))
    assert run("late", first - 1, 2) == 0
    assert grades() == [8, 7]


def test_a_zero_does_not_wait():
    course()
    download({LATE: blank()})
    assert grades()[0] == 0


def test_a_file_with_no_time_waits_unless_the_same_one_came_on_time():
    course()
    email(SEVEN, "s2"), email(TEN, "s1")
    assert grades() == ["waiting", "waiting"]
    download({ON_TIME: SEVEN})
    assert grades() == ["waiting", 7]


def test_an_email_does_not_escape_a_due_date_that_only_canvas_knows():
    course(late="max_percent = 10", lesson="")
    email(SEVEN, "s2")
    assert grades() == ["missing", 7]
    download({LATE: SEVEN})
    email()
    assert grades()[0] == "waiting"


@pytest.mark.parametrize("due", [DUE, ""], ids=["due", "no-due-date"])
def test_days_never_penalise_a_file_that_was_on_time(due, capsys):
    course(lesson=f"{due}\ndays_late = {{ s2 = 5 }}")
    download({ON_TIME: SEVEN})
    assert grades()[1] == 7
    email(student="s2")
    assert "was on time, and scored 7/10. To keep that: confirm s2 00" in capsys.readouterr().out
    assert grades()[1] == 5
    assert run("choose", number_of(ON_TIME)) == 0
    assert grades()[1] == 7
    assert run("late", number_of(ON_TIME), 1) == 2
    assert "was on time" in capsys.readouterr().err


def test_the_later_of_a_command_and_the_course_file_holds():
    course()
    assert run("late", number := email(), 1) == 0
    course(lesson=f"{DUE}\ndays_late = {{ s1 = 4 }}")
    assert grades()[0] == 6
    assert run("late", number, 2) == 0
    assert grades()[0] == 8


def test_the_exchanges_zone():
    course(late="grace_minutes = 15")
    exchange(s1="2026-03-02 06:13:00.000000 CET", s2="2026-03-02 13:15:00.000000 +08")
    assert grades() == [10, 9]


def test_a_zone_with_two_meanings_waits_for_the_courses_own(capsys):
    course()
    exchange(s1="2026-03-01 23:30:00.000000 CST", s2="no time")
    assert "Or set timezone in the course file" in capsys.readouterr().out
    for zone, grade in (("America/Chicago", 9), ("Asia/Shanghai", 10)):
        course(f'timezone = "{zone}"')
        assert grades() == [grade, "waiting"]


def test_an_extension_is_a_decision(capsys):
    course(NEW_YORK)
    exchange(s1="2026-03-08 23:30:00 EDT", s2="2026-03-09 00:30:00 EDT")
    assert grades() == [3, 3]
    for student in ("s1", "s2"):  # The clocks go forward in that week.
        assert run("extend", student, "00", 7, "--note", "Conference") == 0
    assert grades() == [10, 9]
    with Gradebook("sqlite:///grades/gradebook.db") as book:
        assert book.find_submission(LIGHT, "s2").duedate == datetime(2026, 3, 9, 3, 59)
    assert run("extend", "s2", "00", "2026-03-09T08:00") == 0
    assert grades() == [10, 10]
    assert run("undo", last_number()) == run("show", "s2") == 0
    assert f"extend s2 {LIGHT} 7 (Conference)" in capsys.readouterr().out
    assert grades() == [10, 9]


@pytest.mark.parametrize("by", ["extend", "nbgrader"])
def test_an_extension_lifts_canvass_penalty_as_far_as_it_is_known_to(by):
    course(late="max_percent = 10")
    download({LATE: TEN})

    def extend(days):
        if by == "extend":
            assert run("extend", "s1", "00", days) == 0
        else:
            with Gradebook("sqlite:///grades/gradebook.db") as book:
                book.grant_extension(LIGHT, "s1", days=days)

    extend(1)
    assert grades()[0] == "waiting"
    assert run("late", number_of(LATE), 2) == 0
    assert grades()[0] == 9
    extend(3)
    assert grades()[0] == 10


@pytest.mark.parametrize("order", [1, -1])
def test_days_count_from_the_lessons_due_date_whenever_the_extension_came(order):
    course(late="grace_minutes = 15")
    download({LATE: TEN})
    for words in [("late", number_of(LATE) - 1, 3), ("extend", "s1", "00", 2)][::order]:
        assert run(*words) == 0
    assert grades()[0] == 9


def test_an_email_that_turns_out_to_be_older_does_not_count():
    course()
    exchange(s1="2026-03-01 12:00:00 UTC")
    assert run("late", email(SEVEN), "2026-02-20T12:00Z") == 0
    assert grades()[0] == 10


def test_a_due_date_that_is_put_back_leaves_canvass_late_in_doubt():
    course(late="max_percent = 10")
    download({LATE: TEN})
    course(late="max_percent = 10", lesson=DUE.replace("03-01", "03-03"))
    assert grades()[0] == "waiting"


def test_last_weeks_lesson_in_this_weeks_download_is_not_on_time():
    course()
    download({ON_TIME: TEN}, "--lesson", "01", status=1)
    assert run("accept", stray := number_of(ON_TIME)) == 0
    assert grades()[1] == "waiting"
    assert run("late", stray, 7) == 0
    assert grades()[1] == 3


def test_last_weeks_lesson_that_was_late_even_for_this_week():
    next_week = DUE.replace("03-01", "03-08")
    course(late="max_percent = 50", lesson=f"{DUE}\n[lessons.01]\n{next_week}")
    download({LATE: TEN}, "--lesson", "01", status=1)
    assert run("accept", number_of(LATE)) == 0
    assert grades()[0] == 5


HEADER = "Identifier,Full name,Email address,Status,Grade,Maximum Grade,Grade can be changed,"
HEADER += "Last modified (submission),Last modified (grade),Feedback comments\n"
MIRA = "Mira Okafor_31_assignsubmission_file/hw.ipynb"
EARLY = ("Submitted for grading", "Sunday, 1 March 2026, 11:00 PM")
TWO_DAYS = ("Submitted for grading - 2 days 10 hours late", "Wednesday, 4 March 2026, 10:00 AM")


def worksheet(status, time):
    row = f'Participant 31,Mira Okafor,m@x.org,{status},,10.00,Yes,"{time}",-,\n'
    return "--worksheet", write(Path(), {"w.csv": HEADER + row}) / "w.csv"


@pytest.mark.parametrize(
    ("top", "row", "expected"),
    [
        ("", TWO_DAYS, 7),
        (NEW_YORK, EARLY, 10),
        (NEW_YORK, ("Submitted for grading - 10 hours late", TWO_DAYS[1]), 9),
        (NEW_YORK, ("Submitted for grading", TWO_DAYS[1]), 7),
        ("", ("Submitted for grading - 2 days late", "-"), "waiting"),
        (NEW_YORK, ("Submitted - Extension granted until: 5 March 2026 9:00", TWO_DAYS[1]), 10),
        ("", EARLY, "waiting"),
    ],
    ids=[
        "status",
        "time",
        "extended-in-moodle",
        "no-due-date-in-moodle",
        "on-the-edge",
        "within-extension",
        "no-zone",
    ],
)
def test_moodles_worksheet(top, row, expected):
    course(top)
    download({MIRA: TEN})
    assert grades()[0] == "waiting"
    run("export", "--format", "moodle", *worksheet(*row))
    assert grades()[0] == expected


def test_once_moodle_calls_one_file_late_the_others_are_on_time():
    course()
    _, path = worksheet(*EARLY)
    tomas = 'Participant 32,Tomas Berg,t@x.org,{},,10.00,Yes,"{}",-,'.format(*TWO_DAYS)
    path.write_text(path.read_text() + tomas)
    download({MIRA: TEN, "Tomas Berg_32_assignsubmission_file/a.ipynb": SEVEN}, "--worksheet", path)
    assert grades() == [10, 4]


@pytest.mark.parametrize(
    ("came", "expected"),
    [
        ("02T05:14:00", 10),
        ("02T05:14:01", 9),
        ("03T04:59:00", 9),
        ("03T04:59:01", 8),
        ("20T00:00", 5),
    ],
)
def test_the_grace_period_each_day_begun_and_the_cap(came, expected):
    course(late="grace_minutes = 15\nmax_percent = 50")
    assert run("late", email(), f"2026-03-{came}Z") == 0
    assert grades()[0] == expected


def test_a_worksheet_dates_only_the_files_that_it_is_about():
    course(NEW_YORK)
    download({MIRA: SEVEN}, *worksheet(*EARLY))
    run("export", "--format", "moodle", *worksheet(*TWO_DAYS))
    assert grades()[0] == 7
    download({MIRA: TEN}, *worksheet(*EARLY))
    assert grades()[0] == "waiting"
    download({MIRA: TEN}, *worksheet(*TWO_DAYS))
    assert grades()[0] == 7
    assert run("show", "s1") == 0


def test_a_draft_counts_only_once_it_is_submitted_or_chosen(capsys):
    course(NEW_YORK)
    download({MIRA: TEN}, *worksheet("Draft (not submitted)", EARLY[1]))
    assert (grades()[0], "It is a draft" in capsys.readouterr().out) == ("waiting", True)
    assert run("choose", number_of(MIRA)) == 0
    assert grades()[0] == 10
    assert run("undo", last_number()) == 0
    download({MIRA: TEN}, *worksheet(*TWO_DAYS))
    assert grades()[0] == 7
    download({MIRA: SEVEN}, *worksheet("Draft (not submitted)", "Friday, 6 March 2026, 9:00 AM"))
    assert grades()[0] == 7


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("late 99 1", "no submission or download 99"),
        ("late 4 1.5", "whole days"),
        ("late 4 Tuesday", "neither a number of days, nor a time"),
        ("late 4 2026-03-04", "neither a number of days, nor a time"),
        ("late 4 2026-03-04T10:00", "its offset from UTC"),
        ("extend s1 00 2026-02-04T10:00Z", "is before"),
        ("extend s1 01 2026-04-04T10:00Z", "has no due date"),
    ],
)
def test_a_slip_is_named_and_changes_nothing(command, cause, capsys):
    course()
    assert email() == 4
    assert run(*command.split()) == 2
    assert (cause in capsys.readouterr().err, last_number()) == (True, 5)
