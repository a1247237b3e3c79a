"""A second set of low-precision failures in PyTorch training, from public reports.

Each case is a reconstruction: a small model and loop written afresh around the mechanism in its
`source`. The task, the sizes and the step at which the fault shows are the reconstruction's own.
The labels are model-labelled, and were decided before any case was run, without reading or running
the tool that they test.

`make(dtype, fixed)` seeds torch and returns `(model, train)`, and `train()` returns a list of
floats, lower being better. `make(dtype, False)` is broken, `make(dtype, True)` is repaired and
still in 16 bits, and `make(torch.float32, False)` is the control.
"""

import copy
import math
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from device import DEVICE
from diagnosis.pytorch.reported import Case


def goes_nan(values, fixed_values):
    return math.isnan(values[-1]) and all(map(math.isfinite, fixed_values))


def ends_far_worse(values, fixed_values):
    return sum(values[-3:]) > 3 * sum(fixed_values[-3:])


def reads_far_too_low(values, fixed_values):
    return values[-1] < 0.65 * fixed_values[-1]


def autocast(dtype):
    return torch.autocast(DEVICE, dtype, enabled=dtype != torch.float32)


def grad_scaler(dtype, **options):
    return torch.amp.GradScaler(DEVICE, enabled=dtype == torch.float16, **options)


def stack(**layers):
    return nn.Sequential(OrderedDict(layers))


def poisoned_running_statistics(dtype, fixed):
    """One late batch holds a sensor glitch, and the first convolution overflows. The scaler skips
    that step and training goes on, but batch norm has stored the NaN, so validation stays NaN.
    """
    torch.manual_seed(0)
    labels = torch.randint(3, (320,))
    traces = torch.randn(320, 3, 10) + F.one_hot(labels)[..., None]

    class Stem(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.bn = nn.Conv1d(3, 6, 3, bias=False), nn.BatchNorm1d(6, momentum=0.2)
            nn.init.normal_(self.conv.weight, std=0.7)

        def forward(self, x):
            with autocast(torch.float32 if fixed else dtype):
                return self.bn(self.conv(x)).relu()

    model = stack(stem=Stem(), flat=nn.Flatten(), fc=nn.Linear(48, 3))

    def train():
        opt = torch.optim.SGD(model.parameters(), 4e-3, momentum=0.9, foreach=True)
        scaler = grad_scaler(dtype)
        history = []
        for step in range(560):
            if step % 20 == 0:
                model.eval()
                with torch.no_grad(), autocast(dtype):
                    history.append(F.cross_entropy(model(traces[256:]), labels[256:]).item())
                model.train()
            rows = torch.randint(256, (16,))
            batch = traces[rows]
            if step == 347:
                batch[5, :, 3:7] = 32767  # the converter's full scale
            with autocast(dtype):
                loss = F.cross_entropy(model(batch), labels[rows])
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
        return history

    return model, train


def dice_on_whole_images(dtype, fixed):
    """Training moves from crops to whole images, and the Dice loss's sum over pixels passes the
    largest value. It is the divisor, so the loss is a finite 1 and there is no gradient.
    """
    torch.manual_seed(0)

    class Dice(nn.Module):
        def forward(self, logits, mask):
            p = (logits.float() if fixed else logits).sigmoid()
            mask = mask.type_as(p)
            return 1 - 2 * ((p * mask).sum() / (p + mask).sum().clamp_min(1e-4))

    net = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1), nn.Flatten(-2))
    model = nn.ModuleDict({"net": net, "dice": Dice()})

    def train():
        opt = torch.optim.Adam(net.parameters(), lr=1e-2)
        scaler = grad_scaler(dtype, init_scale=2.0**12)
        history = []
        for side in [12] * 320 + [224] * 6:
            image = torch.randn(2, side, side, 2)
            mask = image.sum(-1) + 0.2 * torch.randn(2, side, side) > 0.2
            with autocast(dtype):
                loss = model.dice(net(image), mask)
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            history.append(loss.item())
        return history

    return model, train


