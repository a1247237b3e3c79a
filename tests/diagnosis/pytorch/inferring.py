"""Ways in which 16-bit inference goes wrong, and sound inference that looks as if it might.

These are reconstructions of well-known kinds of fault, and their labels are model-labelled.
`make(dtype, fixed)` returns `(model, run)`, and `run()` returns one tensor. A fixed twin is still
in 16 bits, and `make(torch.float32, False)` is the control.
"""

import math
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import nn

HALF, BRAIN = torch.float16, torch.bfloat16
FAILURES, SOUND = {}, {}


def fails(dtype, cause, where):
    return lambda make: FAILURES.setdefault(make.__name__, (make, dtype, cause, where))[0]


def sound(make):
    return SOUND.setdefault(make.__name__, make)


def stack(**layers):
    return nn.Sequential(OrderedDict(layers))


class Apply(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, h):
        return self.function(h, *self.buffers())


def over(model, batches, dtype, then=lambda y: y):
    @torch.inference_mode()
    def run():
        given = (x.to(dtype) if x.is_floating_point() else x for x in batches)
        return torch.cat([then(model(x)).float().flatten() for x in given])

    return model.eval(), run


def widened(h, fixed):
    return h.float() if fixed else h


@fails(HALF, "forward-overflow", "wide")
def clamps_its_own_infs(dtype, fixed):
    guard = Apply(lambda h: F.layer_norm(h.nan_to_num().float(), (32,)).to(dtype))
    model = stack(up=nn.Linear(8, 32), wide=nn.Linear(32, 32), guard=guard, out=nn.Linear(32, 8))
    model.up.weight.data *= 500
    model.wide.weight.data *= 5 if fixed else 500
    return over(model.to(dtype), torch.randn(2, 16, 8), dtype)


@fails(HALF, "forward-overflow", "norm")
def squares_on_a_late_batch(dtype, fixed):
    def norm(h):
        wide = widened(h, fixed)
        return (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).to(h.dtype)

    model = stack(up=nn.Linear(8, 32), norm=Apply(norm), out=nn.Linear(32, 8))
    data = torch.randn(30, 16, 8)
    data[22] *= 400
    return over(model.to(dtype), data, dtype)


@fails(HALF, "forward-overflow", "pool")
def pools_a_long_input(dtype, fixed):
    pool = Apply(lambda h: (widened(h, fixed).sum(0) / len(h)).to(h.dtype))
    model = stack(up=nn.Linear(8, 16), act=nn.ReLU(), pool=pool)
    data = [torch.randn(length, 8) * 80 for length in (10, 20, 15, 9000)]
    return over(model.to(dtype), data, dtype)


@fails(HALF, "epsilon-underflow", "unit")
def normalises_a_blank_row(dtype, fixed):
    unit = Apply(lambda h: F.normalize(h, eps=1e-4 if fixed else 1e-12))
    data = torch.randn(6, 16, 8)
    data[4, 9:] = 0
    return over(stack(up=nn.Linear(8, 16, bias=False), unit=unit).to(dtype), data, dtype)


@fails(HALF, "epsilon-underflow", "logs")
def logs_of_quiet_bands(dtype, fixed):
    logs = Apply(lambda h: widened(h, fixed).square().clamp(min=1e-10).log10().to(h.dtype))
    data = torch.randn(2, 16, 8) * torch.logspace(0, -4.5, 8)
    return over(stack(logs=logs, out=nn.Linear(8, 8)).to(dtype), data, dtype)


@fails(BRAIN, "precision-loss", "turn")
def counts_positions_in_16_bits(dtype, fixed):
    def turn(h):
        places = torch.arange(len(h), dtype=torch.float32 if fixed else h.dtype)
        return h * (places[:, None].float() * torch.logspace(0, -1, 16)).cos().to(h.dtype)

    model = stack(up=nn.Linear(8, 16), turn=Apply(turn), out=nn.Linear(16, 8))
    return over(model.to(dtype), [torch.randn(n, 8) for n in (40, 900)], dtype)


@fails(BRAIN, "precision-loss", "turn")
def casts_its_frequencies(dtype, fixed):
    def turn(h, rates):
        return h * (torch.arange(len(h))[:, None] * rates.float()).cos().to(h.dtype)

    rates = torch.logspace(0, -1, 16)
    model = stack(up=nn.Linear(8, 16), turn=Apply(turn, rates=rates), out=nn.Linear(16, 8))
    model.to(dtype)
    model.turn.rates = rates if fixed else model.turn.rates
    return over(model, [torch.randn(2000, 8)], dtype)


