import dataclasses

import ml_dtypes
import numpy as np
import pytest

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import BFLOAT16, FLOAT16, RangeSummary
from halfmeasures.numerics.ranges import EXPONENTS

EDGES = np.float32([0, np.inf, -np.inf, np.nan, 65519, 65520, 2.0**-25, 2.0**-25 * 1.001])


def sample(seed, count=100_000):
    return np.append(np.frombuffer(np.random.default_rng(seed).bytes(count * 4), np.float32), EDGES)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("format", "dtype"), [(FLOAT16, "f2"), (BFLOAT16, ml_dtypes.bfloat16)])
def test_counts_match_a_cast(format, dtype, seed):
    values = sample(seed)
    with np.errstate(all="ignore"):
        cast = values.astype(dtype).astype(np.float32)
    summary = RangeSummary.of(values, format)
    assert summary.count == values.size
    assert summary.flushed == np.sum((cast == 0) & (values != 0))
    assert summary.overflowed == np.isinf(cast).sum()
    assert summary.nans == np.isnan(values).sum()


@pytest.mark.parametrize("seed", range(3))
def test_a_sum_of_summaries_is_the_summary_of_the_whole(seed):
    values = sample(seed)
    parts = np.split(values, np.sort(np.random.default_rng(seed).integers(values.size, size=4)))
    merged = sum(map(RangeSummary.of, parts), RangeSummary())
    np.testing.assert_equal(dataclasses.asdict(merged), dataclasses.asdict(RangeSummary.of(values)))


def test_bins_are_powers_of_two_and_shares_leave_zeros_out():
    summary = RangeSummary.of([[0, 0, 1, -1.9], [2, 1e-9, 1e5, 0]])
    filled = {int(e): int(n) for e, n in zip(EXPONENTS, summary.histogram, strict=True) if n}
    assert filled == {-30: 1, 0: 2, 1: 1, 16: 1}
    assert (summary.flushed_share, summary.overflowed_share) == (0.2, 0.2)
    assert (summary.smallest, summary.largest) == (1e-9, 1e5)


def test_nothing_has_no_shares():
    assert (RangeSummary.of([]).count, RangeSummary.of([]).flushed_share) == (0, 0)


def test_formats_do_not_mix():
    with pytest.raises(HalfMeasuresError, match="bfloat16"):
        RangeSummary(FLOAT16) + RangeSummary(BFLOAT16)
