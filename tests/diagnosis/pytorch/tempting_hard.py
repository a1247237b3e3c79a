"""A second set of healthy 16-bit PyTorch loops, each with something that looks like a fault.

Each is a reconstruction of a common kind of loop, written afresh. `make(dtype)` seeds torch and
returns `(model, train)`, and `train()` returns a list of floats, lower being better. Every loop
learns about as well in float16 and in bfloat16 as in float32. The verdicts are model-labelled, and
were decided without reading or running the tool that they test.
"""

import copy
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


def update(scaler, opt, loss):
    opt.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(opt)
    scaler.update()


def no_master_weights(dtype):
    """Weights, gradients and momentum are all in 16 bits. Some steps round away, most of all on
    the norm's gains, but the rate is high enough to reach the noise in the targets.
    """
    torch.manual_seed(0)
    mixing = torch.randn(8, 3) / 3
    model = nn.Sequential(nn.Linear(8, 32), nn.LayerNorm(32), nn.GELU(), nn.Linear(32, 3)).to(dtype)

    def train():
        opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, foreach=True)
        history = []
        for _ in range(400):
            x = torch.randn(48, 8)
            y = (x @ mixing).tanh() + 0.25 * torch.randn(48, 3)
            loss = F.mse_loss(model(x.to(dtype)), y.to(dtype))
            opt.zero_grad()
            loss.backward()
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def noisy_labels_plateau(dtype):
    """Two labels in five are random, so the loss is flat for most of the run, while a scheduler
    cuts the rate again and again on a validation loss taken under inference mode.
    """
    torch.manual_seed(0)

    def sample(count):
        clean = torch.randint(5, (count,))
        noisy = torch.where(torch.rand(count) < 0.4, torch.randint(5, (count,)), clean)
        return F.one_hot(clean, 10) * 3 + 0.7 * torch.randn(count, 10), noisy

    held, answers = sample(256)
    model = nn.Sequential(nn.Linear(10, 24), nn.ReLU(), nn.Dropout(0.1), nn.Linear(24, 5))

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=1, threshold=1e-2)
        scaler = grad_scaler(dtype, growth_interval=100)
        history = []
        for step in range(600):
            if step % 25 == 0:
                with torch.inference_mode(), autocast(dtype):
                    history.append(F.cross_entropy(model.eval()(held), answers).item())
                schedule.step(history[-1])
            x, labels = sample(32)
            with autocast(dtype):
                loss = F.cross_entropy(model.train()(x), labels)
            update(scaler, opt, loss)
        return history

    return model, train


def cosine_to_zero(dtype):
    """A 16-bit model without master weights converges, and its rate then decays to exactly 0. The
    last steps all round away, when there is nothing left to learn.
    """
    torch.manual_seed(0)
    mixing = torch.randn(6, 2) / 2
    model = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2)).to(dtype)

    def train():
        opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, nesterov=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            opt, lambda t: min(t / 20, 1) * (1 + math.cos(math.pi * min(t / 480, 1))) / 2
        )
        history = []
        for _ in range(500):
            x = torch.randn(48, 6)
            y = (x @ mixing).tanh() + 0.3 * torch.randn(48, 2)
            loss = F.mse_loss(model(x.to(dtype)).float(), y)
            opt.zero_grad()
            loss.backward()
            opt.step()
            schedule.step()
            history.append(loss.item())
        return history

    return model, train


