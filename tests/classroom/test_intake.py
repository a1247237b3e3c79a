"""Every file is someone's submission, is refused with a cause, or is listed as ignored."""

import io
import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classroom.support import right, write, write_zip
from halfmeasures.classroom import admission
from halfmeasures.classroom.intake import downloads, naming, notebooks, sources
from halfmeasures.classroom.intake.times import Stamp
from halfmeasures.errors import HalfMeasuresError
from submissions import LIGHT, as_bytes, submission

NB = right()
SECOND = as_bytes(submission("01-custom-activation"))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def take(*paths, **options):
    intake = downloads.collect(notebooks.list_files(paths, Path("grades")), **options)
    admission.require_something(paths, intake.found)
    return intake


def take_as(student, *paths):
    sender = naming.plain_sender(naming.GIVEN, student)
    return downloads.collect_from([sender], notebooks.list_files(paths, Path("grades")), ()).found


def who(intake):
    return sorted(each.sender.id for each in intake.found)


def test_a_plain_folder_names_students_by_file_or_by_folder(tmp_path):
    names = ["ada.ipynb", f"bob/{LIGHT}.ipynb", f"cy/{LIGHT}/Copy of {LIGHT} (1).ipynb"]
    names += [f"{LIGHT}/di.IPYNB", "eve.ipynb.txt", "fay.json", "x (1).ipynb"]
    litter = [".ipynb_checkpoints/ada-checkpoint.ipynb", "__MACOSX/._ada.ipynb", "._ada.ipynb"]
    folder = write(tmp_path / "in", dict.fromkeys(names + litter, NB) | {"notes.pdf": "%PDF"})
    found = take(folder, folder / "ada.ipynb")
    assert who(found) == ["ada", "bob", "cy", "di", "eve", "fay", "x (1)"]
    assert {each.lesson for each in found.found} == {LIGHT}
    assert found.ignored == [str(folder / "notes.pdf")]


@pytest.mark.parametrize(
    ("names", "students"),
    [
        ("a/sam b/sam", "a b"),
        (f"a/sam/{LIGHT} b/sam/{LIGHT}", "a-sam b-sam"),
        (f"{LIGHT} {LIGHT}(1)", f"{LIGHT} {LIGHT}(1)"),
        (f"ada/{LIGHT} bob/final", "ada bob"),
        ("ada/hw bob/hw cy/hw cy/draft", "ada bob cy cy"),
        ("A/ada A/bob B/cy B/di", "ada bob cy di"),
        ("class/ada class/bob", "ada bob"),
        ("hw_1_1_ada hw_1_2_bob", "hw_1_1_ada hw_1_2_bob"),
        ("lab_00_1001_a lab_00_1002_b", "lab_00_1001_a lab_00_1002_b"),
        ("ada_2027_101_x bob_2027_102_x", "ada_2027_101_x bob_2027_102_x"),
        ("ada_1001_2027_x bob_1002_2027_x", "ada_1001_2027_x bob_1002_2027_x"),
        ("ada_1_900_x bob_2_901_x cy", "ada_1 bob_2 cy"),
        ("ada_1_900_x ada_1_901_x-1", "ada_1 ada_1"),
    ],
)
def test_a_layout_is_decided_from_all_the_files(tmp_path, names, students):
    files = {f"{name}.ipynb": NB for name in names.split()}
    assert who(take(write(tmp_path / "in", files))) == students.split()


@pytest.mark.parametrize(
    ("names", "layout", "students"),
    [
        ("lab_1_1001_ada lab_1_1002_bob", "files", "lab_1_1001_ada lab_1_1002_bob"),
        ("ada_1_1001_draft ada_1_1002_final", "canvas", "ada_1 ada_1"),
        ("hw_1001_20270301_a hw_1002_20270302_b", "files", "hw_1001_20270301_a hw_1002_20270302_b"),
        ("ada/hw bob/final", "folders", "ada bob"),
        ("A/ada A/bob B/cy", "files", "ada bob cy"),
    ],
)
def test_an_ambiguous_layout_names_the_option_that_settles_it(tmp_path, names, layout, students):
    download = write_zip(tmp_path / "d.zip", {f"{name}.ipynb": NB for name in names.split()})
    with pytest.raises(HalfMeasuresError, match=f"--layout {layout}"):
        take(download)
    assert who(take(download, layout=layout)) == students.split()


