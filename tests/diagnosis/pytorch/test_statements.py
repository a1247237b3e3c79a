"""What a finding says is true of the loop, and clear to its author."""

import linecache
import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from device import DEVICE
from diagnosis.pytorch.inferring import Apply, over, stack
from diagnosis.pytorch.kit import batches, causes, fit, net, watched


def line_of(finding):
    file, _, number = finding.source.rpartition(":")
    return linecache.getline(file, int(number))


def loss_at(model, x, y):
    with torch.autocast(DEVICE, torch.float16):
        return F.mse_loss(model(x), y)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda weights, _: nn.utils.clip_grad_norm_(weights, 0.1), "clips them while"),
        (lambda weights, _: nn.utils.clip_grad_value_(weights, 0.01), "clips them while"),
        (lambda weights, scale: [each.grad.div_(scale) for each in weights], "unscaled once more"),
    ],
)
def test_a_change_to_scaled_gradients_is_named_at_its_line(change, words):
    model = net()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(DEVICE, 4096)

    def train():
        for x, y in batches(4):
            optimizer.zero_grad()
            scaler.scale(loss_at(model, x, y)).backward()
            change(list(model.parameters()), scaler.get_scale())
            scaler.step(optimizer)
            scaler.update()

    report, _ = watched(model, train)
    [found] = report.findings
    assert (found.cause, words in found.evidence) == ("loss-scale-misuse", True), report
    assert words in line_of(found)


@pytest.mark.parametrize(("steps", "expected"), [(3, ["loss-scale-misuse"]), (40, [])])
def test_a_new_scaler_for_each_epoch_counts_if_it_costs_many_steps(steps, expected):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def train():
        for _ in range(4):
            scaler = torch.amp.GradScaler(DEVICE, 2.0**20)
            for x, y in batches(steps):
                optimizer.zero_grad()
                scaler.scale(loss_at(model, x, y)).backward()
                scaler.step(optimizer)
                scaler.update()

    report, _ = watched(model, train)
    assert [each.cause for each in report.findings] == expected, report
    assert all("GradScaler" in line_of(each) for each in report.findings)


@pytest.mark.parametrize("moves", ["weights", "inputs", "weights, from a copy"])
def test_a_first_backward_pass_that_no_scaler_guards_is_not_a_layers_fault(moves):
    model = net()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler(DEVICE, 2.0**20)

    def train():
        for x, y in batches(40):
            x = x.clone().requires_grad_()
            optimizer.zero_grad()
            scaler.scale(loss_at(model, x, y)).backward()
            moved = x if moves == "inputs" else model.first.weight
            saved = moved.data.clone()
            nudge = 0.01 * moved.grad / moved.grad.norm()
            moved.data += nudge
            scaler.scale(loss_at(model, x, y)).backward()
            moved.data = saved if "copy" in moves else moved.data - nudge
            scaler.step(optimizer)
            scaler.update()

    report, _ = watched(model, train)
    assert causes(report) == ([("loss-scale-misuse", "optimizer")] if moves == "weights" else [])
    assert report.findings or report.status == "healthy", report
    assert all("had to be skipped" in each.evidence for each in report.findings), report.summary


def test_a_gradient_that_stalls_as_it_is_added_up():
    class Table(nn.Embedding):
        def forward(self, ids):
            return self.weight[:, 0].bfloat16()[ids]

    torch.manual_seed(0)
    model, data = stack(table=Table(2, 1)), [(torch.arange(9000) % 2, torch.full((9000,), 5.0))] * 3
    report, _ = watched(model, lambda: fit(model, data, dtype=torch.bfloat16, scaled=False))
    assert causes(report) == [("precision-loss", "table")], report


def test_a_count_that_overflows_inside_a_stock_loss():
    model, data = (
        nn.Linear(2, 2).half(),
        [(torch.randn(70_000, 2).half(), torch.ones(70_000).long())],
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    settings = {"dtype": torch.float32, "scaled": False, "loss_of": F.cross_entropy}
    report, _ = watched(model, lambda: fit(model, data, optimizer=optimizer, **settings))
    assert causes(report) == [("forward-overflow", "loss")], report


def test_a_sum_that_overflows_downwards_is_shown_with_its_sign_and_enough_digits():
    model = nn.Sequential(nn.Linear(1, 1), Apply(lambda h: (h * 0 - 16384).expand(4, 1).sum()))

    @torch.no_grad()
    def run():
        torch.multinomial(model.half()(torch.ones(1, 1).half()).expand(2).softmax(0), 1)

    report, _ = watched(model, run)
    [found] = report.findings
    assert "reaches -65536 in float32, past float16's lowest value, -65504" in found.evidence
    assert "Then the loop raises" in found.evidence
    assert (found.where, report.headline) == ("1", "Root cause: forward-overflow in 1 (Apply).")


def test_an_output_that_cannot_fit_is_told_so():
    model = stack(up=nn.Linear(6, 16), out=nn.Linear(16, 1))
    model.up.bias.data += 100
    model.out.weight.data.fill_(200)
    report, _ = watched(model, lambda: fit(model, [(x, y + 3e5) for x, y in batches(4)]))
    assert causes(report) == [("forward-overflow", "out")]
    assert "the output itself is too large" in report.findings[0].fix


def test_advice_is_a_suggestion_and_says_how_to_prove_a_fix():
    unit = Apply(lambda h: F.normalize(h * 0))
    model = stack(up=nn.Linear(8, 8), unit=unit).half()
    [found] = watched(*over(model, torch.randn(1, 4, 8), torch.float16))[0].findings
    assert re.match("A suggestion, which was not run: .*find_fix.*in TensorFlow", found.fix)


def test_a_fault_of_most_layers_is_named_as_the_whole_models():
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(6, 6) for _ in range(6))).bfloat16()
    optimizer, data = torch.optim.Adam(model.parameters(), 1e-6), [(x, x) for x, _ in batches(5)]
    settings = {"dtype": torch.bfloat16, "scaled": False, "optimizer": optimizer}
    report, _ = watched(model, lambda: fit(model, data, **settings))
    assert report.headline == "Root cause: lost-update in the whole model (6 layers)."


def test_what_another_run_compiled_is_not_mentioned():
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    model = net()
    assert "compile" not in watched(model, lambda: fit(model, batches(4)))[0].remark


def test_in_a_notebook_the_lines_text_is_shown():
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    try:
        shell.run_cell("def cube(h):\n    return (h * 900) ** 3")
        model = stack(up=nn.Linear(8, 8), cube=Apply(shell.user_ns["cube"])).half()
        report, _ = watched(*over(model, torch.randn(1, 4, 8), torch.float16))
    finally:
        InteractiveShell.clear_instance()
    assert re.search(r"Source: +In\[\d+\]:2  return \(h \* 900\) \*\* 3", report.summary)