def kahan_steps(dtype):
    """Most steps are below the spacing of the 16-bit weights, but a 16-bit compensation buffer
    carries what is left over to the next step.
    """
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 4, bias=False))
    nn.init.uniform_(model[0].weight, 1.0, 1.8)
    truth = model[0].weight.detach().T + 0.15 * torch.randn(8, 4)
    model.to(dtype)

    class KahanSign(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for p in group["params"]:
                    state = self.state[p]
                    if not state:
                        state.update(m=torch.zeros_like(p), owed=torch.zeros_like(p))
                    state["owed"].sub_(state["m"].lerp_(p.grad, 0.1).sign(), alpha=group["lr"])
                    before = p.clone()
                    p.add_(state["owed"])
                    state["owed"].add_(before.sub_(p))

    def train():
        opt = KahanSign(model.parameters(), lr=4e-4)
        history = []
        for _ in range(900):
            x = torch.randn(48, 8)
            loss = F.mse_loss(model(x.to(dtype)).float(), x @ truth + 0.15 * torch.randn(48, 4))
            opt.zero_grad()
            loss.backward()
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def stochastic_rounding(dtype):
    """Hand-written steps and weight decay are summed in float32 and rounded at random. On most
    steps a weight stays put, and on the others it jumps much further than it was asked to.
    """
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 4))
    nn.init.uniform_(model[0].weight, 0.5, 1.0)
    truth = model[0].weight.detach().T + 0.25 * torch.randn(8, 4)
    model.to(dtype)

    def rounded(wide):
        spare = {torch.float32: 1, torch.float16: 2**13, torch.bfloat16: 2**16}[dtype]
        bits = wide.view(torch.int32)
        return ((bits + torch.randint_like(bits, spare)) & -spare).view(torch.float32)

    def train():
        history = []
        for _ in range(800):
            x = torch.randn(48, 8)
            loss = F.mse_loss(model(x.to(dtype)).float(), x @ truth + 0.3 * torch.randn(48, 4))
            loss.backward()
            with torch.no_grad():
                for p in model.parameters():
                    p.copy_(rounded(p.float() * (1 - 2e-5) - 6e-3 * p.grad.float()))
                    p.grad = None
            history.append(loss.item())
        return history

    return model, train


def routed_experts(dtype):
    """A 16-bit router picks two experts of six, so near ties fall differently than in float32. The
    rest are masked with -inf, and an expert that gets no tokens has no gradient.
    """
    torch.manual_seed(0)
    centres, maps = 2 * torch.randn(3, 8), torch.randn(3, 8, 3) / 3

    class Mixture(nn.Module):
        def __init__(self):
            super().__init__()
            self.router = nn.Linear(8, 6)
            self.experts = nn.ModuleList(nn.Linear(8, 3) for _ in range(6))
            self.router.weight.data.mul_(0.02)
            self.router.bias.data.copy_(torch.tensor([0.0] * 5 + [-3.0]))

        def forward(self, x):
            logits = self.router(x)
            chosen = torch.zeros_like(logits, dtype=torch.bool).scatter(1, logits.topk(2)[1], True)
            gates, out = logits.masked_fill(~chosen, -math.inf).softmax(1), torch.zeros(len(x), 3)
            for number, expert in enumerate(self.experts):
                rows = chosen[:, number].nonzero()[:, 0]
                if len(rows):
                    out = out.index_add(
                        0, rows, (gates[rows, number, None] * expert(x[rows])).float()
                    )
            return out, (chosen.float().mean(0) * logits.float().softmax(1).mean(0)).sum()

    model = Mixture()

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2, foreach=True)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(260):
            group, offset = torch.randint(3, (48,)), torch.randn(48, 8)
            y = (offset[:, None] @ maps[group])[:, 0] + 0.5 * torch.randn(48, 3)
            with autocast(dtype):
                guess, balance = model(centres[group] + offset)
            loss = F.mse_loss(guess, y)
            update(scaler, opt, loss + 0.02 * balance)
            history.append(loss.item())
        return history

    return model, train


def pooled_with_batch_norm(dtype):
    """Raw pixels meet a convolution whose bias batch norm cancels, so its gradient is only rounding
    noise. Max pooling meets ties in 16 bits, and validation uses the running statistics.
    """
    torch.manual_seed(0)

    def sample(count):
        labels = torch.randint(3, (count,))
        image = 120 + 25 * torch.randn(count, 1, 6, 6) + 22 * torch.stack(patterns)[labels, None]
        return image.round().clamp(0, 255), labels

    stripes = (torch.arange(6) % 2 * 2.0 - 1).expand(6, 6)
    patterns = [stripes, stripes.T, stripes * stripes.T]
    held, answers = sample(128)
    model = nn.Sequential(
        nn.Conv2d(1, 6, 3),
        nn.BatchNorm2d(6),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(24, 3),
    )

    def train():
        opt = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9, weight_decay=1e-4)
        scaler = grad_scaler(dtype)
        history = []
        for step in range(200):
            if step % 10 == 0:
                with torch.inference_mode(), autocast(dtype):
                    logits = model.eval()(held).float()
                    history.append(F.cross_entropy(logits, answers, label_smoothing=0.1).item())
            image, labels = sample(24)
            with autocast(dtype):
                loss = F.cross_entropy(model.train()(image).float(), labels, label_smoothing=0.1)
            update(scaler, opt, loss)
        return history

    return model, train


