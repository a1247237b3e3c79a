"""Lesson 09: bfloat16 has float32's range and a third of its digits, and small updates vanish."""

from halfmeasures.lessons.l09_bfloat16 import drives, run
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="09-bfloat16",
    title="No error, no NaN, and no learning",
    summary="Updates and positions that bfloat16 rounds away, and two ways to keep small updates",
    minutes=45,
    framework="torch",
    exercises=(
        Exercise(
            "stochastic-rounding",
            3,
            drives.stochastic_rounding,
            (
                "For each value you need its two neighbours, how far it lies between them, and a "
                "random number of its own from `torch.rand_like`.",
                "`x.bfloat16()` is the nearer neighbour. The other lies on the far side of `x`: "
                "`torch.nextafter` finds it, if you aim at inf where `x` is above the nearer one, "
                "and at -inf elsewhere. That aim must be a bfloat16 tensor too.",
                "In float32, the chance of going to the other neighbour is (x - nearer) / (other "
                "- nearer). Compare that with the random numbers, and choose with `torch.where`.",
            ),
        ),
        Exercise(
            "compensated-add",
            3,
            drives.compensated_add,
            (
                "The starter ignores `carry`. It has two jobs: to bring in what earlier steps "
                "lost, and to take away what this one loses.",
                "Total plus carry stands for the true sum. So the true new sum has three terms, "
                "and all of them must be float32 before any two are added. The new total is that "
                "sum, rounded.",
                "The new carry is the true new sum minus the new total, worked out in float32 and "
                "only then cast to bfloat16.",
            ),
        ),
        Exercise(
            "rotary-table",
            2,
            drives.rotary_table,
            (
                "Go through the function value by value. Which are large and must be exact, and "
                "which lie between -1 and 1?",
                "A position of 8,000 needs 13 bits, and bfloat16 keeps 8. An angle is a position "
                "times a frequency, so an error in the frequency is multiplied by 8,000 too.",
                "Keep both factors and the angle in float32. Cast only the cosine and the sine.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.08, floor=0.62, format="bfloat16"),
        drive=run.train_half,
        twin=run.train_twin,
    ),
)
