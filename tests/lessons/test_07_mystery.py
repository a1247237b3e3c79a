"""Every fault, and a seeded sample of whole cases, really fails and is really repaired."""

import hashlib
import math
import sys
from collections import Counter

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import halfmeasures
from halfmeasures import lab
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks import devices
from halfmeasures.grading.grade import grade_notebook
from halfmeasures.grading.runs import Settings
from halfmeasures.judges import held_out
from halfmeasures.judges.l07_mystery import cases, name_faults, parts
from halfmeasures.lab.checks import judged
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.l07_mystery import drives
from halfmeasures.lessons.l07_mystery.scripts import run_script
from halfmeasures.lessons.model import Context
from submissions import as_bytes, submission
from sweeps import sweep, sweep_all_but

LESSON = find_lesson("07")
CPU = devices.Device("tensorflow")
SAMPLE = [cases.draw(f"sample-{number}") for number in range(4)]
MANY = [cases.draw(number) for number in range(500)]


def builder(script):
    return run_script(script)["build_model"]


def trained(script):
    """Its losses, and its accuracy."""
    inputs = held_out.digit_inputs(np.random.default_rng(0))
    with devices.isolated(CPU, 0):
        run = drives.train(builder(script)(), inputs, 0)
    return run["losses"], held_out.accuracy(inputs, run["predictions"])


def symptom(script):
    try:
        losses, accuracy = trained(script)
    except TypeError as error:
        assert "float32" in str(error)
        return "error"
    if not all(map(math.isfinite, losses)):
        return "nan"
    return "silent" if accuracy < 0.4 else "learns"


def verdict(case, exercise, faults=(), **answers):
    repair = (case.key, builder(case.script(faults)))
    answer = repair if exercise == "repair" else {"repair": repair, **answers}
    return judged(LESSON, exercise, answer, Context(0, CPU))


@pytest.mark.parametrize(
    "fault",
    sweep_all_but([fault for fault in parts.PART_OF if fault.name == "dark-level"], parts.PART_OF),
    ids=lambda fault: fault.name,
)
def test_each_fault_fails_alone_works_in_float32_and_is_repaired(fault):
    case = cases.draw(fault.name, next(pair for pair in cases.PAIRS[::-1] if fault in pair))
    broken = case.script([fault])
    assert symptom(broken) == fault.symptom
    assert trained(cases.in_float32(broken))[1] > 0.75
    assert trained(case.script())[1] > trained(cases.in_float32(case.script()))[1] - 0.07


@pytest.mark.parametrize(
    "case",
    sweep_all_but(SAMPLE[:1], SAMPLE),
    ids=lambda case: "+".join(f.name for f in case.faults),
)
def test_a_whole_case_needs_both_repairs(case):
    first, second = case.faults
    assert symptom(case.script(case.faults)) == first.symptom
    assert symptom(cases.in_float32(case.script(case.faults))) == "learns"
    assert not verdict(case, "repair", case.faults).passed
    assert not verdict(case, "converges", [first]).passed
    names = {"name-faults": [(fault.cause, case.places[fault][0]) for fault in case.faults]}
    assert verdict(case, "name-faults", [second], **names).turn == "needs-answers"
    assert verdict(case, "name-faults", **names).passed


@pytest.mark.parametrize(
    "name", ["counter", sweep("dark-level"), sweep("clipped-while-scaled"), sweep("scale-of-one")]
)
def test_diagnose_agrees_on_the_silent_faults(name):
    fault = next(fault for fault in parts.PART_OF if fault.name == name)
    case = cases.draw(name, next(pair for pair in cases.PAIRS if fault in pair))
    digits = lab.digits()
    with devices.isolated(CPU, 0):
        model = builder(case.script([fault]))()
        report = halfmeasures.diagnose(model, digits.x_train, digits.y_train, steps=30)
    assert (report.findings[0].cause, report.findings[0].where) == (
        fault.cause,
        case.places[fault][0],
    )


def test_a_scripts_own_step_reports_its_loss_to_fit():
    case, digits = next(case for case in MANY if parts.OWN_STEP in case.classes), lab.digits()
    history = builder(case.script())().fit(digits.x_train[:64], digits.y_train[:64], verbose=0)
    assert history.history["loss"][0] > 0.5


def test_cases_differ_in_more_than_their_numbers():
    kinds = {(frozenset(case.classes), case.faults) for case in MANY}
    assert len(kinds) >= 200
    assert {fault for case in MANY for fault in case.faults} == set(parts.PART_OF)
    assert min(Counter(case.faults[0].symptom for case in MANY).values()) > 50


