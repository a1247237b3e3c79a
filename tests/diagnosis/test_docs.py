"""The docs' example runs, and every error message that they quote is really raised."""

import importlib.util
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch

from diagnosis.pytorch.kit import watched
from halfmeasures.diagnosis.advice import ADVICE
from halfmeasures.frameworks import mx as mxnet

DOCS = Path(__file__).parents[2] / "docs"
SYMPTOMS = (DOCS / "symptoms.md").read_text(encoding="utf-8")
PAGE = (DOCS / "diagnose.md").read_text(encoding="utf-8")
WATCH = (DOCS / "watch.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def assert_quotes_are_raised(heading, attempts):
    section = SYMPTOMS.split(f"## {heading}")[1].split("\n## ")[0]
    quotes = re.findall(r"^### (`+)(.+?) ?\1$", section, re.MULTILINE)
    for (_, quote), attempt in zip(quotes, attempts, strict=True):
        with pytest.raises(Exception, match=re.escape(quote)):
            attempt()


def assert_shows(printed, shown):
    """A line of dots stands for lines left out. Another processor may find other figures."""

    def words(text):
        return " ".join(re.sub(r"(?<![:.\w])\d[\d.,e+]*", "", text).split())

    for part in re.split(r"^\.\.\.$", shown, flags=re.MULTILINE):
        assert words(part) in words(printed)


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


def test_pytorch_messages_and_their_causes():
    half, full = torch.ones(2, 2).half(), torch.ones(2, 2)

    def scaled(dtype, *calls):
        weight = torch.nn.Parameter(full.to(dtype, copy=True))
        optimizer, scaler = torch.optim.SGD([weight], 1), torch.amp.GradScaler("cpu")
        scaler.scale(weight.float().sum()).backward()
        for call in calls:
            getattr(scaler, call)(optimizer)

    attempts = [
        lambda: torch.nn.Linear(2, 2)(half),
        lambda: half @ full,
        lambda: torch.nn.Conv1d(2, 2, 1)(half),
        lambda: torch.nn.functional.scaled_dot_product_attention(full, full, half),
        lambda: full.clone().__setitem__(full > 0, half.flatten()),
        lambda: full.clone().scatter_(0, full.long(), half),
        lambda: torch.linalg.inv(half),
        lambda: torch.cdist(half, half),
        lambda: torch.fft.fft(half.bfloat16()),
        lambda: half.quantile(0.5),
        lambda: torch.nn.LayerNorm(2).half()(full),
        lambda: half.bfloat16().numpy(),
        lambda: half.masked_fill(full > 0, -1e9),
        lambda: torch.multinomial((half * 300 * 300).softmax(1), 1),
        lambda: torch.nn.functional.binary_cross_entropy((half * 300 * 300).softmax(1), half),
        lambda: scaled(torch.float16, "step"),
        lambda: scaled(torch.float32, "unscale_", "unscale_"),
        lambda: scaled(torch.float32, "step", "step"),
    ]
    assert_quotes_are_raised("PyTorch errors", attempts)
    section = SYMPTOMS.split("## PyTorch errors")[1].split("\n## ")[0]
    for entry, attempt in zip(section.split("\n### ")[1:], attempts, strict=True):
        model, causes = torch.nn.Identity(), re.findall(r"\(`([a-z-]+)`\)", entry)
        report, _ = watched(model, lambda run=attempt, model=model: (model(half) * 2, run()))
        assert [finding.cause for finding in report.findings] == causes, report
        assert causes or (report.status == "inconclusive" and ".float()" in report.remark)


def test_the_pytorch_example_prints_the_report_below_it(capsys):
    example, shown = re.findall(r"```\w+\n(.*?)```", WATCH, re.DOTALL)
    exec(compile(example, "train.py", "exec"), {})
    assert_shows(capsys.readouterr().out, shown)


@pytest.mark.sweep
def test_the_first_example_prints_the_fix_below_it(capsys):
    shown, names = re.search(r"```text\n(.*?)```", PAGE, re.DOTALL)[1], {}
    exec(EXAMPLES[0], names)
    assert_shows(capsys.readouterr().out, shown)
    exec(EXAMPLES[1], names)


def test_the_keras_example_prints_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[2], names := {})
    printed = " ".join(capsys.readouterr().out.split())
    assert printed.startswith(re.search(r"# (Root cause.*) \.\.\.", EXAMPLES[2])[1])
    assert "stored variance is inf" in printed
    assert (tmp_path / "report.html").exists()
    assert names["report"].remedy.places == ["scale"]


def test_every_cause_is_documented():
    assert all(f"`{cause}`" in WATCH and f"`{cause}`" in SYMPTOMS for cause in ADVICE)
