"""Lesson 03: a sampled softmax over float16 tables, and the NaN that the popular fix leaves."""

from halfmeasures.lessons.l03_sampled_softmax import cbow, drives
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="03-sampled-softmax",
    title="The word vectors that would not shrink",
    summary="Float16 tables under a sampled softmax, and why the popular fix gives a NaN loss",
    minutes=40,
    framework="tensorflow",
    exercises=(
        Exercise(
            "cast-sampler",
            2,
            drives.cast_sampler,
            (
                "Print the dtype of each of the three parts, before and after your function.",
                "Two of the parts are amounts, and meet the logits in a subtraction. The other "
                "holds row numbers, which must stay exact.",
                "Unpack the three parts into three names. Return the first as it came, and give "
                "each of the others to `tf.cast`, with the `dtype` argument.",
            ),
        ),
        Exercise(
            "sampled-loss",
            4,
            drives.sampled_loss,
            (
                "Both NaNs come from narrowing something small: the mask, and the counts. Look "
                "for a way in which neither is ever float16.",
                "`sampled_softmax_loss` gathers the rows that it needs first, and then converts "
                "those rows, and the mask, to the dtype of one of its arguments. That argument "
                "does not grow with the vocabulary.",
                "Pass `sampled_values` on as it came, leave both tables alone, and cast `inputs`, "
                "upwards.",
            ),
        ),
        Exercise(
            "word-vectors",
            2,
            drives.word_vectors,
            (
                "Print `type(table)` for each table that you return, and try `table.assign`.",
                "A variable's dtype is fixed by the value that it is made from. `tf.cast` reads "
                "a variable and returns a plain tensor, which no optimizer can write to.",
                "Swap the order: cast the starting values first, and make each `tf.Variable` "
                "from the result.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out loss", margin=0.1, floor=6.6, higher_is_better=False),
        drive=cbow.train_half,
        twin=cbow.train_twin,
    ),
)
