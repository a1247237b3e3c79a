"""A watched run does what an unwatched one does, once, whatever happens to a probe."""

import contextlib
import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from device import DEVICE
from diagnosis.pytorch.kit import batches, causes, fit, net, watched
from halfmeasures.diagnosis.torch import gradients, lanes
from sweeps import sweep

OVERFLOW = [("forward-overflow", "squares")]
NO_MEMORY = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


class Counting(nn.Module):
    def __init__(self, counts):
        super().__init__()
        self.count = lambda: counts.update(["forward"])

    def forward(self, h):
        self.count()
        return h


class Collecting(nn.Module):
    """A metric in the style of torchmetrics. It has no value until it has seen enough."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, guess):
        self.seen.append(guess.detach())
        return guess.detach().mean() * (1 if len(self.seen) % 5 else math.nan)


def validating(mode):
    def loop(model, metric):
        fit(model, batches(2))
        with mode(), torch.autocast(DEVICE, torch.float16):
            return [metric(model.eval()(x)).item() for x, _ in batches(20)]

    return loop


def dropping_empty_batches(model, metric):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
    for step, (x, y) in enumerate(batches(30)):
        labelled = torch.full((32, 1), step % 7 < 6)
        with torch.autocast(DEVICE, torch.bfloat16):
            guess = model(x)
        loss = ((guess - y).square() * labelled).sum() / labelled.sum()
        metric(guess)
        if loss.isfinite():
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


def meeting_batches_with_no_label(model, metric):
    optimizer, criterion = torch.optim.SGD(model.parameters(), 0.01), nn.CrossEntropyLoss()
    for step, (x, _) in enumerate(batches(30)):
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = criterion(model(x), torch.full((32,), -100 if step == 9 else 0))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def returning_inf_on_purpose(model, metric):
    model.head.register_forward_hook(lambda *call: call[2].masked_fill(call[2] < 0, math.inf))
    model.head.bias.data -= 9
    with torch.no_grad(), torch.autocast(DEVICE, torch.float16):
        return [model(x).min().item() for x, _ in batches(1500)]


def scaling_by_hand(model, metric):
    optimizer, scale = torch.optim.SGD(model.parameters(), 0.01), 64.0
    for x, y in batches(40):
        with torch.autocast(DEVICE, torch.float16):
            loss = F.mse_loss(model(x), y)
        optimizer.zero_grad()
        (loss * scale).backward()
        if all(each.grad.div_(scale).isfinite().all() for each in model.parameters()):
            optimizer.step()
            scale *= 2
        else:
            scale /= 4
    return scale


def penalising_gradients(model, metric):
    optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler(DEVICE, 2.0**20)
    for x, y in batches(30):
        x = x.clone().requires_grad_()
        with torch.autocast(DEVICE, torch.float16):
            guess = model(x).float()
        [slope] = torch.autograd.grad(scaler.scale(guess.sum()), x, create_graph=True)
        optimizer.zero_grad()
        penalty = (slope / scaler.get_scale()).square().mean()
        scaler.scale(F.mse_loss(guess, y) + penalty).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


def effects_of(loop, *, is_watched):
    counts, metric = Counter(), Collecting()
    model = net(counting=Counting(counts))
    model.first.register_forward_hook(lambda *_: counts.update(["hook"]))
    run = lambda: loop(model, metric)  # noqa: E731
    report, result = watched(model, run) if is_watched else (None, run())
    weights = [each.tolist() for each in model.parameters()]
    return report, counts, repr([result, len(metric.seen), weights, torch.rand(2)])


@pytest.mark.parametrize(
    "loop",
    [
        pytest.param(validating(torch.inference_mode), id="inference_mode"),
        pytest.param(validating(torch.no_grad), id="no_grad"),
        dropping_empty_batches,
        meeting_batches_with_no_label,
        sweep(returning_inf_on_purpose),
        scaling_by_hand,
        penalising_gradients,
    ],
)
def test_in_a_sound_run_no_code_of_the_users_runs_twice(loop):
    report, *seen = effects_of(loop, is_watched=True)
    assert report.status == "healthy", report
    assert seen == list(effects_of(loop, is_watched=False)[1:])


def test_a_pass_that_failed_is_run_again_without_its_hooks_and_leaves_no_trace():
    def loop(model, metric):
        def loss_of(guess, truth):
            metric(guess)
            return F.mse_loss(guess, truth)

        return fit(model, batches(40, large=30), loss_of=loss_of)

    report, counts, effects = effects_of(loop, is_watched=True)
    assert causes(report) == OVERFLOW
    assert counts == {"hook": 40, "forward": 41}
    assert effects == effects_of(loop, is_watched=False)[2]


def test_a_probe_under_inference_mode_keeps_autocast_inside_composite_ops():
    class Contracting(nn.Linear):
        def forward(self, x):
            return torch.tensordot(x, self.weight.T, 1)

    model, x = Contracting(6, 6), torch.randn(9, 6)
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16):
        report, outputs = watched(model, lambda: model(x))
        assert (outputs.dtype, outputs.is_inference()) == (torch.bfloat16, True)
        assert torch.equal(outputs, model(x))
    assert 0 < report.error < 0.01
    assert model(x).requires_grad


@pytest.mark.parametrize(
    ("owner", "name"), [(lanes.Lanes, "store"), (gradients.Gradients, "measure")]
)
def test_a_probe_that_runs_out_of_memory_is_given_up(monkeypatch, owner, name):
    def refuse(*_, **__):
        raise NO_MEMORY

    monkeypatch.setattr(owner, name, refuse)
    model = net()
    report, losses = watched(model, lambda: fit(model, batches(5)))
    assert losses == fit(net(), batches(5))
    assert report.status == "inconclusive"
    assert "it ran out of memory" in report.remark


def test_the_loops_own_op_gets_the_memory_that_the_shadows_held():
    """An imitation: one op finds no room while float32 copies of the activations are alive."""
    calls = []

    @torch.library.custom_op("imitation::hungry", mutates_args=())
    def hungry(h: torch.Tensor) -> torch.Tensor:
        calls.append(h.dtype)
        if len(calls) == 1:
            raise NO_MEMORY
        return h.clone()

    hungry.register_autograd(lambda _, gradient: gradient)

    class Hungry(nn.Module):
        def forward(self, h):
            return hungry(h)

    model = net(hungry=Hungry())
    report, losses = watched(model, lambda: fit(model, batches(20)))
    assert losses == fit(net(), batches(20))
    assert report.status == "healthy", report
    assert "1 of the probes had to be given up" in report.remark


@pytest.mark.parametrize("at", [1, 10])
@pytest.mark.parametrize("place", ["forward", "backward", "step"])
def test_an_error_that_the_loop_catches_does_not_blind_it(place, at):
    def trip(*_):
        if step == at:
            raise RuntimeError("a passing fault")

    def train():
        nonlocal step
        for step, (x, y) in enumerate(batches(40, large=30)):  # noqa: B007
            with contextlib.suppress(RuntimeError):
                with torch.autocast(DEVICE, torch.float16):
                    loss = F.mse_loss(model(x), y)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

    model, step = net(), 0
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    {
        "forward": model.head.register_forward_hook,
        "backward": model.head.weight.register_hook,
        "step": optimizer.register_step_pre_hook,
    }[place](trip)
    report, _ = watched(model, train)
    assert (causes(report), report.steps) == (OVERFLOW, 39), report


def test_a_model_that_is_cast_inside_the_block_is_judged_as_cast():
    def train():
        optimizer = torch.optim.SGD(model.bfloat16().parameters(), 0.05)
        return fit(model, batches(5), dtype=torch.bfloat16, scaled=False, optimizer=optimizer)

    model = net()
    assert watched(model, train)[0].status == "healthy"


def test_a_model_that_is_called_under_a_function_transform():
    def run():
        slope = torch.vmap(torch.func.grad(lambda row: model(row).sum()))
        return [slope(x.bfloat16()) for x, _ in batches(300)]

    model = net().bfloat16()
    report, slopes = watched(model, run)
    torch.testing.assert_close(slopes, run(), rtol=0, atol=0)
    assert (report.findings, "given up" in report.remark) == ([], False)
