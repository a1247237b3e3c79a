"""Each LMS's download gives whose work a file is, and when it came. The samples are made up."""

from pathlib import Path

import pytest

from classroom.support import right, write, write_zip
from halfmeasures.classroom import lms
from halfmeasures.classroom.intake import downloads, layouts, naming, notebooks
from halfmeasures.classroom.intake.dates import read_stamp
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.classroom.intake.worksheets import participants, read_worksheet
from halfmeasures.errors import HalfMeasuresError
from submissions import LIGHT

NB = right()
HOUR, DAY = 3600, 86400


def listed(path):
    return notebooks.list_files([Path(path)], Path("grades"))


def take(files, known="", zipped=True, name="week1.zip", **options):
    """In the order in which they came."""
    path = write_zip(Path(name), files) if zipped else write(Path("in"), files)
    intake = downloads.collect(
        listed(path), is_known=lambda sender: sender.id in known.split(), **options
    )
    return sorted(intake.found, key=lambda each: each.age)


def who(found):
    return sorted(each.sender.id for each in found)


def attempt(username, clock="2027-03-01-22-10-05", title="Week 1", date="", **files):
    stem = f"{title}_{username}_attempt_{clock}"
    names = {name.replace("_", "."): content for name, content in files.items()}
    receipt = (
        f"Name: Ada (Al) Lee ({username})\nAssignment: {title}\nDate Submitted: {date}\n\n"
        "Comments:\r\nName: Bob (bob)\r\n\r\nFiles: \r\n"
    ) + "".join(f"\tOriginal filename: {n}\n\tFilename: {stem}_{n}\n\n" for n in names)
    return {f"{stem}.txt": receipt} | {f"{stem}_{n}": content for n, content in names.items()}


def export(metadata, *numbers):
    files = {f"assignment_5_export/submission_{n}/hw.ipynb": NB for n in numbers}
    return files | {"assignment_5_export/submission_metadata.yml": metadata}


def submitted_by(number, sid):
    return f"submission_{number}:\n  :submitters:\n  - :sid: {sid}\n"


# For each LMS: a student's upload, given their name, a number and the name that they chose for it.
UPLOADS = {
    "canvas": lambda name, n, file: f"{name}_{n}_{n}00_{file}",
    "moodle": lambda name, n, file: f"{name}_{n}_assignsubmission_file_{file}",
    "blackboard": lambda name, n, file: f"Week 1_{name}_attempt_2027-03-01-10-00-00_{file}",
    "brightspace": lambda name, n, file: f"{n}-40 - {name} - Mar 1, 2027 915 AM - {file}",
    "gradescope": lambda name, n, file: f"submission_{n}/{file}",
    "nbgrader": lambda name, n, file: f"submitted/{name}/{LIGHT}/{file}",
}


def download(kind, **uploads):
    files = {UPLOADS[kind](n, i, f): c for i, (n, (f, c)) in enumerate(uploads.items(), 11)}
    about = "".join(submitted_by(number, name) for number, name in enumerate(uploads, 11))
    return files | ({"submission_metadata.yml": about} if kind == "gradescope" else {})


@pytest.mark.parametrize("kind", lms.DOWNLOADS)
def test_a_download_of_one_student_or_two_zipped_or_unpacked(kind):
    work = "hw.ipynb", NB
    for files, names in (
        (download(kind, ada=work), ["ada"]),
        (download(kind, ada=work, bob=work), ["ada", "bob"]),
    ):
        for options in ({}, {"zipped": False}, {"layout": kind}, {"name": "cs_101_4711_a.zip"}):
            found = take(files, **options)
            assert sorted(each.sender.name for each in found) == names
            assert {(each.sender.kind, each.assignment) for each in found} == {(kind, LIGHT)}
        assert len(layouts.senders_in(listed("week1.zip"))) == len(names)


@pytest.mark.parametrize("kind", lms.DOWNLOADS)
def test_no_name_that_a_student_chooses_makes_a_file_anothers(kind):
    for other in lms.DOWNLOADS:
        forged = download(other, bob=("hw.ipynb", NB))
        uploads = [("a.zip", write_zip(Path("own.zip"), forged).read_bytes())]
        uploads += [(name, NB) for name in forged if "/" not in name and name.endswith("ipynb")]
        for upload in uploads:
            found = take(download(kind, ada=("hw.ipynb", NB), eve=upload))
            assert {(f.sender.kind, f.sender.name) for f in found} == {(kind, "ada"), (kind, "eve")}
            (alone,) = take(download(kind, eve=upload), known="eve_11 bob" * (kind == "canvas"))
            assert (alone.sender.kind, alone.sender.name) == (kind, "eve")


