"""`watch` with one behaviour of CUDA imitated at a time. None of these runs on a GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from diagnosis.pytorch.kit import SQUARING_LINE, batches, causes, fit, net, watched

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore:.*verriding a previously registered kernel")


@pytest.fixture
def on_the_cpu():
    """Wraps an op's CPU kernel for one test. The wrapper is given the kernel first."""
    with torch.library._scoped_library("aten", "IMPL") as library:

        def wrap(op, wrapper):
            kernel = torch.library.get_kernel(op, "CPU")

            def wrapped(keys, *args, **kwargs):
                return wrapper(lambda *a, **k: kernel.call_boxed(keys, *a, **k), *args, **kwargs)

            library.impl(op, wrapped, "CPU", with_keyset=True)

        yield wrap


class Attending(nn.Module):
    def forward(self, h):
        heads = h.view(4, 1, 8, 16)
        return F.scaled_dot_product_attention(heads, heads, heads).view_as(h)


@pytest.mark.parametrize("habit", ["sound", "clips while scaled", "never unscales"])
def test_flash_attention_refuses_float32(on_the_cpu, habit):
    def refusing(kernel, first, *args, **kwargs):
        if first.dtype is torch.float32:
            raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
        return kernel(first, *args, **kwargs)

    def train():
        optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cpu", 256)
        for x, y in batches(6):
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(model(x), y)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            if habit == "never unscales":
                optimizer.step()
                continue
            if habit == "sound":
                scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            scaler.step(optimizer)
            scaler.update()

    on_the_cpu(aten._scaled_dot_product_flash_attention_for_cpu.default, refusing)
    on_the_cpu(aten._scaled_dot_product_flash_attention_for_cpu_backward.default, refusing)
    model = net(attending=Attending())
    report, _ = watched(model, train)
    assert "could not be run in float32" in report.remark
    assert causes(report) == ([] if habit == "sound" else [("loss-scale-misuse", "optimizer")])
    assert report.status != "inconclusive"


class Root(nn.Module):
    """Its value is sound, and its gradient is inf where the guard has rounded to 0."""

    def forward(self, h):
        return (h * (torch.arange(16) > 0) * h + 1e-9).sqrt()


@pytest.mark.parametrize("reentrant", [False, True])
def test_backward_runs_on_another_thread(monkeypatch, reentrant):
    engine, threads = torch.autograd._engine_run_backward, set()

    def on_the_devices_thread(*args, **kwargs):
        if not torch._C._is_multithreading_enabled() or torch._C._current_graph_task_id() >= 0:
            return engine(*args, **kwargs)
        modes = torch.utils._python_dispatch._get_current_dispatch_mode_stack()

        def run():
            threads.add(threading.get_ident())
            for mode in modes:
                torch._C._push_on_torch_dispatch_stack(mode)
            return engine(*args, **kwargs)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(run).result()

    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = net(root=Root(), act=nn.Tanh())

        def forward(self, x):
            return checkpoint(self.body, x.clone().requires_grad_(), use_reentrant=reentrant)

    monkeypatch.setattr(torch.autograd, "_engine_run_backward", on_the_devices_thread)
    model = Checkpointed()
    report, _ = watched(model, lambda: fit(model, batches(3), scaled=False))
    assert causes(report) == [("epsilon-underflow", "body.root")], report
    assert threads, "The steps that are not probed keep their own thread."


@pytest.mark.parametrize("large", [1, 10])
def test_every_call_fails_after_a_device_side_assert(on_the_cpu, large):
    has_asserted = False

    def asserting(kernel, chances, *args, **kwargs):
        nonlocal has_asserted
        has_asserted |= bool(chances.isnan().any())
        return kernel(chances.nan_to_num(), *args, **kwargs)

    def failing(kernel, *args, **kwargs):
        if has_asserted:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return kernel(*args, **kwargs)

    def loss_of(guess, truth):
        return F.binary_cross_entropy(guess.float().sigmoid(), (truth > 0).float())

    model, data = net(), batches(20, large)
    on_the_cpu(aten.binary_cross_entropy.default, asserting)
    for op in (aten._local_scalar_dense, aten.aminmax, aten.max, aten.addmm, aten.mm):
        on_the_cpu(op.default, failing)
    report, error = watched(model, lambda: fit(model, data, loss_of=loss_of))
    assert "device-side assert" in str(error)
    assert report.headline in error.__notes__[0]
    if large == 1:
        assert [(each.where, each.source) for each in report.findings] == [
            ("squares", SQUARING_LINE)
        ]
    else:  # That step was not probed, and nothing can be run again.
        assert report.status == "inconclusive"


def test_convolutions_use_tf32(on_the_cpu):
    def with_ten_bits(kernel, x, weight, *args):
        if x.dtype is torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32":
            x, weight = x.half().float(), weight.half().float()
        return kernel(x, weight, *args)

    torch.manual_seed(0)
    model, x = nn.Conv1d(4, 4, 3, bias=False), torch.randn(8, 4, 16)
    exact = model(x).detach()
    on_the_cpu(aten.convolution.default, with_ten_bits)
    with torch.no_grad():
        assert not torch.allclose(model(x), exact, rtol=1e-5, atol=1e-6)
        report, outputs = watched(model, torch.autocast("cpu", torch.float16)(lambda: model(x)))
    assert report.error == pytest.approx(float((outputs - exact).norm() / exact.norm()), rel=0.01)
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize("scaled", [True, False])
def test_between_probes_it_waits_once_a_step_and_only_after_backward(monkeypatch, scaled):
    events = []

    def noting(name):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t: (events.append("wait"), read(t))[1])

    def one_step(loop):
        def data():
            for step, batch in enumerate(batches(12)):
                if step == 10:
                    events.clear()
                elif step == 11:
                    seen.extend(events)
                yield batch

        model, seen = net(), []
        model.first.weight.register_hook(lambda _: events.append("backward"))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        loop(model, lambda: fit(model, data(), scaled=scaled, optimizer=optimizer))
        return seen

    for name in ("item", "tolist", "__float__", "__bool__"):
        noting(name)
    plain = one_step(lambda _, train: train())
    assert plain[0] == "backward"
    assert one_step(watched) == [*plain, "wait"]


@pytest.mark.parametrize("large", [None, 1, 10])
def test_data_parallel_runs_its_replicas_in_threads(large):
    class Parallel(nn.Module):
        def __init__(self):
            super().__init__()
            self.module = net()

        def replica(self):
            copy = self.module._replicate_for_data_parallel()
            for name, layer in self.module.named_children():
                copy._modules[name] = layer._replicate_for_data_parallel()
                vars(copy._modules[name]).update(layer._parameters)
            return copy

        def forward(self, x):
            @torch.autocast("cpu", torch.float16)
            def run(replica, part):
                return replica(part)

            with ThreadPoolExecutor(2) as pool:
                return torch.cat([*pool.map(run, [self.replica(), self.replica()], x.chunk(2))])

    model = Parallel()
    report, losses = watched(model, lambda: fit(model, batches(12, large)))
    assert losses == pytest.approx(fit(Parallel(), batches(12, large)), nan_ok=True, rel=1e-3)
    assert causes(report) == ([("forward-overflow", "module.squares")] if large else []), report
    assert report.status != "inconclusive"