def clipped_policy_gradient(dtype):
    """The policy loss hovers about 0 with either sign, clipped ratios have no gradient, and illegal
    actions are masked with the format's lowest value. The returned values are regrets.
    """
    torch.manual_seed(0)
    payoff = torch.randn(6, 5) / 2
    model = nn.ModuleDict(
        {
            "actor": nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 5)),
            "critic": nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 1)),
        }
    )

    def judge(state, illegal):
        with autocast(dtype):
            logits, value = model.actor(state), model.critic(state)
        logits = logits.masked_fill(illegal, torch.finfo(logits.dtype).min)
        return torch.distributions.Categorical(logits=logits.float()), value.float()[:, 0]

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=5e-3, eps=1e-5)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(80):
            state, illegal = torch.randn(128, 6), F.one_hot(torch.randint(5, (128,)), 5).bool()
            worth = state @ payoff
            with torch.no_grad():
                old, baseline = judge(state, illegal)
                action = old.sample()
                reward = worth.gather(1, action[:, None])[:, 0]
                edge = reward - baseline
                edge = (edge - edge.mean()) / (edge.std() + 1e-8)
            for _ in range(3):
                new, value = judge(state, illegal)
                ratio = (new.log_prob(action) - old.log_prob(action)).exp()
                gain = torch.min(ratio * edge, ratio.clamp(0.8, 1.2) * edge).mean()
                loss = 0.5 * F.mse_loss(value, reward) - gain - 0.2 * new.entropy().mean()
                update(scaler, opt, loss)
            history.append((worth.masked_fill(illegal, -math.inf).amax(1) - reward).mean().item())
        return history

    return model, train


def momentum_contrast(dtype):
    """A cold contrastive loss has probabilities that underflow harmlessly. The queue of negatives
    is a 16-bit buffer that is rebound each step, and the key encoder is a slow float32 average.
    """
    torch.manual_seed(0)

    class Contrast(nn.Module):
        def __init__(self):
            super().__init__()
            self.online = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 12))
            self.key = copy.deepcopy(self.online).requires_grad_(False)
            self.register_buffer("queue", F.normalize(torch.randn(128, 12)).to(dtype))

        def forward(self, first, second):
            query = F.normalize(self.online(first).float())
            with torch.no_grad():
                torch._foreach_lerp_(
                    list(self.key.parameters()), list(self.online.parameters()), 0.01
                )
                key = F.normalize(self.key(second).float()).to(dtype)
                self.queue = torch.cat([key, self.queue[: -len(key)]])
            return F.cross_entropy(query @ self.queue.T / 0.07, torch.arange(len(query)))

    model = Contrast()

    def train():
        opt = torch.optim.AdamW(model.online.parameters(), lr=5e-3)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(350):
            item = F.pad(torch.randn(32, 6), (0, 4))
            views = item + torch.randn(2, 32, 10) * torch.tensor([0.25] * 6 + [1.0] * 4)
            with autocast(dtype):
                loss = model(*views)
            update(scaler, opt, loss)
            history.append(loss.item())
        return history

    return model, train