def scores_scaled_too_late(dtype, fixed):
    """Checkpointed attention scales its scores after the product. A class with loud frames joins
    late, and the product overflows on it. The loop drops non-finite losses, so it is never learned.
    """
    torch.manual_seed(0)

    def clips(count, classes):
        labels = torch.randint(classes, (count,))
        x = F.pad(0.7 * torch.randn(count, 4, 7) + F.one_hot(labels, 7)[:, None], (0, 1))
        x[:, :, 3] = 0
        x[labels == 3, 0, 7] = 260
        return x, labels

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.q, self.v = nn.Linear(8, 64, bias=False), nn.Linear(8, 12)
            self.k = copy.deepcopy(self.q)

        def forward(self, x):
            q, k = self.q(x), self.k(x).mT
            scores = (q / 8) @ k if fixed else (q @ k) / 8
            return scores.softmax(-1) @ self.v(x)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.attn, self.norm, self.head = Attention(), nn.LayerNorm(12), nn.Linear(12, 4)

        def forward(self, x):
            return self.head(self.norm(checkpoint(self.attn, x, use_reentrant=False)).mean(1))

    model = Net()
    held, answers = clips(128, 4)

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=5e-3, fused=True)
        scaler = grad_scaler(dtype, init_scale=2.0**10)
        history = []
        for step in range(440):
            if step % 20 == 0:
                with torch.no_grad():
                    history.append(F.cross_entropy(model(held), answers).item())
            x, labels = clips(16, 3 if step < 310 else 4)
            with autocast(dtype):
                loss = F.cross_entropy(model(x), labels)
            if not loss.isfinite():
                continue
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
        return history

    return model, train


def box_areas_in_validation(dtype, fixed):
    """Training works on unit boxes and is sound. Validation runs a float16 copy of the averaged
    model and measures overlap in pixels, where areas overflow, so good boxes count as misses.
    """
    torch.manual_seed(0)
    corner = 0.3 * torch.rand(384, 2)
    boxes = torch.cat([corner, corner + 0.25 + 0.4 * torch.rand(384, 2)], 1)
    features = (boxes - boxes.mean(0)) @ torch.randn(4, 10) * 4 + 0.1 * torch.randn(384, 10)
    model = stack(neck=nn.Linear(10, 24), act=nn.SiLU(), box=nn.Linear(24, 4), unit=nn.Sigmoid())

    def overlap(a, b):
        if fixed:
            a, b = a.float(), b.float()
        sides = (a[:, 2:].minimum(b[:, 2:]) - a[:, :2].maximum(b[:, :2])).clamp(min=0)
        shared = sides[:, 0] * sides[:, 1]
        first, second = ((t[:, 2] - t[:, 0]) * (t[:, 3] - t[:, 1]) for t in (a, b))
        return shared / (first + second - shared)

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
        scaler = grad_scaler(dtype)
        average, history = copy.deepcopy(model).requires_grad_(False), []
        for step in range(1, 241):
            rows = torch.randint(256, (32,))
            with autocast(dtype):
                loss = F.l1_loss(model(features[rows]), boxes[rows])
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            with torch.no_grad():
                torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.04)
            if step % 20 == 0:
                export = copy.deepcopy(average).to(dtype).eval()
                with torch.inference_mode():
                    found = export(features[256:].to(dtype)) * 640
                    hit = overlap(found, boxes[256:].to(dtype) * 640) > 0.75
                history.append(1 - hit.float().mean().item())
        return history

    return model, train


def squared_shard_norms(dtype, fixed):
    """Clipping squares each shard's float16 gradient norm before adding them up. The gradients fit
    but the squares do not, so the total is inf and every gradient is multiplied by 0.
    """
    torch.manual_seed(0)
    x = torch.randn(512, 8)
    y = 2 * (x @ torch.randn(8, 6) / 2).tanh() + 1.5
    model = stack(inp=nn.Linear(8, 24), act=nn.GELU(), out=nn.Linear(24, 6)).to(dtype)

    def clip(shards, limit):
        wide = torch.float32 if fixed else dtype
        flats = [torch.cat([p.grad.flatten() for p in s.parameters()]).to(wide) for s in shards]
        total = sum(flat.norm() ** 2 for flat in flats) ** 0.5
        for p in model.parameters():
            p.grad.mul_((limit / (total + 1e-6)).clamp(max=1))

    def train():
        weights = list(model.parameters())
        masters = [w.detach().float().clone() for w in weights]
        opt = torch.optim.Adam(masters, lr=2e-2, foreach=True)
        history = []
        for _ in range(100):
            total = 0.0
            for rows in torch.randint(512, (2, 64)):
                loss = F.mse_loss(model(x[rows].to(dtype)).float(), y[rows], reduction="sum")
                loss.backward()
                total += loss.item()
            clip([model.inp, model.out], 25.0)
            for master, w in zip(masters, weights, strict=True):
                master.grad, w.grad = w.grad.float(), None
            opt.step()
            with torch.no_grad():
                torch._foreach_copy_(weights, masters)
            history.append(total / 768)
        return history

    return model, train