def test_each_fault_changes_one_line_and_nothing_points_to_it():
    for case in MANY:
        assert case.faults[0].cause != case.faults[1].cause
        sound = case.script()
        for fault in case.faults:
            changed = set(case.script([fault]).splitlines()) ^ set(sound.splitlines())
            assert 1 <= len(changed) <= 2
            assert not any("#" in line or '"""' in line for line in changed)
    for part in (*parts.FRONTS, *parts.BLOCKS):
        having = [case for case in MANY if part in case.classes]
        decoys = [case for case in having if part.faults[0] not in case.faults]
        assert len(decoys) > len(having) / 3


def test_a_key_gives_the_case_that_it_always_gave():
    """Learners' notebooks are graded against these scripts, so this digest must never change."""
    scripts = "".join(case.script() + case.script(case.faults) for case in MANY)
    assert hashlib.sha256(scripts.encode()).hexdigest()[:16] == "d35955e505cfd4c5"


def test_a_key_stays_text():
    key = "o'brien\"\\ + __import__('os').abort()"
    assert run_script(cases.draw(key).script())["KEY"] == key
    for bad in ("two\nlines", "x" * 300, None, 1.5):
        with pytest.raises(HalfMeasuresError, match="A key is one line"):
            cases.draw(bad)


def test_mystery_draws_without_end_and_the_cells_follow_the_new_case(capsys):
    names = {"lab": lab, "KEY": "Old", "build_model": "mine"}
    exec("lab.mystery('old')", names)
    assert names["build_model"] == "mine"
    capsys.readouterr()
    exec("lab.mystery(); lab.mystery()", names)
    said = capsys.readouterr().out
    first, second = (line for line in said.splitlines() if "KEY =" in line)
    assert first != second == f"KEY = {names['KEY']!r}"
    assert callable(names["build_model"])
    assert "To go back to 'old'" in said


@pytest.mark.parametrize(
    ("source", "replaced"),
    [
        ('# exercise: repair\n\nlab.mystery("é#1")\n', True),
        ("# class Taper: ...\n# My notes.\nlab.mystery('s1')", False),
        ("lab.mystery('s1')  # my id", False),
        ("lab.mystery('s1'); notes = 1", False),
        ('"""My notes."""\nlab.mystery("s1")', False),
    ],
)
def test_mystery_replaces_a_cell_only_if_nothing_is_lost(source, replaced, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # A shell replaces it.
    shell = InteractiveShell(config=Config({"HistoryManager": {"enabled": False}}))
    shell.kernel, written = "a stand-in", []
    shell.set_next_input = lambda text, replace: written.append(replace)
    shell.user_ns["lab"] = lab
    with monkeypatch.context() as patch:
        patch.setattr("IPython.get_ipython", lambda: shell)
        shell.run_cell(source, store_history=True).raise_error()
    assert written == [replaced]


def test_the_worked_solution_is_for_the_script_that_ran_last(capsys):
    names = {"lab": lab}
    exec("lab.mystery('sample-0')\nfor _ in range(3):\n    lab.hint('name-faults')", names)
    capsys.readouterr()
    exec("KEY = 'Sample-1'\nlab.solution('name-faults')", names)
    assert capsys.readouterr().out.split("\n")[:2] == [
        "# For the key 'sample-1'.",
        name_faults.worked("sample-1"),
    ]


def test_the_worked_solution_is_the_learners_own(capsys):
    exec("lab.mystery('sample-0')", {"lab": lab, "KEY": ""})
    for _ in range(3):
        lab.hint("repair")
    capsys.readouterr()
    lab.solution("repair")
    shown = capsys.readouterr().out
    assert all(fault.broken.strip().split("\n")[0] in shown for fault in SAMPLE[0].faults)


@pytest.mark.parametrize(("roster", "scores"), [(["Sample-0"], [3, 5, 0]), (["other"], [0, 0, 0])])
def test_only_its_owner_earns_a_scripts_points_and_naming_costs_only_its_own(
    roster, scores, tmp_path
):
    nb = submission(LESSON.id, solved=False, repair=SAMPLE[0].script().partition("\n")[2])
    settings = Settings("cpu", secret="a secret", keys=roster)
    graded = grade_notebook(as_bytes(nb), settings, tmp_path)
    assert [exercise.score for exercise in graded.exercises] == scores
    assert graded.exercises[0].details["key"] == "sample-0"
    assert ("is not yours" in graded.exercises[0].message) == (roster == ["other"])