@pytest.mark.parametrize("other", [*lms.DOWNLOADS, "folders"])
def test_nor_does_a_name_in_a_students_own_folder(other):
    forged = {f"bob/{LIGHT}.ipynb": NB}
    forged = forged if other == "folders" else download(other, bob=("hw.ipynb", NB))
    files = {f"{name}/{LIGHT}.ipynb": NB for name in ("ada", "bob")}
    found = take(files | {f"eve/{n}": c for n, c in forged.items()}, known="ada bob eve")
    assert [(f.sender.kind, f.stamp) for f in found] == [(naming.FOLDER, None)] * 3
    assert who(found) == ["ada", "bob", "eve"]


def test_a_download_that_is_named_after_a_student_is_asked_about():
    files = download("moodle", ada=("hw.ipynb", NB), bob=("hw.ipynb", NB))
    with pytest.raises(HalfMeasuresError, match=r"--student eve .* --layout moodle"):
        take(files, known="eve", name="eve.zip")
    with pytest.raises(HalfMeasuresError, match="Rename it"):
        take(files, known="cs_101", name="cs_101_4711_a.zip")
    assert who(take(files, known="1", name="1.zip")) == ["ada", "bob"]


def test_a_plain_name_with_a_students_canvas_id_in_it_is_not_theirs():
    assert who(take({"hw_502_2027_a.ipynb": NB}, known="hw_502")) == ["hw_502_2027_a"]
    files = dict.fromkeys([f"{name}.ipynb" for name in ("a", "b", "c", "d", "hw_502_900_a")], NB)
    assert {each.sender.kind for each in take(files, known="hw_502")} == {naming.FILE}


def test_only_the_exchanges_own_timestamp_counts():
    early, late = "2027-03-01 10:00:00.000000 UTC", "2027-03-09 10:00:00.000000 CET"
    files = {f"{name}/{LIGHT}/{LIGHT}.ipynb": NB for name in ("ada", "eve")}
    found = take(files | {f"eve/{LIGHT}/timestamp.txt": early})
    assert [(each.sender.id, each.stamp) for each in found] == [("ada", None), ("eve", None)]
    files = {"timestamp.txt": late, "x/timestamp.txt": early, "x/hw.ipynb": NB}
    (eve,) = take({f"submitted/eve/{LIGHT}/{name}": each for name, each in files.items()})
    assert eve.stamp == Stamp("2027-03-09T10:00:00", "CET")
    assert eve.exchange == {"timestamp.txt": late}


def test_a_download_in_a_folder_called_submitted():
    files = download("canvas", ada=("hw.ipynb", NB), bob=("hw.ipynb", NB))
    assert who(take({f"submitted/a/b/{n}": c for n, c in files.items()})) == ["ada_11", "bob_12"]


def test_blackboards_attempts_are_in_the_order_of_their_times():
    date = "Monday, March 1, 2027 10:10:05 PM EST"
    files = attempt("a_7", title="Lab_1_200", date=date, hw_ipynb=NB)
    files |= attempt("a_7", "2027-02-27-10-00-00", "Lab_1_200", "27 ? 10:00 MEZ", hw_ipynb=NB)
    files |= attempt("a_7", "2027-03-05-10-00-00", "Lab_1_200")  # Only a comment.
    first, last = take(files)
    assert first.stamp == Stamp("2027-02-27T10:00:00", "MEZ")
    assert last.stamp == Stamp("2027-03-01T22:10:05", "EST")
    assert (last.sender.id, last.sender.ids, last.sender.name) == ("a_7", ("a_7",), "Ada (Al) Lee")


def test_blackboards_receipt_with_no_file_and_file_with_no_prefix():
    files = attempt("ada", hw_ipynb=NB) | attempt("bob") | attempt("cy")
    files[max(files)] += "\tOriginal filename: 作业.ipynb\n\tFilename: 4f5c.ipynb\n"
    found = {each.sender.id: each.problem for each in take(files | {"4f5c.ipynb": NB})}
    assert found == {"ada": None, "bob": "No file was attached to this attempt.", "cy": None}


