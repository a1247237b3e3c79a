"""Casts to float8 are drawn against their own limits, and accused only where they do harm."""

import pytest
import torch
from torch import nn

from device import DEVICE
from diagnosis.pytorch.kit import causes, watched
from halfmeasures.lessons.l10_float8.layers import Delayed, digits_in_blocks, make_net, train
from halfmeasures.numerics import FLOAT8_E4M3, FLOAT8_E5M2

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def scaled(dtype, too_small=1, floor=1e-30, clamp=True):
    def cast(x):
        top = torch.finfo(dtype).max
        scale = (x.abs().max() / top / too_small).clamp(min=floor)
        return ((x / scale).clamp(-top, top) if clamp else x / scale).to(dtype), scale

    return cast


def plain(dtype):
    return lambda x: (x.to(dtype), 1.0)


def report_of(forward, backward, steps=20, zero_start=False, **options):
    net = make_net(DEVICE, 0, forward, backward, zero_start=zero_start)
    return watched(net, lambda: train(net, digits_in_blocks(DEVICE), 0, steps=steps, **options))


@pytest.mark.parametrize(
    ("forward", "backward", "options", "found", "words"),
    [
        (
            plain(E4M3),
            plain(E5M2),
            {"mean_over": 2**18},
            "gradient-underflow",
            "100% of its values into 0",
        ),
        (scaled(E4M3), scaled(E5M2), {"outlier": 1e6}, "precision-loss", "outliers fill its range"),
        (scaled(E4M3, 30), scaled(E5M2), {}, "forward-overflow", "past its largest, 448"),
        (scaled(E4M3), scaled(E5M2, 2, clamp=False), {}, "forward-overflow", "inf or NaN"),
    ],
    ids=["no-scale", "outlier", "saturates", "overflows"],
)
def test_a_harmful_cast_is_named(forward, backward, options, found, words):
    report, _ = report_of(forward, backward, **options)
    where = "output" if found == "gradient-underflow" or "inf" in words else "first"
    assert causes(report) == [(found, where)], report
    [finding] = report.findings
    assert words in finding.evidence
    assert (finding.lesson, finding.source.rpartition(":")[0]) == ("10-float8", __file__)


def test_a_sound_run_is_healthy_and_has_the_same_numbers():
    report, losses = report_of(scaled(E4M3), scaled(E5M2, 1.3), steps=70, zero_start=True)
    net = make_net(DEVICE, 0, scaled(E4M3), scaled(E5M2, 1.3), zero_start=True)
    assert losses == train(net, digits_in_blocks(DEVICE), 0, steps=70)
    assert report.status == "healthy", report
    assert "cast to float8_e5m2 in" in report.remark
    assert "past its largest value" in report.remark


@pytest.mark.parametrize("clamp", [True, False])
def test_a_scale_of_zero_is_named(clamp):
    report, _ = report_of(scaled(E4M3, floor=0, clamp=clamp), scaled(E5M2), 3, zero_start=True)
    assert causes(report) == [("epsilon-underflow", "output")], report
    assert "put a floor" in report.findings[0].fix


def test_an_overflow_between_probes_is_never_called_sound():
    def from_last_step(x, history):
        return (x / history[-1] * 57344).to(E5M2), history[-1] / 57344

    net = make_net(DEVICE, 0)
    net.second.casts["gradients"] = Delayed(from_last_step)
    report, losses = watched(net, lambda: train(net, digits_in_blocks(DEVICE), 0, steps=20))
    assert losses[-1] != losses[-1]
    assert "clamped to the format's range" in report.summary.replace("\n", " ") or report.findings
    assert report.status == "inconclusive" or causes(report) == [("forward-overflow", "second")]


class RealProduct(torch.autograd.Function):
    """A float8 layer as people write one, with PyTorch's own product, inside bfloat16."""

    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        (a, scale_a), (b, scale_b) = (scaled(E4M3)(each.float()) for each in (x, weight))
        return torch._scaled_mm(a, b.T, scale_a, scale_b, out_dtype=torch.bfloat16)

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return (gradient.float() @ weight).to(x.dtype), gradient.float().T @ x.float()


class RealLinear(nn.Linear):
    def forward(self, x):
        return RealProduct.apply(x, self.weight)


def test_each_format_is_drawn_against_its_own_limits():
    net = nn.Sequential(nn.Linear(32, 32), nn.Tanh(), RealLinear(32, 16, bias=False))
    optimizer, x = torch.optim.Adam(net.parameters(), 0.01), torch.randn(32, 32)

    def fit():
        for _ in range(20):
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = nn.functional.mse_loss(net(x).float(), x[:, :16])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    report, _ = watched(net, fit)
    assert report.status == "healthy", report
    row = next(row for row in report.trace.rows if row.name == "2")
    assert row.narrow["cast to E4M3"].format is FLOAT8_E4M3
    assert "against bfloat16 and float8_e4m3fn" in report.picture().alt

    report, _ = report_of(plain(E4M3), plain(E5M2), steps=3, mean_over=2**18)
    row = next(row for row in report.trace.rows if row.name == "output")
    assert row.narrow["cast to E5M2"].format is FLOAT8_E5M2
    assert "output cast to E5M2: 100% → 0" in report.picture().alt
    assert "cast to E5M2" in report._repr_html_()
