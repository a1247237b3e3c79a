"""The docs' example runs, and every error message that they quote is really raised."""

import importlib.util
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from halfmeasures.diagnosis.advice import ADVICE
from halfmeasures.frameworks import mx as mxnet

DOCS = Path(__file__).parents[2] / "docs"
SYMPTOMS = (DOCS / "symptoms.md").read_text(encoding="utf-8")


def assert_quotes_are_raised(heading, attempts):
    section = SYMPTOMS.split(f"## {heading}")[1].split("\n## ")[0]
    quotes = re.findall(r"^\| (`+)(.+?) ?\1 \|", section, re.MULTILINE)
    for (_, quote), attempt in zip(quotes, attempts, strict=True):
        with pytest.raises(Exception, match=re.escape(quote)):
            attempt()


def test_tensorflow_messages():
    keras.config.set_dtype_policy("mixed_float16")
    half, full, labels = tf.ones((2, 2), "float16"), tf.ones((2, 2)), np.int64([[0], [1]])
    scaler, sgd = keras.optimizers.LossScaleOptimizer, keras.optimizers.SGD()
    traced = tf.function(autograph=False)
    attempts = [
        lambda: traced(lambda a, b: a * b)(half, full),
        lambda: half * full,
        lambda: tf.convert_to_tensor(full, "float16"),
        lambda: traced(lambda a, b: keras.ops.sum([a, b]))(full, half),
        lambda: tf.signal.rfft(half),
        traced(lambda: tf.nn.sampled_softmax_loss(half, half[0], labels, half, 1, 2)),
        lambda: tf.nn.sampled_softmax_loss(full, full[0], labels, full, 128, 2),
        traced(lambda: tf.compat.v1.nn.fused_batch_norm(half[None, None], half[0], half[0])),
        lambda: keras.Sequential([keras.layers.Embedding(9024, 2)])(np.array([[9023]])),
        lambda: scaler(sgd).get_scaled_loss,
        lambda: scaler(sgd, clipnorm=1.0),
        lambda: keras.mixed_precision.experimental,
    ]
    assert_quotes_are_raised("TensorFlow and Keras errors", attempts)


@pytest.mark.skipif(not importlib.util.find_spec("mxnet"), reason="MXNet is not installed")
def test_mxnet_messages():
    mx = mxnet.load()

    def through(block, dtype):
        block.initialize()
        block.cast("float16")
        block(mx.nd.ones((1, 1, 1, 1), dtype=dtype)).asnumpy()

    attempts = [
        lambda: through(mx.gluon.nn.Conv2D(2, 1, in_channels=1), "float32"),
        lambda: (mx.nd.ones(1) + mx.nd.ones(1, dtype="float16")).asnumpy(),
        lambda: through(mx.gluon.nn.Conv2D(2, 1, in_channels=1), "float16"),
        lambda: through(mx.gluon.nn.Dense(2, in_units=1), "float16"),
    ]
    try:
        assert_quotes_are_raised("MXNet errors", attempts)
    finally:
        mxnet.drain()


def test_the_example_prints_what_it_says(tmp_path, monkeypatch, capsys):
    page = (DOCS / "diagnose.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out.startswith(re.search(r"# (Root cause.*) \.\.\.", code)[1])
    assert (tmp_path / "report.html").exists()
    assert all(f"`{cause}`" in page and f"`{cause}`" in SYMPTOMS for cause in ADVICE)
