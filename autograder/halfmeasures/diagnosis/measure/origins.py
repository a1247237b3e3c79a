"""Decide, op by op, whether a value has parted from its float32 shadow, and why.

A tensor inherits its inputs' origin for as long as it stays apart from its shadow. So a -inf
mask, which a softmax turns into the same 0 in either format, is forgotten, and an origin that
reaches the loss, a gradient or a weight did harm on every op along the way.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import (
    LOSS,
    STEP,
    Kind,
    Origin,
    Place,
    Reported,
    Role,
    Site,
    WideBreak,
)
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.numerics import Format

PARTED = 0.2
"""The relative error at which a value has parted. Sound 16-bit arithmetic stays well below."""
HEALED = 0.05
"""The relative error below which a value that had parted agrees with its shadow again."""
BLURRED = 0.1
"""The rounding error, against the spread between values, at which they begin to merge."""
_ROUNDS_ITS_INPUT = (Role.CAST, Role.CONSTANT)


@dataclass(frozen=True)
class Growth:
    """How a tensor's error grew over the ops of one line."""

    site: Site
    before: float
    after: float
    ops: int = 1
    origin: Origin | None = None

    @property
    def added(self) -> float:
        return self.after - self.before if self.before < math.inf else 0.0


@dataclass(frozen=True)
class History:
    """What went wrong on the way to a tensor."""

    error: float = 0.0
    origin: Origin | None = None
    merge: Origin | None = None
    """An earlier rounding that was small beside the values, but not beside their differences."""
    blurred: bool = False
    is_gradient: bool = False
    wide_break: WideBreak | None = None
    latest: Growth | None = None
    """This and the rest are for inference, and `outputs.trace` fills them in."""
    largest: Growth | None = None
    ties: Origin | None = None
    has_merged: bool = False


@dataclass
class OpOutput:
    """One output of one op, in both formats."""

    op: str
    role: Role
    site: Site
    format: Format
    narrow: Array
    wide: Array
    inputs: Sequence[History] = ()
    redo: Callable[[], Array] | None = None
    """Computes the op in float32 from the narrow inputs, to tell its own error from theirs."""
    is_sample: bool = False

    def origin(self, kind: Kind, detail: str, size: float = 0.0) -> Origin:
        provisional = self.site.place.is_model and self.role is Role.CAST
        return Origin(kind, self.site, self.op, self.format, detail, size, self.role, provisional)


@dataclass(frozen=True)
class Suspects:
    """The layers that the control computes in float32, while it rounds all else as the run does.

    If the harm goes, they caused it. If it stays, the network magnifies any rounding, as a deep
    one does at its start, and no layer is to blame.
    """

    places: frozenset[Place] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.places)

    def spare(self, place: Place, role: Role, history: History) -> bool:
        """Whether the control leaves this op's result unrounded."""
        if history.blurred or (history.merge and role in (Role.MOVE, Role.CAST)):
            return True
        kind = place.custom_class
        return place in self.places or any(kind and kind is p.custom_class for p in self.places)


def judge(result: OpOutput) -> History:
    """The history of an op's output."""
    is_gradient = result.site.phase == "backward" or any(i.is_gradient for i in result.inputs)
    if result.site.phase == "between" and not is_gradient:
        result.site = replace(result.site, phase="forward")  # A metric, say, after the gradients.
    error = gaps.error(result.narrow, result.wide)
    inherited = _earliest(result, [each.origin for each in result.inputs])
    merge = _earliest(result, [each.merge for each in result.inputs])
    blurred, is_float = False, result.narrow.dtype.kind in "fV"
    origin: Origin | None
    if result.site.phase == "forward" and 0 < error < PARTED and is_float:
        merge, blurred = _merge(result, merge)
    if error == math.inf:
        far = [each.origin for each in result.inputs if each.error == math.inf]
        # A gradient that had overflowed is inf whatever it meets, a -inf mask included.
        far = [each for each in far if each and each.site.phase == "backward"] or far
        origin = _earliest(result, far) or _breakage(result, inherited, merge)
        origin.broke_at = origin.broke_at or result.site
    elif error and result.narrow.dtype.kind in "iu" and merge and merge.exact:
        origin = inherited or merge
        origin.escaped = True
    elif inherited and error > HEALED:
        origin = inherited
    else:
        origin = _parting(result, error, merge) if error > PARTED else None
    wide_break = None
    if is_float and not gaps.is_finite(result.wide):
        earlier = (each.wide_break for each in result.inputs if each.wide_break)
        wide_break = next(earlier, None) or WideBreak(result.site, result.op)
    return History(error, origin, merge, blurred, is_gradient, wide_break)


def wrong_report(name: str, narrow: Array, wide: Array, history: History) -> Reported | None:
    """A value that the user's code received, if it is wrong for more than ordinary rounding."""
    origin = history.origin
    if not origin or origin.site.phase != "forward" or history.error < PARTED:
        return None
    if history.error < math.inf and not (origin.kind in ("overflow", "drift") or origin.exact):
        return None
    ours, theirs = narrow.astype(np.float64).ravel(), wide.astype(np.float64).ravel()
    worst = np.argmax(np.where(np.isfinite(theirs), np.abs(ours - theirs), -1))
    effect = (
        f"The {name} is {ours[worst]:.4g}. With the same weights and batch in float32, it is "
        f"{theirs[worst]:.4g}."
    )
    return Reported(effect, origin)


