"""Imports that half fail, files that came along, cleared counts and code pages."""

import json

import pytest

from grading.sweeps import named
from halfmeasures.classroom.intake import companions, sources
from halfmeasures.grading.reading import Refused
from submissions import Work

RIGHT = "def length(x):\n    return np.float16(np.linalg.norm(x.astype(float)))\n"
WRONG = "def length(x):\n    return np.float16(np.linalg.norm(x))\n"
NEEDS_HELPER = "def length(x):\n    return np.float16(np.linalg.norm(up(x)))\n"
HELPER, BAD_HELPER = "def up(x):\n    return x.astype(float)\n", "def up(x):\n    return x\n"
WITH_MATH = "def length(x):\n    return np.float16(math.hypot(*map(float, x)))\n"
ABOVE, BELOW = "test-decode", "test-length"
STARTER = Work(unsolved=["length"])["answer-length"].source.partition("\n")[2] + "\n"


def notebook(*code):
    return json.dumps({"cells": [{"cell_type": "code", "source": each} for each in code]})


def saved(folder, files):
    """The files as intake finds them, by name."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return {name: next(sources.walk(folder / name, lambda _: True)) for name in files}


@pytest.fixture
def hand_in(grade, tmp_path):
    def hand_in(work, files):
        taken = companions.named_by(bytes(work), saved(tmp_path / "sent", files))
        return grade(work, {name: source.read() for name, source in taken.items()})

    return hand_in


@pytest.mark.parametrize(
    "answer",
    named(
        2,
        first_of_two=f"import missing, math\n{WITH_MATH}",
        in_a_try=f"try:\n    import missing; import math\nexcept Exception: pass\n{WITH_MATH}",
        last_line=f"{WITH_MATH}import os, missing.part as p, math",
        from_a_module=f"from math import nope, hypot\n{WITH_MATH.replace('math.', '')}",
        semicolons=f"{WITH_MATH}import missing; import math",
        in_an_if=f"if True:\n    import missing, math\n{WITH_MATH}",
        in_the_answer=WITH_MATH.replace("\n", "\n    import missing, math\n", 1),
        timed=f"%time import missing, math\n{WITH_MATH}",
        the_fallback_still_runs=(
            f"try:\n    import os, missing\nexcept ImportError:\n    import math\n{WITH_MATH}"
        ),
    ),
)
def test_an_import_that_half_fails_binds_all_that_it_can(grade, answer):
    assert grade(Work(length=answer).run_all()).score == 10


def running(line, answer=NEEDS_HELPER):
    return Work(length=f"{line}\n{answer}").run_all()


@pytest.mark.parametrize(
    "sent",
    named(
        2,
        a_chain_with_failing_lines=(
            running('%run -i "./my helpers.ipynb"'),
            {
                "my_helpers.ipynb": notebook("!pip install x", "1 / 0", "%run more"),
                "more.ipynb": notebook("%run my_helpers.ipynb", "%run /content/drive/last.py"),
                "last.py": f"import missing, math\n{HELPER}",
            },
        ),
        the_answer_itself_below_the_starter=(
            running(STARTER, "%run helpers.ipynb"),
            {"helpers.ipynb": notebook(RIGHT).encode("utf-16")},
        ),
        plain=(running("%run helpers.ipynb"), {"helpers.ipynb": notebook(HELPER)}),
        unquoted=(running("%run my (1) aid.ipynb"), {"my (1) aid.ipynb": notebook(HELPER)}),
        escaped=(running(r"%run my\ aid"), {"my aid.py": HELPER, "aid.py": BAD_HELPER}),
        windows=(running(r"%run .\lib\aid.ipynb"), {"lib/aid.ipynb": notebook(HELPER)}),
        by_a_variable=(running("f = 'aid.ipynb'\n%run $f"), {"aid.ipynb": notebook(HELPER)}),
        a_script_that_needs_our_names=(running("%run -i aid.py", ""), {"aid.py": RIGHT}),
        an_imported_module=(
            running("from aid import up"),
            {"aid.py": f'"Mine."\nfrom __future__ import annotations\nimport missing\n{HELPER}'},
        ),
        in_a_cell_of_its_own=(
            Work(length=NEEDS_HELPER).add("%run aid.ipynb", after=ABOVE).run_all(),
            {"aid.ipynb": notebook("import aid2", "up = aid2.up"), "aid2.py": HELPER},
        ),
        it_needs_a_cell_of_ours=(
            running("%run aid.ipynb").add("WIDE = float", after=ABOVE).run_all(),
            {"aid.ipynb": notebook(HELPER.replace("float", "WIDE"))},
        ),
    ),
)
def test_a_file_that_came_along_can_be_run(hand_in, sent):
    graded = hand_in(*sent)
    assert graded.score == 10, graded.exercises


@pytest.mark.parametrize("code", named(1, starter=STARTER, wrong=WRONG, nothing="pass"))
def test_running_a_file_earns_nothing_by_itself(hand_in, code):
    reaching = "import halfmeasures.lab.grader"
    graded = hand_in(running(STARTER, "%run aid.ipynb"), {"aid.ipynb": notebook(code, reaching)})
    assert (graded.score, graded.reaches_in) == (7, [reaching])


def test_in_a_shared_folder_no_other_students_lesson_can_be_run(tmp_path):
    mine = bytes(running("%run aid.ipynb\n%run ada.ipynb\nopen('roster.csv')"))
    files = {"aid.ipynb": notebook(HELPER), "ada.ipynb": bytes(Work()), "other.ipynb": notebook()}
    found = saved(tmp_path, files | {"me.ipynb": mine, "roster.csv": "id"})
    beside = companions.modules_beside(found["me.ipynb"], {})
    assert list(companions.named_by(mine, beside)) == ["aid.ipynb"]


def around(answer, above=(), below=()):
    work = Work(length=answer)
    for cells, place in ((above, ABOVE), (below, BELOW)):
        for source in reversed(cells):
            work.add(source, after=place)
    return work


@pytest.mark.parametrize(
    "work",
    named(
        2,
        above_the_starter=around(STARTER, [RIGHT]),
        between_wrong_ones_and_wrong_helpers=around(
            WRONG, [BAD_HELPER, WRONG, NEEDS_HELPER], [HELPER, BAD_HELPER]
        ),
        overwritten_below=around(WRONG, [], [RIGHT, WRONG]),
        helper_below=around(WRONG, [NEEDS_HELPER], [HELPER]),
        helper_above_a_bad_one=around(NEEDS_HELPER, [HELPER, BAD_HELPER]),
        own_helper_mended_elsewhere=around(BAD_HELPER + NEEDS_HELPER, [HELPER]),
        helper_in_a_wrong_answers_cell=around(HELPER + WRONG, [NEEDS_HELPER, BAD_HELPER]),
        a_helpers_constant=around(
            NEEDS_HELPER,
            ["T = float", "T = 'f2'", "def up(x, t=T):\n    return x.astype(t)", BAD_HELPER],
        ),
        a_wrapper=around(WRONG, [RIGHT.replace("length", "f"), "length = f", "f = len"]),
        a_rewritten_module=around(
            f"from mine import up\n{NEEDS_HELPER}",
            [f"%%writefile mine.py\n{each}" for each in (HELPER, BAD_HELPER)],
        ),
        renamed=around(WRONG, [e.replace("length", "f") for e in (RIGHT, WRONG)]).edit(
            BELOW, "lab.check('length', f)"
        ),
    ),
)
def test_with_no_counts_a_right_answer_anywhere_earns_its_points(grade, work):
    graded = grade(work)
    assert [(each.score, each.reading) for each in graded.exercises][1] == (3, "any-order")
    assert graded.score == 10


@pytest.mark.parametrize(
    "work",
    named(
        1,
        all_wrong=around(NEEDS_HELPER, [STARTER, BAD_HELPER, WRONG], [BAD_HELPER + "x = 1"]),
        the_counts_show_that_it_was_never_checked=around(WRONG, [RIGHT]).run_all(),
        another_name=around(WRONG, [RIGHT.replace("length", "unused")]),
    ),
)
def test_no_order_makes_a_wrong_answer_right(grade, work):
    graded = grade(work)
    assert (graded.score, graded.exercises[1].other_cell) == (7, None)


def in_code_page(name, encoding):
    answer = f"def length(x):\n    {name} = x.astype(float)\n    return np.float16(np.linalg.norm({name}))"  # noqa: E501
    return bytes(Work(length=answer)).decode().encode(encoding, errors="replace")


def test_a_code_page_gets_its_grade_or_a_refusal_that_names_it(grade):
    assert grade(in_code_page("größe", "cp1252")).score == 10
    with pytest.raises(Refused, match=r"not in UTF-8.*cp1252"):
        grade(in_code_page("długość", "cp1250"))


@pytest.mark.sweep
def test_a_code_page_in_comments_alone_is_no_reason_to_refuse(grade):
    work = Work(length=f"# długość\n{WRONG}")
    assert grade(bytes(work).decode().encode("cp1250", errors="replace")).score == 7
