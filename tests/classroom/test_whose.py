"""A file goes to a student by whole fields only. What is ambiguous goes to nobody."""

from pathlib import Path

import pytest

from classroom.support import blank, download, partly, right, run, standing, write

pytestmark = pytest.mark.usefixtures("run_once")

TEN, SEVEN = right(), partly()
ROSTER = """id,username,name,email
1101,alee,Ana Lee,ana@x.org
1102,lee,Bo Lee,bo@x.org
1103,skim,Sam Kim,sam@x.org
1104,skim2,Sam Kim,kim@x.org
"""


@pytest.fixture(autouse=True)
def _course(_in_an_empty_folder):
    write(Path(), {"roster.csv": ROSTER, "course.toml": 'format = 1\nroster = "roster.csv"'})


def grades():
    return {name[:-3]: grade for name, grade in standing().items() if grade != "missing"}


def test_a_whole_name_id_or_address_is_a_students():
    download({"Ana Lee.ipynb": TEN, "lee.ipynb": SEVEN, "kim@x.org.ipynb": blank()})
    assert grades() == {"1101": 10, "1102": 7, "1104": 0}


def test_a_part_of_a_name_is_nobodys_until_the_instructor_says(capsys):
    names = ["hw1_1102_final", "Cy Lee", "Ana Lee Smith", "Sam Kim"]
    download({f"{name}.ipynb": TEN for name in [*names, "Di Prince"]})
    assert grades() == dict.fromkeys(names, "waiting") | {"Di Prince": 10}
    assert "If so: merge 1102 hw1_1102_final" in capsys.readouterr().out
    assert run("merge", "1102", names[0]) == run("confirm", "Cy Lee", "00") == 0
    assert {name: grade for name, grade in grades().items() if grade == 10}.keys() == {
        "1102",
        "Cy Lee",
        "Di Prince",
    }


def test_a_namesakes_next_file_is_in_doubt_again():
    download({"Sam Kim.ipynb": TEN, "alee.ipynb": SEVEN})
    assert run("merge", "1103", "Sam Kim") == 0
    download({"Sam Kim.ipynb": SEVEN, "alee.ipynb": SEVEN})
    assert grades() == {"1101": 7, "1103": 10, "Sam Kim": "waiting"}


def test_canvass_number_is_not_a_rosters_id():
    download({"leeana_1102_9001_hw.ipynb": TEN, "novakeli_1103_9002_hw.ipynb": SEVEN})
    assert grades() == {"1101": 10, "novakeli_1103": "waiting"}


def test_brightspaces_hour_and_number_are_nobodys_ids():
    download(
        {
            "1103-40417 - Ana Lee - Mar 1, 2026 1102 PM/hw.ipynb": TEN,
            "1103-40417 - Ana Lee - Mar 1, 2026 915 AM/hw.ipynb": SEVEN,
            "88245-40417 - Sam Kim - Mar 1, 2026 1104 AM/hw.ipynb": SEVEN,
        }
    )
    found = grades()
    assert (found.pop("1101"), list(found.values())) == (10, ["waiting"])


@pytest.mark.parametrize("order", [1, -1])
def test_blackboards_later_attempt_counts_at_its_own_time(order):
    late = "[late]\npercent_per_day = 10\n[lessons.00]\ndue = 2026-03-01T23:59:00-05:00"
    write(Path(), {"course.toml": f'format = 1\nroster = "roster.csv"\n{late}'})
    attempts = [
        ("02-27-10-00-00", "Friday, February 27, 2026 10:00:00 AM EST", SEVEN),
        ("03-02-00-10-05", "Monday, March 2, 2026 12:10:05 AM EST", TEN),
    ]
    files = {}
    for stamp, spoken, content in attempts[::order]:
        stem = f"Week 1_skim2_attempt_2026-{stamp}"
        receipt = f"Name: Sam Kim (skim2)\nAssignment: Week 1\nDate Submitted: {spoken}\n"
        files |= {f"{stem}_hw.ipynb": content, f"{stem}.txt": receipt}
    download(files)
    assert grades() == {"1104": 9}