def test_known_students_settle_a_layout(tmp_path):
    folder = write(tmp_path / "in", {"ada/hw.ipynb": NB, "bob/final.ipynb": NB})
    assert who(take(folder, is_known=lambda sender: sender.id == "ada")) == ["ada", "bob"]


def test_canvas_names(tmp_path):
    names = {
        "lovelaceada_101_9001_lesson_2_3_final.ipynb": ("lovelaceada_101", False),
        "byronbob_LATE_102_9002_x.ipynb": ("byronbob_102", True),
        "LATE_anon_a8Xk2_9003_x.ipynb": ("anon_a8Xk2", True),
        "王芳_104_9004_作业.ipynb": ("王芳_104", False),
        "youngcy_105_link.html": ("youngcy_105", False),
    }
    found = take(write_zip(tmp_path / "d.zip", dict.fromkeys(names, NB))).found
    assert {h.source.parts[-1]: (h.sender.id, h.sender.late) for h in found} == names


def test_moodle_names_a_zip_inside_and_a_student_with_no_notebook(tmp_path):
    inner = write_zip(tmp_path / "inner.zip", {"work/a.ipynb": NB}).read_bytes()
    files = {
        "Ada Lovelace_11_assignsubmission_file_/a.ipynb": NB,
        "Ada Lovelace_11_assignsubmission_file_/a.pdf": "%PDF",
        "Zoë O'Neil, Jr_12_assignsubmission_file_my_1_200_work.ipynb": NB,
        "Cy_13_assignsubmission_file\\work.zip": inner,
        "Default group_assignsubmission_file/a.ipynb": NB,
        "Di_14_assignsubmission_file/a.pdf": "%PDF",
    }
    intake = take(write_zip(tmp_path / "d.zip", files))
    assert [(h.sender.id, h.sender.lms_id) for h in intake.found] == [
        ("Ada Lovelace", "11"),
        ("Zoë O'Neil, Jr", "12"),
        ("Cy", "13"),
        ("Default group", None),
        ("Di", "14"),
    ]
    assert {each.lesson for each in intake.found} == {LIGHT}
    assert "it is a PDF" in intake.found[-1].problem
    assert len(intake.ignored) == 1


def test_each_download_is_one_assignment(tmp_path):
    folder = write(tmp_path / "in", {"notes.txt": ""})
    write_zip(folder / "1.zip", {"a_1_100_x.ipynb": NB, "b_2_101_x.ipynb": b""})
    week = {"a_1_200_x.ipynb": SECOND, "b_2_201_x.ipynb": NB}
    write_zip(folder / "2.zip", week | {"c_3_202_x.ipynb": SECOND})
    found = [(each.lesson[:2], each.assignment[:2]) for each in take(folder).found]
    assert found == [("00", "00"), ("00", "00"), ("01", "01"), ("00", "01"), ("01", "01")]
    with pytest.raises(HalfMeasuresError, match=r"from as many students\. Give --lesson"):
        take(write_zip(tmp_path / "tied.zip", week))
    both = take(tmp_path / "tied.zip", lessons=[LIGHT, "01-custom-activation"]).found
    assert all(each.lesson == each.assignment for each in both)


def test_nbgraders_tree_gives_the_student_and_the_time(tmp_path):
    files = {f"ada/{LIGHT}/x (1).ipynb": NB, f"bob/{LIGHT}/{LIGHT}.ipynb": NB}
    files[f"ada/{LIGHT}/timestamp.txt"] = "2027-03-01 12:00:00.000000 -0500"
    files[f"bob/{LIGHT}/timestamp.txt"] = "whenever"
    ada, bob = take(write(tmp_path / "submitted", files)).found
    assert (ada.sender.id, ada.stamp) == ("ada", Stamp("2027-03-01T12:00:00-05:00"))
    assert (bob.sender.id, bob.stamp) == ("bob", None)
    assert bob.notes == ["Its timestamp.txt cannot be read, so its time is not known."]


