"""Low-precision failures in PyTorch training, from public reports.

Each case is a reconstruction: a small model and loop written afresh around the mechanism in its
`source`, with sizes and constants chosen so that it shows within seconds on a CPU. The labels are
model-labelled, and were decided without reading or running the tool that they test.

`make(dtype, fixed)` seeds torch and returns `(model, train)`, and `train()` returns a list of
floats, lower being better. `make(dtype, False)` is broken, `make(dtype, True)` is repaired and
still in 16 bits, and `make(torch.float32, False)` is the control.
"""

import copy
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

from device import DEVICE


@dataclass(frozen=True)
class Case:
    """`where` is a module's name, "loss" for arithmetic outside any module, or "optimizer".

    `also` holds other fair (cause, where) verdicts. A broken run either raises `raises`, or
    returns values for which `fails(values, fixed_values)` is true.
    """

    name: str
    make: Callable
    source: str
    cause: str
    where: str
    dtype: torch.dtype
    also: tuple[tuple[str, str], ...] = ()
    fails: Callable[[list[float], list[float]], bool] | None = None
    raises: type[Exception] | None = None


def goes_nan(values, fixed_values):
    return math.isnan(values[-1]) and all(map(math.isfinite, fixed_values))


def ends_far_worse(values, fixed_values):
    return sum(values[-3:]) > 3 * sum(fixed_values[-3:])


def autocast(dtype):
    return torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32)


def grad_scaler(dtype):
    return torch.amp.GradScaler(DEVICE, enabled=dtype == torch.float16)


def stack(**layers):
    return nn.Sequential(OrderedDict(layers))


def regrown_position_table(dtype, fixed):
    """A position table is rebuilt, in float32, when a longer batch arrives. Adding it promotes
    the hidden states, and the next layer's 16-bit weights refuse them.
    """
    torch.manual_seed(0)

    class Positions(nn.Module):
        def __init__(self, length):
            super().__init__()
            self.register_buffer("table", self.build(length), persistent=False)

        @staticmethod
        def build(length):
            angle = torch.arange(length)[:, None] * torch.logspace(0, -2, 12)
            return torch.stack([angle.sin(), angle.cos()], -1).view(length, 24)

        def forward(self, h):
            length = h.size(1)
            if length > len(self.table):
                table = self.build(2 * length)
                self.table = table.to(self.table) if fixed else table
            return h + self.table[:length]

    model = stack(
        embed=nn.Embedding(20, 24),
        positions=Positions(12),
        drop=nn.Dropout(0.05),
        ffn=stack(up=nn.Linear(24, 48), act=nn.SiLU(inplace=True), down=nn.Linear(48, 24)),
        tagger=nn.Linear(24, 5),
    ).to(dtype)

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.0)
        history = []
        for length in (6, 10, 14, 18):  # short sentences first
            for _ in range(12):
                words = torch.randint(20, (16, length))
                loss = F.cross_entropy(model(words).float().transpose(1, 2), words % 5)
                loss.backward()
                opt.step()
                model.zero_grad()
                history.append(loss.item())
        return history

    return model, train


