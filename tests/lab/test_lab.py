import numpy as np
import pytest

from halfmeasures import lab
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.lab.hints import SOLUTIONS_VARIABLE
from halfmeasures.lessons import all_lessons, find_lesson


def take_every_hint(exercise):
    for _ in range(3):
        lab.hint(exercise)


def test_hints_come_one_at_a_time_and_then_the_solution(capsys):
    hints = find_lesson("00").hints("length")
    for taken in (1, 2, 3):
        lab.solution("length")  # It raises nothing, which would stop Run All.
        assert f"{4 - taken} left" in capsys.readouterr().out
        lab.hint("length")
        shown = capsys.readouterr().out
        assert [hint in shown for hint in hints] == [n < taken for n in range(3)]
    lab.solution("length")
    assert capsys.readouterr().out.startswith("def length(x):\n    wide =")


@pytest.mark.parametrize(
    "exercise", [e.id for lesson in all_lessons() for e in lesson.exercises if not lesson.keyed]
)
def test_every_worked_solution_is_code_and_only_its_own(exercise, capsys):
    take_every_hint(exercise)
    capsys.readouterr()
    lab.solution(exercise)
    code = capsys.readouterr().out
    assert compile(code, "solution", "exec").co_names
    assert "SOLUTION" not in code
    assert "# %%" not in code


@pytest.mark.parametrize("how", ["setup", SOLUTIONS_VARIABLE, "NBGRADER_EXECUTION"])
def test_solutions_can_be_turned_off(how, monkeypatch, capsys):
    lab.setup("00-float16", solutions=how != "setup")
    monkeypatch.setenv(how, "off")
    take_every_hint("length")
    assert "lab.solution" not in capsys.readouterr().out
    lab.solution("length")
    assert "turned off" in capsys.readouterr().out


def test_a_pass_opens_the_solution_with_no_hint_taken(capsys):
    lab.setup("00-float16")
    lab.check("length", lambda x: np.float16(np.linalg.norm(x.astype(np.float64))))
    lab.solution("length")
    assert "def length(x):" in capsys.readouterr().out


def test_a_package_without_solutions_does_not_say_turned_off(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("halfmeasures.lab.hints.course_root", lambda: tmp_path)
    take_every_hint("length")
    assert "lab.solution" not in capsys.readouterr().out
    lab.solution("length")
    said = capsys.readouterr().out
    assert said and "turned off" not in said and "def length" not in said


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: lab.setup("08-nothing"), "no lesson '08-nothing'.*00-float16"),
        (lambda: lab.setup("00", device="tpu"), "'auto', 'cpu' or 'gpu'"),
        (lambda: lab.setup("00", seed=-1), "whole number"),
        (lambda: lab.setup("00", seed="1"), "whole number"),
        (lambda: lab.check("lenght", len), "no exercise 'lenght'.*length"),
        (lambda: lab.hint("converges"), "set-up cells"),
    ],
)
def test_a_slip_is_named(call, cause):
    with pytest.raises(HalfMeasuresError, match=cause):
        call()


def test_an_answer_that_exits_only_fails_its_check():
    def length(x):
        raise SystemExit(0)

    with pytest.raises(lab.CheckFailed, match="raised SystemExit"):
        lab.check("length", length)


def test_a_failure_is_shown_and_the_cell_goes_on(capsys):
    with lab.failure(ValueError, "invalid literal"):
        int("sixteen")
    shown = capsys.readouterr().out
    assert "invalid literal for int() with base 10: 'sixteen'" in shown
    assert 'int("sixteen")' in shown


def test_a_long_message_is_broken_between_words(capsys):
    with lab.failure(ValueError, "float16"):
        raise ValueError("does not match type float16 " * 9)
    lines = capsys.readouterr().out.partition("\n\n")[0].splitlines()[1:]
    assert max(map(len, lines)) <= 78
    assert " ".join(lines).split() == ["does", "not", "match", "type", "float16"] * 9


def test_a_failure_that_does_not_happen_is_an_error():
    with pytest.raises(lab.StaleLesson), lab.failure(ValueError, "invalid literal"):
        int("16")
    with pytest.raises(lab.StaleLesson, match="a NaN loss"):
        lab.expect(False, "a NaN loss")


def test_a_different_failure_is_not_hidden():
    with pytest.raises(ValueError, match="sixteen"), lab.failure(ValueError, "overflow"):
        int("sixteen")
