"""Lesson 10: float8 needs a scale, and there are three ways to get that scale wrong."""

from halfmeasures.lessons.l10_float8 import drives, run
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="10-float8",
    title="Eight bits, and a scale for every tensor",
    summary="A scale of zero, a scale that lags, and one outlier that wipes out a tensor",
    minutes=45,
    framework="torch",
    exercises=(
        Exercise(
            "tensor-scale",
            2,
            drives.casts,
            (
                "Call it on `torch.zeros(3)`, and print the scale.",
                "For a tensor of zeros any scale will do, except 0. But whatever you do about "
                "that must not swamp the scale of a tensor that is merely tiny.",
                "Give the scale a floor with `.clamp(min=...)`, far below any real scale: "
                "`torch.finfo(torch.float32).tiny` is one. Or use 1 wherever it is exactly 0.",
            ),
        ),
        Exercise(
            "delayed-scale",
            3,
            drives.casts,
            (
                "There are two things to mend: which number the scale is made from, and what "
                "happens to a value that is too large even so.",
                "The last step may have been a quiet one, so make room for the largest in the "
                "history. A new record can still come. The cast to E5M2 makes that inf, so it has "
                "to be brought into range first.",
                "Make the scale from `max(history)`. After dividing by it, and before the cast, "
                "clamp to between minus and plus the format's largest value.",
            ),
        ),
        Exercise(
            "block-scales",
            3,
            drives.casts,
            (
                "It is exercise 1 again, for many small tensors at once. Reshape `x` so that each "
                "block has an axis to itself.",
                "`x.reshape(rows, -1, 32)` puts each block along the last axis. `.amax(dim=-1, "
                "keepdim=True)` then gives one number a block, in a shape that divides it.",
                "Make the scales from the blocks' largest magnitudes. `if` cannot test many at "
                "once, so guard against 0 with `.clamp(min=...)` or `torch.where`. Divide, cast, "
                "and reshape the values to `x.shape`.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.05, floor=0.85, format="float8"),
        drive=run.train_half,
        twin=run.train_twin,
    ),
)