def lowest_value_mask(dtype, fixed):
    """The additive mask is the format's lowest value. A left-padded query has every key masked,
    and adding scores below -16 tips its whole row to -inf, so softmax gives NaN. The loss ignores
    those rows and stays finite, but the gradients are NaN and the scaler skips every step.
    """
    torch.manual_seed(0)

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.value = (nn.Linear(16, 16) for _ in range(3))
            # Stands in for pretrained weights whose scores share a large offset.
            nn.init.constant_(self.query.bias, 2.6)
            nn.init.constant_(self.key.bias, -2.6)

        def forward(self, h, real):
            scores = torch.einsum("bqd,bkd->bqk", self.query(h), self.key(h)) / 4
            if fixed:
                scores = scores.float()
            allowed = torch.ones_like(scores, dtype=torch.bool).tril() & real[:, None]
            mask = torch.zeros_like(scores).masked_fill_(~allowed, torch.finfo(scores.dtype).min)
            scores += mask
            return scores.softmax(-1) @ self.value(h)

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.wte, self.attn = nn.Embedding(12, 16), Attention()
            self.ln_f, self.lm_head = nn.LayerNorm(16), nn.Linear(16, 12)

        def forward(self, ids):
            h = self.wte(ids)
            return self.lm_head(self.ln_f(h + self.attn(h, ids != 0)))

    model = Decoder()

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
        scaler = grad_scaler(dtype)
        history = []
        for step in range(60):
            ids = (torch.randint(11, (16, 1)) + torch.arange(9)) % 11 + 1
            if step >= 8:  # the full-length bucket is used up
                ids[::3, :2] = 0
            labels = ids[:, 1:].masked_fill(ids[:, :-1] == 0, -100)
            opt.zero_grad(set_to_none=True)
            with autocast(dtype):
                loss = F.cross_entropy(model(ids[:, :-1]).reshape(-1, 12), labels.reshape(-1))
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            history.append(float(loss.detach()))
        return history

    return model, train


def squares_in_rms_norm(dtype, fixed):
    """A frozen float16 backbone has activations of several hundred. Their squares are inf in the
    last norm, which then returns zeros. The loss stays finite, and the probe learns nothing.
    """
    torch.manual_seed(0)
    x = torch.randn(512, 10)
    labels = x[:, :4].argmax(1)

    class RMSNorm(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(width))

        def forward(self, h):
            wide = h.float() if fixed else h
            wide = wide * wide.square().mean(-1, keepdim=True).add(1e-5).rsqrt()
            return wide.type_as(h) * self.gain

    backbone = stack(
        stem=nn.Linear(10, 48), act=nn.Tanh(), widen=nn.Linear(48, 32), final_norm=RMSNorm(32)
    )
    backbone.widen.weight.data.mul_(1200)
    model = nn.ModuleDict({"backbone": backbone.to(dtype), "probe": nn.Linear(32, 4)})
    backbone.requires_grad_(False).eval()

    def train():
        opt = torch.optim.SGD(model.probe.parameters(), lr=0.3, momentum=0.9, nesterov=True)
        history = []
        for _ in range(10):
            for rows in torch.randperm(512).split(64):
                features = model.backbone(x[rows].to(dtype))
                loss = F.cross_entropy(model.probe(features.float()), labels[rows])
                opt.zero_grad()
                loss.backward()
                opt.step()
                history.append(loss.item())
        return history

    return model, train


def normalized_blank_rows(dtype, fixed):
    """A contrastive loss normalizes embeddings with the default epsilon, which is 0 in float16.
    The last batch of an epoch is filled up with blank rows, and they give 0 / 0.
    """
    torch.manual_seed(0)
    data = torch.randn(300, 12)

    class Contrastive(nn.Module):
        def forward(self, first, second, count):
            options = {"eps": 1e-4} if fixed else {}
            first, second = F.normalize(first, **options), F.normalize(second, **options)
            logits = (first @ second.T)[:, :count] / 0.1
            target = torch.arange(len(first)).clamp_(max=count - 1)
            weight = (torch.arange(len(first)) < count).float()
            return (F.cross_entropy(logits, target, reduction="none") * weight).sum() / count

    encoder = nn.Sequential(nn.Linear(12, 32, bias=False), nn.GELU(), nn.Linear(32, 8, bias=False))
    model = nn.ModuleDict({"encoder": encoder, "criterion": Contrastive()})

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=1e-2, foreach=True)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(8):
            total = 0.0
            for batch in data[torch.randperm(300)].split(32):
                count = len(batch)
                views = [
                    F.pad(batch + 0.2 * torch.randn_like(batch), (0, 0, 0, 32 - count))
                    for _ in range(2)
                ]
                with autocast(dtype):
                    loss = model.criterion(*model.encoder(torch.cat(views)).chunk(2), count)
                scaler.scale(loss).backward()
                scaler.step(opt)
                scaler.update()
                opt.zero_grad()
                total += loss.item() * count
            history.append(total / 300)
        return history

    return model, train