@pytest.mark.parametrize(
    ("prefix", "names", "given"),
    [
        ("ada_1_90{}_", "mine-1.py more.py table.csv", "mine.py more.py table.csv"),
        ("Ada_1_assignsubmission_file/", "mine/__init__.py more.py", "mine/__init__.py more.py"),
        ("Ada_1_assignsubmission_file_", "mine.py more.py unused.py", "mine.py more.py"),
        (f"submitted/ada/{LIGHT}/", "mine.py table.csv", "mine.py table.csv"),
        ("", "mine.py more.py table.csv", "mine.py more.py"),
    ],
    ids=["canvas", "moodle", "moodle-flat", "nbgrader", "shared-folder"],
)
def test_a_notebook_gets_the_files_that_its_code_names(tmp_path, prefix, names, given):
    files = {f"{prefix.format(n)}{name}": "import more" for n, name in enumerate(names.split(), 1)}
    files[f"{prefix.format(0)}hw.ipynb"] = right("import mine", "open('table.csv')")
    for download in (write(tmp_path / "in", files), write_zip(tmp_path / "d.zip", files)):
        [found] = take(download).found
        assert sorted(found.files) == sorted(given.split())


def test_links_out_of_the_folder_and_pipes_are_not_read(tmp_path):
    folder = write(tmp_path, {"master.ipynb": NB, "in/ok.ipynb": NB}) / "in"
    (folder / "link.ipynb").symlink_to(tmp_path / "master.ipynb")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.ipynb")
    problems = {each.sender.id: each.problem for each in take(folder).found}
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


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def problems(*paths, **options):
    return {each.sender.id: each.problem for each in take(*paths, **options).found}


def test_a_students_zip_past_a_limit_costs_nobody_else(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "STUDENTS_ZIP", sources.ZipLimits(20, 2**30, 10_000))
    litter = [f"{top}/{n}.py" for top in (".venv", "x/.git", "node_modules") for n in range(20)]
    uploads = {
        "litter": {"hw.ipynb": NB} | dict.fromkeys(litter, ""),
        "full": {"hw.ipynb": NB} | dict.fromkeys(map(str, range(19)), ""),
        "many": {"hw.ipynb": NB} | dict.fromkeys(map(str, range(20)), ""),
        "long": {"hw.ipynb": NB} | {f".git/{n}": "" for n in range(200)},
        "deep": {"a.zip": zipped({"hw.ipynb": NB})},
        "last": {"hw.ipynb": NB} | dict.fromkeys(map(str, range(19)), ""),
    }
    files = {f"{name}_assignsubmission_file/a.zip": zipped(each) for name, each in uploads.items()}
    files["cut_assignsubmission_file/a.zip"] = zipped({"hw.ipynb": NB})[:-30]
    found = problems(write_zip(tmp_path / "d.zip", files))
    assert found["litter"] is found["full"] is found["last"] is None
    assert found["many"] == found["long"] == "The zip has more than the limit of 20 entries."
    assert "past the limit" in found["deep"]
    assert "truncated or damaged" in found["cut"]
    monkeypatch.setattr(sources, "STUDENTS_ZIP", sources.ZipLimits(20, 100, 10_000))
    assert "unpacks to more" in problems(tmp_path / "d.zip", lessons=[LIGHT])["full"]


def test_each_student_has_an_equal_share_of_the_files_that_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LISTED", 8)
    work = {f"{n}.png": "" for n in range(9)} | {"x/mine.py": "", "x/a.ipynb": right("import mine")}
    files = {f"Ada_1_assignsubmission_file/{n}.zip": zipped({"a.txt": ""}) for n in range(9)}
    files["Bob_2_assignsubmission_file/a.zip"] = zipped(work)
    intake = take(write_zip(tmp_path / "d.zip", files))
    *adas, bob = intake.found
    assert all("more than the limit" in each.problem for each in adas)
    assert (bob.problem, list(bob.files)) == (None, ["mine.py"])
    assert intake.ignored[0].endswith("a.zip/ (7 of its files)")