def manual_dynamic_scale(dtype):
    """A hand-written loss scale starts too high, backs off and probes upwards. Scaled gradients of
    an LSTM are accumulated in float32, clipped at a scaled limit, and unscaled through the rate.
    """
    torch.manual_seed(0)

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.out = nn.LSTMCell(2, 10), nn.Linear(10, 2)

        def forward(self, frames):
            state = None
            for frame in frames:
                state = self.cell(frame, state)
            return self.out(state[0])

    model = Reader().to(dtype)

    def train():
        weights = list(model.parameters())
        masters = [w.detach().float().clone() for w in weights]
        scale, calm, history = 2.0**22, 0, []
        for _ in range(180):
            sums = [torch.zeros_like(m) for m in masters]
            for frames in torch.randn(2, 3, 32, 2):
                y = frames.mean(0) + 0.2 * torch.randn(32, 2)
                loss = F.mse_loss(model(frames.to(dtype)).float(), y)
                (loss * scale / 2).backward()
                for total, w in zip(sums, weights, strict=True):
                    total += w.grad
                    w.grad = None
            history.append(loss.item())
            norm = torch.stack(torch._foreach_norm(sums)).norm().item()
            if not math.isfinite(norm):
                scale, calm = scale / 2, 0
                continue
            with torch.no_grad():
                torch._foreach_add_(masters, sums, alpha=-1 / max(scale, norm / 0.5))
                torch._foreach_copy_(weights, masters)
            calm += 1
            if calm % 25 == 0:
                scale *= 2
        return history

    return model, train


def lazily_penalized_gan(dtype):
    """Each player has its own scaler, and their losses do not fall. Every fourth step adds a
    gradient penalty that is scaled and unscaled by hand. The returned values are distances.
    """
    torch.manual_seed(0)
    basis = torch.randn(4, 5) / 2
    maker = nn.Sequential(nn.Linear(4, 24), nn.LeakyReLU(0.2), nn.Linear(24, 5))
    critic = nn.Sequential(nn.Linear(5, 16), nn.Softplus(), nn.Linear(16, 1))
    model = nn.ModuleDict({"maker": maker, "critic": critic})

    def train():
        opt_g = torch.optim.Adam(maker.parameters(), 5e-3, (0.0, 0.99))
        opt_d = torch.optim.Adam(critic.parameters(), 3e-3, (0.0, 0.99))
        scaler_g, scaler_d = grad_scaler(dtype), grad_scaler(dtype, init_scale=2.0**11)
        history = []
        for step in range(220):
            code = torch.randn(32, 4)
            real = ((code @ basis).tanh() + 0.2 * torch.randn(32, 5)).requires_grad_(step % 4 == 0)
            critic.requires_grad_(True)
            with autocast(dtype):
                fake = maker(code)
                on_real, on_fake = critic(real).float(), critic(fake.detach()).float()
            loss = (F.softplus(-on_real) + F.softplus(on_fake)).mean()
            if real.requires_grad:
                scaled = scaler_d.scale(on_real.sum())
                (slope,) = torch.autograd.grad(scaled, real, create_graph=True)
                loss = loss + 2 * (slope / scaler_d.get_scale()).square().sum(1).mean()
            update(scaler_d, opt_d, loss)
            critic.requires_grad_(False)
            with autocast(dtype):
                distance = F.l1_loss(fake, real.detach())
                loss = 5 * distance + F.softplus(-critic(fake).float()).mean()
            update(scaler_g, opt_g, loss)
            history.append(distance.item())
        return history

    return model, train


def exported_average(dtype):
    """A float32 average of a denoiser is copied to 16 bits for each validation. Timesteps up to
    1000 are rounded on the way in, but the network depends on them only smoothly.
    """
    torch.manual_seed(0)
    basis = torch.randn(2, 6)

    class Denoiser(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(7, 32), nn.SiLU(), nn.Linear(32, 6))

        def forward(self, x, t):
            return self.net(torch.cat([x, t / 1000], 1))

    def sample(count):
        clean, t = torch.randn(count, 2) @ basis, torch.randint(1000, (count, 1))
        return clean.lerp(torch.randn(count, 6), t / 1500).to(dtype), t.to(dtype), clean

    live = Denoiser()
    model = nn.ModuleDict({"live": live, "average": copy.deepcopy(live).requires_grad_(False)})
    held = sample(256)

    def train():
        opt = torch.optim.AdamW(live.parameters(), lr=5e-3, fused=True)
        scaler = grad_scaler(dtype)
        history = []
        for step in range(500):
            if step % 25 == 0:
                export = copy.deepcopy(model.average).to(dtype)
                with torch.inference_mode():
                    history.append(F.mse_loss(export(*held[:2]).float(), held[2]).item())
            x, t, clean = sample(32)
            with autocast(dtype):
                loss = F.mse_loss(live(x, t), clean)
            update(scaler, opt, loss)
            keep = min(0.999, (1 + step) / (10 + step))
            for slow, fast in zip(model.average.parameters(), live.parameters(), strict=True):
                slow.data = keep * slow.data + (1 - keep) * fast.data
        return history

    return model, train