def merged_code_indices(dtype, fixed):
    """A scalar quantizer packs its digits into one index while they are still bfloat16. Above
    256 neighbouring indices merge, so the decoder cannot tell their codes apart.
    """
    torch.manual_seed(0)

    class Quantizer(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("levels", torch.tensor([4, 6, 6, 6]))
            self.register_buffer("place", torch.tensor([1, 4, 24, 144]))

        def forward(self, z):
            if fixed:
                z = z.float()
            digits = (z.sigmoid() * (self.levels - 1)).round()
            return (digits * self.place).sum(-1).long(), digits

    model = nn.ModuleDict(
        {
            "encoder": nn.Linear(8, 4, bias=False).requires_grad_(False),
            "quantizer": Quantizer(),
            "codes": nn.Embedding(896, 8),
            "decoder": nn.Linear(8, 4),
        }
    )
    nn.init.orthogonal_(model.encoder.weight, gain=1.7)
    nn.init.normal_(model.codes.weight, std=0.05)

    def train():
        opt = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=5e-2)
        schedule = torch.optim.lr_scheduler.StepLR(opt, 80, 0.3)
        history = []
        for _ in range(120):
            with autocast(dtype):
                with torch.no_grad():
                    index, digits = model.quantizer(model.encoder(torch.randn(384, 8)))
                loss = F.mse_loss(model.decoder(model.codes(index)), digits.float() - 2)
            opt.zero_grad()
            loss.backward()
            opt.step()
            schedule.step()
            history.append(loss.item())
        return history

    return model, train


def merged_peak_masses(dtype, fixed):
    """Peak masses near 1000 are cast to the model's bfloat16 before their sinusoidal encoding.
    They then lie 4 or 8 apart, and the fraction that tells the classes apart is gone.
    """
    torch.manual_seed(0)
    kind = torch.randint(4, (640,))
    masses = torch.randint(600, 1400, (640, 5)) + kind[:, None] / 4 + 0.03 * torch.randn(640, 5)
    heights = torch.rand(640, 5).softmax(1)

    class MassEncoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("wavelengths", 2.0 ** torch.arange(-1, 11))

        def forward(self, mass):
            angle = mass.unsqueeze(-1) / self.wavelengths * math.tau
            return torch.cat([angle.sin(), angle.cos()], -1).to(self.wavelengths.dtype)

    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.mass_encoder = MassEncoder()
            self.peak = nn.Sequential(nn.Linear(24, 32), nn.ReLU(inplace=True))
            self.out = nn.Linear(32, 4)

        def forward(self, mass, height):
            return self.out((self.peak(self.mass_encoder(mass)) * height[..., None]).sum(1))

    model = Classifier().to(dtype)

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=1e-2)
        data = torch.utils.data.TensorDataset(masses, heights, kind)
        history = []
        for _ in range(6):
            for mass, height, label in torch.utils.data.DataLoader(
                data,
                64,
                shuffle=True,
                generator=None if DEVICE == "cpu" else torch.Generator(DEVICE),
            ):
                mass, height = mass if fixed else mass.to(dtype), height.to(dtype)
                loss = F.cross_entropy(model(mass, height).float(), label)
                opt.zero_grad()
                loss.backward()
                opt.step()
                history.append(loss.item())
        return history

    return model, train