def test_gradescopes_export_names_each_submitter(capsys):
    def submission(number, *people):
        names = "".join(f"  - :name: {n}\n    :sid: '{i}'\n    :email: {e}\n" for n, i, e in people)
        return (
            f"submission_{number}:\n  :submitters:\n{names}  :created_at: 2026-03-01 20:00:00 Z\n"
        )

    about = submission(1102, ("Ana Lee", 1101, "ana@x.org"), ("Sam Kim", "", "kim@x.org"))
    about += submission(9002, ("Bo Lee", 1103, "bo@x.org"))  # A mistyped id, which is Sam's.
    files = {"submission_1102/a.ipynb": TEN, "submission_9002/a.ipynb": SEVEN}
    for _ in range(2):
        download(files | {"submission_metadata.yml": about})
        found = grades()
        assert (found.pop("1101"), found.pop("1104"), list(found.values())) == (10, 10, ["waiting"])
    assert "very same file" not in capsys.readouterr().out


def test_a_namesake_with_another_username_or_address_is_not_the_student_on_the_roster():
    files = {}
    for username, name in (("alee2", "Ana Lee"), ("lee", "Bo Lee")):
        stem = f"Week 1_{username}_attempt_2026-02-27-10-00-00"
        files |= {f"{stem}_hw.ipynb": TEN, f"{stem}.txt": f"Name: {name} ({username})\n"}
    download(files)
    assert grades() == {"1102": 10, "alee2": "waiting"}
    rows = "Participant 7,Ana Lee,ana2@x.org,,10\nParticipant 8,Bo Lee,bo@x.org,,10"
    write(Path(), {"w.csv": f"Identifier,Full name,Email address,Grade,Maximum Grade\n{rows}"})
    download({"Ana Lee_7_assignsubmission_file/a.ipynb": SEVEN}, "--worksheet", "w.csv")
    assert "1101" not in grades()


def test_a_canvas_id_beside_another_students_name_is_listed(capsys):
    write(Path(), {"roster.csv": "id,name,canvas id\n1101,Ana Lee,502\n1102,Bo Lee,501"})
    download({"leeana_501_9001_hw.ipynb": TEN})
    assert "Canvas id, but the name of 1101 (Ana Lee)" in capsys.readouterr().out


def test_decisions_stay_with_their_students_when_a_roster_is_renumbered():
    assert run("grade", write(Path(), {"a.ipynb": TEN}) / "a.ipynb", "--student", "1101") == 0
    assert run("set-grade", "1102", "00", 4) == 0
    shifted = ROSTER.replace("1101", "1105").replace("1102", "1101") + "1102,cy,Cy Young,cy@x.org"
    write(Path(), {"roster.csv": shifted})
    assert grades() == {"1105": 10, "1101": 4}
    assert run("set-grade", "1102", "00", 6) == 0
    assert grades() == {"1105": 10, "1101": 4, "1102": 6}


def test_the_same_file_under_two_students_is_pointed_out(capsys):
    download({"1103.ipynb": blank(), "1104.ipynb": blank(), "alee.ipynb": SEVEN})
    assert "very same file" not in capsys.readouterr().out
    assert run("grade", write(Path(), {"a.ipynb": SEVEN}) / "a.ipynb", "--student", "lee") == 0
    assert "The very same file counts for 1102" in capsys.readouterr().out
    assert run("confirm", "1101", "00") == run("show") == 0
    assert "very same file" not in capsys.readouterr().out


def test_a_download_that_was_cut_short_leaves_no_trace(capsys):
    download({"leeana_501_9001_hw.ipynb": TEN, "leebo_502_9002_hw.ipynb": SEVEN})
    Path("cut.zip").write_bytes(Path("download-0.zip").read_bytes()[:9000])
    assert run("grade", "cut.zip") == 2
    assert "damaged" in capsys.readouterr().err
    assert grades() == {"1101": 10, "1102": 7}