def checkpointed_attention(dtype):
    """Attention is recomputed under reentrant checkpointing, with a mask of -1e4 and a custom
    activation. Micro-batches are accumulated, and the optimizer and scaler are rebuilt half way.
    """
    torch.manual_seed(0)

    class Swish(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type=DEVICE)
        def forward(ctx, h):
            ctx.save_for_backward(h)
            return h / (1 + (-h).exp())

        @staticmethod
        @torch.amp.custom_bwd(device_type=DEVICE)
        def backward(ctx, grad):
            (h,) = ctx.saved_tensors
            return grad * h.sigmoid() * (1 + h * (-h).sigmoid())

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

        def forward(self, h):
            q, k, v = self.qkv(self.norm(h)).chunk(3, -1)
            scores = (q / 4) @ k.mT + torch.full((5, 5), -1e4, dtype=q.dtype).triu(1)
            return h + self.out(Swish.apply(scores.softmax(-1) @ v))

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.place = nn.Embedding(6, 16), nn.Parameter(torch.randn(5, 16))
            self.block, self.head = Block(), nn.Linear(16, 6)

        def forward(self, ids):
            return self.head(
                checkpoint(self.block, self.embed(ids) + self.place, use_reentrant=True)
            )

    model = Net()

    def fresh():
        return torch.optim.AdamW(model.parameters(), lr=1e-2), grad_scaler(dtype)

    def train():
        (opt, scaler), history = fresh(), []
        for step in range(110):
            if step == 55:
                saved = copy.deepcopy((opt.state_dict(), scaler.state_dict()))
                opt, scaler = fresh()
                opt.load_state_dict(saved[0])
                scaler.load_state_dict(saved[1])
            for ids in torch.randint(6, (2, 16, 5)):
                with autocast(dtype):
                    logits = model(ids).float().mT
                loss = F.cross_entropy(logits, ids[:, :1].expand(-1, 5), label_smoothing=0.1)
                scaler.scale(loss / 2).backward()
            scaler.unscale_(opt)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(opt)
            scaler.update()
            opt.zero_grad()
            history.append(loss.item())
        return history

    return model, train


def skipped_empty_batches(dtype):
    """A few batches have no label, so their loss is NaN in any format, and the loop drops them
    before backward. Counts and long sums for the log are kept in wide types.
    """
    torch.manual_seed(0)
    mixing = torch.randn(8, 4)
    model = nn.Sequential(nn.Linear(8, 24), nn.Hardswish(), nn.Linear(24, 4))

    def train():
        opt = torch.optim.RAdam(model.parameters(), lr=1e-2, foreach=True)
        scaler = grad_scaler(dtype)
        energy, total, count, history = torch.zeros((), dtype=torch.float64), 0.0, 0, []
        for step in range(1, 501):
            x = torch.randn(48, 8)
            labels = (x @ mixing + torch.randn(48, 4)).argmax(1)
            labels[torch.rand(48) < (1.0 if step % 137 == 0 else 0.3)] = -100
            with autocast(dtype):
                logits = model(x)
                loss = F.cross_entropy(logits, labels)
            energy += logits.detach().float().square().sum()
            if not torch.isfinite(loss):
                continue
            update(scaler, opt, loss)
            total, count = total + loss.item(), count + 1
            if step % 20 == 0:
                history.append(total / count)
                total, count = 0.0, 0
        return history

    return model, train


TEMPTING = {
    make.__name__: make
    for make in (
        no_master_weights,
        noisy_labels_plateau,
        cosine_to_zero,
        kahan_steps,
        stochastic_rounding,
        routed_experts,
        pooled_with_batch_norm,
        clipped_policy_gradient,
        momentum_contrast,
        manual_dynamic_scale,
        lazily_penalized_gan,
        exported_average,
        checkpointed_attention,
        skipped_empty_batches,
    )
}
