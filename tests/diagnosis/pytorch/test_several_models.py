"""`watch` on loops that call a second model, or make and drop modules as they go."""

import copy
import re
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from device import DEVICE
from diagnosis.pytorch.kit import batches, causes, fit, net, watched
from diagnosis.pytorch.reported_hard import box_areas_in_validation
from halfmeasures.diagnosis.measure.table import RowTotals
from halfmeasures.diagnosis.torch import loop, modules
from sweeps import sweep

each_mode = pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])


@pytest.fixture
def one_address(monkeypatch):
    """A stand-in for Python giving each new module the address of one that was freed."""

    def address(thing):
        return 0 if isinstance(thing, nn.Module) else id(thing)

    monkeypatch.setattr(loop, "id", address, raising=False)


def test_a_fault_in_each_new_copy_is_named_early(one_address):
    """In float32, the copies of steps 20, 40 and 60 hit no box, one box, and a third of them."""
    report, _ = watched(*box_areas_in_validation(torch.float16, False))
    assert causes(report) == [("forward-overflow", "loss")], report
    assert re.match(r"In evaluation after step (40|60),", report.findings[0].evidence)


@each_mode
@pytest.mark.parametrize("large", [0, 4, None])
@pytest.mark.parametrize("steps", [sweep(2), 16, sweep(20)])
def test_a_copy_that_is_validated_between_steps(mode, large, steps):
    def train(model):
        fit(model, batches(steps))
        average = copy.deepcopy(model).eval()
        with mode(), torch.autocast(DEVICE, torch.float16):
            scores = [F.mse_loss(average(x), y).item() for x, y in batches(5, large)]
        return scores + fit(model, batches(3))

    model = net()
    report, scores = watched(model, lambda: train(model))
    assert repr(scores) == repr(train(net()))
    expected = [] if large is None else [("forward-overflow", "Sequential.squares")]
    assert causes(report) == expected, report
    assert report.findings or report.status == "healthy"
    assert all(each.evidence.startswith("In evaluation") for each in report.findings)


@each_mode
def test_a_teacher_that_runs_before_each_step_is_healthy_and_undisturbed(mode):
    def train(student):
        teacher = copy.deepcopy(student).eval()

        def taught():
            for x, y in batches(70):
                with mode(), torch.autocast(DEVICE, torch.float16):
                    target = teacher(x)
                yield x, y + target.float()

        return fit(student, taught())

    model = net()
    report, losses = watched(model, lambda: train(model))
    assert (report.status, report.steps) == ("healthy", 70), report
    assert losses == train(net())


def linears(*names):
    return nn.Sequential(OrderedDict((name, nn.Linear(6, 6)) for name in names))


def creep(model, weights, steps):
    """Train at a rate that float32 follows and bfloat16 rounds away."""
    data = [(x, x) for x, _ in batches(steps)]
    optimizer = torch.optim.Adam(weights, 1e-5)
    fit(model, data, dtype=torch.bfloat16, scaled=False, optimizer=optimizer)


def test_a_lost_update_in_a_second_model_is_given_its_layer():
    torch.manual_seed(0)
    first, second = nn.Linear(6, 6).requires_grad_(False), linears("critic").bfloat16()
    report, _ = watched(first, lambda: creep(lambda x: second(first(x)), second.parameters(), 20))
    assert causes(report) == [("lost-update", "Sequential.critic")], report


def test_a_lost_update_in_a_layer_that_replaced_another_is_given_its_layer():
    def train():
        creep(model, model.parameters(), 10)
        del model.old
        model.new = nn.Linear(6, 6).bfloat16()
        creep(model, model.parameters(), 130)

    torch.manual_seed(0)
    model = linears("old")
    report, _ = watched(model, train)
    assert causes(report) == [("lost-update", "new")], report


def test_a_weight_at_the_address_of_an_earlier_one_does_not_take_its_layer():
    model, table = linears("old"), RowTotals()
    known = modules.Modules(model, table)
    weight = model.old.weight
    assert {table.weights[each.key].place.name for each in known.variables()} == {"old"}
    del model.old
    model.new = nn.Linear(6, 6)
    model.new.weight = weight  # The one sure way to get the same address.
    known.place(model.new)
    assert {table.weights[each.key].place.name for each in known.variables()} == {"new"}
