"""A finding, and for each cause what to try and the lesson that teaches it."""

from dataclasses import dataclass

ADVICE = {
    "dtype-mismatch": (
        "Make constants, random numbers and states in the dtype of the tensor that they meet: "
        "dtype=x.dtype, or tf.cast(value, x.dtype). If the op has no 16-bit form, give the layer "
        'dtype="float32".',
        "01-custom-activation",
    ),
    "forward-overflow": (
        'Do this arithmetic in float32 (dtype="float32" on the layer or loss), or keep it in '
        "range: scale inputs and targets, take a mean in place of a sum, subtract the maximum "
        "before exp, and mask with tf.where and a finite constant.",
        "06-overflow",
    ),
    "epsilon-underflow": (
        'Do this arithmetic in float32 (dtype="float32" on the layer or loss), or use a guard '
        "that survives rounding: in float16, 1e-4 beside 0 and 1e-3 beside 1; in bfloat16, 1e-2 "
        "beside 1. For probabilities, work from the logits.",
        "04-adam-nan",
    ),
    "gradient-underflow": (
        "Scale the loss: wrap the optimizer in keras.optimizers.LossScaleOptimizer and, in a "
        "train_step of your own, differentiate optimizer.scale_loss(loss). If there is a scale "
        "already, raise it.",
        "05-amp-optimizer",
    ),
    "lost-update": (
        'Keep this variable in float32: use a "mixed_" policy, and for a variable that a layer '
        "updates itself, add_weight(..., autocast=False) and update it in float32.",
        "02-gluon-cast",
    ),
    "optimizer-state": (
        'Keep the weights and the optimizer\'s state in float32, as a "mixed_" policy does. With '
        "float16 state, an epsilon near 1e-4 is a stopgap.",
        "04-adam-nan",
    ),
    "precision-loss": (
        'Keep ids, labels and positions as integers, with keras.Input(..., dtype="int32"). '
        "Centre large values before the model sees them, and do long sums and small differences "
        'in float32 (dtype="float32" on the layer or loss).',
        "06-overflow",
    ),
    "loss-scale-misuse": (
        "Scale once and unscale once: differentiate optimizer.scale_loss(loss), and hand the "
        "gradients unchanged to the same LossScaleOptimizer, whose scale adapts. To clip, set "
        "clipnorm on the inner optimizer.",
        "05-amp-optimizer",
    ),
}


@dataclass(frozen=True)
class Finding:
    """One fault: its cause, the layer (or "loss" or "optimizer") where it starts, and why."""

    cause: str
    where: str
    evidence: str
    fix: str
    lesson: str

    @classmethod
    def of(cls, cause: str, where: str, evidence: str) -> "Finding":
        """A finding with the usual advice for its cause."""
        return cls(cause, where, evidence, *ADVICE[cause])
