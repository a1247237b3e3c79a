"""Every file is someone's hand-in, is refused with a cause, or is listed as ignored."""

import io
import os
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classroom.support import blank, right, write, write_zip
from halfmeasures.classroom.intake import downloads as intake
from halfmeasures.classroom.intake import sources
from halfmeasures.classroom.intake.rosters import read_roster
from halfmeasures.classroom.records import people as students
from halfmeasures.classroom.records.report import Result
from halfmeasures.errors import HalfMeasuresError
from submissions import LIGHT

NB, OTHER = right(), blank()
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def take(*paths, roster=None, earlier=(), lessons=()):
    found = intake.collect(paths, Path("grades"), lessons)
    students.assign(found.handins, roster, earlier)
    return found


def who(found):
    return sorted((h.student, h.source.parts[-1]) for h in found.handins if not h.superseded_by)


def problem(path):
    (handin,) = take(path).handins
    return handin.problem


def test_a_plain_folder_names_students_by_file_or_by_folder(tmp_path):
    names = ["ada.ipynb", f"bob/{LIGHT}.ipynb", f"cy/{LIGHT}/Copy of {LIGHT} (1).ipynb"]
    names += [f"{LIGHT}/di.IPYNB", "eve.ipynb.txt", "fay.json", "x (1).ipynb"]
    litter = [".ipynb_checkpoints/ada-checkpoint.ipynb", "__MACOSX/._ada.ipynb", "._ada.ipynb"]
    folder = write(tmp_path / "in", dict.fromkeys(names + litter, NB) | {"notes.pdf": "%PDF"})
    found = take(folder, folder / "ada.ipynb")
    assert [s for s, _ in who(found)] == ["ada", "bob", "cy", "di", "eve", "fay", "x (1)"]
    assert {handin.lesson for handin in found.handins} == {LIGHT}
    assert found.ignored == [str(folder / "notes.pdf")]


@pytest.mark.parametrize(
    "names",
    [
        ["a/sam.ipynb", "b/sam.ipynb"],
        [f"a/sam/{LIGHT}.ipynb", f"b/sam/{LIGHT}.ipynb"],
        [f"{LIGHT}.ipynb", f"{LIGHT} (1).ipynb"],
        ["sam.ipynb", "a/Sam.ipynb", "a-sam.ipynb", f"sam/{LIGHT}.ipynb"],
        ["hw_1_1_ada.ipynb", "hw_1_2_bob.ipynb"],
        ["Sam Lee_7_assignsubmission_file/a.ipynb", "Sam Lee_8_assignsubmission_file/a.ipynb"],
    ],
)
def test_two_students_are_never_merged(tmp_path, names):
    found = take(write(tmp_path / "in", dict.fromkeys(names, NB)))
    assert len({student.casefold() for student, _ in who(found)}) == len(names)


def test_a_moodle_namesake_in_a_later_download_keeps_apart_and_ids_stay(tmp_path):
    first = Result("a", "Sam Lee", LIGHT, came_from="moodle", lms_id="7")
    second = Result("b", "Sam Lee_8", LIGHT, came_from="moodle", lms_id="8")
    for number, earlier, expected in [(8, [first], "Sam Lee_8"), (7, [first, second], "Sam Lee")]:
        name = f"Sam Lee_{number}_assignsubmission_file_a.ipynb"
        download = write_zip(tmp_path / f"{number}.zip", {name: NB})
        assert who(take(download, earlier=earlier)) == [(expected, name)]


def test_canvas_names(tmp_path):
    names = {
        "lovelaceada_101_9001_lesson_2_3_final.ipynb": ("lovelaceada_101", False),
        "byronbob_LATE_102_9002_x.ipynb": ("byronbob_102", True),
        "LATE_anon_a8Xk2_9003_x.ipynb": ("anon_a8Xk2", True),
        "王芳_104_9004_作业.ipynb": ("王芳_104", False),
    }
    found = take(write_zip(tmp_path / "d.zip", dict.fromkeys(names, NB)))
    assert {h.source.parts[-1]: (h.student, h.sender.late) for h in found.handins} == names