def half_field_without_scaler(dtype, fixed):
    """A radiance field computes in float16 whatever the trainer's setting, but the scaler is on
    only with mixed precision. Each sample's share of the gradient of a dim scene flushes to 0.

    The report shows much worse learning with the setting off. That underflow is the reason is
    this reconstruction's reading.
    """
    torch.manual_seed(0)

    class Field(nn.Module):
        def __init__(self):
            super().__init__()
            self.grid = nn.Embedding(64, 8)
            self.mlp = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3))
            nn.init.uniform_(self.grid.weight, -1e-2, 1e-2)

        def forward(self, cells):
            with autocast(dtype):
                return self.mlp(self.grid(cells)).sigmoid().float()

    class Renderer(nn.Module):
        def forward(self, colour):
            opacity = torch.full((colour.size(1), 1), 5e-4)
            return (colour * opacity * (1 - opacity).cumprod(0)).sum(1)

    model = stack(field=Field(), renderer=Renderer())
    scene = torch.rand(64, 3)

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=2e-2, eps=1e-15)
        schedule = torch.optim.lr_scheduler.ExponentialLR(opt, 0.99)
        scaler = torch.amp.GradScaler(DEVICE, enabled=fixed)
        history = []
        for _ in range(120):
            cells = torch.randint(64, (192, 8))
            pixels = Renderer().forward(scene[cells])
            loss = (model(cells) - pixels).square().mean()
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            schedule.step()
            history.append(loss.item())
        return history

    return model, train


def stray_optimizer_steps(dtype, fixed):
    """Two optimizers share a scaler, and each is also stepped directly just before the scaler
    steps it. The direct steps apply scaled gradients, and are not skipped when those overflow.
    """
    torch.manual_seed(0)
    basis = torch.randn(6, 16) / 3
    net_g = nn.Sequential(nn.Linear(6, 32), nn.LeakyReLU(0.1), nn.Linear(32, 16))
    net_d = nn.Sequential(nn.Linear(16, 24), nn.LeakyReLU(0.1), nn.Linear(24, 1))
    model = nn.ModuleDict({"net_g": net_g, "net_d": net_d})

    def train():
        opt_g = torch.optim.AdamW(net_g.parameters(), 5e-3, betas=(0.8, 0.99))
        opt_d = torch.optim.AdamW(net_d.parameters(), 2e-3, betas=(0.8, 0.99))
        scaler = grad_scaler(dtype)

        def update(opt, loss):
            opt.zero_grad()
            scaler.scale(loss).backward()
            if not fixed:
                opt.step()
            scaler.step(opt)

        history = []
        for _ in range(80):
            notes = torch.randn(32, 6)
            real = (notes @ basis).tanh()
            with autocast(dtype):
                fake = net_g(notes)
                on_real, on_fake = net_d(real).float(), net_d(fake.detach()).float()
            update(opt_d, (1 - on_real).pow(2).mean() + on_fake.pow(2).mean())
            with autocast(dtype):
                distance = F.l1_loss(fake, real)
                fooled = (1 - net_d(fake).float()).pow(2).mean()
            update(opt_g, fooled + 45 * distance)
            scaler.update()
            history.append(distance.item())
        return history

    return model, train


def injected_gradient(dtype, fixed):
    """A custom Function hands backward a ready-made gradient and ignores the incoming one, so
    that term misses the loss scale. After unscaling, only the small regularizer is left.
    """
    torch.manual_seed(0)
    poses = torch.randn(128, 5)
    wanted = (poses @ torch.randn(5, 12) / 2).sin()

    class Inject(torch.autograd.Function):
        @staticmethod
        def forward(ctx, image, direction):
            ctx.save_for_backward(direction)
            return torch.ones(())

        @staticmethod
        def backward(ctx, incoming):
            (direction,) = ctx.saved_tensors
            return direction * incoming if fixed else direction, None

    model = stack(lift=nn.Linear(5, 48), act=nn.SiLU(), to_image=nn.Linear(48, 12))

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=2e-2, betas=(0.9, 0.99))
        scaler = grad_scaler(dtype)
        history = []
        for step in range(120):
            rows = slice(step % 4, None, 4)
            opt.zero_grad()
            with autocast(dtype):
                image = model(poses[rows]).float()
                with torch.no_grad():
                    error = image - wanted[rows]
                    direction = torch.nan_to_num(error + 0.05 * torch.randn_like(error))
                loss = Inject.apply(image, direction / error.numel())
                loss = loss + 1e-2 * image.square().mean()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            history.append(error.square().mean().item())
        return history

    return model, train


