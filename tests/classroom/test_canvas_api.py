"""`halfmeasures canvas`, against a stand-in for Canvas on this machine."""

import functools
import io
import logging
import os
import sys
import tempfile
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from classroom import support
from classroom.canvas_server import DUE, HANG_UP, SIGNATURE, TOKEN, StandInCanvas, error, reply
from classroom.support import run, snapshot, standing, write_zip
from halfmeasures.classroom.lms.canvas.api import client, fetch, ledger, transport
from halfmeasures.classroom.records import record
from halfmeasures.classroom.records.entries import Submission
from halfmeasures.classroom.workers import backend
from halfmeasures.errors import HalfMeasuresError
from submissions import LIGHT

pytestmark = pytest.mark.usefixtures("run_once")
sweep = pytest.mark.sweep
right, partly = functools.cache(support.right), functools.cache(support.partly)

ADA, BEN, CY = 101, 102, 103
NOTEBOOK = f"{LIGHT}.ipynb"
PENALTY = "format = 1\n[late]\npercent_per_day = 10\n"


@pytest.fixture
def canvas(monkeypatch):
    """Ada has 10 of 10 and Ben 7, for an assignment out of 20. Cy has handed in nothing."""
    monkeypatch.setenv("CANVAS_API_TOKEN", TOKEN)
    made = StandInCanvas()
    for number, name in {ADA: "Ada Ant", BEN: "Ben Bee", CY: "Cy Crow"}.items():
        made.enrol(number, name)
    made.hand_in(ADA, {NOTEBOOK: right()})
    made.hand_in(BEN, {NOTEBOOK: partly()})
    yield made
    made.close()
    assert not [r for r in made.requests if not r.is_to_canvas and TOKEN in repr(r)]


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(transport, "sleep", (waited := []).append)
    return waited


def sync(canvas, *options, yes=True):
    return run("canvas", canvas.address, "--device", "cpu", "--jobs", 1, *["--yes"] * yes, *options)


def entries(kind=None):
    with record.opened(Path("grades"), dry_run=True) as kept:
        return kept.all(kind) if kind else kept.entries


def roster(*numbers):
    rows = "".join(f"s{number},Student {number}\n" for number in numbers)
    Path("roster.csv").write_text(f"student id,name\n{rows}")
    return "--roster", "roster.csv"


def when(canvas, matches, answer):
    canvas.intercept = lambda request: (answer if matches(request) else canvas.answer)(request)


def is_put_for(number):
    return lambda request: request.method == "PUT" and request.path.endswith(f"/{number}")


def test_grades_and_pages_are_posted_once_and_no_secret_is_kept(
    canvas, capsys, caplog, monkeypatch
):
    start, inherited = backend.Backend.start, []
    monkeypatch.setattr(
        backend.Backend, "start", lambda *given: inherited.append(str(os.environ)) or start(*given)
    )
    caplog.set_level(logging.DEBUG, "canvasapi")
    canvas.hand_in(BEN, {NOTEBOOK: partly()}, hours_late=-1)
    canvas.enrol(999, "Test Student", is_student=False)
    canvas.hand_in(999, {NOTEBOOK: right()})

    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14}
    [(attempt, name, page)] = canvas.pages(BEN)
    assert (attempt, name) == (2, f"{LIGHT}-feedback.html")
    assert "Ben Bee" in page and "7 / 10" in page
    assert canvas.pages(CY) == canvas.pages(999) == []
    ada = entries(Submission)[0]
    assert ada.stamp.bounds(None) == (DUE - timedelta(hours=5),) * 2
    assert (ada.sender.name, ada.late_by) == ("Ada Ant", (0, 0))
    assert ada.sender.ids == ("s101", "user101", "user101@example.edu")
    assert ada.path == f"{canvas.address}/antada_101_5001_{NOTEBOOK}"
    said = "".join(capsys.readouterr())
    assert "no grade -> 14, feedback page" in said
    assert "so not graded: Test Student" in said
    kept = b"".join(snapshot(".").values()).decode(errors="ignore")
    assert inherited and TOKEN[-8:] not in kept + said + caplog.text + "".join(inherited)
    assert SIGNATURE not in kept + said

    writes, before = canvas.writes(), entries()
    assert sync(canvas) == 0
    assert "There is nothing to post." in capsys.readouterr().out
    assert entries() == before
    assert sync(canvas, "--out", "another-marker") == 0
    assert canvas.writes() == writes


