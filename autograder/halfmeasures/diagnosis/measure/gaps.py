"""How far a narrow array lies from its float32 shadow."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.numerics import BFLOAT16, FLOAT16, Format

Array = NDArray[Any]
NARROW = {"float16": FLOAT16, "bfloat16": BFLOAT16}
_INF_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}


def format_of(array: Array) -> Format | None:
    """The 16-bit format that an array is in, if it is in one."""
    if array.dtype.itemsize != 2:
        return None
    return {"f": FLOAT16, "V": BFLOAT16}.get(array.dtype.kind)


def stride_for(size: int, limit: int) -> int:
    """A stride that takes at most about `limit` of `size` values."""
    stride = max(math.ceil(size / limit), 1)
    # A stride that divides an axis would see only some of the channels.
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride


def sample(array: Array, limit: int = 8192) -> Array:
    """At most about `limit` values as float64, from the same places in arrays of one size."""
    return array.reshape(-1)[:: stride_for(array.size, limit)].astype(np.float64)


def is_finite(array: Array) -> bool:
    """Whether no value is inf or NaN. NumPy's own test is slow on 16-bit floats."""
    if format := format_of(array):
        return bool((array.view(np.uint16) & 0x7FFF).max(initial=0) < _INF_BITS[format.name])
    return bool(np.isfinite(array).all())


def broken(narrow: Array, wide: Array) -> Array:
    """Where the narrow value is inf or NaN and the wide one is not."""
    mask: Array = ~np.isfinite(narrow.astype(np.float32)) & np.isfinite(wide)
    return mask


def norm(array: Array) -> float:
    """The Euclidean length, without overflow."""
    flat = array.reshape(-1).astype(np.float64, copy=False)
    return math.sqrt(np.einsum("i,i", flat, flat))


def error(narrow: Array, wide: Array) -> float:
    """The relative error: inf if a value broke; for integers, from the share that differ."""
    if narrow.dtype.kind in "biu":
        return math.sqrt(np.count_nonzero(narrow != wide) / max(narrow.size, 1))
    if not is_finite(narrow) and broken(narrow, wide).any():
        return math.inf
    ours, theirs = sample(narrow), sample(wide)
    size = norm(theirs)
    if not math.isfinite(size):
        usable = np.isfinite(theirs)
        ours, theirs = ours[usable], theirs[usable]
        size = norm(theirs)
    gap = norm(ours - theirs)
    return gap / size if size else float(gap > 0)


def moved_integers(narrow: Array, wide: Array, format: Format) -> tuple[float, float] | None:
    """A whole number that the format lacks and what it became, if all wide values are whole."""
    first = float(wide.flat[0]) if wide.size > 1 and format_of(narrow) else math.nan
    if not first.is_integer():
        return None
    ours, theirs = sample(narrow), sample(wide)
    if not (np.all(theirs == np.rint(theirs)) and np.abs(theirs).max() < 2**24):
        return None
    # Values differ for other reasons too, as after `round` has been given a near-tie.
    moved = np.abs(ours - theirs) * (format.round(theirs) != theirs)
    moved *= moved <= 2 * format.spacing(theirs)
    worst = np.argmax(moved)
    return (theirs[worst], ours[worst]) if moved[worst] else None


def blur(narrow: Array, wide: Array, *, any_feature: bool = False) -> float:
    """Rounding error against the differences between the values, which it can erase."""
    if wide.ndim < 2 or len(wide) < 4:
        return 0.0
    theirs = wide.reshape(len(wide), -1)[:64, :256].astype(np.float64)
    noise = narrow.reshape(len(wide), -1)[:64, :256].astype(np.float64) - theirs
    noise, spread = np.square(noise).mean(axis=0), theirs.var(axis=0)
    varies = spread > 1e-12 * np.square(theirs[0])
    if not varies.any():
        return 0.0
    if not any_feature:
        return math.sqrt(noise[varies].sum() / spread[varies].sum())
    within = theirs.var(axis=1).mean()
    along_rows = noise.mean() / within if within else 0.0
    return math.sqrt(max((noise[varies] / spread[varies]).max(), along_rows))