def clipped_while_scaled(dtype, fixed):
    """Accumulated gradients are clipped while they still carry the loss scale. Unscaling then
    leaves steps thousands of times too short, and the loss stays flat.
    """
    torch.manual_seed(0)
    labels = torch.randint(4, (256,))
    signals = (torch.arange(16) * (labels[:, None] + 1) * 0.6 + 6 * torch.rand(256, 1)).sin()
    signals += 0.2 * torch.randn_like(signals)
    model = stack(
        conv=nn.Conv1d(1, 8, 7),
        bn=nn.BatchNorm1d(8),
        relu=nn.ReLU(inplace=True),
        pool=nn.AdaptiveAvgPool1d(1),
        flat=nn.Flatten(),
        fc=nn.Linear(8, 4),
    )

    def train():
        opt = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9, foreach=True)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(10):
            model.train()
            for i, rows in enumerate(torch.randperm(192).view(-1, 24)):
                with autocast(dtype):
                    loss = F.cross_entropy(model(signals[rows, None]), labels[rows]) / 2
                scaler.scale(loss).backward()
                if i % 2:
                    if fixed:
                        scaler.unscale_(opt)
                    nn.utils.clip_grad_norm_(model.parameters(), 3.0)
                    scaler.step(opt)
                    scaler.update()
                    opt.zero_grad(set_to_none=False)
            model.eval()
            with torch.inference_mode(), autocast(dtype):
                history.append(F.cross_entropy(model(signals[192:, None]), labels[192:]).item())
        return history

    return model, train


