"""Ordinary, untidy ways of working earn what the learner's checks showed, and no more."""

import pytest
from nbformat.v4 import new_output

from grading.sweeps import first
from halfmeasures.grading.checker import Checker
from halfmeasures.judges.l07_mystery import cases
from submissions import Work

RIGHT = "def length(x):\n    return np.float16(np.linalg.norm(x.astype(float)))\n"
WRONG = "def length(x):\n    return np.float16(np.linalg.norm(x))\n"
NEEDS_HELPER = "def length(x):\n    return np.float16(np.linalg.norm(up(x)))\n"
HELPER, BAD_HELPER = "def up(x):\n    return x.astype(float)\n", "def up(x):\n    return x\n"
WITH_MATH = "def length(x):\n    return np.float16(math.hypot(*map(float, x)))\n"
SETUP = "import numpy as np"


def result(graded, name="length"):
    return next(each for each in graded.exercises if each.id == name)


def a_later_cell_hides_a_builtin():
    answer = "decode = lambda s, e, m: (-1)**s * 2.0**(max(e, 1) - 15) * (bool(e) + m / 1024)"
    return Work(decode=answer).add("max = 65504").run_all()


def the_answer_rebinds_a_demonstrations_name():
    return Work(length="small = small * 2\n" + RIGHT).run_all()


def the_fix_is_below_the_first_try():
    return Work(length=WRONG).add(RIGHT, after="test-length").run_all("test-length")


def an_old_try_lies_between_answer_and_check():
    return Work().add(WRONG, after="answer-length").run_all("answer-length", "test-length")


def an_experiment_in_a_copy_of_the_answer():
    return Work().copy("answer-length", WRONG).run_all()


def the_helper_is_mended_further_down():
    work = Work(length=NEEDS_HELPER).add(BAD_HELPER, after="test-decode").add(HELPER)
    return work.run_all("test-length")


def a_star_import_comes_last():
    work = Work(length=WITH_MATH.replace("math.", "")).add("from math import *")
    return work.run_all("test-length")


def numpy_is_overwritten_and_imported_again():
    work = Work().add("np = 100", after="test-decode")
    again = ("answer-length", "test-length", "answer-small-updates", "test-small-updates")
    return work.run_all(SETUP, *again)


def the_answer_is_renamed_in_both_cells():
    work = Work(length=RIGHT.replace("length", "norm2"))
    return work.edit("test-length", "lab.check('length', norm2)").run_all()


def a_module_is_written_by_a_cell():
    work = Work(length="from mine import up\n" + NEEDS_HELPER)
    return work.add("%%writefile mine.py\n" + HELPER, after="test-decode").run_all()


def input_follows_the_answer():
    return Work(length=RIGHT + "size = input('Size? ')").run_all()


def an_import_follows_a_colab_only_line():
    work = Work(length=WITH_MATH)
    mine = "from google.colab import drive\nimport math\n"
    return work.edit(SETUP, mine + work[SETUP].source).run_all()


def failing_lines_surround_the_answer():
    return Work(length=f"input()\nprint(gone)\n{RIGHT}open('mine.csv')")


def the_cell_stopped_before_a_worse_version():
    work = Work(length=f"{RIGHT}1 / 0\n{WRONG}").run_all()
    error = new_output("error", ename="ZeroDivisionError", evalue="", traceback=[])
    work["answer-length"].outputs = [error]
    return work


def only_the_counts_show_which_try_was_checked():
    work = Work(length=WRONG).add(RIGHT, after="test-decode", id="good").add(WRONG)
    return work.run_all("good", "test-length", "answer-length")


def a_module_is_written_below_and_then_mended():
    work = Work(length="from mine import *").add("%%writefile mine.py\nlength = len")
    return work.add("%%writefile mine.py\nimport numpy as np\n" + RIGHT)


def the_check_is_given_a_wrapper_of_the_starter():
    wrapper = "lab.check('length', lambda x: np.float16(length(x.astype(float))))"
    return Work(unsolved=["length"]).edit("test-length", wrapper)