def saturated_noisy_or(dtype, fixed):
    """A noisy-or keeps probabilities below 1 - 1e-6, which is 1 in bfloat16. Once one saturates,
    its logarithm is -inf. The exponential hides that from the loss, but backward gives NaN.
    """
    torch.manual_seed(0)

    class NoisyOr(nn.Module):
        def forward(self, logits):
            p = (logits.float() if fixed else logits).sigmoid()
            return 1 - torch.log1p(-p.clamp(max=1 - 1e-6)).sum(-1).exp()

    scorer = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 1), nn.Flatten(-2))
    model = nn.ModuleDict({"scorer": scorer, "any_span": NoisyOr()})

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=2e-3)
        history = []
        for _ in range(600):
            marked = (torch.rand(16, 4) < 0.2).float()
            spans = 0.5 * torch.randn(16, 4, 6) + marked[..., None]
            with autocast(dtype):
                logits = scorer(spans)
                loss = F.binary_cross_entropy_with_logits(logits, marked)
                loss = loss + 0.1 * F.mse_loss(model.any_span(logits), marked.amax(1))
            opt.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def tied_candidates(dtype, fixed):
    """Scores are stretched to [0, 1] within each group, with a guard that is 0 in float16. Only one
    group, in the last batch of a late full evaluation, has copies of one document and gives 0 / 0.
    """
    torch.manual_seed(0)
    queries, documents = torch.randn(400, 6), torch.randn(400, 4, 6)
    documents[391] = documents[391, :1].clone()
    taught = torch.einsum("bd,bnd->bn", queries, documents).softmax(-1)

    class Stretch(nn.Module):
        def forward(self, scores):
            if fixed:
                scores = scores.float()
            low, high = scores.amin(-1, keepdim=True), scores.amax(-1, keepdim=True)
            return (scores - low) / (high - low + 1e-8)

    class Ranker(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.document, self.stretch = nn.Linear(6, 8), nn.Linear(6, 8), Stretch()

        def forward(self, rows):
            scores = self.document(documents[rows]) @ self.query(queries[rows])[..., None]
            guess = (4 * self.stretch(scores[..., 0]).float()).log_softmax(-1)
            return F.kl_div(guess, taught[rows], reduction="batchmean")

    model = Ranker()

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=5e-3)
        scaler = grad_scaler(dtype, init_scale=2.0**10)
        history = []
        for step in range(361):
            if step % 30 == 0:
                batches = torch.arange(304, 400).split(32)[: 3 if step == 360 else 1]
                with torch.inference_mode(), autocast(dtype):
                    history.append(sum(model(rows).item() for rows in batches) / len(batches))
            with autocast(dtype):
                loss = model(torch.randint(304, (24,)))
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
        return history

    return model, train


def two_zero_draws(dtype, fixed):
    """A flow-matching policy samples its time as a / (a + b) from two uniform draws. In bfloat16
    each is exactly 0 once in a few hundred times, so in the end both are, and the time is NaN.
    """
    torch.manual_seed(0)
    gain = torch.randn(4, 2) / 2
    draws = torch.Generator(DEVICE).manual_seed(92)  # chosen so that it happens within the run

    class TimeSampler(nn.Module):
        def forward(self, like):
            wide = torch.float32 if fixed else like.dtype
            a, b = torch.empty(2, len(like), 1, dtype=wide).uniform_(generator=draws)
            a = a ** (1 / 1.5)
            return (a / (a + b)).to(like.dtype)

    class Policy(nn.Module):
        def __init__(self):
            super().__init__()
            self.time = TimeSampler()
            self.velocity = nn.Sequential(nn.Linear(7, 32), nn.SiLU(), nn.Linear(32, 2))

        def forward(self, state, action):
            t, noise = self.time(action), torch.randn(action.shape).to(action)
            guess = self.velocity(torch.cat([state, t * noise + (1 - t) * action, t], 1))
            return F.mse_loss(guess.float(), (noise - action).float())

    model = Policy().to(dtype)

    def train():
        opt = torch.optim.AdamW(model.parameters(), 1e-2, (0.9, 0.95), weight_decay=0.0)
        history = []
        for _ in range(700):
            state = torch.randn(64, 4)
            loss = model(state.to(dtype), (state @ gain).to(dtype))
            loss.backward()
            opt.step()
            opt.zero_grad()
            history.append(loss.item())
        return history

    return model, train