def overflowing_second_moment(dtype, fixed):
    """A float16 model's loss is scaled up to keep its gradients from underflowing. They fit, but
    their squares do not: the second moment sticks at inf, and those weights never move again.
    The repair gives each tensor's moments a scale of their own.
    """
    torch.manual_seed(0)
    x = torch.randn(256, 6)
    y = x @ torch.randn(6, 2) + 1

    class SmallAdam(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if not state:
                        unit = p.grad.abs().max().item() / 32 if fixed else 1.0
                        state.update(t=0, m=torch.zeros_like(p), v=torch.zeros_like(p), unit=unit)
                    state["t"] += 1
                    g = p.grad / state["unit"]
                    state["m"].lerp_(g, 0.1)
                    state["v"].mul_(0.95).addcmul_(g, g, value=0.05)
                    rate = group["lr"] * math.sqrt(1 - 0.95 ** state["t"]) / (1 - 0.9 ** state["t"])
                    p.addcdiv_(state["m"], state["v"].sqrt().add_(1e-3), value=-rate)

    model = stack(hidden=nn.Linear(6, 8), act=nn.Tanh(), readout=nn.Linear(8, 2)).to(dtype)

    def train():
        opt = SmallAdam(model.parameters(), lr=3e-2)
        history = []
        for step in range(100):
            rows = slice(step % 2, None, 2)
            loss = F.mse_loss(model(x[rows].to(dtype)).float(), y[rows])
            opt.zero_grad()
            (loss * 2**14).backward()  # Adam's step does not depend on this factor
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def averaged_weights(dtype, fixed):
    """The moving average of the weights is kept in bfloat16 to save memory. Its updates round
    away, so the model that is validated and shipped stays far behind the one being trained.
    """
    torch.manual_seed(0)
    x = torch.randn(320, 6)
    y = (x @ torch.randn(6, 3) / 2).tanh()
    net = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
    ema = copy.deepcopy(net).requires_grad_(False).to(torch.float32 if fixed else dtype)
    model = nn.ModuleDict({"net": net, "ema": ema})

    def train():
        opt = torch.optim.AdamW(net.parameters(), lr=1e-2, fused=True)
        history = []
        for step in range(1, 601):
            rows = torch.randint(256, (32,))
            with autocast(dtype):
                loss = F.mse_loss(net(x[rows]), y[rows])
            loss.backward()
            opt.step()
            opt.zero_grad()
            for shadow, live in zip(ema.parameters(), net.parameters(), strict=True):
                shadow.data.sub_((1 - 0.993) * (shadow.data - live.data.to(shadow.dtype)))
            if step % 25 == 0:
                with torch.no_grad(), autocast(dtype):
                    history.append(F.mse_loss(ema(x[256:]), y[256:]).item())
        return history

    return model, train


def expert_balancing_bias(dtype, fixed):
    """Casting the model also casts the router's balancing bias, which has no float32 master
    copy. Its small corrections round away, so one expert stays overfull and drops its tokens.
    """
    torch.manual_seed(0)
    mixing = torch.randn(8, 4) / 3

    class Router(nn.Module):
        def __init__(self):
            super().__init__()
            self.gate = nn.Linear(8, 4).requires_grad_(False)
            self.gate.weight.mul_(0.5)
            self.gate.bias.copy_(torch.tensor([1.0, 0.0, -0.2, -0.4]))
            self.register_buffer("balance", torch.full((4,), 2.5))  # as after long pretraining
            self.register_buffer("load", torch.zeros(4, dtype=torch.long))

        def forward(self, h):
            choice = (self.gate(h).float().sigmoid() + self.balance).argmax(-1)
            self.load += choice.bincount(minlength=4)
            return choice

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router = Router()
            self.experts = nn.ModuleList(nn.Linear(8, 4) for _ in range(4))

        def forward(self, h):
            choice, out = self.router(h), h.new_zeros(len(h), 4)
            for number, expert in enumerate(self.experts):
                rows = (choice == number).nonzero()[: len(h) * 2 // 5, 0]
                out.index_add_(0, rows, expert(h[rows]))
            return out

    model = Mixture().to(dtype)
    if fixed:
        model.router.balance = model.router.balance.float()

    def train():
        weights = list(model.experts.parameters())
        masters = [w.detach().float().clone() for w in weights]
        opt = torch.optim.Adam(masters, lr=2e-2)
        router, history = model.router, []
        for _ in range(150):
            h = torch.randn(128, 8)
            loss = F.mse_loss(model(h.to(dtype)).float(), h @ mixing)
            loss.backward()
            for master, w in zip(masters, weights, strict=True):
                master.grad, w.grad = w.grad.float(), None
            opt.step()
            with torch.no_grad():
                torch._foreach_copy_(weights, masters)
                router.balance += 2e-3 * (router.load.float().mean() - router.load).sign()
                router.load.zero_()
            history.append(loss.item())
        return history

    return model, train


def weights_swapped_in_validation(dtype, fixed):
    """Validation scores the best checkpoint, loads the new weights and scores those, all in one
    autocast block. The second pass reuses the first one's casts, so no epoch ever looks better
    and each is rolled back.

    The report describes the hazard, of weights edited after a validation pass has cached their
    casts, and proposes dropping the cache after each forward pass. The rollback is added here.
    """
    torch.manual_seed(0)
    x = torch.randn(384, 10)
    labels = (x @ torch.randn(10, 3)).argmax(1)
    model = stack(fc1=nn.Linear(10, 24), act=nn.ELU(), fc2=nn.Linear(24, 3))

    def score(weights):
        model.load_state_dict(weights)
        value = F.cross_entropy(model(x[288:]), labels[288:]).item()
        if fixed:
            torch.clear_autocast_cache()
        return value

    def train():
        opt = torch.optim.RMSprop(model.parameters(), lr=4e-3)
        best, history = copy.deepcopy(model.state_dict()), []
        for _ in range(10):
            model.train()
            for rows in torch.randperm(288).chunk(9):
                opt.zero_grad()
                with autocast(dtype):
                    loss = F.cross_entropy(model(x[rows]), labels[rows])
                loss.backward()
                opt.step()
            latest = copy.deepcopy(model.state_dict())
            model.eval()
            with torch.no_grad(), autocast(dtype):
                before, after = score(best), score(latest)
            if after < before:
                best = latest
            else:
                model.load_state_dict(best)
            history.append(min(before, after))
        return history

    return model, train


def at(cause, *places):
    return tuple((cause, place) for place in places)


REPORTED = [
    Case(
        name="regrown_position_table",
        make=regrown_position_table,
        source="https://github.com/huggingface/transformers/pull/13665",
        cause="dtype-mismatch",
        where="positions",
        also=at("dtype-mismatch", "ffn.up"),
        dtype=torch.bfloat16,
        raises=RuntimeError,
    ),
    Case(
        name="lowest_value_mask",
        make=lowest_value_mask,
        source="https://github.com/huggingface/transformers/pull/17306",
        cause="forward-overflow",
        where="attn",
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="squares_in_rms_norm",
        make=squares_in_rms_norm,
        source="https://github.com/pytorch/pytorch/pull/133085",
        cause="forward-overflow",
        where="backbone.final_norm",
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="normalized_blank_rows",
        make=normalized_blank_rows,
        source="https://github.com/lightly-ai/lightly/issues/1259",
        cause="epsilon-underflow",
        where="criterion",
        also=at("epsilon-underflow", "loss"),
        dtype=torch.float16,
        fails=goes_nan,
    ),
    Case(
        name="merged_code_indices",
        make=merged_code_indices,
        source="https://github.com/lucidrains/vector-quantize-pytorch/issues/114",
        cause="precision-loss",
        where="quantizer",
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="merged_peak_masses",
        make=merged_peak_masses,
        source="https://github.com/wfondrie/depthcharge/pull/82",
        cause="precision-loss",
        where="mass_encoder",
        also=at("precision-loss", "loss"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="half_field_without_scaler",
        make=half_field_without_scaler,
        source="https://github.com/nerfstudio-project/nerfstudio/issues/1694",
        cause="gradient-underflow",
        where="field",
        also=at("gradient-underflow", "field.mlp", "field.mlp.2", "field.mlp.0", "field.grid"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="stray_optimizer_steps",
        make=stray_optimizer_steps,
        source="https://github.com/IAHispano/Applio/pull/860",
        cause="loss-scale-misuse",
        where="optimizer",
        dtype=torch.float16,
        fails=goes_nan,
    ),
    Case(
        name="injected_gradient",
        make=injected_gradient,
        source="https://github.com/ashawkey/stable-dreamfusion/issues/158",
        cause="loss-scale-misuse",
        where="loss",
        also=at("loss-scale-misuse", "optimizer"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="clipped_while_scaled",
        make=clipped_while_scaled,
        source="https://github.com/Lightning-AI/pytorch-lightning/issues/9599",
        cause="loss-scale-misuse",
        where="optimizer",
        also=at("loss-scale-misuse", "loss"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="overflowing_second_moment",
        make=overflowing_second_moment,
        source="https://github.com/warner-benjamin/optimi/pull/15",
        cause="optimizer-state",
        where="optimizer",
        also=at("optimizer-state", "hidden", "readout") + at("loss-scale-misuse", "optimizer"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="averaged_weights",
        make=averaged_weights,
        source="https://github.com/d8ahazard/sd_dreambooth_extension/pull/1415",
        cause="lost-update",
        where="ema",
        also=at("lost-update", "ema.0", "ema.2", "loss"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="expert_balancing_bias",
        make=expert_balancing_bias,
        source="https://github.com/NVIDIA/Megatron-LM/issues/1482",
        cause="lost-update",
        where="router",
        also=at("lost-update", "loss"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="weights_swapped_in_validation",
        make=weights_swapped_in_validation,
        source="https://github.com/NVIDIA/apex/pull/132",
        cause="stale-cast",
        where="fc1",
        also=at("stale-cast", "fc2"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
]
