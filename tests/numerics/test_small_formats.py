"""float8 and float4, value by value, against ml_dtypes and PyTorch, which has no cast to float4."""

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import (
    BFLOAT16,
    FLOAT4_E2M1,
    FLOAT8_E4M3,
    FLOAT8_E5M2,
    RangeSummary,
    round_in_blocks,
)

SMALL = [FLOAT8_E4M3, FLOAT8_E5M2, FLOAT4_E2M1]
each_format = pytest.mark.parametrize("format", SMALL, ids=lambda format: format.name)
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast")


def every_pattern(format):
    return np.arange(2**format.width, dtype=np.uint8).view(getattr(ml_dtypes, format.name))


def values_and_midpoints(format):
    """Each value and midpoint, the float32 on either side of them, and what lies past the top."""
    values = every_pattern(format).astype(np.float32)
    values = values[np.isfinite(values)]
    halfway = values + np.copysign(format.spacing(values) / 2, values).astype(np.float32)
    points = np.concatenate([values, halfway, values * 2, np.float32([1e9, -1e9])])
    beside = (np.nextafter(points, np.float32(end)) for end in (-np.inf, np.inf))
    return np.concatenate([points, *beside, np.float32([np.inf, -np.inf])])


@each_format
def test_limits(format):
    info = ml_dtypes.finfo(getattr(ml_dtypes, format.name))
    for limit in ("max", "eps", "smallest_normal", "smallest_subnormal"):
        assert getattr(format, limit) == float(getattr(info, limit))
    assert format.width == info.bits


@each_format
def test_every_value_and_midpoint_rounds_as_in_ml_dtypes(format):
    x = values_and_midpoints(format)
    expected = x.astype(getattr(ml_dtypes, format.name)).astype(np.float64)
    assert_array_equal(format.round(x), expected)
    assert_array_equal(np.signbit(format.round(x)), np.signbit(x))


@pytest.mark.parametrize("format", SMALL[:2], ids=lambda format: format.name)
def test_every_value_and_midpoint_rounds_as_in_pytorch(format):
    x, dtype = torch.tensor(values_and_midpoints(format)), getattr(torch, format.name)
    assert torch.finfo(dtype).max == format.max
    clamped = x.clamp(-format.max, format.max).to(dtype).float()
    assert_array_equal(format.round(x.numpy(), saturate=True), clamped.numpy())
    # The pinned PyTorch saturates in E4M3 by itself.
    plain = format.round(x.numpy(), saturate=format is FLOAT8_E4M3)
    assert_array_equal(plain, x.to(dtype).float().numpy())


@each_format
def test_bits_are_the_stored_bits(format):
    for stored, value in enumerate(every_pattern(format).astype(np.float64)):
        if not np.isnan(value) or format is FLOAT8_E4M3:  # E5M2 has several NaNs.
            assert format.bits(value).replace(" ", "") == f"{stored:0{format.width}b}"


@each_format
def test_a_summary_counts_what_rounds_past_the_top(format):
    x = values_and_midpoints(format).astype(np.float64)
    steps = np.rint(x[np.isfinite(x)] / format.spacing(x[np.isfinite(x)]))
    too_large = np.abs(steps * format.spacing(x[np.isfinite(x)])) > format.max
    assert RangeSummary.of(x, format).overflowed == too_large.sum() + 2


@pytest.mark.parametrize("format", [*SMALL, BFLOAT16], ids=lambda format: format.name)
def test_stochastic_rounding_picks_a_neighbour_and_is_right_on_average(format):
    rng = np.random.default_rng(0)
    for x in (1 + 0.1 * format.eps, -2 + 0.3 * format.eps, 0.4 * format.smallest_subnormal):
        drawn, gap = format.round_stochastically(np.full(40_000, x), rng), format.spacing(x)
        assert set(drawn) == {np.floor(x / gap) * gap, np.ceil(x / gap) * gap}
        assert drawn.mean() == pytest.approx(x, abs=0.015 * gap)
    exact = [0, 1, -format.max]
    assert_array_equal(format.round_stochastically(exact, rng), exact)
    assert format.round_stochastically(format.max * 4, rng, saturate=True) == format.max


@pytest.mark.parametrize("format", [FLOAT8_E4M3, FLOAT4_E2M1], ids=lambda format: format.name)
def test_blocks_follow_the_mx_rule(format):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 3, 32)) * 10.0 ** rng.integers(-20, 20, (5, 3, 1))
    x = x.astype(np.float32).astype(np.float64)
    top = np.floor(np.log2(float(ml_dtypes.finfo(getattr(ml_dtypes, format.name)).max)))
    scales = 2 ** (np.floor(np.log2(np.abs(x).max(axis=-1, keepdims=True))) - top)
    elements = (x / scales).clip(-format.max, format.max).astype(getattr(ml_dtypes, format.name))
    blocks = round_in_blocks(x.reshape(5, 96), format)
    assert_array_equal(blocks.scales, scales[..., 0])
    assert_array_equal(blocks.scales, blocks.scales.astype(ml_dtypes.float8_e8m0fnu).astype(float))
    assert_array_equal(blocks.values, (elements.astype(np.float64) * scales).reshape(5, 96))


def test_an_outlier_zeros_or_a_nan_cost_only_their_own_block():
    blocks = round_in_blocks([2.0**40, 1, 0, 0, np.nan, 1, np.inf, 1, 0.375], FLOAT8_E4M3, 2)
    assert_array_equal(blocks.values, [2.0**40, 0, 0, 0, *[np.nan] * 4, 0.375])
    assert round_in_blocks(np.zeros((2, 0)), FLOAT8_E4M3).values.shape == (2, 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda: round_in_blocks(1.0, FLOAT8_E4M3),
        lambda: round_in_blocks([1.0], FLOAT8_E4M3, 0),
        lambda: round_in_blocks(["a"], FLOAT8_E4M3),
        lambda: FLOAT4_E2M1.bits(np.nan),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(HalfMeasuresError):
        call()