def rounded_timesteps(dtype, fixed):
    """The loop casts timesteps to bfloat16 along with the latents. A student that is distilled at
    high noise sees them 4 apart, while its teacher's outputs were stored for the exact ones.
    """
    torch.manual_seed(0)

    class TimeEmbedding(nn.Module):
        def __init__(self):
            super().__init__()
            self.proj = nn.Linear(8, 16)

        def forward(self, t):
            angle = t.double()[:, None] * torch.tensor([1.0, 0.7, 0.3, 0.05])
            return self.proj(torch.cat([angle.cos(), angle.sin()], 1).float())

    class Denoiser(nn.Module):
        def __init__(self):
            super().__init__()
            self.time_embed = TimeEmbedding()
            self.patch, self.final = nn.Linear(4, 16), nn.Linear(16, 4)

        def forward(self, latents, t):
            return self.final(F.silu(self.patch(latents) + 3 * self.time_embed(t)))

    teacher, model = Denoiser(), Denoiser()
    latents, times = torch.randn(1024, 4), 600 + 400 * torch.rand(1024)
    with torch.no_grad():
        stored = teacher(latents, times)

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2, fused=True)
        history = []
        for _ in range(200):
            rows = torch.randint(1024, (64,))
            x, t = latents[rows].to(dtype), times[rows].to(torch.float32 if fixed else dtype)
            with autocast(dtype):
                loss = F.mse_loss(model(x, t), stored[rows])
            opt.zero_grad()
            loss.backward()
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def length_penalty_on_rewards(dtype, fixed):
    """Rewards keep the reward model's bfloat16 while they are shaped. The length penalty is below
    their spacing, so good answers tie whatever their length, and the policy never grows brief.
    """
    torch.manual_seed(0)
    lengths = torch.tensor([70, 0, 50, 90, 30, 60, 80, 40])
    judge = nn.Embedding.from_pretrained(torch.tensor([41.0] * 6 + [37.0] * 2)[:, None])
    policy = nn.Sequential(nn.Embedding(6, 12), nn.Tanh(), nn.Linear(12, 8))
    model = nn.ModuleDict({"policy": policy, "judge": judge.to(dtype)})

    def train():
        opt = torch.optim.Adam(policy.parameters(), lr=1e-2)
        history = []
        for _ in range(150):
            with autocast(dtype):
                log_p = policy(torch.randint(6, (12,))).float().log_softmax(-1)
            with torch.no_grad():
                answers = log_p.exp().multinomial(8, replacement=True)
                reward = judge(answers)[..., 0]
                if fixed:
                    reward = reward.float()
                reward -= 1e-3 * lengths[answers]
                centred = reward - reward.mean(1, keepdim=True)
                advantage = centred / (reward.std(1, keepdim=True) + 1e-4)
            opt.zero_grad()
            (-advantage * log_p.gather(1, answers)).mean().backward()
            opt.step()
            history.append(lengths[answers].float().mean().item())
        return history

    return model, train


def warp_on_wide_rows(dtype, fixed):
    """Pixel columns are cast to bfloat16 with the rest of the batch, and the predicted shift is
    added to them. On a wide image the warp then samples pixels away from where it should.

    The report is a maintainer's warning that flow fields and coordinates must stay in float32.
    """
    torch.manual_seed(0)
    width, mixing = 2048, torch.randn(5) / 2

    def texture(at):
        angle = at[..., None] * torch.tensor([0.9, 0.55])
        return torch.cat([angle.sin(), angle.cos()], -1)

    class Warp(nn.Module):
        def forward(self, image, columns, shift):
            across = (columns + shift).float() * (2 / (width - 1)) - 1
            grid = torch.stack([across, torch.zeros_like(across)], -1)[None, None]
            return F.grid_sample(image, grid, padding_mode="border", align_corners=True)[0, :, 0].T

    class Stereo(nn.Module):
        def __init__(self):
            super().__init__()
            self.matcher = nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 1))
            self.warp = Warp()

        def forward(self, cues, columns, image):
            return self.warp(image, columns, self.matcher(cues)[:, 0])

    model = Stereo()
    right = texture(torch.arange(width)).T[None, :, None].contiguous()

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2)
        history = []
        for _ in range(150):
            cues, columns = torch.randn(96, 5), torch.randint(8, width - 8, (96,))
            left = texture(columns + 1.5 * (cues @ mixing).tanh())
            cues, columns = cues.to(dtype), columns.to(torch.float32 if fixed else dtype)
            with autocast(dtype):
                loss = F.mse_loss(model(cues, columns, right), left)
            opt.zero_grad()
            loss.backward()
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def stalled_epoch_mean(dtype, fixed):
    """The logger adds up a bfloat16 model's losses in their own dtype. After some hundreds of steps
    the total stops growing, and the reported mean falls although the model has stopped improving.
    """
    torch.manual_seed(0)

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.out = nn.Embedding(4, 8), nn.Linear(8, 4)
            self.lstm = nn.LSTM(8, 8, batch_first=True)

        def forward(self, ids):
            return self.out(self.lstm(self.embed(ids))[0][:, -1])

    model = Tagger().to(dtype)

    def train():
        opt = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5)
        total, history = torch.zeros((), dtype=torch.float32 if fixed else dtype), []
        for step in range(1, 801):
            ids = torch.randint(4, (32, 2))
            labels = torch.where(torch.rand(32) < 0.25, torch.randint(4, (32,)), ids[:, 0])
            loss = F.cross_entropy(model(ids), labels)
            opt.zero_grad()
            loss.backward()
            opt.step()
            total = total + loss.detach()
            if step % 20 == 0:
                history.append(total.item() / step)
        return history

    return model, train


