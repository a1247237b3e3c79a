"""Measure each cast to float8 against the format's own limits.

Hardly any op runs on float8 tensors, so they have no shadows: a cast is compared with its input.
"""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from halfmeasures.diagnosis.measure.evidence import Float8Cast, Role, Site
from halfmeasures.diagnosis.measure.table import RowTotals
from halfmeasures.diagnosis.torch import ops, tensors
from halfmeasures.diagnosis.torch.ops import Op
from halfmeasures.diagnosis.torch.sites import Sites
from halfmeasures.numerics import FLOAT8_E4M3, FLOAT8_E5M2

_FORMATS = {torch.float8_e4m3fn: FLOAT8_E4M3, torch.float8_e5m2: FLOAT8_E5M2}
_LIMITS = {each.max for each in _FORMATS.values()}


@dataclass(frozen=True)
class _Preparation:
    """What was done to a tensor that may be on its way to a cast."""

    scale: Any = None
    divides: bool = True
    before_clamp: Any = None

    @property
    def has_zero_scale(self) -> bool:
        if self.scale is None:
            return False
        return bool((self.scale == 0 if self.divides else self.scale.isinf()).any())


class Float8Casts:
    def __init__(self, sites: Sites, table: RowTotals) -> None:
        self.sites, self.table = sites, table
        self._seen: list[Float8Cast] = []
        self._prepared: weakref.WeakKeyDictionary[Any, _Preparation] = weakref.WeakKeyDictionary()

    def follow(self, op: Op, given: Mapping[str, Any], run: Callable[[], Any]) -> Any:
        """Run an op, and note it if it is a cast to float8 or may lead up to one."""
        preparation = self._preparation(op.name.removesuffix("_"), given)
        made = run()
        if preparation and tensors.floats_in(made):
            self._prepared[made.untyped_storage()] = preparation
        elif op.role is Role.CAST and isinstance(made, torch.Tensor) and made.dtype in _FORMATS:
            for source in tensors.floats_in(given.get("src", given["self"])):
                self._note(source, made)
        return made

    def _preparation(self, name: str, given: Mapping[str, Any]) -> _Preparation | None:
        if name not in ("div", "mul", "clamp") or not tensors.floats_in(values := given["self"]):
            return None
        limit, scale = given.get("max"), given.get("other")
        if isinstance(limit, int | float) and limit in _LIMITS:  # This hides what saturates.
            earlier = self._prepared.get(values.untyped_storage(), _Preparation())
            return replace(earlier, before_clamp=values.clone())
        if (
            isinstance(scale, torch.Tensor)
            and tensors.floats_in(scale)
            and scale.numel() < values.numel()
        ):
            return _Preparation(scale, divides=name == "div")
        return None

    def _note(self, source: Any, made: Any) -> None:
        preparation = self._prepared.pop(source.untyped_storage(), _Preparation())
        before = preparation.before_clamp
        values = before if before is not None and before.shape == source.shape else source
        values = values.to(made.device, torch.float32).expand(made.shape)
        site = self.sites.here()
        cast = _measure(values, made, replace(site, source=ops.SOURCES.here() or site.source))
        has_zero_scale = preparation.has_zero_scale and bool(values.isnan().any())
        self._seen.append(replace(cast, has_zero_scale=has_zero_scale))
        self.table.add_float8(site.place, _FORMATS[made.dtype], tensors.sample(values))

    def end_probe(self) -> list[Float8Cast]:
        seen, self._seen = self._seen, []
        self._prepared.clear()
        return seen


def _measure(values: Any, made: Any, site: Site) -> Float8Cast:
    format, is_finite = _FORMATS[made.dtype], values.isfinite()
    width = values.shape[-1] if values.ndim else 1
    rows, rounded = (each.where(is_finite, 0).reshape(-1, width) for each in (values, made.float()))
    sizes = rows.abs()
    scales = (sizes.amax(dim=1, keepdim=True) / format.max).clamp(min=torch.finfo().tiny)
    control = (rows / scales).clamp(-format.max, format.max).to(made.dtype).float() * scales
    nonzero = max(int(rows.count_nonzero()), 1)
    is_gradient = site.phase != "forward"
    return Float8Cast(
        site,
        format,
        largest=float(sizes.max()),
        flushed=int(((rounded == 0) & (rows != 0)).sum()) / nonzero,
        too_large=int((sizes > format.smallest_overflow).sum()) / nonzero,
        error=_error(rounded, rows, is_gradient) if tensors.is_finite(rounded) else math.inf,
        control_error=_error(control, rows, is_gradient),
    )


def _error(rounded: Any, rows: Any, is_gradient: bool) -> float:
    """Gradients are added up, so their large rows count most. Elsewhere every row counts alike."""
    gaps, sizes = (rounded - rows).norm(dim=1), rows.norm(dim=1)
    if not sizes.any():
        return 0.0
    return float(gaps.norm() / sizes.norm() if is_gradient else (gaps / sizes)[sizes > 0].median())