@fails(BRAIN, "precision-loss", "loss")
def casts_its_timesteps(dtype, fixed):
    waves = Apply(lambda t: (t.float()[:, None] * torch.logspace(0, -1, 16)).sin().to(dtype))
    model, times = stack(waves=waves, out=nn.Linear(16, 8)).to(dtype), torch.arange(950.0, 999)
    return over(model, [times], torch.float32 if fixed else dtype)


@fails(BRAIN, "precision-loss", "norm")
def takes_a_variance_from_squares(dtype, fixed):
    def norm(h):
        wide = widened(h, fixed) + 9
        mean = wide.mean(-1, keepdim=True)
        variance = (wide.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0.01)
        return ((wide - mean) * variance.rsqrt()).to(h.dtype)

    model = stack(up=nn.Linear(8, 32), norm=Apply(norm), out=nn.Linear(32, 8))
    return over(model.to(dtype), torch.randn(2, 32, 8), dtype)


@fails(BRAIN, "precision-loss", "wave")
def adds_up_a_phase(dtype, fixed):
    wave = Apply(lambda h: (widened(h, fixed) * 0.01 + 0.5).cumsum(0).sin().to(h.dtype))
    model = stack(pitch=nn.Linear(8, 1), wave=wave)
    return over(model.to(dtype), [torch.randn(1500, 8)], dtype)


@fails(BRAIN, "precision-loss", "nearest")
def finds_the_nearest_code(dtype, fixed):
    codes = torch.randn(64, 8) + 20

    def nearest(h):
        h = widened(h, fixed) + 20
        book = codes.to(h.dtype)
        return (h.square().sum(1, True) - 2 * h @ book.T + book.square().sum(1)).argmin(1)

    model = stack(up=nn.Linear(8, 8), nearest=Apply(nearest))
    return over(model.to(dtype), torch.randn(2, 64, 8), dtype, lambda ids: codes[ids] - 20)


@fails(BRAIN, "precision-loss", "loss")
def ranks_after_a_sigmoid(dtype, fixed):
    model = stack(score=nn.Linear(8, 1))
    model.score.weight.data *= 4
    model.score.bias.data += 6

    def best(logits):
        return widened(logits, fixed)[:, 0].sigmoid().argsort(descending=True, stable=True)[:1]

    return over(model.to(dtype), torch.randn(12, 20, 8), dtype, best)


@fails(BRAIN, "lost-update", "loss")
def integrates_in_small_steps(dtype, fixed):
    model, start = stack(slope=nn.Linear(8, 8), act=nn.Tanh()).to(dtype).eval(), torch.randn(4, 8)

    @torch.no_grad()
    def run():
        x = widened(start.to(dtype), fixed)
        for _ in range(400):
            x = x + model(x.to(dtype)) / 400
        return x.float()

    return model, run


@fails(HALF, "forward-overflow", "loss")
def measures_boxes_in_pixels(dtype, fixed):
    def share_of_the_image(sides):
        pixels = widened(sides, fixed) * 900
        return (pixels[:, 0] * pixels[:, 1] / 900 / 900).clamp(max=1)

    model = stack(box=nn.Linear(8, 2), unit=nn.Sigmoid())
    return over(model.to(dtype), torch.randn(3, 16, 8), dtype, share_of_the_image)


@fails(HALF, "forward-overflow", "norm")
def stores_a_large_variance(dtype, fixed):
    model = stack(norm=nn.BatchNorm1d(8), out=nn.Linear(8, 8))
    model.norm.running_var.fill_(400.0**2)
    model.to(dtype)
    if fixed:
        model.norm.float().running_var.fill_(400.0**2)
    return over(model, torch.randn(2, 16, 8) * 400, dtype)


@fails(BRAIN, "epsilon-underflow", "rescale")
def stores_a_share_near_one(dtype, fixed):
    kept = 1 - torch.logspace(-3.5, -1, 8)
    model = stack(up=nn.Linear(8, 8), rescale=Apply(lambda h, kept: h / (1 - kept), kept=kept))
    model.to(dtype)
    model.rescale.kept = kept if fixed else model.rescale.kept
    return over(model, torch.randn(2, 16, 8), dtype)


class Decoder(nn.Module):
    """One layer of attention, which keeps its keys and values in a cache that it is handed."""

    def __init__(self, position_dtype):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(30, 16), nn.Linear(16, 48), nn.Linear(16, 30)
        rates = torch.logspace(0, -1, 16)
        self.place = Apply(lambda at: (at.to(position_dtype).float()[:, None] * rates).sin())

    def forward(self, ids, cache):
        h = self.embed(ids)
        h = h + self.place(torch.arange(cache.length, cache.length + len(ids))).to(h.dtype)
        query, *new = self.mix(h).chunk(3, -1)
        keys, values = cache.extended(new)
        return self.head(h + (query @ keys.T / 4).softmax(-1) @ values)[-1]