def test_moodle_names_a_zip_inside_and_a_student_with_no_notebook(tmp_path):
    inner = write_zip(tmp_path / "inner.zip", {"work/a.ipynb": NB}).read_bytes()
    files = {
        "Ada Lovelace_11_assignsubmission_file_/a.ipynb": NB,
        "Ada Lovelace_11_assignsubmission_file_/a.pdf": "%PDF",
        "Zoë O'Neil, Jr_12_assignsubmission_file_my_1_200_work.ipynb": NB,
        "Cy_13_assignsubmission_file\\work.zip": inner,
        "Di_14_assignsubmission_file/a.pdf": "%PDF",
    }
    found = take(write_zip(tmp_path / "d.zip", files))
    lessons = {(h.student, h.sender.lms_id): h.lesson for h in found.handins}
    assert lessons == {
        ("Ada Lovelace", "11"): LIGHT, ("Zoë O'Neil, Jr", "12"): LIGHT, ("Cy", "13"): LIGHT,
        ("Di", "14"): None,
    }  # fmt: skip
    assert "it is a PDF" in found.handins[-1].problem
    assert len(found.ignored) == 1


def test_the_newest_hand_in_counts_and_both_say_so(tmp_path):
    files = {"ada_1_1000_x-1.ipynb": NB, "ada_LATE_1_999_x.ipynb": OTHER}
    newer, older = take(write_zip(tmp_path / "d.zip", files)).handins
    assert (newer.superseded_by, older.superseded_by) == (None, newer.source.path)
    assert "newest of 2" in newer.notes[0]
    assert "Superseded" in older.notes[0]

    folder = write(tmp_path / "in", {f"ada/{LIGHT}.ipynb": NB, f"ada/{LIGHT} (1).ipynb": OTHER})
    os.utime(folder / "ada" / f"{LIGHT} (1).ipynb", (1, 1))
    assert who(take(folder)) == [("ada", f"{LIGHT}.ipynb")]


def test_an_old_download_graded_again_does_not_undo_a_resubmission(tmp_path):
    later = Result("late.zip/x", "ada_1", LIGHT, came_from="canvas", attachment=2000)
    download = write_zip(tmp_path / "d.zip", {"ada_1_1000_x.ipynb": NB})
    assert take(download, earlier=[later]).handins[0].superseded_by == "late.zip/x"