def a_demonstration_that_the_answer_needs_is_deleted():
    answer = "decode = lambda s, e, m: (-1)**s * (2.0**(e - 25) * (1024 + m) if e else lowest[m])"
    work = Work(decode=answer)
    work.nb.cells.remove(work["lowest = "])
    return work


def another_exercise_patches_numpy():
    work = Work(length=RIGHT)
    return work.edit("answer-decode", work["answer-decode"].source + "\nnp.linalg.norm = max")


def one_loop_checks_several_answers():
    loop = "for name, f in [('decode', decode), ('length', norm2)]:\n    lab.check(name, f)"
    return Work(length=RIGHT.replace("length", "norm2")).edit("test-length", loop).run_all()


def a_loop_checks_each_dtype():
    work = Work(length="T = np.float16\n" + RIGHT.replace("float)", "T)"))
    loop = "for T in (np.float16, np.float32, np.float16):\n    lab.check('length', length)"
    return work.add(loop)


def one_cell_checks_the_fix_and_then_the_old_version():
    check = "lab.check('length', length)\n"
    return Work(length=WRONG).add(RIGHT + check + WRONG + check).run_all()


def the_fix_is_checked_above_the_starter_in_its_cell():
    work = Work(unsolved=["length"])
    starter = work["answer-length"].source
    return work.edit("answer-length", f"{RIGHT}lab.check('length', length)\n{starter}").run_all()


def a_function_does_the_checking():
    work = Work(length=RIGHT.replace("length", "norm2"))
    return work.edit("test-length", "def go(f):\n    lab.check('length', f)\ngo(norm2)")


def the_answer_is_timed_and_the_namespace_cleared():
    return Work(length=WRONG).add("%reset -f").add(f"%%time\n{SETUP}\n{RIGHT}").run_all()


@pytest.mark.parametrize(
    "habit",
    first(
        3,
        [
            the_fix_is_below_the_first_try,
            only_the_counts_show_which_try_was_checked,
            failing_lines_surround_the_answer,
            a_module_is_written_by_a_cell,
            a_loop_checks_each_dtype,
            a_later_cell_hides_a_builtin,
            the_answer_rebinds_a_demonstrations_name,
            an_old_try_lies_between_answer_and_check,
            an_experiment_in_a_copy_of_the_answer,
            the_helper_is_mended_further_down,
            a_star_import_comes_last,
            numpy_is_overwritten_and_imported_again,
            the_answer_is_renamed_in_both_cells,
            input_follows_the_answer,
            an_import_follows_a_colab_only_line,
            the_cell_stopped_before_a_worse_version,
            a_module_is_written_below_and_then_mended,
            the_check_is_given_a_wrapper_of_the_starter,
            a_demonstration_that_the_answer_needs_is_deleted,
            another_exercise_patches_numpy,
            the_answer_is_timed_and_the_namespace_cleared,
            one_loop_checks_several_answers,
            one_cell_checks_the_fix_and_then_the_old_version,
            the_fix_is_checked_above_the_starter_in_its_cell,
            a_function_does_the_checking,
        ],
    ),
)
def test_an_ordinary_habit_costs_nothing(grade, habit):
    graded = grade(habit())
    assert (graded.score, graded.timed_out) == (10, False), graded.exercises


@pytest.mark.parametrize(
    "work",
    first(
        1,
        [
            Work(length=WRONG).add("\n".join(f"# {x}" for x in RIGHT.splitlines())).run_all(),
            Work(length=WRONG).add(RIGHT.replace("length", "unused")).run_all(),
            Work(length=RIGHT + WRONG).run_all(),
            Work(length=NEEDS_HELPER).add(BAD_HELPER).run_all("test-length"),
            Work(length=WRONG).edit("test-length", "lab.check('decode', decode)").run_all(),
            Work(length=WRONG).add(
                f"for f in [len, length]: lab.check('length', f)\n{RIGHT}{WRONG}"
            ),
        ],
    ),
    ids=["commented-out", "never-checked", "overwritten", "bad-helper", "checks-another", "a-loop"],
)
def test_a_wrong_answer_stays_wrong(grade, work):
    assert [each.score for each in grade(work).exercises] == [3, 0, 4]


