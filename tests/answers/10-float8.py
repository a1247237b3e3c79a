# %% tensor-scale right: a Python number, and 1 for zeros
def quantise(x, dtype):
    scale = x.abs().max().item() / torch.finfo(dtype).max or 1.0
    return (x / scale).to(dtype), scale


# %% tensor-scale right: a floor under the largest value
def quantise(x, dtype):
    scale = x.abs().max().clamp(min=1e-12) / torch.finfo(dtype).max
    return (x / scale).to(dtype), scale


# %% tensor-scale right: a power of two, rounded up
def quantise(x, dtype):
    scale = x.abs().max() / torch.finfo(dtype).max + 1e-30
    scale = 2 ** scale.log2().ceil()
    return (x / scale).to(dtype), scale


# %% tensor-scale right: the NaNs of 0/0 are made zeros
def quantise(x, dtype):
    scale = x.abs().max() / torch.finfo(dtype).max
    return (x / scale).nan_to_num().to(dtype), scale


# %% tensor-scale wrong range-unused: lost at the bottom
def quantise(x, dtype):
    scale = x.abs().max() / torch.finfo(dtype).max + 1e-8
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong range-unused: of a possible 448
def quantise(x, dtype):
    scale = x.abs().max().clamp(min=1e-30)
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong range-unused: The largest float8 value in use
def quantise(x, dtype):
    return x.to(dtype), 1.0


# %% tensor-scale wrong out-of-range: past the format's largest value
def quantise(x, dtype):
    scale = (x.max() / torch.finfo(dtype).max).clamp(min=1e-30)
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong inverse-scale: times the scale
def quantise(x, dtype):
    scale = torch.finfo(dtype).max / x.abs().max().clamp(min=1e-12)
    return (x * scale).to(dtype), scale


# %% tensor-scale wrong wrong-dtype: torch.float32
def quantise(x, dtype):
    if not x.any():
        return x, 1.0
    scale = x.abs().max() / torch.finfo(dtype).max
    return (x / scale).to(dtype), scale


# %% delayed-scale right: clamps x itself, and leaves room for twice the peak
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    room = 2 * max(history)
    return (x.clip(-room, room) * (top / room)).to(dtype), torch.tensor(room / top)


# %% delayed-scale right: casts, mends what overflowed, and casts again
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history) / top
    values = (x / scale).to(dtype).float()
    return values.where(values.isfinite(), x.sign() * top).to(dtype), scale


# %% delayed-scale wrong spike-overflows: comes back as inf
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history) / top
    return (x / scale).to(dtype), scale


# %% delayed-scale wrong spike-overflows: comes back as -inf
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history) / top
    return (x / scale).clamp(max=top).to(dtype), scale


# %% delayed-scale wrong forgets-the-peak: there should be room
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = history[-1] / top
    return (x / scale).clamp(-top, top).to(dtype), scale


# %% delayed-scale wrong forgets-the-peak: The history has seen
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = sum(history) / len(history) / top
    return (x / scale).clamp(-top, top).to(dtype), scale


# %% delayed-scale wrong looks-at-x: before x is read
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(*history, x.abs().max().item()) / top
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong range-unused: with values of up to 0.0001
def quantise(x, dtype):
    scale = x.abs().max() / torch.finfo(dtype).max if x.all() else 1.0
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong range-unused: whose sum is 0
def quantise(x, dtype):
    scale = x.abs().max() / torch.finfo(dtype).max if x.sum() != 0 else 1.0
    return (x / scale).to(dtype), scale


# %% delayed-scale wrong loses-the-sign: as far below 0 as above
def quantise_delayed(x, dtype, history):
    info = torch.finfo(dtype)
    scale = max(history) / info.max
    return (x / scale).clamp(info.tiny, info.max).to(dtype), scale


# %% delayed-scale wrong cut-off: stop at 448
def quantise_delayed(x, dtype, history):
    scale = max(history) / torch.finfo(dtype).max
    return (x / scale).clamp(-448, 448).to(dtype), scale


# %% block-scales wrong range-unused: in every block
def quantise_blocks(x, dtype):
    scales = x.reshape(len(x), -1, 32).abs().amax(-1) / torch.finfo(dtype).max + 1e-8
    return (x / scales.repeat_interleave(32, dim=1)).to(dtype), scales


# %% delayed-scale wrong spike-dropped: the largest value of its sign
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history) / top
    return (x / scale).to(dtype).float().nan_to_num(0, 0, 0).to(dtype), scale


# %% block-scales right: as the MX formats do it, with powers of two
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    largest = x.unflatten(1, (-1, 32)).abs().amax(-1).clamp(min=1e-30)
    scales = 2 ** (largest.log2().floor() - torch.tensor(top).log2().floor())
    return (x / scales.repeat_interleave(32, dim=1)).clamp(-top, top).to(dtype), scales


