"""Lesson 08: fine-tuning a float16 model in PyTorch, with autocast and a GradScaler."""

from halfmeasures.lessons.l08_autocast import drives, run
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="08-autocast",
    title="Attempting to unscale FP16 gradients",
    summary="What autocast and a GradScaler really do, and four ways to defeat them",
    minutes=45,
    framework="torch",
    exercises=(
        Exercise(
            "trainable-weights",
            2,
            drives.trainable_weights,
            (
                "Print each parameter's `dtype` and `requires_grad`, from `model.parameters()`.",
                "`model.half()` and `model.float()` convert every parameter at once. You need to "
                "decide for each one, and `requires_grad` tells you which way.",
                "Loop over the parameters. Assigning to a parameter's `.data` replaces its values "
                "and its dtype, and keeps it in the model. `.half()` alone only makes a copy.",
            ),
        ),
        Exercise(
            "accumulation",
            2,
            drives.accumulation,
            (
                "Which lines belong to one micro-batch, and which to the whole update?",
                "Every `backward` adds a scaled gradient to `.grad`. Unscale too early, and the "
                "next one is added to numbers of another size. Clip without unscaling, and the "
                "limit is applied to numbers that are thousands of times too large.",
                "Let the loop do only the forward and backward passes. After it, in this order: "
                "unscale, clip, step, update the scale, and clear the gradients.",
            ),
        ),
        Exercise(
            "cosine",
            2,
            drives.cosine,
            (
                "Inside autocast, print the dtype and the largest value of `a @ b.T`. Do the same "
                "for the product of the two lengths.",
                "There are two ways out. Either the product runs in float32, which needs more "
                "than float32 inputs. Or its inputs are made small first, so that float16 will do.",
                "Either open `torch.autocast(DEVICE, enabled=False)` and call `.float()` on both "
                "inputs inside it. Or divide each row by its own length before the product, and "
                "not after.",
            ),
        ),
        Exercise(
            "autocast-block",
            2,
            drives.autocast_block,
            (
                "Autocast drops its copies when its outermost block ends. When is that here?",
                "`step` opens an autocast block of its own, so it needs none from you. Validation "
                "does need one, since the frozen weights are float16.",
                "Take the `with` off the loop. Put it around the validation lines alone, so that "
                "it begins after `step` has returned.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.08, floor=0.72),
        drive=run.train_half,
        twin=run.train_twin,
    ),
)