def decay_outside_the_rounding(dtype, fixed):
    """An optimizer rounds its steps stochastically, but applies weight decay straight to the
    bfloat16 weights, where it does nothing. Weights that the training data leaves free stay large.
    """
    torch.manual_seed(0)
    truth = F.pad(torch.randn(8, 3) / 8, (0, 0, 0, 8))
    held = torch.randn(128, 16)
    model = stack(head=nn.Linear(16, 3, bias=False))
    nn.init.normal_(model.head.weight, std=0.4)
    model.to(dtype)

    class RoundingAdamW(torch.optim.Optimizer):
        def __init__(self, params, lr, weight_decay):
            super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                keep = 1 - group["lr"] * group["weight_decay"]
                for p in group["params"]:
                    state, g = self.state[p], p.grad.float()
                    if not state:
                        state.update(m=g.clone(), v=g.square())
                    m, v = state["m"].lerp_(g, 0.1), state["v"].lerp_(g.square(), 0.02)
                    wide = p.float() * keep if fixed else p.mul_(keep).float()
                    wide = wide.addcdiv(m, v.sqrt() + 1e-8, value=-group["lr"])
                    if p.dtype == torch.bfloat16:
                        bits = wide.view(torch.int32)
                        wide = ((bits + torch.randint_like(bits, 65536)) & -65536).view(wide.dtype)
                    p.copy_(wide)

    def train():
        opt = RoundingAdamW(model.parameters(), lr=1e-2, weight_decay=0.15)
        history = []
        for step in range(1000):
            if step % 40 == 0:
                with torch.no_grad():
                    history.append(F.mse_loss(model(held.to(dtype)).float(), held @ truth).item())
            x = F.pad(torch.randn(32, 8), (0, 8))  # the other features occur only in deployment
            loss = F.mse_loss(model(x.to(dtype)).float(), x @ truth + 0.1 * torch.randn(32, 3))
            opt.zero_grad()
            loss.backward()
            opt.step()
        return history

    return model, train


def cumulative_centre(dtype, fixed):
    """A norm centres each training batch, and keeps the mean of all batches for evaluation in a
    bfloat16 buffer that it rebinds. Later batches no longer move it, so evaluation is off centre.

    The report is of such an average in calibration. The norm around it is added here.
    """
    torch.manual_seed(0)
    mixing = torch.rand(6, 2) / 2
    held = torch.randn(128, 6)

    class Centre(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(6, dtype=torch.float32 if fixed else dtype))
            self.count = 0

        def forward(self, x):
            if not self.training:
                return x - self.mean
            self.count += 1
            mean = x.mean(0)
            self.mean = self.mean + (mean.to(self.mean) - self.mean) / self.count
            return x - mean

    model = stack(centre=Centre(), fc1=nn.Linear(6, 16), act=nn.ELU(), fc2=nn.Linear(16, 2))

    def train():
        opt = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
        history = []
        for step in range(700):
            signal = torch.randn(64, 6)
            level = 18.0 if step < 70 else 20.0  # the first shard comes from an older instrument
            with autocast(dtype):
                loss = F.mse_loss(model.train()(signal + level), signal @ mixing)
            opt.zero_grad()
            loss.backward()
            opt.step()
            if step % 25 == 0:
                with torch.inference_mode(), autocast(dtype):
                    history.append(F.mse_loss(model.eval()(held + 20), held @ mixing).item())
        return history

    return model, train


