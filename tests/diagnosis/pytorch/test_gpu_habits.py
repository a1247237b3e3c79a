"""What people do on a GPU, under `watch` and `find_fix`. Each tensor is moved there by hand.

Those habits that a CPU has too also run on one, so that this file is never left untried.
"""

from collections import OrderedDict
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from device import DEVICE
from diagnosis.pytorch.inferring import Apply
from diagnosis.pytorch.kit import Squares, causes, watched
from halfmeasures import find_fix
from sweeps import sweep_all_but

WIDTH = 64


@pytest.fixture(autouse=True)
def _new_tensors_are_on_the_device():
    """Here they are not, as in most people's programs."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


def attention(backend, dropout=0.0):
    def attend(h):
        heads = h.unflatten(2, (2, -1)).transpose(1, 2)
        with sdpa_kernel(backend):
            out = F.scaled_dot_product_attention(heads, heads, heads, None, dropout, is_causal=True)
        return out.transpose(1, 2).flatten(2)

    return Apply(attend)


class Around(nn.Module):
    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, h):
        return self.call(self.layer, h)


def convolution():
    layers = nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, padding=1), nn.BatchNorm2d(WIDTH), nn.ReLU())

    def on_channels_last(layer, h):
        return layer(h.unflatten(1, (4, 4)).permute(0, 3, 1, 2)).flatten(2).mT

    return Around(layers, on_channels_last)


def recurrent(kind, **options):
    return Around(kind(WIDTH, WIDTH, batch_first=True, **options), lambda layer, h: layer(h)[0])


def on_another_stream(layer, h):
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        out = layer(h)
    main.wait_stream(side)
    out.record_stream(main)
    return out


def by_triton():
    import triton
    import triton.language as tl

    @triton.jit
    def halve(source, target, size: tl.constexpr):
        at = tl.program_id(0) * size + tl.arange(0, size)
        tl.store(target + at, tl.load(source + at) / 2)

    def halved(context, h):
        out = torch.empty_like(h := h.contiguous())
        halve[(h.numel() // WIDTH,)](h, out, WIDTH)
        return out

    both = {"forward": staticmethod(halved), "backward": staticmethod(halved)}
    return Apply(type("Halve", (torch.autograd.Function,), both).apply)


def in_float8(layer, h):
    """The forward product runs on float8 tensor cores, and the backward one in 16 bits."""

    def scaled(x):
        scale = x.detach().abs().max().float() / 448
        return (x.detach().float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale

    plain, (a, a_scale), (b, b_scale) = layer(h), scaled(h.flatten(0, 1)), scaled(layer.weight)
    product = torch._scaled_mm(a, b.T, a_scale, b_scale, out_dtype=plain.dtype)
    return plain + (product.view_as(plain) - plain).detach()


def linear():
    return nn.Linear(WIDTH, WIDTH, bias=False)


LAYERS = {
    "flash attention": lambda: attention(SDPBackend.FLASH_ATTENTION),
    "convolution": convolution,
    "transformer": lambda: nn.TransformerEncoderLayer(WIDTH, 2, 128, batch_first=True),
    "LSTM": lambda: recurrent(nn.LSTM),
    "GRU with dropout": lambda: recurrent(nn.GRU, num_layers=2, dropout=0.1),
    "LSTM cell": lambda: Around(
        nn.LSTMCell(WIDTH, WIDTH), lambda cell, h: cell(h.flatten(0, 1))[0].view_as(h)
    ),
    "RMS norm": lambda: nn.RMSNorm(WIDTH),
    "through the CPU": lambda: Apply(lambda h: (h.cpu() / 2).to(h.device)),
}
if DEVICE == "cuda":
    LAYERS |= {
        "flash attention with dropout": lambda: attention(SDPBackend.FLASH_ATTENTION, 0.1),
        "efficient attention": lambda: attention(SDPBackend.EFFICIENT_ATTENTION),
        "efficient attention with dropout": lambda: attention(SDPBackend.EFFICIENT_ATTENTION, 0.1),
        "cuDNN attention": lambda: attention(SDPBackend.CUDNN_ATTENTION),
        "another stream": lambda: Around(linear(), on_another_stream),
        "Triton": by_triton,
        "float8": lambda: Around(linear(), in_float8),
    }


@contextmanager
def tf32():
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")


LOOPS = {
    "fused AdamW": {"optimizer": partial(torch.optim.AdamW, fused=True)},
    "fused SGD": {"optimizer": partial(torch.optim.SGD, momentum=0.9, fused=True)},
    "TF32": {"block": tf32},
    "a default device": {"block": lambda: torch.device(DEVICE)},
}
if DEVICE == "cuda":
    LOOPS |= {
        "capturable Adam": {"optimizer": partial(torch.optim.Adam, capturable=True)},
        "activations on the CPU": {"block": lambda: torch.autograd.graph.save_on_cpu(True)},
    }
HABITS = {name: {"layer": layer} for name, layer in LAYERS.items()} | LOOPS


def training(fault="", layer=nn.Identity, optimizer=torch.optim.Adam, block=nullcontext):
    torch.manual_seed(0)
    parts = {"first": nn.Linear(8, WIDTH), "squares": Squares(), "habit": layer()}
    model = nn.Sequential(OrderedDict(parts | {"head": nn.Linear(WIDTH, 1)})).to(DEVICE)
    x = torch.randn(4, 16, 8)
    x, y = x * (300 if fault == "overflow" else 1), (x[..., :1] * x[..., 1:2]).to(DEVICE)
    if fault == "overflow":
        model.squares = Around(Squares(), lambda squares, h: squares(h) / 9e4)

    def train():
        rule, losses = optimizer(model.parameters(), 3e-3), []
        scaler = torch.amp.GradScaler(DEVICE, 256)
        with block():
            for _ in range(20):
                with torch.autocast(DEVICE, torch.float16):
                    loss = F.mse_loss(model(x.to(DEVICE, non_blocking=True)), y)
                rule.zero_grad()
                scaler.scale(loss).backward()
                if fault != "clipped while scaled":
                    scaler.unscale_(rule)
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                scaler.step(rule)
                scaler.update()
                losses.append(loss.item())
        return losses

    return model, train


each_habit = pytest.mark.parametrize("name", sweep_all_but(["fused AdamW"], HABITS))


@each_habit
def test_a_sound_run_is_healthy_and_undisturbed(name):
    report, losses = watched(*training(**HABITS[name]))
    assert losses == training(**HABITS[name])[1]()
    assert report.status == "healthy", report


@each_habit
def test_clipping_while_scaled_is_named(name):
    report, _ = watched(*training("clipped while scaled", **HABITS[name]))
    assert causes(report) == [("loss-scale-misuse", "optimizer")], report


@each_habit
def test_an_overflow_is_named(name):
    report, _ = watched(*training("overflow", **HABITS[name]))
    assert causes(report)[:1] == [("forward-overflow", "squares.layer")], report


@each_habit
def test_a_sound_run_gets_no_remedy(name):
    report = find_fix(training(**HABITS[name])[1])
    assert (report.status, report.remedies) == ("healthy", []), report


@each_habit
def test_an_overflow_is_cured_within_float16(name):
    _model, train = training("overflow", **HABITS[name])
    report = find_fix(train)
    own = [each for each in report.remedies if not each.changes_format]
    assert own and {"squares.layer", "first"} & set(own[0].places), report
    with own[0].applied():
        losses = train()
    assert losses[-1] < losses[0]
