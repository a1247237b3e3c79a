"""`watch` on the shapes that PyTorch loops take: long, evaluating, checkpointed or raising."""

import gc
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from device import DEVICE
from diagnosis.pytorch.kit import SQUARING_LINE, batches, causes, fit, net, watched
from halfmeasures import diagnose, watch
from halfmeasures.errors import HalfMeasuresError
from sweeps import sweep

OVERFLOW = [("forward-overflow", "squares")]


def noisy_net():
    return net(norm=nn.BatchNorm1d(16), drop=nn.Dropout(0.2))


@pytest.mark.parametrize("scaled", [True, sweep(False)])
def test_one_bad_batch_at_step_1000_is_caught_with_its_line(scaled):
    model = net()
    report, _ = watched(model, lambda: fit(model, batches(1010, large=999), scaled=scaled))
    [finding] = report.findings
    assert (causes(report), finding.source) == (OVERFLOW, SQUARING_LINE)
    assert finding.evidence.startswith("In step 1,000,")
    assert (report.steps, report.trace.first_break.step) == (1010, 1000)


def test_running_a_pass_again_leaves_weights_buffers_and_random_numbers_alone():
    def outcome(model):
        return fit(model, batches(40, large=30)), model.state_dict(), torch.rand(3)

    model = noisy_net()
    report, seen = watched(model, lambda: outcome(model))
    assert causes(report) == OVERFLOW
    torch.testing.assert_close(seen, outcome(noisy_net()), rtol=0, atol=0, equal_nan=True)


def test_a_gradient_that_is_nan_between_probes_while_the_loss_is_finite():
    def distance(guess, truth):
        return ((guess - truth.half()).square() * is_far + 1e-9).sqrt().float().mean()

    def data():
        nonlocal is_far
        for step, batch in enumerate(batches(40)):
            is_far = float(step != 30)
            yield batch[0], batch[1] + 9

    model, is_far = net(), 1.0
    report, _ = watched(model, lambda: fit(model, data(), scaled=False, loss_of=distance))
    assert causes(report) == [("epsilon-underflow", "loss")], report


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("large", [0, 9, None])
@pytest.mark.parametrize("steps", [2, sweep(20)])
def test_a_fault_in_validation_alone(mode, large, steps):
    def train(model):
        fit(model, batches(steps))
        with mode(), torch.autocast(DEVICE, torch.float16):
            scores = [F.mse_loss(model.eval()(x), y).item() for x, y in batches(12, large)]
        return scores + fit(model.train(), batches(3))

    model = noisy_net()
    report, scores = watched(model, lambda: train(model))
    assert repr(scores) == repr(train(noisy_net()))
    assert causes(report) == ([] if large is None else OVERFLOW), report
    assert report.findings or report.status == "healthy"
    assert all(each.evidence.startswith("In evaluation") for each in report.findings)


def test_a_loop_that_skips_a_loss_which_is_not_finite():
    def train():
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for x, y in batches(40, large=30):
            with torch.autocast(DEVICE, torch.float16):
                loss = F.mse_loss(model(x), y)
            if torch.isfinite(loss):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    model = net()
    assert causes(watched(model, train)[0]) == OVERFLOW


def test_a_loop_that_stops_on_nan_still_gets_the_cause():
    def checked(guess, truth):
        loss = F.mse_loss(guess, truth)
        if not math.isfinite(loss.item()):
            raise FloatingPointError("the loss is not finite")
        return loss

    model = net()
    report, error = watched(model, lambda: fit(model, batches(40, large=30), loss_of=checked))
    assert (type(error), causes(report)) == (FloatingPointError, OVERFLOW)
    assert SQUARING_LINE in error.__notes__[0]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("large", [None, 1, 30])
def test_checkpointing(reentrant, large):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = noisy_net()

        def forward(self, x):
            return checkpoint(self.body, x.clone().requires_grad_(), use_reentrant=reentrant)

    model = Checkpointed()
    report, losses = watched(model, lambda: fit(model, batches(35, large)))
    assert repr(losses) == repr(fit(Checkpointed(), batches(35, large)))
    assert causes(report) == ([("forward-overflow", "body.squares")] if large else []), report


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize(
    ("dtype", "rate", "expected"),
    [
        (torch.bfloat16, 1e-5, ["lost-update"]),
        (torch.bfloat16, 1e-2, []),
        (torch.float32, 1e-5, []),
    ],
)
def test_each_kind_of_optimizer(options, dtype, rate, expected):
    model = net().to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), rate, **options)
    settings = {"dtype": torch.bfloat16, "scaled": False, "optimizer": optimizer}
    report, _ = watched(model, lambda: fit(model, batches(20), **settings))
    assert [finding.cause for finding in report.findings] == expected, report


@pytest.mark.parametrize(("rate", "expected"), [(1e-5, "precision-fault"), (0.05, "healthy")])
def test_updates_by_hand(rate, expected):
    def train():
        for x, y in batches(20):
            model.zero_grad()
            F.mse_loss(model(x.bfloat16()).float(), y).backward()
            for weight in model.parameters():
                weight.data -= rate * weight.grad

    model = net().bfloat16()
    report, _ = watched(model, train)
    assert (report.status, report.steps) == (expected, 20), report