def stuck_step_counter(dtype, fixed):
    """An Adam's weights and moments are float32, but its step counter is bfloat16 and stops at 256.
    The bias correction freezes there, and from then on every step is too short.
    """
    torch.manual_seed(0)
    truth = torch.randn(6, 2).sign() * 1.5
    model = stack(proj=nn.Linear(6, 2))

    class ListAdam(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})
            for p in self.param_groups[0]["params"]:
                step = torch.zeros((), dtype=torch.float32 if fixed else dtype)
                self.state[p].update(step=step, m=torch.zeros_like(p), v=torch.zeros_like(p))

        @torch.no_grad()
        def step(self):
            (group,) = self.param_groups
            params = group["params"]
            grads = [p.grad for p in params]
            steps, m, v = ([self.state[p][key] for p in params] for key in ("step", "m", "v"))
            torch._foreach_add_(steps, 1)
            torch._foreach_lerp_(m, grads, 0.1)
            torch._foreach_lerp_(v, torch._foreach_mul(grads, grads), 0.001)
            t = steps[0].item()
            root = torch._foreach_sqrt(torch._foreach_div(v, 1 - 0.999**t))
            torch._foreach_add_(root, 1e-8)
            torch._foreach_addcdiv_(params, m, root, -group["lr"] / (1 - 0.9**t))

    def train():
        opt = ListAdam(model.parameters(), lr=4e-3)
        history = []
        for _ in range(1000):
            x = torch.randn(64, 6)
            with autocast(dtype):
                loss = F.mse_loss(model(x), x @ truth)
            opt.zero_grad()
            loss.backward()
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def prepared_twice(dtype, fixed):
    """The loop calls a hand-written wrapper's `prepare` to look for overflow, and `step` calls it
    again. The accumulated gradients of an LSTM are divided by the loss scale twice.
    """
    torch.manual_seed(0)

    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.out = nn.LSTMCell(3, 12), nn.Linear(12, 3)

        def forward(self, frames):
            state = None
            for frame in frames:
                state = self.cell(frame, state)
            return self.out(state[0])

    model = Reader().to(dtype)

    class Wrapper:
        def __init__(self):
            self.weights = list(model.parameters())
            self.masters = [w.detach().float().clone() for w in self.weights]
            self.scale = 4096.0 if dtype == torch.float16 else 1.0
            for master in self.masters:
                master.grad = torch.zeros_like(master)

        def backward(self, loss):
            grads = torch.autograd.grad(loss * self.scale, self.weights)
            for master, grad in zip(self.masters, grads, strict=True):
                master.grad += grad

        def prepare(self):
            for master in self.masters:
                master.grad.div_(self.scale)
            return all(master.grad.isfinite().all() for master in self.masters)

        @torch.no_grad()
        def step(self):
            sound = self.prepare()
            if not sound:
                self.scale /= 2
            for master, w in zip(self.masters, self.weights, strict=True):
                if sound:
                    w.copy_(master.sub_(master.grad, alpha=1.5))
                master.grad.zero_()

    def train():
        opt, history, overflows = Wrapper(), [], 0
        for _ in range(100):
            for frames in torch.randn(2, 3, 32, 3):
                loss = F.mse_loss(model(frames.to(dtype)).float(), frames.mean(0))
                opt.backward(loss / 2)
            if not fixed:
                overflows += not opt.prepare()
            opt.step()
            history.append(loss.item())
        return history

    return model, train


def spike_skips_the_update(dtype, fixed):
    """A GAN loop abandons an iteration when the generator's gradient norm spikes, and so misses the
    scaler's update. That first happens on one late batch, and the next `unscale_` raises.
    """
    torch.manual_seed(0)
    basis = torch.randn(4, 6) / 2
    maker = nn.Sequential(nn.Linear(4, 16), nn.LeakyReLU(0.2), nn.Linear(16, 6))
    critic = nn.Sequential(nn.Linear(6, 12), nn.LeakyReLU(0.2), nn.Linear(12, 1))
    model = nn.ModuleDict({"maker": maker, "critic": critic})

    def train():
        opt_g = torch.optim.Adam(maker.parameters(), 4e-3, (0.5, 0.99), fused=True)
        opt_d = torch.optim.Adam(critic.parameters(), 1e-3, (0.5, 0.99), fused=True)
        scaler = grad_scaler(dtype, init_scale=256.0)
        history = []
        for step in range(350):
            code = torch.randn(24, 4)
            real = (code @ basis).tanh() * (255 if step == 331 else 1)  # one file is not normalized
            with autocast(dtype):
                fake = maker(code)
                distance = F.mse_loss(fake, real)
                loss_g = distance + 0.05 * F.softplus(-critic(fake).float()).mean()
            opt_g.zero_grad()
            scaler.scale(loss_g).backward()
            scaler.unscale_(opt_g)
            if nn.utils.clip_grad_norm_(maker.parameters(), 1.0) > 10:
                if fixed:
                    scaler.update()
                continue
            scaler.step(opt_g)
            with autocast(dtype):
                on_real, on_fake = critic(torch.stack([real, fake.detach().float()])).float()
            opt_d.zero_grad()
            scaler.scale((F.softplus(-on_real) + F.softplus(on_fake)).mean()).backward()
            scaler.step(opt_d)
            scaler.update()
            history.append(distance.item())
        return history

    return model, train