def test_nothing_is_posted_without_a_yes(canvas, capsys, monkeypatch):
    assert sync(canvas, "--dry-run") == 0
    assert "no grade -> 20" in capsys.readouterr().out
    assert list(Path().iterdir()) == []
    assert sync(canvas, yes=False) == 1
    assert "Nothing was posted, since there is no terminal" in capsys.readouterr().out

    monkeypatch.setattr(sys, "stdin", io.StringIO("\nyes\n"))
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert sync(canvas, yes=False) == 1
    assert canvas.writes() == []
    assert sync(canvas, yes=False) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14}


def test_the_zip_and_the_api_give_the_same_students(canvas):
    names = {f"antada_101_5001_{NOTEBOOK}": right(), f"beeben_102_5002_{NOTEBOOK}": partly()}
    assert run("grade", write_zip(Path("submissions.zip"), names), "--device", "cpu") == 0
    before = standing()
    assert sync(canvas) == 0
    assert standing() == before == {"antada_101 00": 10, "beeben_102 00": 7}


def test_lateness_is_canvas_own_for_each_student(canvas):
    Path("course.toml").write_text(f"{PENALTY}[lessons.00]\ndue = {DUE.isoformat()}\n")
    canvas.enrol(104, "Di Deer", due=DUE + timedelta(days=3))
    canvas.enrol(105, "Ed Elk", due=None)
    for number in (ADA, CY, 104, 105):
        canvas.hand_in(number, {NOTEBOOK: right()}, hours_late=25)
    canvas.submissions[CY]["late_policy_status"] = "none"
    assert sync(canvas) == 0
    late_by = {int(each.sender.lms_id): each.late_by for each in entries(Submission)}
    assert late_by == {ADA: (90000, 90000), BEN: (0, 0), CY: (0, 0), 104: (0, 0), 105: None}
    assert canvas.grades() == {ADA: 16, BEN: 14, CY: 20, 104: 20, 105: 16}

    for days, grade in ((1, 18), (0, 16)):
        canvas.submissions[ADA]["cached_due_date"] = DUE + timedelta(days=days)
        assert sync(canvas) == 0
        assert canvas.grades()[ADA] == grade


def test_a_grade_that_waits_is_not_posted(canvas, capsys):
    Path("course.toml").write_text(f"{PENALTY}[lessons.00]\ndue = {DUE.isoformat()}\n")
    Path("by-email.ipynb").write_bytes(right())
    run("grade", "by-email.ipynb", "--student", "s103", "--device", "cpu", *roster(ADA, BEN, CY))
    assert sync(canvas) == 1
    assert (canvas.grades(), canvas.pages(CY)) == ({ADA: 20, BEN: 14}, [])
    assert "Left out of Canvas (1):\n  s103" in capsys.readouterr().out
    assert run("late", entries(Submission)[0].number, 1) == sync(canvas) == 0
    assert canvas.grades()[CY] == 18


@sweep
def test_namesakes_each_get_their_own_grade(canvas):
    canvas.users[BEN] |= {"name": "Ada Ant", "sortable_name": "Ant, Ada"}
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14}


def test_late_work_is_never_penalised_twice(canvas, capsys):
    canvas.late_policy = 25
    canvas.hand_in(ADA, {NOTEBOOK: right()}, hours_late=1)
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 15, BEN: 14}
    writes = canvas.writes()
    assert sync(canvas) == 0
    Path("course.toml").write_text(PENALTY)
    assert sync(canvas) == 2
    assert "would lose points twice" in capsys.readouterr().err
    assert canvas.writes() == writes