def test_a_damaged_newer_hand_in_is_not_covered_by_an_older(tmp_path):
    files = {"ada_1_100_x.ipynb": NB, "ada_1_101_x-1.ipynb": NB[: len(NB) // 2]}
    assert who(take(write_zip(tmp_path / "d.zip", files))) == [("ada_1", "ada_1_101_x-1.ipynb")]


def test_nbgraders_tree_gives_the_student_and_the_time(tmp_path):
    files = {f"ada/{LIGHT}/x (1).ipynb": NB, f"bob/{LIGHT}/{LIGHT}.ipynb": NB}
    files[f"ada/{LIGHT}/timestamp.txt"] = "2027-03-01 12:00:00.000000 -0500"
    files[f"bob/{LIGHT}/timestamp.txt"] = "whenever"
    ada, bob = take(write(tmp_path / "submitted", files)).handins
    assert (ada.student, ada.time.isoformat()) == ("ada", "2027-03-01T17:00:00+00:00")
    assert (bob.student, bob.time) == ("bob", None)
    assert "cannot be read" in bob.notes[0]


def test_a_roster_gives_ids_and_keys(tmp_path):
    text = "id,name,email,canvas id\ns1,Ada Lovelace,ada@example.org,101\ns2,Bob Byron,,\n"
    roster = read_roster(write(tmp_path, {"r.csv": text}) / "r.csv")
    names = ["a_101_900_x.ipynb", "Byron Bob_5_assignsubmission_file/x.ipynb", "cy.ipynb"]
    download = write_zip(tmp_path / "d.zip", dict.fromkeys(names, NB))
    found = take(download, roster=roster).handins
    assert {h.student: h.keys for h in found} == {
        "s1": ["s1", "ada@example.org"], "s2": ["s2"], "cy": ["cy"],
    }  # fmt: skip
    assert [h.keys for h in take(download).handins] == [None] * 3


def test_a_roster_id_joins_one_students_files_and_a_name_does_not(tmp_path):
    roster = read_roster(write(tmp_path, {"r.csv": "id,name\ns1,Ada\ns2,Sam\n"}) / "r.csv")
    names = ["a/s1.ipynb", "b/s1.ipynb", "a/Sam.ipynb", "b/Sam.ipynb"]
    found = take(write(tmp_path / "in", dict.fromkeys(names, NB)), roster=roster)
    assert [student for student, _ in who(found)] == ["a-s2", "b-s2", "s1"]


def test_another_lesson_than_the_one_asked_for_is_refused(tmp_path):
    (handin,) = take(write(tmp_path / "in", {"a.ipynb": NB}), lessons=["01-other"]).handins
    assert handin.lesson is None
    assert f"is {LIGHT}, and not 01-other" in handin.problem


def test_links_out_of_the_folder_and_pipes_are_not_read(tmp_path):
    folder = write(tmp_path, {"master.ipynb": NB, "in/ok.ipynb": NB}) / "in"
    (folder / "link.ipynb").symlink_to(tmp_path / "master.ipynb")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.ipynb")
    problems = {handin.student: handin.problem for handin in take(folder).handins}
    assert problems.keys() == {"link", "ok", "pipe"}
    assert "is not followed" in problems["link"]
    assert "not an ordinary file" in problems["pipe"]


def test_nothing_to_grade_is_an_error(tmp_path):
    with pytest.raises(HalfMeasuresError, match="no file or folder"):
        take(tmp_path / "absent")
    with pytest.raises(HalfMeasuresError, match="no notebook in"):
        take(write(tmp_path / "in", {"a.pdf": "%PDF"}))
    with pytest.raises(HalfMeasuresError, match="another --out"):
        take(write(tmp_path / "grades" / "autograded", {"a.ipynb": NB}))


def test_a_zip_past_a_limit_is_refused(tmp_path, monkeypatch):
    many = dict.fromkeys(map(str, range(sources.MAX_ENTRIES + 1)), "")
    assert "20,000 entries" in problem(write_zip(tmp_path / "many.zip", many))
    bomb = write_zip(tmp_path / "bomb.zip", {"a.ipynb": bytes(sources.MAX_BYTES + 9)})
    assert "limit of 50 MB" in problem(bomb)
    content = NB
    for name in ("a.ipynb", "b.zip", "c.zip"):
        content = write_zip(tmp_path / "deep.zip", {name: content}).read_bytes()
    assert "past the limit" in problem(tmp_path / "deep.zip")
    assert "damaged" in problem(write(tmp_path, {"cut.zip": content[:-30]}) / "cut.zip")
    monkeypatch.setattr(sources, "MAX_UNPACKED", sources.MAX_BYTES)
    assert "unpacks to more" in problem(bomb)


_PART = st.one_of(
    st.sampled_from(["..", ".", "", "C:", "sam", "Sam", LIGHT, "submitted", "sam_1_200_x", "-"]),
    st.sampled_from(["Sam_1_assignsubmission_file", "_2_assignsubmission_file", "é" * 150]),
    st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8),
)


@seeded
@given(st.lists(st.lists(_PART, min_size=1, max_size=4), min_size=1, max_size=6))
def test_any_names_give_each_file_a_safe_place_of_its_own(tmp_path_factory, paths):
    folder = tmp_path_factory.mktemp("names")
    files = dict.fromkeys(("/".join(parts) + ".ipynb" for parts in paths), NB)
    found = take(write_zip(folder / "d.zip", files))
    assert [path.name for path in folder.iterdir()] == ["d.zip"]
    assert len(found.handins) == len(files)
    counted = [student.casefold() for student, _ in who(found)]
    assert len(set(counted)) == len(counted)
    for student in counted:
        assert (folder / student).resolve().parent == folder
        assert len(student.encode()) < 200


@seeded
@given(st.lists(st.tuples(st.integers(-260, 80), st.integers(0, 255)), min_size=1, max_size=4))
def test_any_damage_to_a_zip_is_refused_or_harmless(tmp_path_factory, damage):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("ada.ipynb", "bob.ipynb"):
            archive.writestr(zipfile.ZipInfo(name), NB, zipfile.ZIP_DEFLATED)
    content = bytearray(stream.getvalue())
    for position, value in damage:
        content[position] = value
    found = take(write(tmp_path_factory.mktemp("damage"), {"d.zip": content}) / "d.zip")
    for handin in found.handins:
        assert handin.problem or handin.source.read() == NB