@pytest.mark.parametrize(
    ("heads", "known", "ids"),
    [
        ("Week_1_van_lee Week_1_ada", "lee", "ada van_lee"),
        ("Week_1_s_ada Week_1_s_bob", "s_ada", "s_ada s_bob"),
        ("Week_van_lee", "lee", ""),
    ],
)
def test_blackboards_usernames_with_no_receipt(heads, known, ids):
    files = {f"{head}_attempt_2027-03-01-10-00-00_a.ipynb": NB for head in heads.split()}
    assert sorted(i for each in take(files, known) for i in each.sender.ids) == ids.split()


@pytest.mark.parametrize("between", ["/", " - "])
def test_brightspace_names(between):
    names = {
        "81-40 - Mary-Ann Lee - Mar 1, 2027 1205 PM": ("Mary-Ann Lee", "2027-03-01T12:05:00"),
        "81-40 - Mary-Ann Lee - Mar 1, 2027 1205 AM": ("Mary-Ann Lee", "2027-03-01T00:05:00"),
        "82-40 - Bo - Li - Mar 1, 2027 1102 PM": ("Bo - Li", "2027-03-01T23:02:00"),
        "83-40 - Cy - Mar 12, 2027 9_15\u202fAM": ("Cy", "2027-03-12T09:15:00"),
        "84-40 - Di - 2 mars 2027 2130": ("Di", "2027-03-02T21:30:00"),
    }
    files = {f"{name}{between}a - b.ipynb": NB for name in [*names, "85-40 - Ed - 3-4-2027 915 AM"]}
    unread, *found = take(files | {"index.html": "<html>"})
    assert (unread.sender.lms_id, unread.stamp) == ("85", None)
    assert [(f.sender.name, f.stamp) for f in found] == [
        (name, Stamp(clock, within=59))
        for name, clock in sorted(names.values(), key=lambda n: n[1])
    ]


def test_a_brightspace_number_beside_two_names_does_not_join_them():
    found = take({f"81-40 - {name} - Mar 1, 2027 915 AM/a.ipynb": NB for name in ("Ada", "Bob")})
    assert len({each.sender.label for each in found}) == 2


def test_a_file_sent_after_the_last_notebook_dates_it():
    work, name = right("import mine"), "81-40 - Ada - Mar {}, 2027 915 AM/{}".format
    files = {name(1, "a.ipynb"): work, name(2, "a.ipynb"): work, name(3, "mine.py"): ""}
    found = take(files | {name(4, "notes.pdf"): ""})
    assert [(f.stamp.clock[8:10], list(f.files)) for f in found] == [
        ("01", []),
        ("03", ["mine.py"]),
    ]


def test_with_student_an_lms_name_orders_the_files_and_gives_no_time():
    files = attempt("ada", "2027-03-02-10-00-00", b_ipynb=right("import mine"), mine_py="")
    path = write_zip(Path("d.zip"), files | attempt("ada", "2027-03-01-10-00-00", a_ipynb=NB))
    found = downloads.collect_from([naming.plain_sender(naming.GIVEN, "x")], listed(path), ()).found
    _, last = sorted(found, key=lambda each: each.age)
    assert (last.stamp, list(last.files)) == (None, ["mine.py"])


def test_gradescopes_submitters():
    about = """---
submission_1:
  :history:
  - :submitters: [{":sid": old}]
    :created_at: &1 2027-02-01 10:00:00 Z
  :submitters:
  - :name: No
    :sid: 0071
    :email: no@example.org
  - {":name": Bo, ":sid": 1e3}
  :created_at: &2 2027-03-01 20:00:00.500000000 -08:00
submission_2:
  :submitters:
  - :name: !!python/object/apply:os.getcwd Cy
    :sid:
    :email: cy@example.org
  :created_at: *2
"""
    unnamed, *found = take(export(about, 1, 2, 3))
    assert [(each.sender.name, each.sender.ids) for each in found] == [
        ("No", ("0071", "no@example.org")),
        ("Bo", ("1e3",)),
        ("Cy", ("cy@example.org",)),
    ]
    assert {each.stamp for each in found} == {Stamp("2027-03-01T20:00:00.500000-08:00")}
    assert (unnamed.sender.id, unnamed.sender.ids, unnamed.stamp) == ("submission_3", (), None)
    assert "does not say whose" in unnamed.notes[0]


@pytest.mark.parametrize("about", ["", "a: [", "[" * 10_000, b"a: \xff"], ids=range(4))
def test_gradescopes_metadata_that_cannot_be_read(about):
    with pytest.raises(HalfMeasuresError, match=r"submission_metadata\.yml cannot be read"):
        take(export(about, 1))


