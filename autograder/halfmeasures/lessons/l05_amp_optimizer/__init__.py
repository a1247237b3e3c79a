"""Lesson 05: loss scaling, and what happens when only half of it is done."""

from halfmeasures.frameworks import graphs
from halfmeasures.lessons.l05_amp_optimizer import drives, run
from halfmeasures.lessons.model import Exercise, Lesson, Rule, Training

LESSON = Lesson(
    id="05-amp-optimizer",
    title="The loss scale that was None",
    summary="Loss scaling, the error from skipping half of it, and why that is silent today",
    minutes=45,
    framework="tensorflow",
    exercises=(
        Exercise(
            "train-op",
            2,
            drives.train_op,
            (
                "There are three faults. Ask who makes the gradients, which variables get one, "
                "and what else the returned op runs.",
                "Only the optimizer's own `compute_gradients` scales the loss. And a session runs "
                "just what the fetched op depends on, which leaves out batch norm's updates.",
                "`optimizer.minimize(loss, var_list=...)` makes both calls. `tf.group` joins its "
                "op with those in the `UPDATE_OPS` collection.",
            ),
        ),
        Exercise(
            "scaled-step",
            2,
            drives.scaled_step,
            (
                "The optimizer does one half of loss scaling when it applies gradients. Which "
                "half, and who does the other?",
                "It divides by its current scale, and trusts that the loss was multiplied by it. "
                "The tape only sees a multiplication that happens inside its `with` block.",
                "Inside the tape, pass the loss through `optimizer.scale_loss`. Take the gradients "
                "of that, do not divide them yourself, and return the loss as it was before.",
            ),
        ),
        Exercise(
            "manual-scaling",
            2,
            drives.manual_scaling,
            (
                "At what point in the starter are the small values rounded to 0? Is the scale in "
                "by then?",
                "They are lost inside `tf.gradients`, and 0 times anything is 0. By the chain "
                "rule, a factor on the loss is a factor on every value in the backward pass.",
                "Move the multiplication from the gradients to the loss. The division stays where "
                "it is.",
            ),
        ),
        Exercise(
            "dynamic-scale",
            2,
            drives.dynamic_scale,
            (
                "There are three cases, and the starter has two.",
                "A scale that doubles after every good step soon overflows on every other one. "
                "`good_steps` does not yet include the step that has just finished.",
                "Deal with the overflow first. Then add one to the count, and compare that with "
                "`growth_interval`. Whenever the scale changes, the count starts again.",
            ),
        ),
    ),
    training=Training(
        points=2,
        rule=Rule("held-out accuracy", margin=0.04, floor=0.8),
        drive=run.train_half,
        twin=run.train_twin,
    ),
    why_gpu_fails=graphs.why_rewrite_skips_gpu,
)