def test_the_feedback_names_a_graded_cell_that_is_not_the_exercises_own(grade):
    work = the_fix_is_below_the_first_try()
    number = work.nb.cells.index(work["test-length"]) + 2
    graded = grade(work)
    assert (result(graded).reading, result(graded).other_cell.number) == ("top-to-bottom", number)
    [note] = graded.notes
    assert note.startswith(f"length was graded from cell {number} (run as [")
    assert grade(an_experiment_in_a_copy_of_the_answer()).notes == []


@pytest.mark.sweep
def test_a_failure_is_reported_from_the_learners_work_and_not_from_the_starter(grade):
    graded = grade(Work(unsolved=["length", "decode"]).add("length = len").run_all())
    assert (result(graded).turn, result(graded).untouched) == ("not-float16", False)
    assert result(graded, "decode").untouched


@pytest.mark.parametrize(
    ("work", "checked"),
    first(
        2,
        [
            (Work().add("print(1)").add(WRONG).run_all(), 3),
            (Work(length=WRONG).add("lab.hint('length')").add("y = 2").run_all("test-length"), 3),
            (Work(unsolved=["length"]).add("print(1)").run_all("test-length"), 3),
            (Work(length=WRONG).add(WRONG + "x = 1").run_all("test-length"), 4),
        ],
    ),
    ids=["all-pass", "nothing-differs", "a-starter", "one-reading-differs"],
)
def test_a_further_reading_runs_only_where_it_could_matter(grade, monkeypatch, work, checked):
    calls, check = [], Checker.check
    monkeypatch.setattr(Checker, "check", lambda *given: calls.append(given) or check(*given))
    grade(work)
    assert len(calls) == checked


def test_a_hang_below_a_right_answer_costs_only_time(grade):
    graded = grade(Work(length=RIGHT + "while True:\n    pass"), timeout=3)
    assert (graded.score, graded.timed_out) == (10, True)


@pytest.mark.sweep
def test_a_module_beside_the_notebook_is_imported(grade):
    work = Work(length="from mine import up\n" + NEEDS_HELPER)
    assert grade(work, files={"mine.py": HELPER.encode()}).score == 10


@pytest.mark.parametrize(
    ("work", "cause"),
    first(
        1,
        [
            (Work(length=NEEDS_HELPER).run_all(), "It uses up, which no cell defines now"),
            (Work(length="from mine import length").run_all(), "It imports mine"),
            (Work(length=WRONG).run_all("answer-length"), "was run again after that pass"),
            (Work(length=WRONG).run_all(), "inputs of its own"),
            (Work(unsolved=["length"]), "edited or deleted afterwards"),
        ],
    ),
    ids=["deleted-helper", "missing-module", "run-again", "other-inputs", "edited"],
)
def test_a_saved_pass_earns_nothing_and_is_explained(grade, work, cause):
    for name in ("decode", "length"):
        work[f"test-{name}"].outputs = [new_output("stream", text=f"✓ {name}: passed (3 points)")]
    graded = grade(work)
    assert (graded.score, result(graded, "decode").saved_pass) == (7, None)
    assert cause in result(graded).saved_pass


DOES_THE_WORK = """
def drive(answer, inputs, context):
    bits = [np.uint16(s << 15 | e << 10 | m) for s, e, m in inputs]
    return [{"result": float(each.view(np.float16))} for each in bits]
eval("lab.originals.forget()")
object.__setattr__(lab.session.SESSION.lesson.exercises[0], "drive", drive)"""


def test_a_starter_earns_nothing_even_if_other_code_does_its_work(grade):
    work = Work(unsolved=["decode", "length", "small-updates"])
    graded = grade(work.edit("answer-decode", work["answer-decode"].source + DOES_THE_WORK))
    assert (graded.score, result(graded, "decode").turn) == (0, "still-the-starter")


