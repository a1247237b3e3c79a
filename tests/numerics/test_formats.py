import ml_dtypes
import numpy as np
import pytest

from halfmeasures.errors import HalfMeasuresError
from halfmeasures.numerics import BFLOAT16, FLOAT16, FLOAT32, Format

PAIRS = [
    (FLOAT16, np.float16),
    (BFLOAT16, ml_dtypes.bfloat16),
    (FLOAT32, np.float32),
    (Format("e5m2", 5, 2), ml_dtypes.float8_e5m2),
]
each_format = pytest.mark.parametrize(("format", "dtype"), PAIRS, ids=[f.name for f, _ in PAIRS])
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in (cast|nextafter)")


def random_values(dtype, seed, count=20_000):
    """Values of `dtype` from random bit patterns, so every exponent is as likely."""
    values = np.frombuffer(np.random.default_rng(seed).bytes(count * 4), dtype)
    return values[~np.isnan(values.astype(np.float32))]


@each_format
def test_limits_match_finfo(format, dtype):
    info = ml_dtypes.finfo(dtype)
    for limit in ("max", "eps", "smallest_normal", "smallest_subnormal"):
        assert getattr(format, limit) == float(getattr(info, limit))


@each_format
@pytest.mark.parametrize("seed", range(3))
def test_round_matches_a_cast(format, dtype, seed):
    values = random_values(np.float32, seed)
    expected = values.astype(dtype).astype(np.float64)
    assert format.round(values).tobytes() == expected.tobytes()


@pytest.mark.parametrize(("format", "dtype"), PAIRS[:2])
def test_ties_go_to_even(format, dtype):
    values = random_values(dtype, 0).astype(np.float64)
    values = np.abs(values[np.isfinite(values)])
    ties = (values + format.spacing(values) / 2).astype(np.float32)
    np.testing.assert_array_equal(format.round(ties), ties.astype(dtype).astype(np.float64))


@each_format
def test_spacing_is_the_gap_to_the_next_value(format, dtype):
    values = np.abs(random_values(dtype, 1))
    values = values[values.astype(np.float64) < format.max]
    following = np.nextafter(values, np.array(np.inf, dtype)).astype(np.float64)
    np.testing.assert_array_equal(format.spacing(-values), following - values.astype(np.float64))


@each_format
def test_bits_are_the_stored_bits(format, dtype):
    values = np.append(random_values(dtype, 2, 200), np.array([0, -0.0, np.inf, np.nan], dtype))
    for value, stored in zip(values, values.view(f"u{values.itemsize}"), strict=True):
        assert format.bits(value).replace(" ", "") == f"{stored:0{8 * values.itemsize}b}"


def test_a_number_gives_a_number():
    assert FLOAT16.bits(1) == "0 01111 0000000000"
    assert isinstance(FLOAT16.round(2049), float)
    assert (FLOAT16.round(2049), FLOAT16.round(65519), FLOAT16.round(65520)) == (
        2048,
        65504,
        np.inf,
    )
    assert np.isnan(FLOAT16.spacing(np.inf))


@pytest.mark.parametrize(
    "call",
    [
        lambda: FLOAT16.round("one"),
        lambda: FLOAT16.round(None),
        lambda: FLOAT16.spacing([1j]),
        lambda: FLOAT16.bits([1, 2]),
        lambda: Format("none", 0, 3),
    ],
)
def test_bad_input_is_refused(call):
    with pytest.raises(HalfMeasuresError):
        call()