def test_decisions_reach_canvas_and_only_our_own_are_taken_back(canvas, capsys):
    canvas.enrol(104, "Di Deer")
    canvas.hand_in(104, {NOTEBOOK: right()})
    canvas.submissions[104]["excused"] = True
    canvas.submissions[BEN]["entered_score"] = 3.0
    assert sync(canvas, *roster(ADA, BEN, CY, 104)) == 0
    assert "3 -> 14, replacing a grade that was not posted from here" in capsys.readouterr().out

    assert run("excuse", "s101", "00") == run("set-grade", "s103", "00", 11) == 0
    decisions = entries()[-2:]
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: "EX", BEN: 14, CY: 22, 104: "EX"}
    assert "gets 22, above the maximum of 20" in capsys.readouterr().out

    for decision in decisions:
        assert run("undo", decision.number) == 0
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14, 104: "EX"}
    assert len(canvas.pages(ADA)) == 1

    canvas.submissions[ADA] |= {"excused": True, "entered_score": None}
    canvas.submissions[CY]["entered_score"] = 22.0
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: "EX", BEN: 14, CY: 22, 104: "EX"}


def test_a_new_attempt_is_graded_again_or_loses_the_old_grade(canvas, capsys):
    assert sync(canvas) == 0
    canvas.hand_in(ADA, {}, hours_late=-1)
    canvas.hand_in(BEN, {NOTEBOOK: partly()}, hours_late=-1)
    assert sync(canvas) == 1
    assert canvas.grades() == {BEN: 14}
    assert canvas.submissions[BEN]["grade_matches_current_submission"]
    assert [page[0] for page in canvas.pages(BEN)] == [1, 2]
    assert fetch.NO_FILE in capsys.readouterr().out


@pytest.mark.parametrize("method", ["POST", "PUT"], ids=["before the check", "after it"])
def test_work_that_is_handed_in_meanwhile_gets_no_stale_grade(canvas, capsys, method):
    def resubmit(request):
        canvas.intercept = canvas.answer
        canvas.hand_in(BEN, {NOTEBOOK: right()}, hours_late=-1)
        return canvas.answer(request)

    when(canvas, lambda r: r.method == method and f"/submissions/{BEN}" in r.path, resubmit)
    assert sync(canvas) == 2
    assert canvas.grades() == {ADA: 20}
    assert "handed in again" in capsys.readouterr().out
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 20}


def test_an_excuse_that_is_made_meanwhile_stays(canvas):
    def excuse(request):
        canvas.submissions[BEN]["excused"] = True
        return canvas.answer(request)

    when(canvas, is_put_for(ADA), excuse)
    assert sync(canvas) == 2
    assert canvas.grades() == {ADA: 20, BEN: "EX"}


@pytest.mark.parametrize("is_taken", [False, True], ids=["an error", "a lost reply"])
def test_the_same_command_finishes_what_failed_halfway(canvas, capsys, is_taken):
    canvas.hand_in(CY, {NOTEBOOK: right()})
    canvas.confirms_by_redirect = is_taken
    fail = (lambda r: canvas.answer(r) and HANG_UP) if is_taken else (lambda r: error(500, "Oops"))
    when(canvas, is_put_for(BEN), fail)
    assert sync(canvas) == 2
    said = capsys.readouterr().out
    assert "Posted for 2 of 3 students." in said and "same command again" in said
    assert canvas.grades() == {ADA: 20, CY: 20} | ({BEN: 14} if is_taken else {})

    canvas.intercept = canvas.answer
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14, CY: 20}
    assert [len(canvas.pages(number)) for number in (ADA, BEN, CY)] == [1, 1, 1]


def test_a_grade_that_was_never_recorded_as_posted_can_still_be_withdrawn(canvas, monkeypatch):
    enter = ledger.enter
    with monkeypatch.context() as patch:  # As if it were killed after the last request.
        patch.setattr(ledger, "enter", lambda *given: given[1] == ledger.POSTED or enter(*given))
        assert sync(canvas) == 0
    assert run("drop", entries(Submission)[1].number) == 0
    assert sync(canvas) == 1
    assert canvas.grades() == {ADA: 20}
    assert run("undo", entries(Submission)[0].download) == 0
    assert sync(canvas, "--lesson", "00") == 1
    assert canvas.grades() == {}


@sweep
def test_an_outage_is_not_waited_out_for_every_student(canvas):
    for number in range(200, 206):
        canvas.enrol(number, f"Student {number}")
        canvas.hand_in(number, {NOTEBOOK: right()})
    when(canvas, lambda request: request.method == "POST", lambda _: error(503, "Down"))
    assert sync(canvas) == 2
    assert len(canvas.writes()) == client.Patience.LIMIT