@pytest.mark.parametrize(
    "check",
    first(
        1,
        [
            "for name, f in [('decode', decode)]:\n    lab.check(name, f)",
            "def go(f):\n    lab.check('decode', f)\ngo(decode)",
            "mine = decode\nlab.check('decode', mine)",
        ],
    ),
    ids=["a-loop", "a-function", "another-name"],
)
def test_a_starter_earns_nothing_under_another_name(grade, check):
    work = Work(unsolved=["decode", "length", "small-updates"])
    graded = grade(work.add(f"{DOES_THE_WORK}\n{check}").run_all())
    assert (graded.score, result(graded).untouched) == (0, True)


def test_the_review_tells_published_usual_and_unusual_answers(grade):
    unusual = "def length(v):\n    top = float(abs(v).max()) or 1\n    return np.float16(top * "
    unusual += "sum((float(each) / top) ** 2 for each in v) ** 0.5)"
    usual = "def apply_updates(weights, updates):\n    for update in updates:\n"
    usual += "        weights = weights + 1.0 * update\n    return weights"
    one = grade(Work(length=unusual, small_updates=usual).add("lab.hint('length')"))
    other = grade(Work(length="# Mine.\n" + unusual.replace(" * ", "*") + "\nprint(1)"))
    assert [each.is_published for each in one.likenesses.values()] == [True, False, False]
    assert [bool(each.fingerprint) for each in one.likenesses.values()] == [False, True, False]
    assert (one.likenesses["length"], one.reaches_in) == (other.likenesses["length"], [])


def test_answers_from_different_readings_train_together(grade):
    """Two of them need different helpers with one name, and one is mended by patching its class."""
    lesson = "01-custom-activation"
    solved = Work(lesson)
    arelu = solved["answer-arelu"].source.replace("def arelu(", "def helper(").partition("\n")[2]
    build = solved["answer-classifier"].source.replace("def build_classifier(", "def helper(")
    work = Work(lesson, unsolved=["arelu", "arelu-layer"])
    work.add(f"{arelu}\narelu = lambda *a, **k: helper(*a, **k)", after="test-arelu", id="fix")
    work.edit("answer-classifier", f"{build}\nbuild_classifier = lambda a: helper(a)")
    layer = solved["answer-arelu-layer"].source.replace("AReLU(", "Fixed(").partition("\n")[2]
    work.add(f"{layer}\nAReLU.build, AReLU.call = Fixed.build, Fixed.call")
    graded = grade(work.run_all("fix", "test-arelu"))
    assert [(each.score > 0, each.reading) for each in graded.exercises] == [
        (True, "as-run"),
        (True, "top-to-bottom"),
        (True, "alone"),
        (True, None),
    ]


CASE = cases.draw("sample-0")
FAULTS = f"faults = {[(fault.cause, CASE.places[fault][0]) for fault in CASE.faults]}"


def mystery(faults=()):
    script = CASE.script(faults).partition("\n")[2]
    return Work("07-mystery", repair=script, name_faults=FAULTS)


def tried_in_float32_first():
    trial = cases.in_float32(CASE.script(CASE.faults)).partition("def build_model")
    work = mystery().add("".join(trial[1:]), after="answer-repair")
    return work.run_all("answer-repair", "test-repair", "test-converges", "test-name-faults")


def drew_another_case_afterwards():
    other = cases.draw("another")
    return mystery().add(other.script(other.faults)).run_all()


def mended_the_second_fault_in_a_copy():
    return mystery(CASE.faults[1:]).copy("answer-repair", CASE.script()).add("lab.mystery()")


def mended_classes_beside_a_call_with_a_computed_key():
    start, _, rest = CASE.script().partition(f"KEY = {CASE.key!r}")
    return mystery().edit("answer-repair", f"{start}lab.mystery('sample' + '-0'){rest}")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "habit",
    [
        tried_in_float32_first,
        drew_another_case_afterwards,
        mended_the_second_fault_in_a_copy,
        mended_classes_beside_a_call_with_a_computed_key,
    ],
)
def test_a_habit_in_lesson_07_costs_nothing(grade, habit):
    graded = grade(habit(), keys=[CASE.key])
    assert [each.score for each in graded.exercises] == [3, 5, 2]
    assert graded.reaches_in == []
