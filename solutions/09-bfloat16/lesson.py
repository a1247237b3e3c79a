# %% [markdown]
# # 09 · No error, no NaN, and no learning
#
# bfloat16 has the range of float32. Nothing overflows, nothing underflows, and there is no loss
# scaler to get wrong. So people load a model in it, turn on autocast, and train. The reports
# that follow have no error message to quote:
#
# > The loss stalls, well above where float32 gets to. And every weight of every layer norm is
# > still exactly 1.
#
# **In about 50 minutes you will be able to:**
#
# - tell which updates bfloat16 will lose, from the learning rate alone;
# - write the two ways to keep them, stochastic rounding and a compensated sum, and say what each
#   costs;
# - keep a long sequence's positions apart.
#
# You need lesson 00. Lesson 08 helps, but all that you need from it is repeated here. Run the
# cells in order. Each exercise is broken code: mend it, run it, then run the check below it.

# %% tags=["setup"]
import torch
import torch.nn.functional as F
from torch import nn

import halfmeasures
from halfmeasures import lab
from halfmeasures.lessons.l09_bfloat16 import pictures
from halfmeasures.lessons.l09_bfloat16.loop import make_net, train
from halfmeasures.training.torch_runs import small_digits

DEVICE = "cuda" if lab.device_kind() == "gpu" else "cpu"
digits = small_digits(DEVICE)

# %% [markdown]
# ## 1. It works in float32, and under autocast
#
# Here is a small net that reads handwritten digits. Its *layer norm* rescales each image's
# hidden values to a standard size, and then multiplies each by a trainable *gain* that starts
# at 1. The learning rate, 5e-5, is usual for fine-tuning a large model.
#
# Inside an *autocast* block, PyTorch runs matrix products on bfloat16 copies of their inputs and
# weights. The weights themselves keep whatever dtype they have.


# %%
def fresh_net(dtype):
    torch.manual_seed(seed)
    return make_net().to(DEVICE, dtype)