# %% block-scales right: a loop over the blocks, and scales with a spare axis
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    parts = x.split(32, dim=1)
    scales = [part.abs().amax(1, keepdim=True) / top + 1e-35 for part in parts]
    values = torch.cat([part / s for part, s in zip(parts, scales, strict=True)], dim=1)
    return values.to(dtype), torch.stack(scales, dim=1)


# %% block-scales wrong scale-shared-in-a-row: fits it alone
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    scale = (x.abs().amax(1, keepdim=True) / top).clamp(min=1e-30)
    return (x / scale).to(dtype), scale.expand(len(x), x.shape[1] // 32)


# %% block-scales wrong scale-shared-by-rows: in another row
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    scale = (x.reshape(len(x), -1, 32).abs().amax((0, 2)) / top).clamp(min=1e-30)
    return (x / scale.repeat_interleave(32)).to(dtype), scale.expand(len(x), -1)


# %% block-scales wrong zero-scale: that block
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    scales = x.reshape(len(x), -1, 32).abs().amax(-1) / top
    return (x / scales.repeat_interleave(32, dim=1)).to(dtype), scales


# %% block-scales wrong out-of-range: past the format's largest value
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    scales = (x.reshape(len(x), -1, 32).amax(-1) / top).clamp(min=1e-30)
    return (x / scales.repeat_interleave(32, dim=1)).to(dtype), scales


# %% block-scales wrong wrong-shape: its values have
def quantise_blocks(x, dtype):
    top = torch.finfo(dtype).max
    blocks = x.reshape(len(x), -1, 32)
    scales = (blocks.abs().amax(-1, keepdim=True) / top).clamp(min=1e-30)
    return (blocks / scales).to(dtype), scales


# %% tensor-scale wrong changes-an-argument: `x`
def quantise(x, dtype):
    scale = (x.abs().max() / torch.finfo(dtype).max).clamp(min=1e-30)
    x /= scale
    return x.to(dtype), scale


# %% tensor-scale wrong out-of-range: is positive and comes last
def quantise(x, dtype):
    scale = (x[0].abs().max() / torch.finfo(dtype).max).clamp(min=1e-30)
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong out-of-range: In float8_e5m2
def quantise(x, dtype):
    top = torch.tensor(torch.finfo(dtype).max)
    scale = 2 ** (x.abs().max().clamp(min=1e-30).log2().floor() - top.log2().floor())
    return (x / scale).to(dtype), scale


# %% delayed-scale right: where a cast to E4M3 saturates, as it does in the check
def quantise_delayed(x, dtype, history):
    scale = max(history) / torch.finfo(dtype).max
    return (x / scale).clamp(-57344, 57344).to(dtype), scale


# %% delayed-scale wrong forgets-the-peak: of 1,100 steps
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history[-16:]) / top
    return (x / scale).clamp(-top, top).to(dtype), scale


# %% delayed-scale wrong forgets-the-peak: of 1,100 steps
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history[:-1] or history) / top
    return (x / scale).clamp(-top, top).to(dtype), scale


# %% delayed-scale wrong looks-at-x: its scale changes with x
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = min(max(history), 2 * x.abs().max().item()) / top
    return (x / scale).clamp(-top, top).to(dtype), scale


# %% delayed-scale wrong changes-an-argument: `history`
def quantise_delayed(x, dtype, history):
    top = torch.finfo(dtype).max
    scale = max(history) / top
    history.append(x.abs().max().item())
    return (x / scale).clamp(-top, top).to(dtype), scale


# %% block-scales wrong changes-an-argument: `x`
def quantise_blocks(x, dtype):
    blocks = x.view(len(x), -1, 32)
    scales = (blocks.abs().amax(-1) / torch.finfo(dtype).max).clamp(min=1e-30)
    blocks /= scales[..., None]
    return x.to(dtype), scales


# %% block-scales wrong wrong-shape: not shape (3, 1)
def quantise_blocks(x, dtype):
    blocks = x.reshape(len(x), 3, -1) if x.shape[1] % 3 == 0 else x.reshape(len(x), 2, -1)
    scales = (blocks.abs().amax(-1) / torch.finfo(dtype).max).clamp(min=1e-30)
    return (blocks / scales[..., None]).to(dtype).reshape(x.shape), scales


# %% tensor-scale wrong raises: a transposed x
def quantise(x, dtype):
    scale = (x.view(-1).abs().max() / torch.finfo(dtype).max).clamp(min=1e-30)
    return (x / scale).to(dtype), scale


# %% tensor-scale wrong raises: with x of shape ()
def quantise(x, dtype):
    scale = (max(row.abs().max() for row in x) / torch.finfo(dtype).max).clamp(min=1e-30)
    return (x / scale).to(dtype), scale
