"""The check of `sampled-loss`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halfmeasures.frameworks import tf as tensorflow
from halfmeasures.frameworks import watch
from halfmeasures.lessons.model import Context, NotYet
from halfmeasures.lessons.probing import as_float64, attempt, difference

# Logits near 20 are 0.016 apart in float16, and an answer may add several.
RTOL, ATOL = 0.01, 0.08


@dataclass(frozen=True)
class Case:
    """The arguments of one call. `counts` has an expected count for every word."""

    weights: Any
    biases: Any
    inputs: Any
    labels: NDArray[np.int64]
    ids: NDArray[np.int64]
    counts: NDArray[np.float64]

    def sampled_values(self) -> Any:
        """The sampler's own kind of tuple, holding this case's draw."""
        tf = tensorflow.load()
        kind = type(tf.random.uniform_candidate_sampler([[0]], 1, 1, True, 1))
        counts = self.counts.astype(np.float32)
        return kind(*map(tf.constant, (self.ids, counts[self.labels], counts[self.ids])))

    def arguments(self) -> tuple[Any, ...]:
        labels = tensorflow.load().constant(self.labels)
        return self.weights, self.biases, labels, self.inputs, self.sampled_values()

    def reference(self, remove_hits: bool = True) -> Any:
        """The float32 loss."""
        tf = tensorflow.load()
        weights, biases, inputs = (
            tf.cast(part, "float32") for part in (self.weights, self.biases, self.inputs)
        )
        return tf.nn.sampled_softmax_loss(
            weights,
            biases,
            self.labels,
            inputs,
            len(self.ids),
            len(self.counts),
            sampled_values=self.sampled_values(),
            remove_accidental_hits=remove_hits,
        )


def _plain_case(rng: np.random.Generator) -> Case:
    """No drawn word is a label, and every count fits in float16."""
    tf = tensorflow.load()
    size, width = int(rng.integers(5000, 7000)), int(rng.integers(8, 14))
    batch, drawn = int(rng.integers(14, 19)), int(rng.integers(8, 13))
    chosen = rng.choice(size, batch + drawn, replace=False).astype(np.int64)
    return Case(
        tf.Variable(rng.normal(0, 0.4, (size, width)).astype(np.float16)),
        tf.Variable(rng.normal(0, 0.5, size).astype(np.float16)),
        tf.constant(rng.normal(0, 0.7, (batch, width)).astype(np.float16)),
        chosen[:batch, None],
        chosen[batch:],
        10 ** rng.uniform(-2, 0, size),
    )


def _with_hits(case: Case) -> Case:
    """Some labels are among the draws, two of them the same word, with a logit that counts."""
    labels, counts = case.labels.copy(), case.counts.copy()
    labels[[1, 4, 5, 8], 0] = case.ids[[6, 2, 2, 0]]
    counts[case.ids[[6, 2, 0]]] = 0.003
    return replace(case, labels=labels, counts=counts)


def _with_tiny_counts(case: Case, rng: np.random.Generator) -> Case:
    """Counts on both sides of float16's floor, beside a few of ordinary size."""
    counts = 10 ** rng.uniform(-8, -6.5, len(case.counts))
    counts[[case.labels[0, 0], case.ids[1]]] = 1e-8
    counts[[case.labels[2, 0], case.ids[3]]] = 0.5
    return replace(case, counts=counts)


def check(sampled_loss: Any, context: Context) -> str:
    rng = context.rng()
    plain, hits = _plain_case(rng), _with_hits(_plain_case(rng))
    tiny = _with_tiny_counts(_plain_case(rng), rng)
    _require_plain(sampled_loss, plain)
    _require_hits_removed(sampled_loss, hits)
    for case in (tiny, _with_tiny_counts(hits, rng)):
        _require_tiny_counts(sampled_loss, case)
    for case in (plain, hits, tiny):
        _require_gradients(sampled_loss, case)
    _require_narrow_tables(sampled_loss, plain)
    return "It matches float32, with hits and with tiny counts, and no table is widened."


def _losses(sampled_loss: Any, case: Case, situation: str) -> NDArray[np.float64]:
    with attempt(situation):
        returned = sampled_loss(*case.arguments())
    if not tensorflow.load().is_tensor(returned):
        raise NotYet("not-a-tensor", f"It returned {type(returned).__name__}, not a tensor.")
    batch, losses = len(case.labels), as_float64(returned)
    if losses.shape not in ((batch,), (batch, 1)):
        raise NotYet(
            "wrong-shape",
            f"For {batch} examples it returned shape {losses.shape}, and it should be ({batch},).",
            "Return one loss an example, and leave the mean to the caller.",
        )
    return losses.ravel()


