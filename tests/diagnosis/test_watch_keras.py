"""`watch` round `fit`, `evaluate` and loops of one's own."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

from diagnosis.failures import FAILURES
from diagnosis.kit import Apply, compiled, dense, line, out, start
from halfmeasures import diagnose, watch
from sweeps import sweep_all_but

EACH_CAUSE = {failure.cause: name for name, failure in reversed(FAILURES.items())}
QUICK = [EACH_CAUSE[cause] for cause in ("dtype-mismatch", "forward-overflow", "loss-scale-misuse")]
traced_or_not = pytest.mark.parametrize("traced", [False, True], ids=["eager", "traced"])


def causes(report):
    return [(finding.cause, finding.where) for finding in report.findings]


def batches(x, y, steps):
    return tf.data.Dataset.from_tensor_slices((x, y)).batch(32).repeat().take(steps)


def own_loop(model, optimizer, data, *, traced, scales=True):
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x, training=True) - y))
            target = optimizer.scale_loss(loss) if scales else loss
        weights = model.trainable_weights
        optimizer.apply(tape.gradient(target, weights), weights)
        return loss

    run = tf.function(step) if traced else step
    return [float(run(x, y)) for x, y in data]


def squares(h):
    return tf.square(h)


def model_that_squares():
    start("mixed_float16")
    return keras.Sequential([keras.Input((6,)), Apply(squares), dense(activation=None), out()])


def with_one_large_batch(step, steps):
    x, y = line(32)
    return ((x * (300 if n == step else 1), y) for n in range(steps))


@pytest.mark.parametrize("name", sweep_all_but(QUICK, EACH_CAUSE.values()))
def test_fit_gets_the_verdict_that_diagnose_gives(name):
    failure = FAILURES[name]
    model, x, y = failure.build()
    try:
        with watch(model) as watching:
            model.fit(batches(x, y, 70), verbose=0, shuffle=False)
    except (TypeError, ValueError, tf.errors.OpError) as error:
        assert watching.report.headline in error.__notes__[-1]
    assert causes(watching.report) == [(failure.cause, failure.where)], watching.report


@traced_or_not
def test_a_sound_loop_is_healthy_and_trains_as_it_would_have(traced):
    def train():
        start("mixed_float16")
        model = keras.Sequential([keras.Input((6,)), dense(), layers.BatchNormalization(), out()])
        optimizer = optimizers.LossScaleOptimizer(optimizers.Adam(0.01))
        return model, lambda: own_loop(model, optimizer, batches(*line(), 20), traced=traced)

    model, run = train()
    with watch(model) as watching:
        losses = run()
    assert (watching.report.status, watching.report.steps) == ("healthy", 20), watching.report
    np.testing.assert_allclose(losses, train()[1](), rtol=0.02)


@traced_or_not
def test_a_loop_that_never_scales_its_loss(traced):
    model = model_that_squares()
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.01))
    with watch(model) as watching:
        own_loop(model, optimizer, batches(*line(), 6), traced=traced, scales=False)
    assert causes(watching.report) == [("loss-scale-misuse", "optimizer")]
    assert watching.report.findings[0].source.startswith(__file__)


@traced_or_not
def test_one_bad_batch_between_probes_is_caught_with_its_line(traced):
    model = model_that_squares()
    optimizer = optimizers.LossScaleOptimizer(optimizers.SGD(0.01), initial_scale=128)
    with watch(model) as watching:
        own_loop(model, optimizer, with_one_large_batch(22, 25), traced=traced)
    [finding] = watching.report.findings
    assert (finding.cause, finding.where) == ("forward-overflow", "suspect")
    assert finding.source == f"{__file__}:{inspect.getsourcelines(squares)[1] + 1}"
    assert finding.evidence.startswith("In step 23,")


@pytest.mark.sweep
def test_fit_is_caught_at_step_1000():
    model = compiled(model_that_squares(), optimizers.Adam())
    with watch(model) as watching:
        model.fit(with_one_large_batch(999, 1010), steps_per_epoch=1005, verbose=0, shuffle=False)
    assert causes(watching.report) == [("forward-overflow", "suspect")]
    assert watching.report.findings[0].evidence.startswith("In step 1,000,")


def test_a_fault_in_one_batch_of_evaluate():
    model = compiled(model_that_squares())
    with watch(model) as watching:
        model.evaluate(with_one_large_batch(5, 9), steps=8, verbose=0)
    assert causes(watching.report) == [("forward-overflow", "suspect")]


def test_fit_gives_the_same_history_and_leaves_keras_as_it_was():
    def fit(model):
        data = batches(*line(), 10)
        return model.fit(data, validation_data=line(64), epochs=2, verbose=0, shuffle=False).history

    patched = (keras.Layer.__call__, tf.GradientTape.gradient, keras.Model.make_train_function)
    model = compiled(model_that_squares(), metrics=["mae"])
    with watch(model) as watching:
        history = fit(model)
    plain = fit(compiled(model_that_squares(), metrics=["mae"]))
    assert (watching.report.status, watching.report.steps) == ("healthy", 20)
    assert history == {name: pytest.approx(values, rel=0.02) for name, values in plain.items()}
    assert patched == (
        keras.Layer.__call__,
        tf.GradientTape.gradient,
        keras.Model.make_train_function,
    )
    assert not tf.config.functions_run_eagerly()
    assert fit(model)["loss"][0] < history["loss"][0]


class Accumulating(keras.Sequential):
    """Updates on every second batch, and reports `tell(optimizer, loss, scaled loss)`."""

    def prepare(self, optimizer, tell):
        compiled(self, optimizer, auto_scale_loss=False)
        self.tell, self.seen = tell, tf.Variable(0)
        self.totals = [tf.Variable(tf.zeros(w.shape), False) for w in self.trainable_weights]
        return self

    def gather(self, data):
        with tf.GradientTape() as tape:
            loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
            scaled = self.optimizer.scale_loss(loss / 2)
        gradients = tape.gradient(scaled, self.trainable_weights)
        for total, part in zip(self.totals, gradients, strict=True):
            total.assign_add(part)
        self.metrics[0].update_state(self.tell(self.optimizer, loss, scaled))
        return {"loss": self.metrics[0].result()}

    def update(self):
        self.optimizer.apply([tf.identity(each) for each in self.totals], self.trainable_weights)
        for total in self.totals:
            total.assign(tf.zeros_like(total))

    def train_step(self, data):
        logs = self.gather(data)
        tf.cond(self.seen.assign_add(1) % 2 == 0, self.update, lambda: None)
        return logs


TOLD = {
    "scaled": lambda optimizer, loss, scaled: scaled,
    "plain": lambda optimizer, loss, scaled: loss,
    "summed": lambda optimizer, loss, scaled: loss * 16384,
    "unscaled again": lambda optimizer, loss, scaled: 64 * scaled / optimizer.scale_loss(1.0),
}
WAYS = [f"{way}, {told}" for way in ("diagnose", "fit", "functions", "fixed") for told in TOLD]


@pytest.mark.parametrize("case", sweep_all_but(["diagnose, scaled", "functions, summed"], WAYS))
def test_a_reported_loss_must_not_carry_the_loss_scale(case):
    way, told = case.split(", ")
    start("mixed_float16")
    dynamic = optimizers.LossScaleOptimizer(optimizers.SGD(0.05))
    optimizer = optimizers.SGD(0.05, loss_scale_factor=1024) if way == "fixed" else dynamic
    model = Accumulating([keras.Input((6,)), dense(), out()]).prepare(optimizer, TOLD[told])
    if way == "functions":
        gather, update = tf.function(model.gather), tf.function(model.update)
        with watch(model) as watching:
            for number, batch in enumerate(batches(*line(), 16)):
                gather(batch)
                if number % 2:
                    update()
    else:
        optimizer.build(model.trainable_weights)
    if way in ("fit", "fixed"):
        with watch(model) as watching:
            model.fit(batches(*line(), 16), verbose=0, shuffle=False)
    report = diagnose(model, *line(), steps=16) if way == "diagnose" else watching.report
    if told != "scaled":
        assert report.status == "healthy", report
        return
    assert causes(report) == [("loss-scale-misuse", "loss")], report
    assert f"{1024 if way == 'fixed' else 32768:,} times too large" in report.findings[0].evidence
    assert report.findings[0].source.startswith(__file__)
    assert report.remedy is None


@pytest.mark.parametrize("told", sweep_all_but(["paired"], ["alone", "paired", "named"]))
def test_a_step_may_return_its_scaled_loss_on_purpose(told):
    model, optimizer = (
        model_that_squares(),
        optimizers.LossScaleOptimizer(optimizers.SGD(0.01), 64.0),
    )

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - y))
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, model.trainable_weights), model.trainable_weights)
        return {"alone": scaled, "paired": (scaled, loss), "named": {"scaled_loss": scaled}}[told]

    with watch(model) as watching:
        for x, y in batches(*line(), 4):
            step(x, y)
    assert causes(watching.report) == [("loss-scale-misuse", "loss")] * (told == "alone")
