"""Summarise one assignment to a variable beside the one that float32 would have made."""

from dataclasses import replace

import numpy as np

from halfmeasures.diagnosis.measure import gaps
from halfmeasures.diagnosis.measure.evidence import Origin, Phase, Write
from halfmeasures.diagnosis.measure.gaps import Array
from halfmeasures.numerics import Format

_LIMIT = 1 << 15


def summarise(
    variable: int,
    phase: Phase,
    values: tuple[Array, Array, Array, Array],
    origin: Origin | None,
    model_format: Format | None,
    gradient: Array | None = None,
    source: str = "",
) -> tuple[Write, Array, Array]:
    """The summary, a sample of the float32 changes, and which of those were lost.

    `values` are the variable before and after, then its shadow before and after. `gradient`, for
    a weight that the optimizer is updating, has the same shape.
    """
    # A running minimum may start at inf, and the step is not to blame for that.
    finite = gaps.is_finite(values[1]) or not gaps.is_finite(values[0])
    old, new, wide_old, wide_new = (gaps.sample(each, _LIMIT) for each in values)
    format = gaps.format_of(values[1])
    if not format and model_format and not np.array_equal(new, wide_new):
        format = model_format if np.array_equal(model_format.round(new), new) else None
    intended = wide_new - wide_old
    stuck = (new == old) & (intended != 0)
    gains = [0.0, 0.0]
    if gradient is not None and finite and old.size:
        slope = gaps.sample(gradient, _LIMIT) * (values[1].size / old.size)
        gains = [-float(np.sum(slope * change)) for change in (new - old, intended)]
    write = Write(
        variable,
        phase,
        values[1].size,
        format,
        finite,
        origin,
        gain=gains[0],
        intended_gain=gains[1],
        source=source,
    )
    if not (format and finite and old.size):
        return write, intended, stuck
    sizes = np.abs(intended)
    mass = sizes.sum() or 1.0
    normal = np.abs(old) >= format.smallest_normal
    rates = -intended[normal] / old[normal]
    write = replace(
        write,
        value=float(np.abs(old).mean()),
        intended=float(sizes.mean()),
        intended_norm=gaps.norm(intended),
        actual_norm=gaps.norm(new - old),
        lost=float(sizes[stuck].sum() / mass),
        too_fine=float(sizes[sizes < format.spacing(old) / 2].sum() / mass),
        flushed=float(np.mean((new == 0) & (wide_new != 0))),
        is_decay=bool(rates.size > 1 and rates.min() > 0.9 * rates.max() > 0),
        total=float(wide_new.sum()),
        previous_total=float(wide_old.sum()),
    )
    return write, intended, stuck