def gradients_made_in_forward(dtype, fixed):
    """A fused head and loss works out its gradients during forward, in float16 and per token of
    the global batch. They flush to 0 before backward multiplies them by the loss scale.

    The report shows that float32 inputs cure the failure to converge. That underflow is the reason
    is this reconstruction's reading.
    """
    torch.manual_seed(0)
    global_tokens = 2**24

    class HeadAndLoss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, h, weight, labels):
            logits = (h @ weight.T).float()
            slope = ((logits.softmax(-1) - F.one_hot(labels, 48)) / global_tokens).to(h.dtype)
            ctx.save_for_backward(slope @ weight, slope.T @ h)
            return F.cross_entropy(logits, labels, reduction="sum") / global_tokens

        @staticmethod
        def backward(ctx, incoming):
            return *((g.float() * incoming).to(g.dtype) for g in ctx.saved_tensors), None

    class FusedHead(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(0.02 * torch.randn(48, 16))

        def forward(self, h, labels):
            wide = torch.float32 if fixed else h.dtype
            return HeadAndLoss.apply(h.to(wide), self.weight.to(wide), labels)

    body = stack(embed=nn.Embedding(48, 16), mix=nn.Linear(16, 16), act=nn.Tanh())
    model = nn.ModuleDict({"body": body, "lm_head": FusedHead()})

    def train():
        opt = torch.optim.AdamW(model.parameters(), lr=1e-2, eps=1e-12)
        scaler = grad_scaler(dtype)
        history = []
        for _ in range(120):
            ids = torch.randint(48, (128,))
            with autocast(dtype):
                h = body(ids)
            loss = model.lm_head(h, (7 * ids + 3) % 48)
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            history.append(loss.item() * global_tokens / 128)
        return history

    return model, train


def scale_worn_down(dtype, fixed):
    """Now and then a batch has no labelled row, and its masked mean is 0 / 0 in any format. The
    scaler skips it, but also halves the scale, which never has time to grow back. After some
    hundreds of steps all gradients flush to 0, and the model stops following a drifting target.

    The report has the collapse and its cure, a floor on the scale. The empty batches are new.
    """
    torch.manual_seed(0)
    start, end = torch.randn(2, 6, 2) / 2
    model = stack(fc1=nn.Linear(6, 16), act=nn.Softsign(), fc2=nn.Linear(16, 2))

    def train():
        opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)
        scaler = torch.amp.GradScaler(DEVICE)
        history = []
        for step in range(800):
            x = torch.randn(32, 6)
            y = x @ start.lerp(end, step / 800)
            labelled = torch.rand(32) < (0.0 if step % 13 == 12 else 0.8)
            with autocast(dtype):
                each = F.mse_loss(model(x), y, reduction="none").mean(1)
            loss = (each * labelled).sum() / labelled.sum()
            opt.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            if fixed and scaler.get_scale() < 128:
                scaler.update(128.0)
            if labelled.any():
                history.append(loss.item())
        return history

    return model, train


def preview_outside_autocast(dtype, fixed):
    """A frozen float16 encoder feeds a float32 network, which autocast reconciles in training. The
    first preview, hundreds of steps in, runs without autocast and raises.
    """
    torch.manual_seed(0)
    encoder = nn.Linear(10, 6).requires_grad_(False).to(dtype)
    denoiser = stack(entry=nn.Linear(6, 24), act=nn.SiLU(), exit=nn.Linear(24, 6))
    model = nn.ModuleDict({"encoder": encoder, "denoiser": denoiser})

    def error(frames):
        clean = encoder(frames.to(dtype))
        return F.mse_loss(denoiser(clean + 0.1 * torch.randn_like(clean)).float(), clean.float())

    @torch.inference_mode()
    def preview():
        with autocast(dtype if fixed else torch.float32):
            return error(torch.randn(64, 10)).item()

    def train():
        opt = torch.optim.AdamW(denoiser.parameters(), lr=3e-3)
        scaler = grad_scaler(dtype)
        history = []
        for step in range(1, 421):
            with autocast(dtype):
                loss = error(torch.randn(16, 10))
            scaler.scale(loss).backward()
            scaler.step(opt)
            scaler.update()
            opt.zero_grad()
            history.append(preview() if step % 400 == 0 else loss.item())
        return history

    return model, train


def at(cause, *places):
    return tuple((cause, place) for place in places)