def test_rate_limits_are_waited_out(canvas, waits):
    def throttle(request):
        if len(canvas.requests) % 3:
            return reply(b"403 Forbidden (Rate Limit Exceeded)", (403, 429)[len(waits) % 2])
        return canvas.answer(request)

    canvas.intercept = throttle
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14}
    assert len(canvas.pages(ADA)) == 1
    assert set(waits) == {1, 2}


def test_a_file_that_cannot_be_fetched_costs_nobody_else_and_hides_no_attempt(canvas, capsys):
    assert sync(canvas) == 0
    _, beside = canvas.hand_in(BEN, {NOTEBOOK: partly(), "mine.py": b"x = 1"}, hours_late=-1)
    canvas.hand_in(CY, {NOTEBOOK: right()})

    def break_file():
        when(canvas, lambda r: r.path == f"/{beside['id']}", lambda _: reply(b"<h1>Log in</h1>"))

    break_file()
    assert sync(canvas) == 1
    assert canvas.grades() == {ADA: 20, BEN: 14, CY: 20}
    assert "could not be fetched" in capsys.readouterr().out
    assert standing()["beeben_102 00"] == "refused"

    canvas.intercept = canvas.answer
    assert sync(canvas) == 0
    assert standing()["beeben_102 00"] == 7
    before = entries(Submission)
    break_file()
    assert sync(canvas) == 1
    assert (entries(Submission), canvas.grades()[BEN]) == (before, 14)


def test_odd_names_and_huge_files_concern_only_their_sender(canvas, capsys):
    canvas.users[ADA]["sortable_name"] = "../Änt_7_" + "é" * 200
    canvas.hand_in(ADA, {"../../a\\b/" + "長" * 250 + ".ipynb": right()})
    _, film = canvas.hand_in(BEN, {NOTEBOOK: partly(), "film.mp4": b""})
    [huge] = canvas.hand_in(CY, {NOTEBOOK: b""})
    film["size"] = huge["size"] = 2**32
    assert sync(canvas) == 1
    assert canvas.grades() == {ADA: 20, BEN: 14}
    said = "".join(capsys.readouterr())
    assert "larger than the limit of 50 MB" in said
    assert not [r for r in canvas.requests if r.path in (f"/{film['id']}", f"/{huge['id']}")]
    kept = b"".join(snapshot(".").values()).decode(errors="ignore")
    assert f"{tempfile.gettempdir()}/hm-" not in said + str(entries(Submission))
    assert f"{tempfile.gettempdir()}/hm-" not in kept


def test_a_zip_is_its_senders_whatever_its_files_are_called(canvas):
    names = (f"antada_101_9001_{NOTEBOOK}", f"nobody_777_9002_{NOTEBOOK}")
    packed = write_zip(Path("work.zip"), dict.fromkeys(names, partly()))
    canvas.hand_in(CY, {"work.zip": packed.read_bytes()})
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14, CY: 14}


def test_a_download_stops_at_the_limit(canvas):
    [file] = canvas.hand_in(CY, {"large.ipynb": bytes(2**22)})
    content = client.CanvasClient(client.read_address(canvas.address), TOKEN).download(
        file["url"], 100
    )
    assert 100 < len(content) < 2**20


def test_a_group_shares_a_grade_and_never_a_page(canvas, capsys):
    canvas.assignment["group_category_id"], canvas.groups = 9, {1: [ADA, CY], 2: [BEN]}
    canvas.hand_in(ADA, {NOTEBOOK: right()})
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14, CY: 20}
    [(_, _, page)] = canvas.pages(CY)
    assert "Cy Crow" in page

    assert run("set-grade", "crowcy_103", "00", 5) == 0
    assert sync(canvas) == 1
    assert canvas.grades() == {ADA: 20, BEN: 14, CY: 20}
    assert "would give one to all" in capsys.readouterr().out
    canvas.assignment["grade_group_students_individually"] = True
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14, CY: 10}