def train_with_autocast(net, batches):
    optimizer = torch.optim.AdamW(net.parameters(), lr=5e-5)
    losses = []
    for x, y in batches:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = F.cross_entropy(net(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def describe(net):
    with torch.autocast(DEVICE, torch.bfloat16):
        print(f"It reads {digits.accuracy(net):.0%} of unseen digits.", end=" ")
    print(f"Its gains run from {net.norm.weight.min():.4f} to {net.norm.weight.max():.4f}.")


batches = digits.batches(32, steps=600, seed=seed)  # a list of (images, labels)
net = fresh_net(torch.float32)
runs = {"float32 weights": train_with_autocast(net, batches)}
print(net)
describe(net)

# %% [markdown]
# ## 2. Load it in bfloat16, and it stalls
#
# Large models are usually published in bfloat16, and loaded that way.
#
# **Predict.** The next run is the same, autocast included, except that the weights are stored in
# bfloat16. Every matrix product had bfloat16 inputs already. How much accuracy will it cost?

# %%
net = fresh_net(torch.bfloat16)  # the one change
before = net.hidden.weight.detach().clone()
runs["bfloat16 weights"] = train_with_autocast(net, batches)
describe(net)
lab.expect((net.norm.weight == 1).all(), "the failure in the report")
pictures.stall(runs)

# %% [markdown]
# The popular answer is "but autocast is on, so this is mixed precision". It is not. Autocast only
# makes narrow copies of wide weights. It keeps no wide copy of narrow ones.
#
# ## 3. Which updates are lost?
#
# `halfmeasures.watch` repeats some steps of any loop in float32, beside the real ones. Its
# picture has a row for each layer, and its bars show how large that layer's numbers are. Red
# bars would be out of bfloat16's range.
#
# **Look before you read on.** Is anything out of range? In which column is the trouble?

# %%
watched = fresh_net(torch.bfloat16)
with halfmeasures.watch(watched) as watching:
    train_with_autocast(watched, batches[:20])
watching.report.picture()

# %% [markdown]
# <details><summary><b>Decide, then open this</b></summary>
#
# Nothing is out of range. The gradients are sound, and so are the updates that Adam makes from
# them. But most updates are *lost*: added to their weight, they leave it where it was.
# `print(watching.report.summary)` gives the tool's own verdict.
#
# </details>
#
# bfloat16 keeps 8 binary digits of a number, so between 1 and 2 its values are 1/128 apart. An
# update of less than half that gap rounds back to where it began. As a rule, **an update smaller
# than 1/256 of its weight may be lost, and one smaller than 1/512 always is**.
#
# **Predict.** Adam's updates are about as large as the learning rate, here 5e-5. The first
# layer's weights start between −0.07 and 0.07. Which of them can move?

# %%
pictures.moved(before, net.hidden.weight, rate=5e-5)

# %% [markdown]
# <details><summary><b>Decide, then open this</b></summary>
#
# Hardly any above 256 × 5e-5 = 0.013. The gap doubles at each power of two, so the real
# edge is at 1/64 = 0.016. The small weights grow until they reach it, and stick there too. A gain
# of 1 never had a chance.
#
# </details>
#
# The plain cure is section 1: keep float32 *master weights*, and let autocast make the copies.
# Use it if you have the memory. The next two sections are for when you do not.
#
# ## 4. Round at random
#
# Rounding to the nearest value makes the same mistake at every step. *Stochastic rounding* picks
# between the two neighbours at random. A number that lies 10% of the way from one neighbour to
# the next goes there 10% of the time. So on average, nothing is lost.
#
# Here are the pieces, for one number. `torch.nextafter(a, b)` is the value next to `a`, in the
# direction of `b`, and both must have the same dtype.

# %%
x = torch.tensor(1.002)
nearer = x.bfloat16()
up = torch.nextafter(nearer, torch.full_like(nearer, torch.inf))

print(f"{x:.4f} lies between {nearer:.4f} and {up:.4f},", end=" ")
print(f"{(x - nearer.float()) / (up.float() - nearer.float()):.0%} of the way up.")

# %% [markdown]
# ### Exercise 1: `stochastic-rounding`
#
# *3 points, about 15 minutes.* Mend `round_stochastically(x)`. `x` is a float32 tensor of any
# shape, whose values are 0 or from 1e-9 to 1e9 in size, of either sign. Return it in bfloat16:
#
# - each value goes to one of its two neighbours, with the chances that make it right on average;
# - a value that bfloat16 holds exactly stays as it is;
# - each value gets a fresh random draw, in every call.
#
# Mind that the nearer neighbour is not always the lower one.


# %%
# exercise: stochastic-rounding
def round_stochastically(x):
    return x.bfloat16()


# BEGIN SOLUTION
def round_stochastically(x):
    nearer = x.bfloat16()
    error = x - nearer.float()
    # The other neighbour is on the far side of x. Where there is no error, its chance is 0.
    other = torch.nextafter(nearer, torch.where(error > 0, torch.inf, -torch.inf).bfloat16())
    chance = error / (other.float() - nearer.float())
    return torch.where(torch.rand_like(x) < chance, other, nearer)


# END SOLUTION

# %%
lab.check("stochastic-rounding", round_stochastically)

# %% [markdown]
# Stuck? Add a cell and run `lab.hint("stochastic-rounding")`. Each exercise has three hints, and
# they cost no points.
#
# Now train with it. `train` is the loop of section 1, except that it leaves the very last step to
# you. It calls `add(weights, update)` with all the bfloat16 weights as one vector, and Adam's
# update in float32.


# %%
def add_stochastically(weights, update):
    weights.copy_(round_stochastically(weights.float() + update))


if lab.passed("stochastic-rounding"):
    net = fresh_net(torch.bfloat16)
    runs["stochastic rounding"] = train(net, batches, add_stochastically)
    describe(net)
    pictures.cured(runs).show()

# %% [markdown]
# ## 5. Carry the remainder
#
# Weights are not all that changes slowly. Many recipes keep a *moving average* of the weights,
# and use that as the finished model. At each step it goes a small share of the way to them.
#
# **Predict.** A weight has gone from 1 to 3. Its average starts at 1, and goes 0.4% of the
# remaining way at each step. In float32 it gets to 3. Where does it stop in bfloat16?

# %%
lines = {}
for dtype in (torch.float32, torch.bfloat16):
    average, line = torch.tensor(1.0, dtype=dtype), []
    for _ in range(1000):
        average = average + 0.004 * (3 - average)
        line.append(average.item())
    lines[str(dtype)] = line
pictures.averages(lines)

# %% [markdown]
# It moves while 0.4% of the distance is more than half a gap, and then never again. Stochastic
# rounding would cure that too, but it adds noise, and an average is there to remove noise.
#
# The other cure is *compensated summation*, also called Kahan summation. Keep a second bfloat16
# number beside the total: the *carry*, which holds what rounding has dropped so far. The carry is
# small, so its own gaps are small, and little updates can add up in it. Each step offers it to
# the total again, and sooner or later there is enough to count.
#
# | step | update | total | carry |
# |---|---|---|---|
# | start | | 1 | 0 |
# | 1 | 0.003 | 1 | 0.003 |
# | 2 | 0.003 | 1.0078 | −0.0018 |
# | 3 | 0.003 | 1.0078 | 0.0012 |
#
# ### Exercise 2: `compensated-add`
#
# *3 points, about 10 minutes.* Mend `add_compensated(total, carry, update)`. `total` and `carry`
# are bfloat16 tensors, and the carry starts at 0. `update` is float32. It must:
#
# - return the new total and the new carry, **both in bfloat16**, and keep nothing else;
# - lose no update: after hundreds of calls, the total is within about one gap of the true sum.
#
# It may work in float32 on the way.


# %%
# exercise: compensated-add
def add_compensated(total, carry, update):
    return (total + update).bfloat16(), carry


# BEGIN SOLUTION
def add_compensated(total, carry, update):
    exact = total.float() + carry.float() + update
    total = exact.bfloat16()
    return total, (exact - total.float()).bfloat16()  # what that rounding dropped


# END SOLUTION

# %%
lab.check("compensated-add", add_compensated)

# %% [markdown]
# It works for weights as well as for averages.
#
# **Count the bytes.** How many does each parameter need, between steps, with float32 master
# weights, with stochastic rounding, and with a carry?

# %%
if lab.passed("compensated-add"):
    net = fresh_net(torch.bfloat16)
    carry = nn.utils.parameters_to_vector(net.parameters()).detach() * 0

    def add_with_carry(weights, update):
        total, left_over = add_compensated(weights, carry, update)
        weights.copy_(total)
        carry.copy_(left_over)

    train(net, batches, add_with_carry)
    describe(net)

    narrow, wide = net.hidden.weight.element_size(), torch.float32.itemsize
    print(f"float32 weights:      {wide} bytes, and {narrow} more for autocast's copy in a step")
    print(f"stochastic rounding:  {narrow} bytes")
    print(f"bfloat16 with carry:  {narrow + carry.element_size()} bytes")

# %% [markdown]
# A carry saves only autocast's copy, and it repeats exactly from run to run. Stochastic rounding
# saves half, at the price of some noise. The larger gain is elsewhere: PyTorch keeps a gradient
# and Adam's two averages in the dtype of their weight, so with bfloat16 weights those three halve
# too. (They can then lose updates of their own, and the same two cures apply.)
#
# ## 6. Positions that merge
#
# A language model must know where in the text each word stands. Most use *rotary positions*: the
# position is multiplied by a list of frequencies to give angles, and the word's vector is turned
# by them. The cosines and sines of those angles are worked out once, as a table.
#
# **Predict.** There are 196 positions from 8,000 to 8,195. How many different numbers are they
# in bfloat16: about 196, 70 or 7?

# %%
positions = torch.arange(8000, 8196)
print("different positions:", len(positions.bfloat16().unique()))

angles = {"float32": positions.float() * 0.1, "bfloat16": positions.bfloat16() * 0.1}
pictures.positions(positions, {name: each.float().cos() for name, each in angles.items()})

# %% [markdown]
# bfloat16 holds every whole number only up to 256. Past that, the model cannot tell in which
# order neighbouring words came. A test on short texts shows nothing wrong.
#
# The popular answer is to take the cosine in float32. The cell above does that already, and it
# comes too late.
#
# ### Exercise 3: `rotary-table`
#
# *2 points, about 10 minutes.* Mend `rotary_table(positions, frequencies, dtype)`. `positions`
# are int64, up to 10,000. `frequencies` are float32, up to π. `dtype` is the model's: bfloat16,
# float16 or float32. It must return the cosines and the sines of position × frequency:
#
# - with a row for each position and a column for each frequency;
# - **in `dtype`**, and each right to within 0.02.


# %%
# exercise: rotary-table
def rotary_table(positions, frequencies, dtype):
    frequencies = frequencies.to(dtype)
    angles = positions.to(dtype)[:, None] * frequencies
    return angles.cos(), angles.sin()


# BEGIN SOLUTION
def rotary_table(positions, frequencies, dtype):
    angles = positions.float()[:, None] * frequencies
    # These lie between -1 and 1, where a rounding error is small in itself, not only in ratio.
    return angles.cos().to(dtype), angles.sin().to(dtype)


# END SOLUTION

# %%
lab.check("rotary-table", rotary_table)

# %% [markdown]
# ## 7. Does bfloat16 converge?
#
# *2 points, and nothing to write.* This cell checks your three answers again, and trains with
# all of them. The net gets each digit as 196 pixels at positions 8,000 to 8,195, and knows where
# a pixel is only through your rotary table. Its weights are bfloat16, updated by your stochastic
# rounding. What is judged is their moving average, kept by your compensated sum.
#
# Beside it trains a float32 *twin*: the same net, seed, data and steps. Your run passes if all
# of those really were bfloat16, nothing became inf or NaN, and its accuracy on unseen digits is
# near the twin's.

# %%
lab.check(
    "converges",
    {
        "stochastic-rounding": round_stochastically,
        "compensated-add": add_compensated,
        "rotary-table": rotary_table,
    },
)

# %% [markdown]
# ## What to remember
#
# - bfloat16 fails in silence. It has the range, and it lacks the digits.
# - Autocast keeps no master weights for you. Look at `next(model.parameters()).dtype`.
# - Compare the learning rate with 1/256 of your weights. Gains that are still exactly 1 after
#   training are the sign.
# - Anything that changes by small steps needs float32, a carry, or stochastic rounding.
# - Keep positions, and the angles made from them, in float32. `model.bfloat16()` also rounds a
#   module's stored tensors, such as its frequencies.
#
# ### Further reading
#
# - The reports behind this lesson: [weights loaded in
#   bfloat16](https://github.com/huggingface/accelerate/issues/2127), [gains that never
#   move](https://github.com/tenstorrent/tt-metal/pull/15518) and [positions that
#   merge](https://github.com/EleutherAI/gpt-neox/issues/1003). The summary at the top and the
#   net are ours.
# - [Revisiting BFloat16 Training](https://arxiv.org/abs/2010.06192), on both cures.
# - In the core track, lesson 02 meets lost updates in float16, and lesson 06 ids that merge.
#
# Next: [10 · float8](../10-float8/10-float8.ipynb).