@pytest.mark.parametrize("kept_in", ["a dict", "a copy", "a copy's data"])
@pytest.mark.parametrize(
    ("dtype", "decay", "expected"),
    [
        (torch.bfloat16, 0.999, ["lost-update"]),
        (torch.bfloat16, 0.8, []),
        (torch.float32, 0.999, []),
    ],
)
def test_an_average_of_the_weights_outside_the_model(kept_in, dtype, decay, expected):
    def data():
        for batch in batches(10):
            yield batch
            for name, weight in model.state_dict().items():
                if kept_in == "a copy":
                    averages[name].mul_(decay).add_(weight, alpha=1 - decay)
                    continue
                new = (1 - decay) * weight.to(dtype) + decay * averages[name]
                if kept_in == "a dict":
                    averages[name] = new.clone()
                else:
                    averages[name].data = new

    model = net()
    averages = {name: each.to(dtype, copy=True) for name, each in model.state_dict().items()}
    report, _ = watched(model, lambda: fit(model, data()))
    assert [finding.cause for finding in report.findings] == expected, report


def test_a_closure():
    def closure():
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = F.mse_loss(model(x), y)
        loss.backward()
        return loss

    model, [(x, y)] = net(), batches(1)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.1, max_iter=3)
    report, losses = watched(model, lambda: [optimizer.step(closure).item() for _ in range(5)])
    assert (report.status, report.steps) == ("healthy", 5), report
    assert losses[-1] < losses[0]


def test_nothing_is_kept_from_step_to_step():
    def tensors_alive():
        gc.collect()
        return sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())

    def data():
        for step, batch in enumerate(batches(1101)):
            counts.extend([tensors_alive()] if step in (100, 1100) else [])
            yield batch

    model, counts = net(), []
    report, _ = watched(model, lambda: fit(model, data()))
    assert report.status == "healthy"
    assert counts[1] <= counts[0]


def test_there_is_no_health_without_grounds():
    def remark(model, train):
        report, _ = watched(model, train)
        assert (report.status, report.findings) == ("inconclusive", [])
        return report.remark

    model = net()
    assert "never seen to run" in remark(model, lambda: None)
    assert "16 bits" in remark(model, lambda: fit(model, batches(5), dtype=torch.float32))
    x = batches(1)[0][0].half()
    assert "No update" in remark(model.half(), lambda: model(x).float().sum().backward())
    assert "raised ZeroDivisionError" in remark(model, lambda: 1 / 0)
    model.float().head.weight.data[0, 0] = math.nan
    assert "head.weight held inf or NaN" in remark(model, lambda: fit(model, batches(5)))


def test_nan_in_the_data_is_not_precision():
    model, data = net(), batches(40)
    data[30] = (data[0][0] * math.nan, data[0][1])
    report, _ = watched(model, lambda: fit(model, data))
    assert (report.status, report.findings) == ("fails-in-float32", []), report


@pytest.mark.parametrize(
    "x", [torch.ones(2, 6).double(), torch.ones(2, 6).long(), torch.ones(2, 5)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_error_that_float32_has_too_is_no_finding(x, dtype):
    model = net()
    report, error = watched(model, lambda: fit(model, [(x, x)], dtype=dtype))
    assert isinstance(error, RuntimeError)
    assert not report.findings, report


def test_misuse_gets_a_clear_error():
    with pytest.raises(HalfMeasuresError, match="not str"):
        watch("model")
    with pytest.raises(HalfMeasuresError, match=r"halfmeasures\.watch"):
        diagnose(net(), None)
    with watch(net()) as watching:
        with pytest.raises(HalfMeasuresError, match="once the"):
            print(watching.report)
        with pytest.raises(HalfMeasuresError, match="open already"), watch(net()):
            pass


@pytest.mark.parametrize("saved_as", [torch.float16, torch.bfloat16], ids=str)
def test_moments_that_were_saved_in_16_bits_count_if_the_next_step_jumps(saved_as):
    def train():
        optimizer = torch.optim.Adam(model.parameters(), 1e-2)
        fit(model, batches(10), optimizer=optimizer, loss_of=lambda *p: F.mse_loss(*p) / 100)
        saved = optimizer.state_dict()
        for state in saved["state"].values():
            state["exp_avg_sq"] = state["exp_avg_sq"].to(saved_as)
        optimizer.load_state_dict(saved)
        before = model.first.weight.detach().clone()
        fit(model, batches(1), optimizer=optimizer, loss_of=lambda *p: F.mse_loss(*p) / 1e5)
        return float((model.first.weight.detach() - before).abs().max())

    model = net()
    report, jump = watched(model, train)
    assert (jump > 1) == (saved_as is torch.float16)
    assert causes(report) == [("optimizer-state", "optimizer")] * (jump > 1), report
