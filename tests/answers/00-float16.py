# %% decode right: NumPy reads the bits
def decode(sign, exponent, mantissa):
    return np.uint16(sign << 15 | exponent << 10 | mantissa).view(np.float16)


# %% decode right: whole steps of the spacing
def decode(sign, exponent, mantissa):
    steps = mantissa + (1024 if exponent else 0)
    return (1 - 2 * sign) * steps * 2.0 ** (max(exponent, 1) - 25)


# %% decode wrong subnormals-halved: That is half
def decode(sign, exponent, mantissa):
    return (-1) ** sign * 2.0 ** (exponent - 15) * ((exponent > 0) + mantissa / 1024)


# %% decode wrong flushes-subnormals: it holds the subnormals
def decode(sign, exponent, mantissa):
    return (-1) ** sign * 2.0 ** (exponent - 15) * (1 + mantissa / 1024) if exponent else 0.0


# %% decode wrong keeps-leading-one: which pattern would be 0
def decode(sign, exponent, mantissa):
    return (-1) ** sign * 2.0 ** (max(exponent, 1) - 15) * (1 + mantissa / 1024)


# %% decode wrong loses-sign: has a sign
def decode(sign, exponent, mantissa):
    if exponent == 0:
        return mantissa * 2.0**-24
    return (-1) ** sign * 2.0 ** (exponent - 15) * (1 + mantissa / 1024)


# %% decode wrong wrong-normal: keep that formula
def decode(sign, exponent, mantissa):
    return (-1) ** sign * 2.0 ** (exponent - 14) * (mantissa / 1024)


# %% length right: the library's norm, in float64
def length(x):
    return np.linalg.norm(x.astype(float)).astype("float16")


# %% length right: scaled by the largest value, so the squares stay float16
def length(x):
    top = np.abs(x).max()
    if top == 0:
        return top
    return np.array(top * np.sqrt(np.sum((x / top) ** 2, dtype=np.float32)), dtype=np.float16)


# %% length wrong overflows: Which step on the way does not
def length(x):
    return np.float16(np.sqrt(np.sum(x * x, dtype=np.float32)))


# %% length wrong overflows: Which step on the way does not
def length(x):
    return np.sqrt(np.float16(np.sum(x.astype(np.float32) ** 2)))


# %% length wrong not-float16: It returned float32
def length(x):
    return np.sqrt(np.sum(x.astype(np.float32) ** 2))


# %% length wrong clips: finite, and still wrong
def length(x):
    return np.float16(np.sqrt(np.sum(np.minimum(x * x, 65504), dtype=np.float32)))


# %% length wrong underflows: What becomes of the squares
def length(x):
    return np.float16(256.0 * np.sqrt(np.sum((x / 256.0) ** 2, dtype=np.float32)))


# %% length wrong wrong-at-zero: For all zeros
def length(x):
    top = np.abs(x).max()
    return np.float16(top * np.sqrt(np.sum((x / top) ** 2, dtype=np.float32)))


# %% small-updates right: one wide sum
def apply_updates(weights, updates):
    return (weights + updates.sum(axis=0, dtype=np.float32)).astype(np.float16)


# %% small-updates right: Kahan's compensated sum, all in float16
def apply_updates(weights, updates):
    owed = np.zeros_like(weights)
    for update in updates:
        step = update + owed
        moved = weights + step
        owed, weights = step - (moved - weights), moved
    return weights


# %% small-updates wrong loses-updates: No weight moved
def apply_updates(weights, updates):
    for update in updates:
        weights = (weights.astype(np.float32) + update).astype(np.float16)
    return weights


# %% small-updates wrong stalls: A float16 running total
def apply_updates(weights, updates):
    return weights + updates.sum(axis=0)


# %% small-updates wrong not-float16: round once, at the end
def apply_updates(weights, updates):
    return weights.astype(np.float32) + updates.astype(np.float32).sum(axis=0)


# %% small-updates wrong changes-input: belongs to its caller
def apply_updates(weights, updates):
    weights[:] = weights + updates.sum(axis=0, dtype=np.float32)
    return weights


# %% small-updates wrong wrong-values: Each row of updates
def apply_updates(weights, updates):
    return (weights + updates.astype(np.float32).sum()).astype(np.float16)


# %% length wrong clips: held at float16
def length(x):
    return np.float16(min(60000, np.linalg.norm(x.astype(float))))
