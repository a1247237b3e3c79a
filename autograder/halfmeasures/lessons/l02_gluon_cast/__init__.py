"""Lesson 02: what `net.cast("float16")` leaves undone, on real MXNet."""

from halfmeasures.lessons.l02_gluon_cast import drives, run, timing
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="02-gluon-cast",
    title="Cast the net, and then what?",
    summary="In MXNet: totals, labels and weights that must not follow the net into float16",
    minutes=40,
    framework="mxnet",
    exercises=(
        Exercise(
            "evaluate",
            2,
            drives.evaluate,
            (
                "Follow the dtypes through the loop: the images, the net's output, what `argmax` "
                "returns, the comparison, and the count.",
                "The images must have the dtype of the net's parameters, whichever that is. "
                "`argmax` answers in its input's dtype, so without care the comparison and the "
                "count are float16 as well.",
                "Read the dtype from the first of `net.collect_params().values()`, and cast the "
                "images to it. Widen the scores, or take them to NumPy, before you compare and "
                "count.",
            ),
        ),
        Exercise(
            "trainer",
            2,
            drives.trainer,
            (
                "The dictionary is handed on to the optimizer. `help(mx.optimizer.SGD)` lists "
                "what it can hold.",
                "The updates need somewhere wide to add up, while the net stays float16. A larger "
                "rate or momentum would only be a different optimizer.",
                "One option makes the optimizer keep a float32 copy of each weight. Its name "
                "starts with `multi_`. Set it to `True`.",
            ),
        ),
        Exercise(
            "train-epoch",
            2,
            drives.train_epoch,
            (
                "The starter casts two things, and adds a third to a total. Ask of each: does it "
                "need to be float16, and can it afford to be?",
                "Only the images meet the weights. A label is just an index, and the loss accepts "
                "it in any dtype. The total grows without limit, so it must stay wide.",
                "Leave the labels as they come. Where the losses meet the total, widen the losses "
                "rather than narrowing the total.",
            ),
        ),
        Exercise(
            "timing",
            2,
            timing.drive,
            (
                "When the clock is read, what has the engine finished? Ask that at both readings.",
                "`step()` only queues work. So the last step may be unfinished when the clock "
                "stops, and a warm-up step unfinished when it starts.",
                "Call `step()` once before you start, and put `nd.waitall()` directly before each "
                "of the two readings of the clock.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.08, floor=0.75),
        drive=run.train_half,
        twin=run.train_twin,
    ),
)