REPORTED = [
    Case(
        name="poisoned_running_statistics",
        make=poisoned_running_statistics,
        source="https://github.com/pytorch/pytorch/issues/88474",
        cause="forward-overflow",
        where="stem.conv",
        also=at("forward-overflow", "stem", "stem.bn"),
        dtype=torch.float16,
        fails=goes_nan,
    ),
    Case(
        name="dice_on_whole_images",
        make=dice_on_whole_images,
        source="https://github.com/qubvel-org/segmentation_models.pytorch/issues/463",
        cause="forward-overflow",
        where="dice",
        also=at("forward-overflow", "loss"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="scores_scaled_too_late",
        make=scores_scaled_too_late,
        source="https://github.com/ultralytics/ultralytics/pull/24990",
        cause="forward-overflow",
        where="attn",
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="box_areas_in_validation",
        make=box_areas_in_validation,
        source="https://github.com/pytorch/vision/pull/3383",
        cause="forward-overflow",
        where="loss",
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="squared_shard_norms",
        make=squared_shard_norms,
        source="https://github.com/facebookresearch/fairscale/pull/263",
        cause="forward-overflow",
        where="loss",
        also=at("forward-overflow", "optimizer") + at("optimizer-state", "optimizer"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="saturated_noisy_or",
        make=saturated_noisy_or,
        source="https://github.com/fastino-ai/GLiNER2/pull/155",
        cause="epsilon-underflow",
        where="any_span",
        also=at("epsilon-underflow", "loss"),
        dtype=torch.bfloat16,
        fails=goes_nan,
    ),
    Case(
        name="tied_candidates",
        make=tied_candidates,
        source="https://github.com/lightonai/pylate/issues/239",
        cause="epsilon-underflow",
        where="stretch",
        dtype=torch.float16,
        fails=goes_nan,
    ),
    Case(
        name="two_zero_draws",
        make=two_zero_draws,
        source="https://github.com/huggingface/lerobot/issues/1096",
        cause="epsilon-underflow",
        where="time",
        also=at("precision-loss", "time"),
        dtype=torch.bfloat16,
        fails=goes_nan,
    ),
    Case(
        name="rounded_timesteps",
        make=rounded_timesteps,
        source="https://github.com/modelscope/DiffSynth-Studio/pull/1025",
        cause="precision-loss",
        where="time_embed",
        also=at("precision-loss", "loss"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="length_penalty_on_rewards",
        make=length_penalty_on_rewards,
        source="https://github.com/OpenRLHF/OpenRLHF/pull/1334",
        cause="precision-loss",
        where="loss",
        also=at("lost-update", "loss"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="warp_on_wide_rows",
        make=warp_on_wide_rows,
        source="https://github.com/princeton-vl/RAFT/issues/54",
        cause="precision-loss",
        where="warp",
        also=at("precision-loss", "loss"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="stalled_epoch_mean",
        make=stalled_epoch_mean,
        source="https://github.com/Lightning-AI/pytorch-lightning/issues/18620",
        cause="lost-update",
        where="loss",
        also=at("precision-loss", "loss"),
        dtype=torch.bfloat16,
        fails=reads_far_too_low,
    ),
    Case(
        name="decay_outside_the_rounding",
        make=decay_outside_the_rounding,
        source="https://github.com/Nerogar/OneTrainer/issues/996",
        cause="lost-update",
        where="head",
        also=at("lost-update", "optimizer"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="cumulative_centre",
        make=cumulative_centre,
        source="https://github.com/NVIDIA/Model-Optimizer/pull/738",
        cause="lost-update",
        where="centre",
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="stuck_step_counter",
        make=stuck_step_counter,
        source="https://github.com/pytorch/ao/pull/4915",
        cause="optimizer-state",
        where="optimizer",
        also=at("optimizer-state", "proj") + at("lost-update", "optimizer"),
        dtype=torch.bfloat16,
        fails=ends_far_worse,
    ),
    Case(
        name="prepared_twice",
        make=prepared_twice,
        source="https://github.com/THUDM/slime/pull/1842",
        cause="loss-scale-misuse",
        where="optimizer",
        also=at("loss-scale-misuse", "loss"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="spike_skips_the_update",
        make=spike_skips_the_update,
        source="https://github.com/Haian-Jin/LVSM/pull/19",
        cause="loss-scale-misuse",
        where="optimizer",
        also=at("loss-scale-misuse", "loss"),
        dtype=torch.float16,
        raises=RuntimeError,
    ),
    Case(
        name="gradients_made_in_forward",
        make=gradients_made_in_forward,
        source="https://github.com/linkedin/Liger-Kernel/issues/512",
        cause="gradient-underflow",
        where="lm_head",
        also=at("gradient-underflow", "optimizer", "loss", "body", "body.mix", "body.embed")
        + at("loss-scale-misuse", "lm_head", "optimizer"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="scale_worn_down",
        make=scale_worn_down,
        source="https://github.com/pytorch/pytorch/issues/40497",
        cause="gradient-underflow",
        where="optimizer",
        also=at("gradient-underflow", "fc1", "fc2", "loss") + at("loss-scale-misuse", "optimizer"),
        dtype=torch.float16,
        fails=ends_far_worse,
    ),
    Case(
        name="preview_outside_autocast",
        make=preview_outside_autocast,
        source="https://github.com/showlab/Tune-A-Video/issues/65",
        cause="dtype-mismatch",
        where="denoiser.entry",
        also=at("dtype-mismatch", "denoiser", "encoder"),
        dtype=torch.float16,
        raises=RuntimeError,
    ),
]
