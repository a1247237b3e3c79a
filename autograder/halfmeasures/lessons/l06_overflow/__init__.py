"""Lesson 06: a mask, a variance and token ids that do not fit float16's forward pass."""

from halfmeasures.lessons.l06_overflow import drives, run
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="06-overflow",
    title="The mask that became minus infinity",
    summary="A mask, a variance and token ids that break the forward pass, and what bfloat16 cures",
    minutes=45,
    framework="tensorflow",
    exercises=(
        Exercise(
            "attention-mask",
            3,
            drives.calls,
            (
                "Print what goes into the softmax, in float16: for a row with words, and for a "
                "row that is all padding with scores of -40.",
                "The constant must be finite, so that a row of it has a softmax, and far below "
                "every real score. `dtype.min` is both. The trouble is the arithmetic: "
                "multiplying by the constant, or adding a score to it.",
                "Do not add to the padding's score: replace it. `tf.where(condition, a, b)` "
                "chooses between two values, which must have the same dtype.",
            ),
        ),
        Exercise(
            "layer-norm",
            3,
            drives.calls,
            (
                "Give it a float16 row of values near ±1,000, and print each step. Which is the "
                "first to hold an inf?",
                "The input fits and so does the output. The squares, the variance and even the "
                "sum inside a mean may not. Each must be wide already when it is made, and stay "
                "wide until it has been divided out.",
                "Cast `x` up on the first line, and use only that copy in the formula. Cast "
                "once more, at the very end, to the dtype that `x` came in.",
            ),
        ),
        Exercise(
            "token-ids",
            2,
            drives.token_ids,
            (
                "Build one, call it on some ids, and print `model.inputs[0].dtype`.",
                "A `Sequential` that is not told its input makes one up, in its first layer's "
                "compute dtype, and converts the ids to that before any layer of yours runs. So "
                "no cast inside it can help.",
                "Start the list with a `keras.Input`. Give it the shape of one phrase, and the "
                "dtype that the ids really have.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.05, floor=0.9),
        drive=run.train_half,
        twin=run.train_twin,
        explain=run.explain,
    ),
)