def _require_plain(sampled_loss: Any, case: Case) -> None:
    situation = "With no accidental hit and ordinary counts,"
    losses = _losses(sampled_loss, case, situation)
    if not (gap := difference(losses, case.reference(), RTOL, ATOL)):
        return
    saw = f"{situation} it differs from the float32 loss: {gap}."
    uncorrected = replace(case, counts=np.ones_like(case.counts))
    if not difference(losses, uncorrected.reference(), RTOL, ATOL):
        raise NotYet(
            "ignores-counts",
            saw,
            "The expected counts play no part in it, so words that are often drawn are punished.",
        )
    raise NotYet("wrong-values", saw, "Does it use the biases, and the draw that it was given?")


def _require_hits_removed(sampled_loss: Any, case: Case) -> None:
    situation = "Where a drawn word is also the label,"
    losses = _losses(sampled_loss, case, situation)
    if not (gap := difference(losses, case.reference(), RTOL, ATOL)):
        return
    if not np.isfinite(losses).all():
        raise NotYet(
            "nan-on-hit",
            f"{situation} the loss is not finite: {gap}.",
            "The number that masks such a hit does not fit the dtype in which it is added.",
        )
    if not difference(losses, case.reference(remove_hits=False), RTOL, ATOL):
        raise NotYet(
            "keeps-hits",
            f"{situation} it still counts as a wrong answer: {gap}.",
            "The label then competes with itself, and its loss can never fall below log 2.",
        )
    raise NotYet(
        "wrong-on-hit",
        f"{situation} it differs from the float32 loss: {gap}.",
        "A hit should drop out of that example's softmax, and nothing else should change.",
    )


def _require_tiny_counts(sampled_loss: Any, case: Case) -> None:
    situation = "With expected counts down to 1e-8,"
    losses = _losses(sampled_loss, case, situation)
    if not (gap := difference(losses, case.reference(), RTOL, ATOL)):
        return
    if not np.isfinite(losses).all():
        raise NotYet(
            "nan-on-tiny-count",
            f"{situation} the loss is not finite: {gap}.",
            "In float16 such a count is 0, and 1 over it is inf. Its logarithm would have fitted.",
        )
    raise NotYet(
        "alters-tiny-counts",
        f"{situation} the loss is finite but wrong: {gap}.",
        "Clipping a count, adding to it, or hiding a NaN changes what the model learns.",
    )


def _gradients(loss: Callable[[], Any], case: Case) -> list[Any]:
    tf = tensorflow.load()
    with tf.GradientTape() as tape:
        tape.watch(case.inputs)
        losses = loss()
    gradients = tape.gradient(losses, [case.weights, case.biases, case.inputs])
    return [None if each is None else tf.convert_to_tensor(each) for each in gradients]


def _require_gradients(sampled_loss: Any, case: Case) -> None:
    with attempt("Taking its gradients,"):
        yours = _gradients(lambda: sampled_loss(*case.arguments()), case)
    right = _gradients(case.reference, case)
    for name, got, expected in zip(("weights", "biases", "inputs"), yours, right, strict=True):
        if got is None:
            raise NotYet(
                "no-gradient",
                f"The loss is right, but no gradient reaches {name}, so a table cannot learn.",
                "A cast passes gradients on. NumPy, a new variable and stop_gradient do not.",
            )
        if gap := difference(got, expected, 0, 0.06 * np.abs(as_float64(expected)).max()):
            raise NotYet(
                "wrong-gradient", f"The loss is right, but its gradient by {name} is not: {gap}."
            )


def _tensors_made(call: Callable[[], Any]) -> list[watch.SeenTensor]:
    """From a trace, or op by op where the code runs only eagerly."""
    from tensorflow.python.framework import op_callbacks

    made: list[watch.SeenTensor] = []

    def record(op_type: str, inputs: Any, attrs: Any, outputs: Any, **names: Any) -> None:
        for output in outputs:
            made.append(
                watch.SeenTensor(op_type, output.dtype.name, output.shape.num_elements() or 0)
            )

    try:
        return watch.traced_tensors(call)
    except Exception:
        op_callbacks.add_op_callback(record)
        try:
            call()
        finally:
            op_callbacks.remove_op_callback(record)
        return made


def _require_narrow_tables(sampled_loss: Any, case: Case) -> None:
    arguments, size = case.arguments(), len(case.counts)
    wide = [
        made.size
        for made in _tensors_made(lambda: sampled_loss(*arguments))
        if made.size >= size and made.dtype in ("float32", "float64")
    ]
    if wide:
        raise NotYet(
            "widens-table",
            f"The loss is right, but it makes a wide tensor of {max(wide):,} values, to use "
            f"{len(case.labels) + len(case.ids)} of the {size:,} words.",
            "A float32 copy beside the float16 table costs more than float32 did. "
            "Which tensors here do not grow with the vocabulary?",
        )
