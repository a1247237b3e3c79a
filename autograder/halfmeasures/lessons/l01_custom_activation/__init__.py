"""Lesson 01: a custom activation that mixes float32 scalars with float16 tensors."""

from halfmeasures.lessons.l01_custom_activation import drives, run
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="01-custom-activation",
    title="The activation that would not multiply",
    summary="A dtype mismatch in a custom activation, and why the popular fix is half of one",
    minutes=35,
    framework="tensorflow",
    exercises=(
        Exercise(
            "arelu",
            3,
            drives.arelu,
            (
                "Each `*` has two sides. Print the dtype of both, for an `x` in float16.",
                "`tf.sigmoid` and `tf.clip_by_value` turn a Python number into a float32 tensor, "
                "and `*` does not convert tensors. One side must move. Moving `x` costs bytes for "
                "every value; moving a slope costs next to nothing.",
                "Work out the two slopes first, then give each to `tf.cast`. The dtype to cast to "
                "is not one that you can name in advance: ask the input for it.",
            ),
        ),
        Exercise(
            "arelu-layer",
            3,
            drives.arelu_layer,
            (
                "Make an `AReLU()`, call it once, and print its `trainable_weights`.",
                "Keras 3 does not track a bare `tf.Variable`, so it neither trains, saves nor "
                "autocasts it. A weight that Keras makes is stored in float32 and reads as the "
                "compute dtype inside `call`.",
                "In `build`, use `self.add_weight` with `shape=()` and "
                "`keras.initializers.Constant(...)`, once for alpha and once for beta. Give it no "
                "dtype, and keep passing `**kwargs` on: loading needs them.",
            ),
        ),
        Exercise(
            "classifier",
            2,
            drives.classifier,
            (
                "Print `layer.dtype_policy` for each layer of the model that you return.",
                "A layer takes the global policy at the moment it is made, unless it is given a "
                "`dtype` of its own. The starter leaves that to its caller. And a softmax needs "
                "float32 while it computes: a cast afterwards widens numbers already rounded.",
                "Note the global policy, set the mixed one, build and compile, and put the old "
                "one back. Take the softmax out of the last `Dense` and make it a layer of its "
                "own, with its own `dtype`.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.08, floor=0.8),
        drive=run.train_half,
        twin=run.train_twin,
        explain=run.explain,
    ),
)
