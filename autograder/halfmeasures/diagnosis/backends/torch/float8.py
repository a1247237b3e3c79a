"""Measure each cast to float8 against the format's own limits.

Hardly any op runs on float8 tensors, so they have no shadows: a cast is compared with its input.
"""

import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from halfmeasures.diagnosis.backends.torch import ops, tensors
from halfmeasures.diagnosis.backends.torch.ops import Op
from halfmeasures.diagnosis.backends.torch.sites import Sites
from halfmeasures.diagnosis.measure.evidence import Float8Cast, Role, Site
from halfmeasures.diagnosis.measure.table import Table
from halfmeasures.numerics import FLOAT8_E4M3, FLOAT8_E5M2

_FORMATS = {torch.float8_e4m3fn: FLOAT8_E4M3, torch.float8_e5m2: FLOAT8_E5M2}
_LIMITS = {each.max for each in _FORMATS.values()}


class Float8Casts:
    def __init__(self, sites: Sites, table: Table) -> None:
        self.sites, self.table = sites, table
        self._seen: list[Float8Cast] = []
        self._before_clamp: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def follow(self, op: Op, given: Mapping[str, Any], run: Callable[[], Any]) -> Any:
        """Run an op. A clamp to float8's range hides what saturates, so its input is kept."""
        limit = given.get("max")
        if op.name in ("clamp", "clamp_") and isinstance(limit, int | float) and limit in _LIMITS:
            kept = [each.clone() for each in tensors.floats_in(given["self"])]
            made = run()
            for before in kept:
                self._before_clamp[made.untyped_storage()] = before
            return made
        made = run()
        if op.role is Role.CAST and isinstance(made, torch.Tensor) and made.dtype in _FORMATS:
            for source in tensors.floats_in(given.get("src", given["self"])):
                before = self._before_clamp.pop(source.untyped_storage(), source)
                self._note((before if before.shape == source.shape else source).float(), made)
        return made

    def _note(self, values: Any, made: Any) -> None:
        site = self.sites.here()
        site = replace(site, source=ops.SOURCES.here() or site.source)
        values = values.to(made.device).expand(made.shape)
        self._seen.append(_measure(values, made, site))
        self.table.add_float8(site.place, _FORMATS[made.dtype], tensors.sample(values))

    def end_look(self) -> list[Float8Cast]:
        seen, self._seen = self._seen, []
        self._before_clamp.clear()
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
        was_given_nan=bool(values.isnan().any()),
    )


def _error(rounded: Any, rows: Any, is_gradient: bool) -> float:
    """Gradients are added up, so their large rows count most. Elsewhere every row counts alike."""
    gaps, sizes = (rounded - rows).norm(dim=1), rows.norm(dim=1)
    if not sizes.any():
        return 0.0
    return float(gaps.norm() / sizes.norm() if is_gradient else (gaps / sizes)[sizes > 0].median())
