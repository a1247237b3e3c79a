"""Decide whether what a model or its loop gave in inference is harmed, and which op did it.

An output can be spoiled though no value on its way parted outright from its shadow. So each
tensor also remembers the line that added most to its error, and where its scores became tied.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import LOSS, STEP, Origin, Reported, Role
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.diagnosis.measure.origins import (
    BLURRED,
    HEALED,
    PARTED,
    Growth,
    History,
    OpOutput,
)
from halfmeasures.numerics import BFLOAT16

OFF, OFF_IN_BFLOAT16 = 0.03, 0.08
"""One line harms an output if it adds this much error. bfloat16's ordinary rounding adds more."""
FEW = 8
"""Fewer values than this can all lie near 0, where any rounding is a large share of them."""
_FLOAT32_NOISE = 1e-5
_MOST_FLIPS = 1 / 3
"""Near-ties go either way, but not in this share of all choices."""


def trace(result: OpOutput, history: History) -> History:
    """`history`, with the line that has added most to its error, and its ties."""
    worst = max(result.inputs, key=lambda each: each.error, default=History())
    site, error, latest, largest = result.site, history.error, worst.latest, worst.largest
    if latest and (latest.site.place, latest.site.source) == (site.place, site.source):
        latest = replace(latest, after=error, ops=latest.ops + 1)
    else:
        latest = Growth(site, worst.error, error)
    if largest and largest.added > error:  # Some of it has been diluted since.
        largest = replace(largest, before=0.0, after=error)
    counts = (result.wide.size >= FEW or latest.ops >= FEW) and not _is_a_residual(result)
    if counts and latest.added > (largest.added if largest else 0):
        largest = replace(latest, origin=_origin(result, history, latest))
    if _is_a_residual(result):
        latest = Growth(site, error, error)
    ties, has_merged = _ties(result)
    if ties:
        ties = next((each.ties for each in result.inputs if each.ties), ties)
    return replace(history, latest=latest, largest=largest, ties=ties, has_merged=has_merged)


def trace_a_sum(result: OpOutput, history: History) -> History:
    """`history`, with an origin if a gradient that is added up piece by piece has stalled."""
    history = trace(result, history)
    stall = history.largest and history.largest.added > PARTED and history.largest.origin
    if history.origin or not (stall and stall.kind == "stall"):
        return history
    return replace(history, origin=replace(stall, kind="drift"))


def _is_a_residual(result: OpOutput) -> bool:
    """The gap between a good output and its target is all rounding noise, and that is no fault."""
    return result.site.place in (LOSS, STEP) and result.role is Role.DIFFERENCE


def _origin(result: OpOutput, history: History, growth: Growth) -> Origin:
    merge = history.merge
    if history.origin and history.origin.kind not in ("cancel", "merge"):
        return history.origin
    if merge and (merge.exact or (merge.role is Role.CAST and merge.site.place is STEP)):
        return merge
    grows = f"from {growth.before:.1%} to {growth.after:.1%} in {result.format.name}"
    if growth.ops >= FEW and result.op.startswith("add"):
        detail = f"rounds what it adds to a far larger total, {growth.ops:,} times"
        return result.origin("stall", f"{detail}. That takes the total's error {grows}")
    return result.origin("cancel", f"magnifies its inputs' rounding, and takes their error {grows}")