def _earliest(result: OpOutput, origins: Sequence[Origin | None]) -> Origin | None:
    found = [origin for origin in origins if origin]
    if not found:
        return None
    only_moves = result.site.place.is_model and result.role in (Role.CAST, Role.MOVE)
    for origin in found:
        if origin.provisional and not only_moves:
            origin.site = replace(origin.site, place=result.site.place, source=result.site.source)
            origin.provisional = False
    return min(found, key=lambda origin: origin.order)


def _merge(result: OpOutput, earlier: Origin | None) -> tuple[Origin | None, bool]:
    blur = gaps.blur(result.narrow, result.wide, any_feature=result.role in _ROUNDS_ITS_INPUT)
    blurred = blur > BLURRED
    if earlier and (blurred or earlier.exact or earlier.role in _ROUNDS_ITS_INPUT):
        return earlier, blurred
    if moved := gaps.moved_integers(result.narrow, result.wide, result.format):
        origin = result.origin(
            "merge",
            f"turns {moved[0]:.0f} into {moved[1]:.0f}, its nearest in {result.format.name}",
        )
        origin.exact, origin.blur = True, gaps.blur(result.narrow, result.wide)
        return origin, blurred
    if not blurred:
        return None, False
    size = float(np.abs(gaps.sample(result.wide)).max())
    detail = (
        f"rounds values of up to {size:.6g} to {result.format.name}'s steps of "
        f"{result.format.spacing(size):.3g}, "
        f"an error {blur:.2g} times the spread between them"
    )
    origin = result.origin("merge", detail, size)
    origin.blur = gaps.blur(result.narrow, result.wide)
    return origin, True


def _breakage(result: OpOutput, inherited: Origin | None, merge: Origin | None) -> Origin:
    """Why an op made inf or NaN out of finite inputs."""
    where = gaps.broken(result.narrow, result.wide)
    values = result.wide[where]
    extreme = float(values[np.abs(values).argmax()])
    size = abs(extreme)
    count = f" ({where.sum():,} of {where.size:,} values)" if where.size > 1 else ""
    is_pole = result.redo is not None and not np.isfinite(result.redo()[where]).all()
    # What is out of range in float32 too would overflow without the earlier loss of digits.
    was_inexact = inherited is not None and inherited.kind not in ("overflow", "pole")
    is_its_own = was_inexact and size > result.format.max and not is_pole
    if inherited and result.site.phase != "backward" and not is_its_own:
        return inherited
    # A scaled gradient that overflows owes nothing to what was merely inexact on its way.
    if inherited and (inherited.kind == "overflow" or (is_pole and inherited.kind != "flush")):
        return inherited
    if not is_pole:
        end, sign = ("lowest", "-") if extreme < 0 else ("largest", "")
        limit = f"{result.format.name}'s {end} value, {sign}{result.format.max:.5g}"
        digits = 3 if size > 1.5 * result.format.max else 6  # Rounded, it could look in range.
        detail = f"reaches {extreme:.{digits}g} in float32, past {limit}{count}"
        if size < result.format.max:
            detail = f"passes {limit}{count}, on the way to {extreme:.3g} in float32"
        return result.origin("overflow", detail, size)
    if merge and any(each.blurred and each.error > HEALED for each in result.inputs):
        return merge
    detail = (
        f"gives inf or NaN{count}: in {result.format.name} its input rounds to a value, such as "
        f"0, at which it is undefined. In float32 it does not, and the result is at most {size:.3g}"
    )
    return result.origin("pole", detail, size)


def _parting(result: OpOutput, error: float, merge: Origin | None) -> Origin | None:
    """Why a finite value is far off, or None where that is rounding noise to be expected."""
    ours, theirs = gaps.sample(result.narrow), gaps.sample(result.wide)
    size = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    is_narrow = gaps.format_of(result.narrow) is not None
    tiny = np.abs(theirs) < 8 * result.format.smallest_subnormal
    if is_narrow and gaps.norm((ours - theirs)[tiny]) > 0.7 * gaps.norm(ours - theirs):
        if gaps.norm(ours) > 2 * gaps.norm(theirs):
            return None
        floor = result.format.smallest_subnormal
        detail = (
            f"is at most {size:.3g} in float32, and {result.format.name} has nothing between 0 "
            f"and {floor:.1g}"
        )
        return result.origin("flush", detail, size)
    is_gradient = result.site.phase in ("backward", "between")
    # A sum of gradients that cancel is all noise. One that has stalled comes out too small.
    if is_gradient and not (is_narrow and gaps.norm(ours) < (1 - PARTED) * gaps.norm(theirs)):
        return None
    off = f"is {error:,.0%} away from float32 in {result.format.name}"
    if is_narrow and result.redo and gaps.error(result.narrow, result.redo()) > PARTED / 2:
        return result.origin("drift", f"{off}, as its own roundings add up", size)
    if is_gradient:
        return None
    if result.role is Role.CHOICE and result.narrow.dtype.kind in "iu":
        detail = (
            f"picks another entry than float32 does in {error**2:.0%} of the cases, as "
            f"{result.format.name} cannot tell the candidates apart"
        )
        return merge or result.origin("merge", detail)
    if result.site.place in (LOSS, STEP):
        # The residual of a good fit is all rounding noise, and that is no fault.
        fresh = any(each.blurred for each in result.inputs)
        return merge if merge and (fresh or merge.site.place in (LOSS, STEP)) else None
    return merge or result.origin("cancel", f"{off}, as it magnifies its inputs' rounding", size)
