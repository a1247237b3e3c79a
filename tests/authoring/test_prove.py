"""`prove`, rehearsed on the CPU. No card is involved, so what is true only of one must fail."""

import json

import pytest
import torch

import cuda_autocast
from halfmeasures.authoring.gpu import assumptions, parts, prove
from halfmeasures.authoring.gpu.parts import Part
from halfmeasures.authoring.gpu.result import FAILED, NOT_RUN, PASSED
from halfmeasures.authoring.known_answers import Known, source_of
from halfmeasures.cli import main
from halfmeasures.frameworks import torch as pytorch
from halfmeasures.lessons.tracks import TRACKS

ON_A_CPU = {
    **dict.fromkeys(["tight_memory", "fix_with_tight_memory"], NOT_RUN),
    **dict.fromkeys(["captured_graph", "data_parallel"], NOT_RUN),
    "fix_after_an_assert": FAILED,
    **dict.fromkeys(["autocast_lists", "tf32_convolutions", "flash_attention"], FAILED),
    **dict.fromkeys(["backward_thread", "reading_waits", "device_side_assert"], FAILED),
    "waits_between_probes": FAILED,
}
CHANGES_A_SETTING = Part("trial", "tf32_in_a_check")
SLOW_OR_LASTING = [Part("trial", name) for name in ("compiled", "sharded", "fix_for_a_script")]


@pytest.mark.parametrize("count", [0, 1])
def test_without_a_working_card_it_passes_nothing(count, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pytorch, "gpu_count", lambda: count)
    if count and torch.cuda.is_available():
        pytest.skip("This card works.")
    assert main(["prove", "--report", str(tmp_path / "report.json")]) == 2
    said = capsys.readouterr()
    assert "nothing is proved" in said.err
    assert not said.out and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "part", sorted({*parts.parts_for([])} - {CHANGES_A_SETTING, *SLOW_OR_LASTING}), ids=str
)
def test_a_trial_tells_a_cpu_from_a_card(part, tmp_path):
    result = parts.run(part, "cpu", tmp_path)
    assert (result.status, result.details) == (ON_A_CPU.get(part.name, PASSED), {}), result.seen


@pytest.mark.sweep
@pytest.mark.parametrize("part", SLOW_OR_LASTING, ids=str)
def test_a_trial_that_needs_a_process_of_its_own_passes(part, tmp_path):
    result = prove.run_apart(part, "cpu", tmp_path)
    assert (result.status, result.details) == (PASSED, {}), result.seen


def test_cudas_own_lists_meet_the_assumption_about_them():
    ours = assumptions.dtypes_under_autocast("cpu", "cuda")
    with cuda_autocast.imitated():
        assert assumptions.dtypes_under_autocast("cpu") == ours


def test_every_pytorch_lesson_and_its_answers_are_parts():
    lessons = TRACKS["torch"].lessons
    wanted = {Part(kind, each.id) for each in lessons for kind in ("lesson", "answers")}
    assert wanted < set(parts.parts_for(lessons))


def test_an_answer_with_another_verdict_is_reported_whole(tmp_path, monkeypatch):
    lesson, name = "09-bfloat16", "rotary-table"
    starter = source_of(lesson, name, "starter")
    answers = [Known(lesson, name, None, "", each) for each in (source_of(lesson, name), starter)]
    monkeypatch.setattr(parts, "known_answers", lambda _: answers)
    result = parts.run(Part("answers", lesson), "cpu", tmp_path)
    assert (result.status, result.seen) == (FAILED, "1 of 2 do.")
    assert [each["source"] for each in result.details["differ"]] == [starter]


def test_a_lesson_that_fell_back_to_the_cpu_is_not_a_pass(tmp_path):
    assert parts.run(Part("lesson", "00-float16"), "gpu", tmp_path).status == NOT_RUN


def test_the_report_has_every_part_though_one_hangs(tmp_path, monkeypatch):
    report, said = tmp_path / "report.json", []
    prove.prove([Part("lesson", "00-float16"), CHANGES_A_SETTING], "cpu", [], report, said.append)
    written = json.loads(report.read_text())
    assert (written["device"], written["complete"]) == ("cpu", True)
    assert [each["status"] for each in written["results"]] == [PASSED] * len(said) == [PASSED] * 2
    assert written["results"][0]["details"]["solution_score"] == 10

    monkeypatch.setattr(prove, "SECONDS_FOR_A_PART", 0)
    (stopped,) = prove.prove([CHANGES_A_SETTING], "cpu", [], report, said.append)
    assert (stopped.status, stopped.seen) == (FAILED, "It was stopped after 0 s.")