@pytest.mark.sweep
def test_3000_students_zips_and_one_whole_environment(tmp_path):
    own = zipped({"hw.ipynb": NB} | {f"pictures/{n}.png": "" for n in range(19)})
    files = {
        "ada_9999_99_a.zip": zipped({"hw.ipynb": NB} | {f".venv/{n}": "" for n in range(30_000)})
    }
    files |= {f"s{n}_{n}_{1000 + n}_hw.zip": own for n in range(1, 3000)}
    assert list(problems(write_zip(tmp_path / "d.zip", files)).values()) == [None] * 3000


def test_an_oversized_notebook_has_no_digest(tmp_path):
    bomb = write_zip(tmp_path / "bomb.zip", {"a.ipynb": NB + b" " * sources.MAX_BYTES})
    (found,) = take(bomb).found
    assert "limit of 50 MB" in found.problem
    assert found.sha256 == ""


def test_a_damaged_download_is_no_student(tmp_path):
    week = {"ada_1_100_a.zip": zipped({"a.ipynb": NB}), "bob_2_101_b.ipynb": NB}
    whole = zipped(week, zipfile.ZIP_STORED)
    end_of_adas = whole.index(b"PK\x05\x06") + 22
    flipped = whole.replace(b"lab.setup", b"lab.setop")
    for content in (whole[:100], whole[: end_of_adas + 50], flipped, b"<html>Sign in</html>"):
        folder = write(tmp_path / "in", {"week1.zip": whole, "week2.zip": content})
        mail = write(tmp_path, {"cy.ipynb": NB}) / "cy.ipynb"
        for given_paths in ([folder / "week2.zip"], [folder], [folder / "week2.zip", mail]):
            with pytest.raises(HalfMeasuresError, match=r"week2\.zip cannot be graded.* damaged"):
                take(*given_paths)


def test_one_students_damaged_zip_is_their_submission(tmp_path):
    own = zipped({f"{LIGHT}.ipynb": NB})
    folder = write(tmp_path / "in", {"ada.zip": own, "bob.zip": own[:-30]})
    for found in (problems(folder), problems(folder / "ada.zip", folder / "bob.zip")):
        assert found["ada"] is None
        assert "truncated" in found["bob"]
    (found,) = take_as("bob", folder / "bob.zip")
    assert "truncated" in found.problem


def test_an_unrelated_notebook_is_a_file_beside_the_lesson(tmp_path):
    work, other = right("%run helpers.ipynb"), json.dumps({"cells": []})
    files = {"ada_1_100_hw.ipynb": work, "ada_1_101_helpers-1.ipynb": other}
    files |= {"bob_2_102_hw.ipynb": NB, "bob_2_103_hw-1.ipynb": NB[:99], "cy_3_104_a.ipynb": other}
    ada, _, damaged, lone = take(write_zip(tmp_path / "d.zip", files)).found
    assert ada.files["helpers.ipynb"].parts[-1] == "ada_1_101_helpers-1.ipynb"
    assert (damaged.sender.id, damaged.is_unrelated, lone.is_unrelated) == ("bob_2", False, True)

    files = {"ada/hw.ipynb": work, "ada/helpers.ipynb": other, "bob/hw.ipynb": NB}
    folder = write(tmp_path / "in", files | {"bob/x.ipynb": other, "cy/x.ipynb": other})
    assert who(take(folder)) == ["ada", "bob", "cy"]
    for ada in (take(folder).found[0], *take_as("ada", folder / "ada")):
        assert (ada.problem, list(ada.files)) == (None, ["helpers.ipynb"])
    loose = write(tmp_path / "loose", {"ada.ipynb": work, "bob.ipynb": NB, "helpers.ipynb": other})
    assert who(take(loose)) == ["ada", "bob"]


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
    found = take(write_zip(folder / "d.zip", files), layout="files")
    assert [path.name for path in folder.iterdir()] == ["d.zip"]
    counted = [student.casefold() for student in who(found)]
    assert len(set(counted)) == len(files)
    with suppress(HalfMeasuresError):  # It may ask for a layout.
        counted += who(guessed := take(folder / "d.zip"))
        assert len(guessed.found) == len(files)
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
    try:
        found = take(write(tmp_path_factory.mktemp("damage"), {"d.zip": content}) / "d.zip").found
    except HalfMeasuresError as error:
        assert "d.zip cannot be graded" in str(error)
        return
    for each in found:
        assert each.problem or each.source.read() == NB
