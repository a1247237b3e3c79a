"""What only a GPU does to the diagnosis, met on a CPU. `prove` meets each on a card."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from diagnosis.pytorch.kit import batches, causes, fit, net, watched
from halfmeasures import find_fix
from halfmeasures.diagnosis.torch.trials import asserts

NAN = float("nan")
CALLS = {
    "multinomial": lambda x: torch.multinomial(x, 1),
    "a cross-entropy": lambda x: F.binary_cross_entropy(x, torch.ones_like(x)),
    "bernoulli": lambda x: x.bernoulli(),
    "F.embedding": lambda x: F.embedding(x.long(), torch.ones(2, 3)),
    "torch.embedding": lambda x: torch.embedding(torch.ones(2, 3), x.long()),
    "a subscript": lambda x: torch.ones(2, 5)[x.long()],
    "a later subscript": lambda x: torch.ones(5, 2)[:, x.long()],
    "an assignment": lambda x: torch.ones(2).__setitem__(x.long(), 0),
    "gather": lambda x: torch.ones(2).gather(0, x.long()),
    "by keywords": lambda x: torch.index_select(input=torch.ones(5, 2), dim=-1, index=x.long()),
    "scatter_add_": lambda x: torch.ones(2).scatter_add_(0, x.long(), x),
}


class Forestalling(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        asserts.forestall(func.__name__, args, kwargs or {})
        return func(*args, **kwargs or {})


def error_of(call, values):
    try:
        call(torch.tensor(values, device="cpu"))
    except (RuntimeError, IndexError) as error:
        return str(error)
    return ""


@pytest.fixture(autouse=True)
def _new_tensors_are_on_the_device():
    """Here they never are: the CPU is the reference."""


@pytest.mark.parametrize("name", CALLS)
def test_a_trial_raises_before_an_assert_exactly_where_a_cpu_raises(monkeypatch, name):
    inputs = [[0.0, 1.0], [0.0, 0.0], [1.0, 2.0], [1.0, -1.0], [1.0, -3.0], [0.5, NAN]]
    on_a_cpu = [bool(error_of(CALLS[name], each)) for each in inputs]
    monkeypatch.setattr(asserts, "_is_on_a_gpu", lambda _: True)
    with Forestalling():
        errors = [error_of(CALLS[name], each) for each in inputs]
    assert ["device-side assert" in each for each in errors] == on_a_cpu
    assert set(on_a_cpu) == {True, False}


def test_no_trial_follows_one_that_lost_the_gpu(monkeypatch):
    def asserted():
        raise RuntimeError("CUDA error: device-side assert triggered\nFor debugging ...")

    def run():
        runs.append(monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True))
        monkeypatch.setattr(torch.cuda, "synchronize", asserted)
        return torch.ones(2).half() * 2

    runs = []
    report = find_fix(run)
    assert (report.status, len(runs)) == ("inconclusive", 1)
    assert "device-side assert triggered" in report.doubt and "Restart Python" in report.doubt


@pytest.mark.parametrize("is_the_users", [False, True])
def test_a_float32_run_that_is_out_of_memory_does_not_clear_precision(is_the_users):
    class Large(nn.Module):
        def forward(self, h):
            return h if h.dtype is torch.float16 else torch.empty(2**58) + h

    def run(dtype=torch.float16):
        return fit(net(large=Large()), batches(3, large=0), dtype=dtype)

    report = find_fix(run, reference=(lambda: run(torch.float32)) if is_the_users else None)
    assert "out of memory" in report.doubt
    assert causes(report) == [("forward-overflow", "squares")], report


@pytest.fixture
def graph(monkeypatch):
    """A stand-in for a CUDA graph, which notes the values that are read during its capture."""

    class Graph:
        reads, is_capturing = 0, False

        def capture_begin(self):
            Graph.is_capturing = True

        def capture_end(self):
            Graph.is_capturing = False

        def replay(self):
            pass

    def counting(read):
        def counted(*args, **kwargs):
            Graph.reads += Graph.is_capturing
            return read(*args, **kwargs)

        return counted

    for name in ("item", "tolist", "numpy", "__float__", "__bool__"):
        monkeypatch.setattr(torch.Tensor, name, counting(getattr(torch.Tensor, name)))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    return Graph()


@pytest.mark.parametrize("warm_up", [1, 8])
def test_nothing_is_read_during_a_capture_and_a_replay_is_not_called_healthy(graph, warm_up):
    model, x = net(), batches(1)[0][0]
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            model(x).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    def train():
        for _ in range(warm_up):
            step()
        graph.capture_begin()
        step()
        graph.capture_end()
        graph.replay()

    report, error = watched(model, train)
    assert (error, graph.reads, report.status) == (None, 0, "inconclusive")
    assert "CUDA graph" in report.doubt


def test_find_fix_does_not_judge_what_a_graph_replays(graph):
    outputs = torch.full((4,), NAN).half()
    report = find_fix(lambda: (outputs * 1, graph.replay()))
    assert report.status == "inconclusive" and "CUDA graph" in report.doubt