class Cache:
    def __init__(self):
        self.length, self.parts = 0, []

    def extended(self, new):
        self.length += len(new[0])
        pairs = zip(self.parts, new, strict=False)
        self.parts = [torch.cat(pair) for pair in pairs] or new
        return self.parts


@fails(BRAIN, "precision-loss", "place")
def generates_past_256_tokens(dtype, fixed):
    model, prompt = Decoder(torch.float32 if fixed else dtype).to(dtype), torch.randint(30, (230,))

    @torch.inference_mode()
    def run():
        cache = Cache()
        model.eval()(prompt, cache)
        return torch.stack([model(token[None], cache).float() for token in prompt[:80]])

    return model, run


@sound
def samples_tokens_with_a_cache(dtype):
    model = Decoder(torch.float32).to(dtype).eval()

    @torch.no_grad()
    def run():
        cache, ids, text = Cache(), torch.arange(5), []
        for _ in range(60):
            logits = model(ids, cache)
            ranked, order = logits.sort(descending=True)
            is_unlikely = ranked.softmax(-1).cumsum(-1) > 0.9
            logits[order[is_unlikely]] = -math.inf
            ids = logits.softmax(-1).multinomial(1) if len(text) % 2 else logits.argmax()[None]
            text.append(ids)
        return torch.cat(text)

    return model, run


@sound
def rules_classes_out(dtype):
    ruled_out = Apply(lambda h: h + (torch.arange(12) > 8).to(h.dtype) * -3e4 * 4)
    return over(stack(out=nn.Linear(8, 12), mask=ruled_out).to(dtype), torch.randn(3, 9, 8), dtype)


@sound
def gives_one_number_near_zero(dtype):
    model = stack(up=nn.Linear(8, 64), act=nn.Tanh(), out=nn.Linear(64, 1))
    return over(model.to(dtype), torch.randn(300, 1, 8), dtype)


@sound
def routes_few_tokens(dtype):
    experts = torch.randn(6, 8)
    route = Apply(lambda h: experts[h.topk(2).indices].sum(1).to(h.dtype))
    model = stack(gate=nn.Linear(8, 6), route=route, out=nn.Linear(8, 8))
    return over(model.to(dtype), torch.randn(200, 3, 8), dtype)


@sound
def makes_an_image_of_bytes(dtype):
    model = stack(conv=nn.Conv2d(3, 3, 3), norm=nn.BatchNorm2d(3), unit=nn.Sigmoid())
    model.conv.weight.data *= 20
    model.norm.running_mean.normal_()
    data = torch.randn(3, 2, 3, 12, 12)
    return over(model.to(dtype), data, dtype, lambda y: (y * 255).round().to(torch.uint8))


@sound
def is_sure_of_its_labels(dtype):
    model = stack(score=nn.Linear(8, 1), chance=nn.Sigmoid())
    model.score.weight.data *= 30
    return over(model.to(dtype), torch.randn(4, 64, 8), dtype, lambda chance: chance > 0.5)


@sound
def is_compared_with_float32(dtype):
    model, x = stack(out=nn.Linear(8, 8)), torch.randn(16, 8)
    exact = model(x).detach()
    return over(model.to(dtype), [x], dtype, lambda y: (y - exact).abs().max())


@sound
def retrieves_by_similarity(dtype):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    pool = Apply(lambda h: F.normalize(h.mean(1)))
    model = stack(embed=nn.Embedding(50, 16), body=nn.TransformerEncoder(layer, 3), pool=pool)
    data = torch.randint(50, (3, 40, 6))
    return over(model.to(dtype), data, dtype, lambda e: (e[:8] @ e[8:].T).topk(10).indices)


@sound
def leaves_gradients_on(dtype):
    model = stack(up=nn.Linear(8, 16), rnn=Apply(lambda h: h.tanh()), out=nn.Linear(16, 4))
    model, data = model.to(dtype).eval(), torch.randn(40, 5, 8).to(dtype)
    return model, lambda: torch.cat([model(x).detach() for x in data])


@fails(HALF, "forward-overflow", "wide")
def clamps_to_the_formats_range(dtype, fixed):
    def guard(h):
        top = torch.finfo(h.dtype).max
        return F.layer_norm(h.clamp(-top, top).float(), (32,)).to(dtype)

    model = stack(up=nn.Linear(8, 32), wide=nn.Linear(32, 32), guard=Apply(guard))
    model.up.weight.data *= 500
    model.wide.weight.data *= 5 if fixed else 500
    return over(model.to(dtype), torch.randn(2, 16, 8), dtype)