@pytest.mark.parametrize(
    ("settings", "grades"),
    [
        ({"points_possible": 0}, {}),
        ({"grading_type": "gpa_scale", "points_possible": 40 / 7}, {ADA: 5.71, BEN: 4}),
        pytest.param({"points_possible": None}, {}, marks=sweep),
        pytest.param({"grading_type": "pass_fail"}, {}, marks=sweep),
        pytest.param({"grading_type": "percent"}, {ADA: 20, BEN: 14}, marks=sweep),
    ],
    ids=str,
)
def test_each_way_of_grading_gets_the_score_or_none(canvas, settings, grades):
    canvas.assignment |= settings
    assert sync(canvas) == (0 if grades else 1)
    assert canvas.grades() == pytest.approx(grades)
    assert len(canvas.pages(ADA)) == 1


@sweep
def test_a_lesson_worth_nothing_in_the_course_file_still_has_its_share(canvas):
    Path("course.toml").write_text("format = 1\n[lessons.00]\npoints = 0\n")
    assert sync(canvas) == 0
    assert canvas.grades() == {ADA: 20, BEN: 14}


def test_another_assignments_grades_are_not_posted_to_this_one(canvas, capsys):
    last_week = write_zip(Path("last-week.zip"), {f"crowcy_103_4001_{NOTEBOOK}": right()})
    assert run("grade", last_week, "--device", "cpu") == 0
    assert sync(canvas) == 2
    assert "Give --lesson" in capsys.readouterr().err
    assert canvas.writes() == []
    canvas.assignment["name"] = "Lab 00: float16"
    assert sync(canvas) == 1
    assert canvas.grades() == {ADA: 20, BEN: 14}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (reply(b"<html>Log in</html>"), "did not answer as Canvas's API does"),
        (error(403, f"{TOKEN} may not"), "does not let the token's owner"),
        (error(404, "Gone"), "no such course"),
        (reply(b"", 429), "still over its rate limit"),
        (reply({"id": 1, "name": "A", "anonymize_students": True}), "graded anonymously"),
        (reply({"id": 1, "name": "A", "moderated_grading": True}), "is moderated"),
        (HANG_UP, "The connection to http://127.0.0.1"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_assignment_that_cannot_be_used_changes_nothing(canvas, capsys, waits, answer, message):
    canvas.intercept = lambda _: answer
    assert sync(canvas) == 2
    said = capsys.readouterr().err
    assert message in said and TOKEN not in said
    assert len(canvas.requests) == 1 + len(waits) <= 1 + len(transport.WAITS)
    assert list(Path().iterdir()) == []


def test_a_silent_server_is_given_up_on(canvas, capsys, monkeypatch):
    monkeypatch.setattr(transport, "TIMEOUT", 0.05)
    done = threading.Event()
    canvas.intercept = lambda _: done.wait(60) and HANG_UP
    assert sync(canvas) == 2
    done.set()
    assert "No answer came" in capsys.readouterr().err


def test_a_next_page_on_another_host_is_not_followed(canvas, capsys):
    link = f'<{canvas.file_site}/api/v1/courses/12/users?page=2>; rel="next"'
    when(canvas, lambda request: request.path.endswith("/users"), lambda _: reply([], Link=link))
    assert sync(canvas) == 2
    assert "goes on at another address" in capsys.readouterr().err
    assert all(request.is_to_canvas for request in canvas.requests)


@pytest.mark.parametrize(
    ("token", "message"),
    [("", "is not set"), ("7~pasted\nin two", "has a space"), ("7~expired", "does not accept")],
)
def test_a_bad_token_is_explained_and_not_shown(canvas, capsys, monkeypatch, token, message):
    monkeypatch.setenv("CANVAS_API_TOKEN", token)
    assert sync(canvas) == 2
    said = capsys.readouterr().err
    assert message in said and "7~" not in said


def test_addresses_are_read_without_any_request():
    plain = "https://canvas.example.edu/courses/12/assignments/345"
    typed = " https://me:pw@Canvas.Example.edu:443/courses/12/assignments/345/edit?access_token=x#a"
    assert str(client.read_address(typed)) == plain
    with pytest.raises(HalfMeasuresError, match="is not https"):
        client.read_address(plain.replace("https", "http"))
    for wrong in ("https://canvas.example.edu/courses/12", "345", plain.replace(".edu", ".edu:x")):
        with pytest.raises(HalfMeasuresError, match="not an assignment's address"):
            client.read_address(wrong)
