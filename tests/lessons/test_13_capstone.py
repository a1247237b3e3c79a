"""Every fault of lesson 13 does harm, and what the lesson says of it and of the tools is true."""

import hashlib
import math
import re
from contextlib import nullcontext, suppress
from types import SimpleNamespace

import pytest
import torch

import cuda_autocast
import halfmeasures
from halfmeasures import lab
from halfmeasures.authoring.known_answers import context_of, notebook
from halfmeasures.classroom.records.attention import shared_keys
from halfmeasures.grading.grade import grade_notebook
from halfmeasures.grading.runs import Settings
from halfmeasures.judges.l13_capstone import cases, parts
from halfmeasures.lab.checks import judged
from halfmeasures.lessons import find_lesson
from halfmeasures.lessons.l13_capstone.scripts import run_script
from halfmeasures.training.torch_runs import small_digits
from submissions import as_bytes, submission
from sweeps import sweep, sweep_all_but

LESSON = find_lesson("13")
MANY = [cases.draw(number) for number in range(500)]
FAULTS = {fault.name: fault for fault in parts.PART_OF}
DIGITS = small_digits("cpu")
BATCHES = DIGITS.batches(32, 150, 0)


def every_fault(*quick):
    return pytest.mark.parametrize("name", sweep_all_but(quick, FAULTS))


def case_with(name):
    return next(case for case in MANY if FAULTS[name] in case.faults)


def functions(script):
    torch.manual_seed(0)
    names = run_script(script)
    return names["build_model"], names["train"]


def symptom(script):
    build_model, train = functions(script)
    try:
        losses = train(model := build_model(), BATCHES)
    except (RuntimeError, ValueError) as error:
        assert "unscale" in str(error)
        return "error"
    if not all(map(math.isfinite, losses)):
        return "nan"
    with torch.autocast("cpu", torch.float16):
        return "silent" if DIGITS.accuracy(model) < 0.7 else "learns"


def verdict(case, exercise, faults=(), **answers):
    repair = (case.key, *functions(case.script(faults)))
    answer = repair if exercise == "repair-script" else {"repair-script": repair, **answers}
    return judged(LESSON, exercise, answer, context_of(LESSON.id))


@every_fault("tied-scores")
@pytest.mark.parametrize("rules", [nullcontext, sweep(cuda_autocast.imitated)])
def test_each_fault_has_its_symptom_under_either_devices_autocast(name, rules):
    case, fault = case_with(name), FAULTS[name]
    with rules():
        assert (symptom(case.script([fault])), symptom(case.script())) == (fault.symptom, "learns")


@every_fault("blank-lines", "one-scale")
def test_only_a_zero_scale_fails_in_float32(name):
    build_model, train = functions(case_with(name).script([FAULTS[name]]))
    with halfmeasures.precision(dtype=torch.float32, float32_weights=["*"]):
        losses = train(build_model(), BATCHES[:40])
    assert math.isnan(losses[-1]) if name == "blank-lines" else min(losses) < 1.2


@pytest.mark.parametrize("key", ["s2041", "7731"])
def test_watch_blames_a_nan_on_the_overflow_and_not_on_an_earlier_silent_fault(key):
    case = cases.draw(key)
    build_model, train = functions(case.broken_script())
    with halfmeasures.watch(model := build_model()) as watching:
        train(model, BATCHES[:3])
    blamed = [each for each in watching.report.findings if "nan" in each.evidence]
    assert [(each.cause, each.where) for each in blamed] == [("forward-overflow", "layer6")]


@pytest.mark.parametrize(("scale", "turn"), [(16, "no-loss-scale"), (1024, "does-not-converge")])
def test_a_lower_scale_is_no_repair_for_clipping_while_scaled(scale, turn):
    case = cases.draw("ana.lopez")
    script = case.script([FAULTS["clipped-while-scaled"]])
    repair = (case.key, *functions(script.replace("Scaler(DEVICE", f"Scaler(DEVICE, {scale}")))
    context = context_of(LESSON.id)
    first = judged(LESSON, "repair-script", repair, context)
    assert (
        first.turn or judged(LESSON, "converges", {"repair-script": repair}, context).turn
    ) == turn