def test_gradescopes_export_without_its_metadata():
    with pytest.raises(HalfMeasuresError, match=r"has no submission_metadata\.yml"):
        take({name: NB for name in export("", 1, 2) if name.endswith("ipynb")})


def test_times_as_they_are_written():
    exact = {
        "2027-03-04 22:05:00.000000 CEST": Stamp("2027-03-04T22:05:00", "CEST"),
        "2027-03-04 22:05:00.000000 +08": Stamp("2027-03-04T22:05:00+08:00"),
        "2027-03-04T22:05:00-0330": Stamp("2027-03-04T22:05:00-03:30"),
        "2027-03-04 22:05:00 UTC": Stamp("2027-03-04T22:05:00+00:00"),
        "Thursday, 4 March 2027 22:05:00 o'clock GMT+08:00": Stamp("2027-03-04T22:05:00+08:00"),
    }
    assert {text: read_stamp(text) for text in exact} == exact
    for text in (
        "Thursday, 4 March 2027, 10:05 PM",
        "Thursday, March 4, 2027, 10:05 pm",
        "Donnerstag, 4. März 2027, 22:05",
        "jueves, 4 de marzo de 2027, 10:05 p. m.",
        "jeudi 4 mars 2027, 22:05",
        "quinta-feira, 4 mar. 2027, 22:05",
        "четверг, 4 марта 2027, 22:05",
        "torstai 4. maaliskuuta 2027, 22.05",
        "2027年 03月 4日(木曜日) 22:05",
        "2027年03月4日 星期四 下午10:05",
        "04.03.2027 22:05",
    ):
        assert read_stamp(text) == Stamp("2027-03-04T22:05:00", within=59), text
    assert read_stamp("czwartek, 4 listopada 2027, 22:05").clock.startswith("2027-11")
    for text in (
        *("-", "03/04/2027 10:00", "3/4/27 10:00", "46085.92", "2027-02-30 10:00"),
        *("4 listopada 2027, 22:05", "4 March 2027, 10:05 CH", "9999-12-31 23:59:59 -05"),
    ):
        assert read_stamp(text) is None, text


ENGLISH = "Identifier,Full name,Email,Status,Grade,Maximum Grade,Last modified (submission),x (y)"
OTHER = "ID,Nom,Courriel,{},Note,Note maximale,Modification (remis),Modification (note)"


def participant(header, status, time="Thursday, 4 March 2027, 10:05 PM"):
    text = f'{header}\nParticipant 31,Ada,a@example.org,{status},,10,"{time}",-\n'
    (found,) = participants(read_worksheet(write(Path(), {"w.csv": text}) / "w.csv"), ())
    assert found.stamp == read_stamp(time)
    return found.late_by, found.is_draft


def test_moodles_status_in_english():
    late = {
        "2 days 10 hours late - Graded": (2 * DAY + 10 * HOUR, 2 * DAY + 11 * HOUR - 1),
        "1 day late": (DAY, DAY + HOUR - 1),
        "23 hours 59 mins late": (DAY - 60, DAY - 1),
        "3 mins 1 sec late": (181, 181),
        "1 year 2 days late": (367 * DAY, 368 * DAY - 1),
        "Graded": None,
        "Assignment is overdue by: 2 days": None,
        "Extension granted until: Friday 5 March 2027 10:00 AM": (0, 0),
    }
    for said, seconds in late.items():
        assert participant(ENGLISH, f"Submitted for grading - {said}") == (seconds, False), said
    assert participant(ENGLISH, "Draft (not submitted) – 5 secs late") == ((5, 5), True)
    assert participant(ENGLISH, "Reopened") == (None, True)


def test_moodles_status_in_other_languages():
    header = OTHER.format("Statut")
    for said in (
        "Zur Bewertung abgegeben - 2 Tage 10 Stunden später - Bewertet",
        "Remis pour évaluation - En retard de 2 jours 10 heures",
        "Enviado para calificar - 2 días 10 horas después",
        "Отправлено для оценивания - Срок выполнения закончился 2 дн. 10 час. назад",
        "已经提交等待评分 - 2 天 10 小时之后",
    ):
        assert participant(header, said) == ((58 * HOUR, 59 * HOUR - 1), False), said
    assert participant(header, "Pas de travail remis - En retard de 2 jours", "-") == (None, False)
    assert participant(header, "Remis - 2 quinzaines de retard") == (None, False)
    for said in ("Brouillon (non remis)", "草稿（未提交）", "Erneut geöffnet - Bewertet"):
        assert participant(OTHER.format("Tila"), said) == (None, True), said
