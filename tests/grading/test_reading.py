import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from halfmeasures.grading import reading
from halfmeasures.grading.names import names_in
from halfmeasures.grading.parsed import identify, without_installs
from halfmeasures.grading.reading import Refused, read_cells
from halfmeasures.grading.recognise import recognise
from halfmeasures.lessons import all_lessons
from submissions import LIGHT, as_bytes, submission
from sweeps import sweep

CLEAN = as_bytes(submission())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner),
    max_leaves=6,
)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_encoding_and_line_end_reads_the_same(encoding):
    text = CLEAN.decode().replace("\n", "\r\n").replace('\\n"', '\\r\\n"')
    assert read_cells(text.encode(encoding)) == read_cells(CLEAN)


@pytest.mark.parametrize("ename", ["Oops", "<class 'Oops'>", "<class 'some.module.Oops'>"])
def test_a_saved_error_is_known_by_its_class_whichever_kernel_saved_it(ename):
    cell = {"cell_type": "code", "source": "x", "outputs": [{"ename": ename}]}
    [read] = read_cells(json.dumps({"cells": [cell]}).encode())
    assert read.error == "Oops"


def test_a_windows_code_page_reads_the_same():
    text = as_bytes(submission(length="größe = 'ß“ €'")).decode()
    assert read_cells(text.encode("cp1252")) == read_cells(text.encode())


def test_a_damaged_byte_does_not_garble_the_rest():
    content = as_bytes(submission(length="größe = 1  # ?!")).replace(b"?!", b"\xff")
    assert any("größe = 1  # \ufffd" in cell.source for cell in read_cells(content))


def with_output(piece, megabytes):
    pieces = piece.encode() * (megabytes * 2**20 // len(piece.encode()))
    output = b'"outputs": [{"text": [%b"\xf0\x9f\x8e\x89"]}]' % pieces
    return CLEAN.replace(b'"outputs": []', output, 1)


@pytest.mark.parametrize(
    "piece",
    ["[],", *map(sweep, ['{"a":1},', "1.5,", "NaN,", '"ab",', '"\\"",[],', f'"😀{"a" * 9999}",'])],
    ids=lambda piece: piece[:10],
)
def test_what_would_fill_the_memory_is_refused_before_it_is_built(piece, monkeypatch):
    content = with_output(piece, 45)
    monkeypatch.delattr(json, "loads")
    with pytest.raises(Refused, match="350 MB of memory"):
        read_cells(content)


@pytest.mark.parametrize(
    ("piece", "megabytes"),
    [
        ('      "[[0.1, 0.2], {\\"a\\": [], \\"b\\": []}] \\\\\\n",\n', 12),
        sweep('      "\\u001b[1m12/99\\u001b[0m ━━━━━━━━━━━━ 0s - loss: 0.5123\\n",\n', 45),
        sweep(f'"{"A" * 500_000}",', 49),
    ],
    ids=["printed-lists", "a-training-log", "pictures"],
)
def test_large_outputs_are_no_obstacle(piece, megabytes):
    assert read_cells(with_output(piece, megabytes)) == read_cells(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (CLEAN[:3000], "truncated"),
        (b"%PDF-1.7 \xff\xfe", "a PDF"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"import numpy", "not JSON"),
        ('{"cells": ["表"]}'.encode("shift_jis"), "not in UTF-8"),
        (b"[1, 2]", "no list of cells"),
        (b"7", "no list of cells"),
        (b'{"cells": [3]}', "cell 1"),
        (b'{\n<<<<<<< HEAD\n"cells": []}', "merge conflict"),
        (b"[" * 200 + b"]" * 200, "nested deeper"),
        (b"[" * 200_000, "nested deeper"),
        (json.dumps({"cells": [{}] * (reading.MAX_CELLS + 1)}).encode(), "limit is 2,000"),
        (b" " * (reading.MAX_BYTES + 1), "larger than the limit"),
        (b'{"cells": [{"cell_type": "code", "source": "1"}]}', "not a Half Measures lesson"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_lesson_is_refused_with_its_cause(content, cause):
    with pytest.raises(Refused, match=cause):
        recognise(read_cells(content))


@pytest.mark.parametrize("lesson", all_lessons(), ids=lambda lesson: lesson.id)
def test_each_lesson_is_recognised_from_its_code_alone(lesson):
    bare = [
        {"cell_type": c.cell_type, "source": c.source} for c in submission(lesson.id, False).cells
    ]
    assert recognise(read_cells(as_bytes({"cells": bare}))) is lesson


@seed(0)
@settings(max_examples=60, deadline=None, database=None)
@given(st.data())
def test_no_shuffle_or_metadata_loses_a_learners_line(data):
    nb = submission()
    nb.cells = data.draw(st.permutations(nb.cells))
    for cell in data.draw(st.lists(st.sampled_from(nb.cells), max_size=4)):
        cell[data.draw(st.sampled_from(["metadata", "id", "outputs"]))] = data.draw(JSON)
    submitted = read_cells(as_bytes(nb))
    found = identify(submitted, recognise(submitted))
    clean = identify(read_cells(CLEAN), found.lesson)
    assert found.lesson.id == LIGHT
    for name in found.lesson.points:
        assert [cell.source for cell in found.answers[name]] == [clean.own_cell(name).source]
    assert sum(cell.is_learners for cell in found.code) == 3


@pytest.mark.parametrize(
    ("source", "is_run"),
    [
        ("!pip install x", False),
        ("%pip -q uninstall \\\n  -y x", False),
        ("  !python -m pip install x", False),
        ("!apt-get install x", False),
        ("pip install x", False),
        ("!pip list", True),
        ("pip = 'install'", True),
        ("!" + "pip " * 500_000, True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_only_an_install_command_is_left_out(source, is_run):
    kept = without_installs(f"a = 1\n{source}\nb = 2").split("\n")
    assert (kept[0], len(kept), kept[2]) == ("a = 1", 3, "b = 2")
    assert kept[1] == source if is_run else kept[1].strip().startswith("pass")


@pytest.mark.parametrize(
    ("source", "binds", "reads"),
    [
        ("x = f(x)", "x", "f x"),
        ("x = 1\nprint(x)", "x", "print"),
        ("x += 1", "x", "x"),
        ("x = [x[i] for i in y]", "x", "x y"),
        ("for a in b:\n    c = a", "a c", "b"),
        ("def f(a, b=c):\n    d = a\n    return d + e + g(f)", "f", "c e g"),
        ("def f():\n    global n\n    n = 1", "f n", ""),
        ("class A(B):\n    def m(self):\n        return k", "A", "B k"),
        ("A.call = f\nrows.append(1)\nlab.hint('x')", "A rows", "A f rows lab"),
        ("import a.b, c as d\n%time y = z\n!ls", "a d y", "z magic"),
        ("%%capture\n  y = z", "y", "z"),
    ],
)
def test_what_a_cell_binds_and_reads(source, binds, reads):
    assert names_in(source)[:2] == (set(binds.split()), set(reads.split()))


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(st.integers(0, len(CLEAN)), st.integers(0, 50), st.binary(max_size=8))
def test_damaged_bytes_are_read_or_refused(start, length, junk):
    try:
        submitted = read_cells(CLEAN[:start] + junk + CLEAN[start + length :])
    except Refused as refusal:
        assert str(refusal).startswith("The ")
    else:
        assert recognise(submitted).id == LIGHT