@every_fault("stuck-total")
def test_watch_names_each_fault_as_far_as_the_lesson_says(name):
    case, fault = case_with(name), FAULTS[name]
    build_model, train = functions(case.script([fault]))
    with suppress(RuntimeError, ValueError), halfmeasures.watch(model := build_model()) as watching:
        train(model, BATCHES[:30])
    if fault.cause == "zero-scale":
        assert watching.report.findings == []
    else:
        first = watching.report.findings[0]
        assert first.cause == fault.cause
        assert (first.where in case.places[fault]) == (fault.cause != "stale-cast")


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["block-round-the-loop", "float16-gradients", "tied-scores"])
def test_a_remedy_cures_the_script_and_earns_nothing(name):
    """These remedies are a bare hook, a change to the model, and a module in float32."""
    case = case_with(name)
    build_model, train = functions(case.script([FAULTS[name]]))
    remedy = halfmeasures.find_fix(lambda: train(build_model(), BATCHES[:20])).remedy

    def inside(model, batches):
        with remedy.applied():
            return train(model, batches)

    assert inside(build_model(), BATCHES[:40])[-1] < 1.5
    answer = (case.key, build_model, inside)
    assert judged(LESSON, "repair-script", answer, context_of(LESSON.id)).turn == "left-to-a-remedy"


def test_a_watch_left_in_train_is_no_remedy():
    build_model, train = functions(MANY[0].script())

    def watched(model, batches):
        with halfmeasures.watch(model):
            return train(model, batches)

    answer = (MANY[0].key, build_model, watched)
    found = judged(LESSON, "repair-script", answer, context_of(LESSON.id))
    assert found.passed, found.message


def test_a_silent_fault_in_the_loop_costs_the_training_and_the_report():
    case = cases.draw("s0")
    in_a_layer, in_the_loop = case.faults
    named = {"report-faults": [("forward-overflow", "Resemble"), ("stale-cast", "train")]}
    assert verdict(case, "repair-script", [in_a_layer]).turn == "not-finite"
    assert verdict(case, "repair-script", [in_the_loop]).passed
    assert verdict(case, "report-faults", [in_the_loop], **named).turn == "needs-answers"
    assert verdict(case, "report-faults", **named).passed


def test_every_case_has_two_causes_and_a_silent_fault_that_nothing_points_to():
    for case in MANY:
        first, second = case.faults
        assert first.cause != second.cause
        assert second.symptom == "silent"
        assert len({case.script(some) for some in ((), [first], [second], case.faults)}) == 4
        assert not re.search('#|"""', case.worked_repair().partition("\n")[2])
    assert {fault for case in MANY for fault in case.faults} == set(parts.PART_OF)
    assert len({(frozenset(case.classes), case.faults) for case in MANY}) >= 300
    for part in {part for case in MANY for part in case.classes}:
        having = [case for case in MANY if part in case.classes]
        assert sum(not {*part.faults} & {*case.faults} for case in having) > len(having) / 3


def test_a_key_gives_the_case_that_it_always_gave():
    """Learners' notebooks are graded against these scripts, so this digest must never change."""
    scripts = "".join(case.script() + case.broken_script() for case in MANY)
    assert hashlib.sha256(scripts.encode()).hexdigest()[:16] == "92c4e04f97ae9268"


def test_the_table_has_every_cause():
    text = "\n".join(cell.source for cell in notebook(LESSON.id).cells)
    assert {*re.findall(r"^\| `([a-z-]+)` \|", text, re.M)} == {f.cause for f in parts.PART_OF}


def test_mystery_and_the_worked_solution_follow_the_open_lesson(capsys):
    lab.setup(LESSON.id, "cpu")
    names = {"lab": lab}
    exec("lab.mystery('S0')\nfor _ in range(3):\n    lab.hint('repair-script')", names)
    assert cases.draw("s0").broken_script() in capsys.readouterr().out
    assert isinstance(names["build_model"](), torch.nn.Module)
    exec("lab.solution('repair-script')", names)
    assert "- @torch.autocast(DEVICE, torch.float16)" in capsys.readouterr().out


@pytest.mark.parametrize(("roster", "scores"), [(["S0"], [3, 5, 2]), sweep(["other"], [0, 0, 0])])
def test_only_its_owner_earns_a_scripts_points(roster, scores, tmp_path):
    case = cases.draw("s0")
    script = case.script().partition("\n")[2]
    nb = submission(LESSON.id, repair_script=script, report_faults=case.worked_names())
    graded = grade_notebook(as_bytes(nb), Settings("cpu", secret="a secret", keys=roster), tmp_path)
    assert [exercise.score for exercise in graded.exercises] == scores
    assert graded.exercises[0].details["key"] == "s0"
    assert ("is not yours" in graded.exercises[0].message) == (roster == ["other"])


def test_a_key_is_shared_only_within_one_lesson():
    def used(person, lesson, upload):
        """A stand-in for a student's standing in a lesson."""
        person, sent = SimpleNamespace(id=person), SimpleNamespace(upload=upload)
        return SimpleNamespace(
            person=person, lesson=lesson, submission=sent, exercises=[{"key": "k"}]
        )

    term = SimpleNamespace(
        standings=[used("ada", "07", 1), used("bob", "07", 1), used("ada", "13", 2)]
    )
    assert shared_keys(term) == {}
    term.standings.append(used("cy", "13", 3))
    assert shared_keys(term) == {"k": ["ada", "cy"]}
