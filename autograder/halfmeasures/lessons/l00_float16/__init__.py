"""Lesson 00: what is inside a float16, in NumPy alone."""

from halfmeasures.lessons.l00_float16 import drives
from halfmeasures.lessons.model import Exercise, Lesson

LESSON = Lesson(
    id="00-float16",
    title="Sixteen bits",
    summary="Range, spacing and subnormals: the three ways that float16 loses a number",
    minutes=20,
    framework="numpy",
    exercises=(
        Exercise(
            "decode",
            3,
            drives.decode,
            (
                "Try `decode(0, 0, 0)`. All bits clear should be zero.",
                "Exponent 0 needs a branch of its own. There the leading 1 is gone, so the "
                "mantissa alone says how many steps above 0 the value is.",
                "Mantissa 1,024 would land exactly on the smallest normal number, which is "
                "`decode(0, 1, 0)`. So scale `mantissa / 1024` by that, and keep the sign.",
            ),
        ),
        Exercise(
            "length",
            3,
            drives.on_arrays,
            (
                "Print `x * x` for `x = np.float16([300, 0.0001])`.",
                "Squaring doubles the exponent, so it needs twice the range. Once a square is inf "
                "or 0, no later cast brings it back.",
                "Convert `x` with `astype` before the first multiplication, and convert the "
                "result back with `np.float16` after the square root.",
            ),
        ),
        Exercise(
            "small-updates",
            4,
            drives.on_arrays,
            (
                "Print `np.spacing(np.float16(2))`, and hold it against an update of 0.0002.",
                "What matters is the dtype of the number that is carried from one step to the "
                "next. If that is float16, it is rounded at every step, whatever came between.",
                "Make a float32 copy of the weights before the loop, add to that copy, and round "
                "it to float16 only when you return.",
            ),
        ),
    ),
)
