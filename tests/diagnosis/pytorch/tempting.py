"""Healthy 16-bit PyTorch loops, each with something that looks like a fault and is not.

`make(dtype)` seeds torch and returns `(model, train)`, and `train()` returns a list of losses.
Every loop learns as well in float16 and in bfloat16 as in float32. The verdicts are
model-labelled, and were decided without reading or running the tool that they test.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from device import DEVICE


def autocast(dtype):
    return torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32)


def grad_scaler(dtype, **options):
    return torch.amp.GradScaler(DEVICE, enabled=dtype == torch.float16, **options)


def penalty_and_two_optimizers(dtype):
    """A gradient penalty is scaled and unscaled by hand. Two optimizers share the scaler: one is
    unscaled early and clipped hard, and the other steps only every third time.
    """
    torch.manual_seed(0)
    x = torch.randn(256, 6)
    y = (x @ torch.randn(6, 2) / 2).tanh() + 0.2 * torch.randn(256, 2)
    body = nn.Sequential(nn.Linear(6, 32), nn.Softplus(), nn.Linear(32, 16), nn.Tanh())
    model = nn.ModuleDict({"body": body, "head": nn.Linear(16, 2)})

    def train():
        slow = torch.optim.SGD(model.head.parameters(), lr=0.1, momentum=0.5)
        fast = torch.optim.AdamW(body.parameters(), lr=1e-2, fused=True)
        scaler = grad_scaler(dtype, init_scale=2.0**12, growth_interval=25)
        history = []
        for step in range(100):
            batch = x[step % 4 :: 4].clone().requires_grad_()
            with autocast(dtype):
                fit = F.mse_loss(model.head(body(batch)), y[step % 4 :: 4])
            (slope,) = torch.autograd.grad(scaler.scale(fit), batch, create_graph=True)
            penalty = (slope / scaler.get_scale()).square().sum()
            fast.zero_grad()
            slow.zero_grad()
            scaler.scale(fit + 0.1 * penalty).backward()
            scaler.unscale_(fast)
            nn.utils.clip_grad_norm_(body.parameters(), 0.02)
            scaler.step(fast)
            if step % 3 == 0:
                scaler.step(slow)
            scaler.update()
            history.append(fit.item())
        return history

    return model, train


def deliberate_rounding(dtype):
    """Activations are rounded to a few levels on purpose, so distinct values merge and indices
    come from 16-bit floats. Custom backward passes skip the rounding and reverse a gradient.
    """
    torch.manual_seed(0)
    x = torch.randn(512, 8)
    labels, site = x[:, :3].argmax(1), torch.randint(2, (512,))

    class Snap(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            return (h * 4).round_().div_(4)

        @staticmethod
        def backward(ctx, grad):
            return grad

    class Reverse(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h):
            return h.view_as(h)

        @staticmethod
        def backward(ctx, grad):
            return grad * -0.0625

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.features, self.task, self.site = (
                nn.Linear(8, 24),
                nn.Linear(24, 3),
                nn.Linear(24, 2),
            )
            self.register_buffer("usage", torch.zeros(9, dtype=torch.long))

        def forward(self, batch):
            h = Snap.apply(self.features(batch).tanh())
            self.usage += (h.detach() * 4 + 4).long().flatten().bincount(minlength=9)
            return self.task(h), self.site(Reverse.apply(h))

    model = Net()

    def train():
        opt = torch.optim.NAdam(model.parameters(), lr=1e-2)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(10):
            for rows in torch.randperm(512).split(64):
                with autocast(dtype):
                    task, guess = model(x[rows])
                    loss = F.cross_entropy(task, labels[rows], label_smoothing=0.02)
                    total = loss + F.cross_entropy(guess, site[rows])
                scaler.scale(total).backward()
                scaler.step(opt)
                scaler.update()
                opt.zero_grad()
                history.append(loss.item())
        return history

    return model, train


def flat_master_copy(dtype):
    """A 16-bit model is trained through one flat float32 copy, with a fixed loss scale undone by
    hand. As the rate falls to 0, most steps leave the 16-bit weights as they were.
    """
    torch.manual_seed(0)
    x = torch.randn(256, 8)
    y = (x @ torch.randn(8, 3) / 3).sin() + 0.15 * torch.randn(256, 3)
    model = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 3)).to(dtype)

    def train():
        weights = list(model.parameters())
        master = nn.Parameter(torch.cat([w.detach().float().flatten() for w in weights]))
        opt = torch.optim.AdamW([master], lr=1e-2, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: (1 - step / 140) ** 3)
        history = []
        for step in range(140):
            loss = F.mse_loss(model(x[step % 4 :: 4].to(dtype)).float(), y[step % 4 :: 4])
            model.zero_grad()
            (loss * 512).backward()
            master.grad = torch.cat([w.grad.flatten() for w in weights]).float().div_(512)
            opt.step()
            schedule.step()
            for w, piece in zip(
                weights, master.data.split([w.numel() for w in weights]), strict=True
            ):
                w.data.copy_(piece.view_as(w))
            history.append(loss.item())
        return history

    return model, train


def gaps_marked_with_nan(dtype):
    """Missing readings and targets are NaN in 16-bit tensors, and are masked before use. Pooling
    fills with -inf, and a logged ratio is 0 / 0 for a target that is never measured.
    """
    torch.manual_seed(0)
    readings = torch.randn(256, 6, 4)
    absent = torch.rand(256, 6) < 0.3
    absent[:, 0] = False
    y = readings.masked_fill(absent[..., None], -math.inf).amax(1) + 0.2 * torch.randn(256, 4)
    y[torch.rand(256, 4) < 0.25] = math.nan
    y[:, 3] = math.nan
    readings[absent] = math.nan

    class SetNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.each, self.out = nn.Linear(4, 24), nn.Linear(24, 4)

        def forward(self, batch):
            gone = batch.isnan().any(-1, keepdim=True)
            return self.out(self.each(batch.nan_to_num()).masked_fill(gone, -math.inf).amax(1))

    model = SetNet()

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=1e-2, amsgrad=True)
        scaler = grad_scaler(dtype, init_scale=2.0**13)
        best, history = torch.full((4,), math.inf, dtype=dtype), []
        for step in range(120):
            batch, target = readings[step % 4 :: 4].to(dtype), y[step % 4 :: 4].to(dtype)
            known = ~target.isnan()
            with autocast(dtype):
                guess = model(batch)
                loss = F.smooth_l1_loss(guess[known], target[known])
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            best = best.fmin((guess.detach() - target).abs().nansum(0) / known.sum(0))
            history.append(loss.item())
        return history

    return model, train


def one_long_autocast_block(dtype):
    """The whole loop runs in one autocast block, but the cache is cleared after every update.
    Micro-batches rightly share casts, and the teacher's weights never change.
    """
    torch.manual_seed(0)
    x = torch.randn(384, 8)
    teacher = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 5)).eval()
    teacher[2].weight.data.mul_(12)
    student = nn.Sequential(nn.Linear(8, 24), nn.Mish(), nn.Linear(24, 5))
    model = nn.ModuleDict({"teacher": teacher, "student": student})

    def distil(batch):
        with torch.no_grad():
            soft = teacher(batch).float().softmax(-1)
        return F.cross_entropy(student(batch).float(), soft)

    def train():
        opt = torch.optim.AdamW(student.parameters(), lr=2e-2, foreach=True)
        scaler = grad_scaler(dtype)
        history = []
        with autocast(dtype):
            for _ in range(50):
                for rows in torch.randint(320, (3, 24)):
                    scaler.scale(distil(x[rows]) / 3).backward()
                scaler.step(opt)
                scaler.update()
                opt.zero_grad()
                with torch.no_grad():
                    torch.clear_autocast_cache()
                    history.append(distil(x[320:]).item())
                torch.clear_autocast_cache()
        return history

    return model, train


def mostly_zero_gradients(dtype):
    """Most gradients are exactly 0 for sound reasons: unseen rows of a table, dead units, a
    pruning mask, and a checkpointed branch that is gated shut at first and often skipped.
    """
    torch.manual_seed(0)
    worth = torch.randn(40)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.items = nn.EmbeddingBag(1000, 16, mode="sum")
            self.branch = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 16))
            self.gate = nn.Parameter(torch.zeros(()))
            self.score = nn.Linear(16, 1)
            self.items.weight.data.mul_(0.1)
            self.branch[0].bias.data[::2] = -30

        def forward(self, basket):
            h = self.items(basket)
            if torch.rand(()) < 0.6:
                h = h + self.gate.tanh() * checkpoint(self.branch, h, use_reentrant=False)
            return self.score(h).squeeze(-1)

    model = Net()
    kept = torch.rand(16, 32) < 0.4
    model.branch[2].weight.data.mul_(kept)

    def train():
        opt = torch.optim.Adagrad(model.parameters(), lr=0.08)
        scaler = grad_scaler(dtype, init_scale=2.0**12)
        history = []
        for _ in range(100):
            basket = torch.randint(40, (64, 3))
            with autocast(dtype):
                loss = F.mse_loss(model(basket * 25), worth[basket].sum(1) + 0.3 * torch.randn(64))
            opt.zero_grad()
            scaler.scale(loss).backward()
            if model.branch[2].weight.grad is not None:
                model.branch[2].weight.grad.mul_(kept)
            scaler.step(opt)
            scaler.update()
            history.append(loss.item())
        return history

    return model, train


TEMPTING = {
    make.__name__: make
    for make in (
        penalty_and_two_optimizers,
        deliberate_rounding,
        flat_master_copy,
        gaps_marked_with_nan,
        one_long_autocast_block,
        mostly_zero_gradients,
    )
}
