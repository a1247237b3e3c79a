import importlib.util

import numpy as np
import pytest

from halfmeasures.diagnosis import diagnose, trace_gluon
from halfmeasures.errors import HalfMeasuresError
from halfmeasures.frameworks.mx import load

if importlib.util.find_spec("mxnet") is None:
    pytest.skip("MXNet has no wheel for this machine", allow_module_level=True)
mx = load()
nn = mx.gluon.nn
X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


class StandInDense(nn.Dense):
    """A stand-in: MXNet has no float16 matrix product on a CPU, so multiply in float32."""

    def hybrid_forward(self, F, x, weight, bias=None):
        if not isinstance(x, mx.nd.NDArray) or x.dtype != weight.dtype:
            return super().hybrid_forward(F, x, weight, bias)
        wide = [each.astype("float32") for each in (x, weight, bias)]
        return super().hybrid_forward(F, *wide).astype(x.dtype)


def net_of(dtype, dense=StandInDense, in_units=3, start=1.0):
    net = nn.HybridSequential()
    net.add(dense(5, in_units=in_units, prefix="first_"), nn.Activation("relu", prefix="relu_"))
    net.add(dense(2, in_units=5 if in_units else 0, prefix="last_"))
    net.initialize(mx.init.Constant(start))
    net.cast(dtype)
    return net


@pytest.mark.parametrize("in_units", [3, 0])
@pytest.mark.parametrize("dense", [nn.Dense, StandInDense])
def test_a_float32_batch_into_a_float16_net(dense, in_units):
    net = net_of("float16", dense, in_units)
    report = trace_gluon(net, mx.nd.array(X))
    assert [(f.cause, f.where, f.lesson) for f in report.findings] == [
        ("dtype-mismatch", "first", "02-gluon-cast")
    ]
    assert report.trace.rows[0].dtypes == ("float32", "float16", "raised")
    assert report.trace.rows[-1].narrow["activations"].largest > 0
    assert report.picture().png.startswith(b"\x89PNG")
    mx.nd.waitall()
    assert {p.data().dtype for p in net.collect_params().values()} == {np.float16}
    assert not net[0]._forward_hooks


def test_a_sound_net_through_diagnose():
    report = diagnose(net_of("float16"), X.astype("float16"), batch_size=2)
    assert report.status == "healthy"
    assert report.trace.rows[0].narrow["activations"].count == 2 * 5
    assert "first  float16  float16  float16" in str(report)


def test_an_overflow_is_placed():
    report = trace_gluon(net_of("float16", start=200.0), np.abs(X).astype("float16"))
    assert [(f.cause, f.where) for f in report.findings] == [("forward-overflow", "last")]
    assert report.trace.rows[-1].narrow["activations"].overflowed_share == 1


def test_a_hybridized_net_is_traced_and_stays_hybridized():
    net = net_of("float32", nn.Dense)
    net.hybridize()
    expected = net(mx.nd.array(X)).asnumpy()
    assert [row.name for row in trace_gluon(net, X).trace.rows] == ["first", "relu", "last"]
    assert net._active
    np.testing.assert_array_equal(net(mx.nd.array(X)).asnumpy(), expected)


def test_nan_data_is_not_about_precision():
    assert trace_gluon(net_of("float32"), X * np.nan).status == "fails-in-float32"


@pytest.mark.parametrize(
    ("net", "x", "message"),
    [
        (lambda: net_of("float16", nn.Dense), X.astype("float16"), "no float16 matrix product"),
        (lambda: net_of("float32"), X[:, :2], "cannot run. In 'first'"),
        (lambda: net_of("float32"), X[:0], "not empty"),
        (lambda: nn.Dense(2), X, "initialize"),
        (dict, X, "needs a Gluon Block"),
    ],
)
def test_bad_input_gets_a_clear_error(net, x, message):
    with pytest.raises(HalfMeasuresError, match=message):
        trace_gluon(net(), x)
    mx.nd.waitall()
