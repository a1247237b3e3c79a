"""What `find_fix` promises: its arguments, its verdicts, and that it leaves no trace."""

import json
import math
import random
import time
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import halfmeasures
from device import DEVICE
from diagnosis.pytorch.kit import batches, fit, net
from halfmeasures import find_fix
from halfmeasures.diagnosis.experiment.shrinking import fewest
from halfmeasures.errors import HalfMeasuresError


class Norm(nn.Module):
    def forward(self, h):
        return h * (h * h).mean(-1, keepdim=True).rsqrt()


class Softmax(nn.Module):
    def forward(self, h):
        weights = (9 * h).exp()
        return weights / weights.sum(-1, keepdim=True)


def served(*middle, size=500.0):
    """A float16 model, and a function that runs it."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 32), *middle, nn.Linear(32, 4)).half()
    x = size * torch.randn(16, 8)
    return model, torch.no_grad()(lambda: model(x.to(model[0].weight.dtype)))


def in_its_own_format(report):
    return next(each for each in report.remedies if "bfloat16" not in each.code)


def test_a_remedy_cures_when_applied_and_when_pasted(capsys):
    model, run = served(Norm())
    report = find_fix(run)
    remedy, (wide, run_wide) = in_its_own_format(report), served(Norm())
    wide.float()
    wanted = run_wide()
    assert (report.status, remedy.places) == ("precision-fault", ["1"])
    assert remedy.error_after < 0.01 < 0.5 < remedy.error_before
    assert remedy.low_precision_share == 1
    assert "halfmeasures" not in remedy.code and "keep_in_float32" in str(report)
    assert f"Trial {report.trials}, " in capsys.readouterr().err
    broken = run()
    with remedy.applied():
        assert torch.allclose(run().float(), wanted, atol=0.01)
    assert torch.equal(run(), broken)
    exec(remedy.code, {"model": model, "run": run})
    assert torch.allclose(run().float(), wanted, atol=0.01)


def test_two_faults_are_both_cured():
    report = find_fix(served(Norm(), nn.Linear(32, 32), Softmax())[1])
    assert in_its_own_format(report).places == ["1", "3"]
    shares = [round(each.low_precision_share, 3) for each in report.remedies]
    assert shares == sorted(shares, reverse=True)


def test_a_remedy_reaches_each_model_that_the_run_builds():
    def run():
        return served(Norm())[1]()

    with in_its_own_format(find_fix(run)).applied():
        first, second = run(), run()
    assert torch.equal(first, second) and not torch.allclose(first.float(), run().float(), atol=0.1)


class Clocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("speeds", 1 / 1000 ** torch.linspace(0, 1, 8))
        self.head = nn.Linear(8, 8)

    def forward(self, count):
        return self.head(torch.outer(torch.arange(count).to(self.speeds), self.speeds).sin())


def test_a_model_that_is_cast_after_its_first_call_can_still_be_changed():
    @torch.no_grad()
    def run():
        torch.manual_seed(0)
        model = Clocks()
        model(4)
        return model.bfloat16()(2048)

    remedy = next(each for each in find_fix(run).remedies if not each.changes_format)
    assert "speeds" in remedy.places and remedy.low_precision_share > 0.9


@pytest.mark.parametrize("inner", ["watch", "find_fix"])
def test_a_diagnosis_inside_the_run_stands_aside(inner, capsys):
    model, run = served(Norm())

    def diagnosed():
        with halfmeasures.watch(model) if inner == "watch" else nullcontext() as watching:
            outputs = run()
        print((watching.report if watching else find_fix(run)).status)
        return outputs

    assert [(e.cause, e.where) for e in find_fix(diagnosed).findings] == [("forward-overflow", "1")]
    assert set(capsys.readouterr().out.split()) == {"inconclusive"}
    diagnosed()
    assert capsys.readouterr().out == "precision-fault\n"


@pytest.mark.parametrize(
    ("fails", "edit", "lesson"),
    [
        (lambda h: h.masked_fill(h > 0, -1e9).softmax(1), "finfo(x.dtype).min", "06-overflow"),
        (lambda h: h.bfloat16().numpy(), ".float() before .numpy()", "08-autocast"),
    ],
)
def test_a_remedy_that_is_no_plain_edit_comes_with_one(fails, edit, lesson):
    _, run = served(size=1.0)
    report = find_fix(lambda: fails(run()))
    assert report.remedies and report.findings[0].lesson == lesson
    assert edit in " ".join(str(report).split()) and edit in report._repr_html_()
    assert "find_fix" not in str(report).replace("test_find_fix", "")


def test_a_line_is_widened_without_the_layers_that_it_calls():
    model, x = nn.Linear(4, 1).bfloat16(), torch.ones(1, 4).bfloat16()

    @torch.no_grad()
    def run():
        total = 0
        for _ in range(600):
            total = total + model(x).abs()
        return total.item()

    remedy = find_fix(run).remedy
    assert remedy.low_precision_share == 1 and remedy.places[0].startswith(f"{__file__}:")
    assert "total = total + model(x).abs()" in remedy.code


def test_a_sound_run_gets_no_remedy_and_its_distance():
    report = find_fix(served(Norm(), size=1)[1])
    assert (report.status, report.remedy, report.remedies) == ("healthy", None, [])
    assert 0 < report.error < 0.01 and "% off" in str(report)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda out: {"scores": [out[:8], (out[8:].numpy(),)], "count": 16},
        lambda out: out.tolist(),
        lambda out: "the same text, whatever the model gave",
        lambda out: None,
    ],
    ids=["nested", "lists", "text", "nothing"],
)
def test_whatever_is_returned_the_harm_is_seen(wrap):
    run = served(Norm())[1]
    assert find_fix(lambda: wrap(run())).remedy


def test_the_users_own_error_and_tolerance_decide():
    def worst(outputs, wanted):
        return (outputs.float() - wanted).abs().max().item()

    assert find_fix(served(Norm())[1], error=worst, tolerance=100).status == "healthy"
    assert (
        find_fix(served(Norm(), size=1)[1], error=worst, tolerance=1e-6).remedy.error_after <= 1e-6
    )


class Floor(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("least", torch.tensor(1e-9))

    def forward(self, x):
        return (x.float() + self.least.float()).log()


def test_what_was_rounded_beforehand_needs_a_reference():
    narrow, wide, x = Floor().half(), Floor(), torch.arange(9.0)
    alone = find_fix(lambda: narrow(x) * (x > 0))
    assert alone.remedy is None and "`reference`" in alone.remark
    remedy = find_fix(lambda: narrow(x), reference=lambda: wide(x)).remedy
    with remedy.applied():
        assert torch.equal(narrow(x), wide(x))
    assert narrow.least.dtype == torch.float16


def test_a_run_that_is_not_repeatable_is_told_so():
    model = served()[0]
    report = find_fix(
        lambda: model(torch.tensor(np.random.default_rng().normal(size=(9, 8))).half())
    )
    assert report.status == "inconclusive" and report.remedy is None
    assert "not repeatable" in report.doubt and "default_rng" in report.doubt


def test_random_draws_are_the_same_in_every_dtype():
    model = served(nn.Dropout(0.5))[0]

    def run():
        size = random.random() + np.random.rand()
        return model(size * torch.randn(16, 8, dtype=torch.float16))

    assert find_fix(run).status == "healthy"


def test_what_fails_in_float32_too_is_not_blamed_on_precision():
    def divides():
        return served(size=1)[1]() * 0 / 0

    run = served(size=1)[1]
    for failing in (divides, lambda: run().view(7)):
        report = find_fix(failing)
        assert (report.status, report.remedy) == ("fails-in-float32", None)


def test_float32_is_no_subject():
    assert find_fix(lambda: torch.ones(3) * 2).status == "inconclusive"


def test_the_best_so_far_is_given_when_the_budget_ends(monkeypatch):
    run, now = served(Norm())[1], [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    class Clock:
        def __call__(self):
            now[0] += 1  # Each trial takes a second.
            return run()

    assert "budget" in find_fix(Clock(), budget=1.5).doubt
    report = find_fix(Clock(), budget=5.5)
    assert report.trials == 5 and "budget" in report.remark
    with report.remedy.applied():
        assert run().isfinite().all() and report.remedy.error_after < 0.025


def test_the_model_the_optimizer_and_the_process_are_left_as_they_were():
    model, data, log = net(), batches(30, large=20), []
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    fit(model, data[:2], optimizer=optimizer)

    def run():
        log.append(random.random() + np.random.rand() + torch.rand(()).item())
        model.eval()
        return fit(model, data, optimizer=optimizer)

    def state():
        saved = [model.state_dict(), optimizer.state_dict(), [w.grad for w in model.parameters()]]
        chance = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            torch.get_rng_state().tolist(),
        )
        with torch._tensor_str.printoptions(precision=9):
            return repr(saved), chance, model.training, list(log)

    before = state()
    assert find_fix(run).remedy
    assert state() == before


def test_an_interrupt_leaves_the_model_as_it_was():
    model = net()
    before = [weight.clone() for weight in model.parameters()]

    def run():
        fit(model, batches(3))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        find_fix(run)
    assert all(map(torch.equal, before, model.parameters()))


def test_the_report_is_saved_with_its_remedies(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    report = find_fix(served(Softmax(), size=2)[1])
    saved = json.loads(report.save_json("~/r.json").read_text(), parse_constant=pytest.fail)
    assert [each["code"] for each in saved["remedies"]] == [each.code for each in report.remedies]
    assert report.remedy.error_before == math.inf and saved["remedies"][0]["error_before"] is None
    assert "keep_in_float32" in report.save("~/r.html").read_text()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: find_fix(3), "run must be a function"),
        (lambda: find_fix(nn.Linear(1, 1)), "a function that runs the model"),
        (lambda: find_fix(print, reference=[1.0]), "reference must be a function"),
        (lambda: find_fix(print, reference=torch.ones(2)), "reference must be a function"),
        (lambda: find_fix(print, budget=-1), "budget must be a number"),
        (lambda: find_fix(print, tolerance=math.nan), "tolerance must be a number"),
        (lambda: halfmeasures.precision(float32="head").__enter__(), "as a list"),
        (lambda: halfmeasures.precision(nn.Linear(1, 1)), "Only a Keras model"),
    ],
)
def test_bad_arguments_are_named(call, said):
    with pytest.raises(HalfMeasuresError, match=said):
        call()


def trained(model, x, optimizer):
    def run():
        rule, losses = optimizer(model.parameters(), 1e-2), []
        for _ in range(15):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=x.dtype == torch.float32):
                out = model(x)
            loss = (out[0].float() - x[0] / 4).square().mean()
            rule.zero_grad()
            loss.backward()
            rule.step()
            losses.append(loss.detach())
        return losses

    return run


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (
            lambda x: trained(nn.LSTM(8, 8).half(), x.half(), torch.optim.Adam),
            "Store the trainable",
        ),
        (lambda x: trained(nn.LazyLinear(8), x, torch.optim.SGD), "agrees with float32"),
        (lambda x: lambda: (x.bfloat16() * 2).numpy(), "Cast the operands"),
        (lambda x: lambda: x.half().masked_fill_(x > 1, -1e9).softmax(-1), "Cast the operands"),
        (lambda x: lambda: ((300 * row.half()).square() for row in x), "in float32. Run with"),
        (lambda x: partial(torch.jit.script(nn.Linear(8, 8).half()), x.half()), "unscripted"),
    ],
    ids=["recurrent", "lazy", "numpy", "filled in place", "generator", "TorchScript"],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_code_of_other_kinds(make, said):
    torch.manual_seed(0)
    assert said in " ".join(str(find_fix(make(torch.randn(4, 6, 8)))).split())


def test_a_place_that_no_longer_runs_is_pointed_out():
    with (
        pytest.warns(match="Nothing ran at gone.py:3"),
        halfmeasures.precision(float32=["gone.py:3"]),
    ):
        served()[1]()
    with (
        pytest.raises(ZeroDivisionError, match=r"asked to change gone\.py:3"),
        halfmeasures.precision(casts=["gone.py:3"]),
    ):
        divmod(1, 0)


@pytest.mark.parametrize("count", [16, 1024])
def test_two_faults_cost_two_bisections(count):
    tried, faults = [], {3, count - 2}

    def cures(some):
        tried.append(some)
        return faults <= set(some)

    assert set(fewest(range(count), cures)) == faults
    assert len(tried) <= 2 * math.log2(count) + 3
