"""`watch` on runs that take no gradients: a finding where outputs are harmed, or their distance."""

import math

import pytest
import torch
from torch import nn

from device import DEVICE
from diagnosis.pytorch import inferring
from diagnosis.pytorch.inferring import FAILURES, SOUND, Apply, over, stack
from diagnosis.pytorch.kit import batches, causes, fit, net, watched


def made(make, *arguments):
    torch.manual_seed(0)
    return make(*arguments)


def distance(outputs, exact):
    gap = float((outputs - exact).norm() / exact.norm())
    return gap if math.isfinite(gap) else math.inf


@pytest.mark.parametrize("name", FAILURES)
def test_harmed_outputs_are_traced_to_their_layer(name):
    make, dtype, cause, where = FAILURES[name]
    report, outputs = watched(*made(make, dtype, False))
    assert distance(outputs, made(make, torch.float32, False)[1]()) > 0.1
    assert causes(report)[:1] == [(cause, where)], report
    assert report.findings[0].source.startswith(inferring.__file__)


@pytest.mark.parametrize("name", FAILURES)
def test_the_fixed_twin_is_healthy(name):
    make, dtype, _, _ = FAILURES[name]
    report, outputs = watched(*made(make, dtype, True))
    assert report.status == "healthy", report
    assert torch.equal(outputs, made(make, dtype, True)[1]())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", SOUND)
def test_sound_inference_is_healthy(name, dtype):
    report, outputs = watched(*made(SOUND[name], dtype))
    assert report.status == "healthy", report
    assert torch.equal(outputs, made(SOUND[name], dtype)[1]())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_healthy_report_gives_the_distance_from_float32(dtype):
    torch.manual_seed(0)
    model, x = stack(up=nn.Linear(8, 32), act=nn.GELU(), out=nn.Linear(32, 8)), torch.randn(64, 8)
    with torch.no_grad():
        report, outputs = watched(model, torch.autocast(DEVICE, dtype)(lambda: model(x)))
        assert report.error == pytest.approx(distance(outputs, model(x)), rel=1e-3)
    assert f"{report.error:.2%} away from float32's, in the 1 of 1 calls" in report.remark


def test_outputs_that_are_nan_in_float32_too_are_not_put_down_to_precision():
    model = stack(up=nn.Linear(8, 8), root=Apply(torch.sqrt)).half()
    report, _ = watched(*over(model, torch.randn(2, 4, 8), torch.float16))
    assert (report.status, report.findings) == ("fails-in-float32", [])
    assert "op sqrt, in root" in report.remark


def test_a_nan_in_a_call_that_cannot_be_repeated_is_never_called_healthy():
    def run():
        for step in range(3000):
            model.embed.weight.data *= 3e4 if step == 2999 else 1
            model(torch.arange(4), inferring.Cache())

    model = inferring.Decoder(torch.float32).half().eval()
    with torch.no_grad():
        report, _ = watched(model, run)
    assert report.status == "inconclusive"
    assert "a model returned inf or NaN" in report.remark


def test_every_layer_that_overflows_is_named_at_once():
    shrink = Apply(lambda h: h / 1e4)
    model = stack(early=nn.Linear(8, 8), shrink=shrink, late=nn.Linear(8, 8))
    model.early.weight.data *= 1e3
    model.late.weight.data *= 1e5
    report, _ = watched(*over(model.half(), torch.randn(1, 16, 8) * 300, torch.float16))
    assert causes(report) == [("forward-overflow", "early")]
    assert "The same happens in late." in report.findings[0].evidence


def test_an_overflow_in_inference_points_to_the_lesson_on_serving():
    model, (x, _) = net().half(), batches(1, large=0)[0]
    served, _ = watched(model, torch.no_grad()(lambda: model(x.half())))
    model = net()
    trained, _ = watched(model, lambda: fit(model, batches(2, large=0)))
    assert [each.findings[0].lesson for each in (served, trained)] == ["11-serving", "08-autocast"]


@pytest.mark.parametrize(
    "inexact",
    [lambda h: (h + 3000) - 3000, lambda h: (h + 30) * (h + 30) - 900 - 60 * h],
    ids=["merged", "cancelled"],
)
def test_an_overflow_is_not_put_down_to_an_earlier_loss_of_digits(inexact):
    torch.manual_seed(0)
    model = stack(up=nn.Linear(8, 8), early=Apply(inexact), large=Apply(lambda h: 6e3 * h * 6e2))
    report, _ = watched(*over(model.half(), torch.randn(1, 64, 8), torch.float16))
    assert causes(report)[:1] == [("forward-overflow", "large")], report
