"""Lesson 04: Adam and batch norm over float16 variables, and why epsilon is not the cause."""

from halfmeasures.lessons.l04_adam_nan import drives, network
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="04-adam-nan",
    title="The optimizer that divided by zero",
    summary="Adam's NaN in float16, what a larger epsilon hides, and batch norm's statistics",
    minutes=45,
    framework="tensorflow",
    exercises=(
        Exercise(
            "adam-epsilon",
            2,
            drives.adam_epsilon,
            (
                "Look at the peak in the picture of step sizes. What is the denominator there?",
                "Where the second moment has rounded to 0, the step is the first moment divided by "
                "epsilon alone. Ten times the epsilon gives a tenth of the peak, but also a tenth "
                "of every step to the left of it.",
                "The peak is about a thousand times too high. Raise `epsilon` by about that "
                "factor.",
            ),
        ),
        Exercise(
            "adam-moments",
            2,
            drives.adam_moments,
            (
                "Call it with `[np.float16([1e-5])]`, and print `g * g` and `v` with their dtypes.",
                "The square of 1e-5 is 1e-10, far below float16's smallest value. A wide `v` does "
                "not help if the square is already 0 by the time that it is added.",
                "Convert each gradient to float32 before any arithmetic, and start `m` and `v` "
                "in float32 too.",
            ),
        ),
        Exercise(
            "batch-norm",
            2,
            drives.batch_norm,
            (
                "Print `variance` for an `x` of deviation 400. Then ask where it could be held.",
                "`tf.nn.moments` returns its input's dtype, so a cast of its result comes too "
                "late. The variance has to stay wide until its root has been taken.",
                "Widen `x` first, leave `gamma` and `beta` as they are, and narrow only `y`, at "
                "the end. Or give the fused op the dtypes that its error message asked for.",
            ),
        ),
        Exercise(
            "master-weights",
            2,
            drives.master_weights,
            (
                "Print `weight.dtype` for each of `model.weights`. Adam's moments will match them.",
                "A policy names two dtypes, one to store in and one to compute in. The starter's "
                "sets both to float16. The last layer has weights too.",
                'Give every layer `dtype="mixed_float16"`, the policy that stores float32 and '
                "computes in float16.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.06, floor=0.8),
        drive=network.train_half,
        twin=network.train_twin,
        explain=network.explain,
    ),
)