def _ties(result: OpOutput) -> tuple[Origin | None, bool]:
    """An origin if most rows have ties that float32 lacks, and whether not only at their top."""
    shape = [length for length in result.wide.shape if length > 1] or [1]
    if result.is_sample or shape[-1] < FEW / 2 or result.narrow.dtype.kind not in "fV":
        return None, False
    ours, theirs = (
        np.sort(each.reshape(-1, shape[-1]).astype(np.float32))
        for each in (result.narrow, result.wide)
    )
    left, distinct = (1 + np.count_nonzero(np.diff(each), axis=1) for each in (ours, theirs))
    on_top, truly = ((each == each[:, -1:]).sum(axis=1) for each in (ours, theirs))
    noise, spread = (ours - theirs).std(axis=1), theirs.std(axis=1)
    merged = (distinct - left >= np.maximum(distinct / 3, 3)) & (noise > HEALED * spread)
    merged &= spread > _FLOAT32_NOISE * np.abs(theirs[:, -1])
    saturated = on_top - truly >= max(2, BLURRED * shape[-1])
    if np.mean(merged | saturated) < 0.5:
        return None, False
    row = np.argmax(merged | saturated)
    detail = (
        f"rounds {distinct[row]:,} values that differ in float32 to only {left[row]:,} in "
        f"{result.format.name}, with {on_top[row]:,} at the highest, {ours[row, -1]:.4g}"
    )
    return result.origin("merge", detail), bool(merged[row])


def without_masks(narrow: Array, wide: Array, history: History) -> tuple[Array, Array]:
    """The values to compare. Among many outputs, an overflow to -inf only rules a choice out."""
    ours, theirs = narrow.astype(np.float32).ravel(), wide.astype(np.float32).ravel()
    kept = np.isfinite(theirs) & (np.abs(theirs) < BFLOAT16.max / 2)
    if history.origin and history.origin.kind == "overflow" and np.isfinite(ours).any():
        kept &= ours != -np.inf
    return ours[kept], theirs[kept]


def harm(name: str, narrow: Array, wide: Array, history: History) -> Reported | None:
    """What is wrong with an output, if more than ordinary rounding is."""
    origin, largest = history.origin, history.largest
    if narrow.dtype.kind in "biu":
        share = history.error**2
        if origin and (origin.exact or origin.kind in ("overflow", "pole")) and share > BLURRED:
            return Reported(f"Of the values of the {name}, {share:.0%} are not float32's.", origin)
        return None
    if history.wide_break and (stored := history.wide_break.stored):
        return Reported(f"The inf or NaN that it gives reaches the {name}.", stored)
    ours, theirs = without_masks(narrow, wide, history)
    error = gaps.error(ours, theirs)
    if origin and error == math.inf:
        share = np.mean(~np.isfinite(ours))
        effect = f"Of the values of the {name}, {share:.0%} are inf or NaN, and in float32 none is."
        return Reported(effect, origin)
    if not (origin and origin.kind in ("overflow", "pole", "flush", "drift") and error > OFF):
        origin = largest.origin if largest and _is_enough(largest, error) else None
    if origin and ours.size == 1:
        return Reported(f"The {name} is {ours[0]:.4g}, and in float32 {theirs[0]:.4g}.", origin)
    effect = f"The {name} is {error:.1%} away from float32's."
    return Reported(effect, origin) if origin else None


def _is_enough(growth: Growth, error: float) -> bool:
    assert growth.origin
    is_ordinary = growth.origin.kind == "cancel" and growth.origin.format is BFLOAT16
    added = min(growth.added, error)
    return added > (OFF_IN_BFLOAT16 if is_ordinary else OFF) or (error > PARTED and added > OFF)


def tied(shape: Sequence[int], history: History) -> Reported | None:
    """One score for each item is no use for ranking them if many are equal."""
    if history.ties and history.has_merged and math.prod(shape) in shape:
        return Reported("These scores can no longer put their items in order.", history.ties)
    return None


def wrong_choice(result: OpOutput, history: History, *, is_the_loops: bool) -> Reported | None:
    """What is wrong with the indices that an op such as argmax or sort gave, if anything."""
    share = history.error**2
    ties = next((each.ties for each in result.inputs if each.ties), None)
    # Inside a model, `max` is mostly wanted for its values. A long ranking always has near-ties.
    picks_one = result.op.startswith("arg") or (is_the_loops and result.op in ("max", "min"))
    if ties and share and (picks_one or result.op in ("sort", "topk")):
        return Reported(f"Then op {result.op} picks other entries than float32 does.", ties)
    if history.origin and picks_one and share > _MOST_FLIPS and share * result.wide.size >= FEW:
        return Reported(f"So {share:.0%} of the choices are not float32's.", history.origin)
    return None
